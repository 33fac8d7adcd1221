import numpy as np
import pytest
from scipy.spatial import KDTree

import drcli
from drcli.errors import InputError
from scripts.sample_peers import balance_error, cube, local_pivotal, voronoi_balance


def sample(weights, count=None, draws=10, **design):
    return drcli.sample(weights, count, **design, draws=draws, seed=0, return_probabilities=True)


@pytest.mark.parametrize("width", [5, 20, 50])
def test_totals_are_three_times_nearer_than_by_the_cube_method(width):
    rng = np.random.default_rng(width)
    weights, numbers = rng.lognormal(0, 0.5, 3000), rng.lognormal(0, 0.5, (3000, width))
    drawn, chances = sample(weights, 400, balance=numbers)
    theirs = np.array([cube(chances, numbers, rng) for _ in range(3)])
    assert balance_error(drawn, chances, numbers) < balance_error(theirs, chances, numbers) / 3


def test_unrelated_outcomes_vary_no_more_than_without_balance():
    rng = np.random.default_rng(1)
    numbers, outcomes = rng.lognormal(0, 0.5, (300, 5)), rng.normal(size=(300, 200))
    balanced = sample(np.ones(300), 30, 1500, balance=numbers)[0] @ outcomes
    plain = sample(np.ones(300), 30, 1500)[0] @ outcomes
    ratios = balanced.var(0) / plain.var(0)
    assert ratios.mean() < 1.03 and ratios.max() < 1.3


def test_constant_collinear_and_wildly_scaled_columns_do_no_harm():
    rng = np.random.default_rng(2)
    weights, numbers = rng.uniform(1, 2, 2000), rng.normal(size=(2000, 3))
    a, b, c = numbers.T
    wild = [a * 1e-300, b * 1e300, c + 1e9 * weights, a + b, a, 0 * a, weights]
    drawn, chances = sample(weights, 200, balance=np.column_stack(wild))
    assert balance_error(drawn, chances, numbers) < 0.3
    drawn, chances = sample(np.ones(2000), 200, balance=np.column_stack([a, np.ones(2000)]))
    assert balance_error(drawn, chances, a[:, None]) < 0.3
    assert set(sample(weights, 200, balance=np.zeros(2000))[0].sum(1)) == {200}


def test_a_treatment_splits_every_category_in_half_however_rare():
    rng = np.random.default_rng(3)
    sites = rng.permutation(np.repeat(np.arange(5), [20_000, 12_000, 7900, 94, 6]))
    numbers = np.column_stack([np.eye(5)[sites], rng.normal(50, 10, 40_000)])
    errors = (sample(np.ones(40_000), 20_000, 4, balance=numbers)[0] - 0.5) @ numbers
    assert not errors[:, :5].any() and np.abs(errors[:, 5]).max() < 5


@pytest.mark.parametrize("size", [2, 10, 500])
def test_balance_holds_across_strata_of_any_size(size):
    numbers = np.random.default_rng(4).normal(size=(2000, 4))
    design = {"row_groups": np.arange(2000) // size, "per_group": max(size // 5, 1)}
    assert balance_error(*sample(np.ones(2000), **design, balance=numbers), numbers) < 0.4


def test_balance_holds_with_repeats_and_with_few_of_many():
    rng = np.random.default_rng(5)
    weights, numbers = rng.uniform(1, 9, 400), rng.normal(size=(400, 2))
    errors = [
        np.std((drawn / chances - 1) @ numbers)
        for drawn, chances in (
            sample(weights, 700, 40, repeats=True, balance=own) for own in (numbers, None)
        )
    ]
    assert errors[0] < errors[1] / 20
    numbers = rng.normal(size=(60_000, 2))
    assert balance_error(*sample(np.ones(60_000), 100, 3, balance=numbers), numbers) < 0.4


@pytest.mark.parametrize("option", ["balance", "spread"])
@pytest.mark.parametrize(
    ("numbers", "message"),
    [
        ([[1, 2], [3, np.nan], [5, 6]], "unit 1 in column 1 is missing"),
        ([1, 2, -np.inf], "unit 2 in column 0 is infinite"),
        (np.ones((2, 3)), "2 × 3; give a row of numbers for each of the 3 units"),
        (3, "1 × 1; give a row"),
        ([1j, 2, 3], "must be numbers"),
        (np.ones((3, 1001)), "at most 1,000"),
    ],
)
def test_unusable_numbers_are_named(option, numbers, message):
    with pytest.raises(InputError, match=message):
        drcli.sample([1, 1, 1], 1, **{option: numbers})


@pytest.mark.parametrize("kind", ["uniform", "clusters", "grid", "strip"])
def test_spread_is_as_good_as_the_local_pivotal_method(kind):
    rng = np.random.default_rng(6)
    points = {
        "uniform": rng.random((900, 2)),
        "clusters": rng.random((15, 2))[rng.integers(15, size=900)] + rng.normal(0, 0.03, (900, 2)),
        "grid": np.indices((30, 30)).reshape(2, -1).T,
        "strip": rng.random((900, 2)) * [15, 1] + 4e6,
    }[kind]
    drawn, chances = sample(rng.uniform(1, 3, 900), 90, 60, spread=points)
    theirs = np.array([local_pivotal(chances, points * 1.0, rng) for _ in range(40)])
    assert voronoi_balance(drawn, chances, points) < 1.1 * voronoi_balance(theirs, chances, points)


def test_a_long_list_is_spread_as_well_as_a_short_one():
    points = np.random.default_rng(7).random((100_000, 2))
    assert voronoi_balance(*sample(np.ones(100_000), 2000, 1, spread=points), points) < 0.075


def test_spread_combines_with_strata_and_balance():
    rng = np.random.default_rng(8)
    points, numbers = rng.random((2000, 2)), rng.normal(size=(2000, 3))
    design = {"row_groups": points[:, 0] > 0.5, "per_group": 50}
    drawn, chances = sample(np.ones(2000), **design, spread=points, balance=numbers)
    assert voronoi_balance(drawn, chances, points) < 0.1
    assert balance_error(drawn, chances, numbers) < 0.4
    nearest = KDTree(points).query(points, 2)[1][:, 1]
    assert (drawn * drawn[:, nearest]).mean() < 0.05**2 / 4


def test_columns_in_different_units_count_alike():
    points = np.random.default_rng(9).random((2000, 2))
    wild = np.column_stack([points * [1e200, 1e-200], np.full(2000, 1e300)])
    assert voronoi_balance(*sample(np.ones(2000), 100, spread=wild), points) < 0.1


@pytest.mark.parametrize("width", [1, 2, 30])
def test_units_in_one_place_are_drawn_in_proportion(width):
    places = np.arange(600) % 3
    points = np.repeat(places[:, None], width, axis=1)
    drawn = sample(np.ones(600), 60, spread=points)[0]
    assert np.abs(drawn @ np.eye(3)[places] - 20).max() <= 1
