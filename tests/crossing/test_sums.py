"""What holds for sums that cross, by the tests' own arithmetic."""

import itertools

import numpy as np
import pytest

from drcli.arrays import Coordinates
from drcli.binding.job import SUPPORTED_ISAS
from drcli.errors import InputError
from drcli.sums import Grouping, Sums
from tests.crossing.tables import (
    axes_of,
    draw,
    fifths,
    impossible,
    is_missed,
    margin_errors,
    missed_margins,
    solver,
)

NO_FIRM = ((), ())


@pytest.mark.parametrize(
    ("shape", "draws", "most_mended"),
    [
        ((3, 4, 2), 200, 1),
        ((8, 9, 7), 100, 1),
        ((12, 6, 2, 4), 20, 1),
        ((30, 30, 30), 3, 0.002),
        ((100, 18, 2, 6), 2, 0.04),
    ],
)
def test_every_margin_is_kept(shape, draws, most_mended):
    x = fifths(shape)
    crossing = solver(x)
    rounded, outcome = draw(crossing, shape, draws)
    assert (np.abs(rounded - x) < 1).all()
    assert not missed_margins(x, rounded).any() and not outcome.missed_sums.any()
    assert outcome.kept_sums == np.prod(np.add(shape, 1)) - x.size
    unbiased, _ = draw(crossing, shape, draws, mend=False)
    assert ((rounded != unbiased).reshape(draws, -1).sum(1) == outcome.mended).all()
    assert outcome.mended.max() < most_mended * x.size


def test_many_whole_one_way_sums_move_few_entries():
    counts = np.random.default_rng(9).integers(0, 20, (500, 20, 20))
    counts[:, 0, 0] += -counts.sum((1, 2)) % 5
    rounded, outcome = draw(solver(counts, step=5), counts.shape, 3)
    assert not missed_margins(counts / 5, rounded / 5).any() and outcome.mended.max() < 100


def test_five_axes_miss_few_and_none_by_two_steps():
    x = fifths((40, 9, 2, 5, 4))
    rounded, outcome = draw(solver(x), x.shape)
    assert outcome.missed_sums == missed_margins(x, rounded) < 300
    assert max(np.abs(errors).max() for errors in margin_errors(x, rounded).values()) < 1.9


def test_households(shared):
    data, missed = np.load(shared / "cases/households.npz"), 0
    for problem in range(38):
        weights, classes = data[f"weights_{problem}"], data[f"classes_{problem}"].astype(int)
        zones = axes_of(weights.shape)[1]
        sums = [Sums((Grouping(0, "class", own.max() + 1, own), zones)) for own in classes.T]
        errors = draw(solver(weights, sums), weights.shape)[0][0] - weights
        assert not is_missed(errors.sum(0), 0).any() and not is_missed(errors.sum(1), 0).any()
        for own in classes.T:
            missed += is_missed(np.eye(own.max() + 1)[own].T @ errors, 0).sum()
    assert missed <= 3


@pytest.mark.parametrize("mend", [True, False])
def test_firm_sums_never_miss_and_the_others_are_counted(mend):
    x = np.random.default_rng(1).integers(0, 3, (4, 3, 2, 3, 4)) / 3
    first, *middle, last = axes_of(x.shape)
    halves = Grouping(4, "half", 2, np.array([0, 1, 0, 1]))
    firm = ([Sums((first,)), Sums((first, *middle))], [Sums((halves,)), Sums((last,))])
    rounded, outcome = draw(solver(x, firm=firm), x.shape, 4 if mend else 100, mend=mend)
    errors = margin_errors(x, rounded)
    for over in [(4,), (1, 2, 3, 4), (0, 1, 2, 3), (0, 1, 2, 3, 4)]:
        assert not is_missed(errors[over], 0).any()
    assert not is_missed(errors[0, 1, 2, 3][:, ::2].sum(1), 0).any()
    assert (outcome.missed_sums == missed_margins(x, rounded)).all()
    worst = np.max([np.abs(own).max(1) for own in errors.values()], 0)
    assert outcome.worst_errors.max(1) == pytest.approx(worst)


@pytest.mark.parametrize("seed", range(20))
def test_firm_chains_that_leave_entries_out(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 7, 60) / 7
    chains = []
    for _ in range(2):
        small = rng.integers(-(seed % 2), 12, len(x))
        large = np.where(small < 0, rng.integers(-1, 3, len(x)), small % 4 - 1)
        chains.append([Grouping(0, "large", 3, large), Grouping(0, "small", 12, small)])
    others = [Sums((Grouping(0, "other", 20, rng.integers(0, 20, len(x))),)) for _ in range(6)]
    firm = [[Sums((grouping,)) for grouping in chain] for chain in chains]
    errors = draw(solver(x, others, firm=firm), x.shape, 20, mend=False)[0] - x
    for grouping in chains[0] + chains[1]:
        assert not is_missed(errors @ (grouping.codes[:, None] == range(grouping.count)), 0).any()


def test_a_family_may_be_above_another_here_and_below_it_there():
    x = np.full(8, 0.3)
    codes = np.array([[0, 0, 0, 0, 1, 1, 2, 2], [0, 0, 1, -1, 2, 2, 2, 2]])
    chain = [Sums((Grouping(0, "", 3, own),)) for own in codes]
    signed = Sums((Grouping(0, "", 1, np.zeros(8, int), coefficients=np.tile([1, -1], 4)),))
    errors = draw(solver(x, [signed], firm=([], chain)), x.shape, 50, mend=False)[0] - x
    assert not is_missed(errors @ (codes[:, :, None] == range(3)), 0).any()


def test_a_large_sparse_graph_keeps_its_whole_rows_and_columns():
    rng, side = np.random.default_rng(2), 6000
    cols = np.concatenate([rng.permutation(side) for _ in range(4)])
    weights = np.repeat(rng.dirichlet(np.ones(4)), side).round(7)
    graph = Coordinates((np.tile(np.arange(side), 4), cols), weights, (side, side))
    (rounded,), _ = draw(solver(graph), weights.shape, mend=False)
    for line in graph.coords:
        assert (np.bincount(line, rounded) == 1).all()


def test_cost_follows_the_entries_present():
    rng, shape = np.random.default_rng(3), (10**6, 10**6, 10**6)
    coords = tuple(rng.integers(0, 12, (3, 900)) * 80_000)
    cells = Coordinates(coords, rng.random(900), shape)
    (rounded,), outcome = draw(solver(cells), (900,))
    kept = 0
    for axes in [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2)]:
        numbers = np.unique(np.take(coords, axes, 0), axis=1, return_inverse=True)[1].ravel()
        assert not is_missed(np.bincount(numbers, rounded - cells.data), 0).any()
        kept += numbers.max() + 1
    assert outcome.kept_sums == kept + 1


def test_two_breakdowns_of_a_total_agree():
    rng = np.random.default_rng(4)
    totals = rng.integers(50, 500, 40)
    parts = [rng.multinomial(totals, np.full(count, 1 / count)) for count in (3, 5)]
    x, signs = np.hstack(parts), np.repeat([1, -1], [3, 5])
    rows, columns = axes_of(x.shape)
    breakdowns = Grouping(1, "breakdown", 2, (signs < 0).astype(int))
    agree = Sums((rows, Grouping(1, "difference", 1, np.zeros(8, int), coefficients=signs)))
    firm = ([Sums((rows, breakdowns))], [Sums((columns,))])
    rounded, outcome = draw(solver(x, [agree], step=5, firm=firm), x.shape, 50)
    assert not (rounded @ signs).any() and not outcome.missed_sums.any()
    assert (np.abs(rounded[..., :3].sum(2) - totals) < 5).all()


def test_whole_coefficients():
    rng = np.random.default_rng(5)
    x, persons = rng.random((60, 5)), rng.integers(-2, 5, 60)
    size = Grouping(0, "persons", 1, np.zeros(60, int), coefficients=persons)
    rounded, outcome = draw(solver(x, [Sums((size, axes_of(x.shape)[1]))]), x.shape, 30)
    assert not is_missed(persons @ (rounded - x), 0).any() and not outcome.missed_sums.any()
    huge = Grouping(0, "income", 1, np.zeros(60, int), coefficients=persons * 10**8)
    with pytest.raises(InputError, match="--balance"):
        solver(x, [Sums((huge,))])


@pytest.mark.parametrize("method", ["dependent", "closest"])
def test_amounts_are_balanced_and_spoil_no_counted_sum(method):
    rng = np.random.default_rng(6)
    x, amounts = rng.random((300, 6)), rng.lognormal(0, 0.6, (2, 300)) * [[1], [1e5]]
    zones, classes = axes_of(x.shape)[1], rng.integers(0, 4, (2, 300))
    sums = [Sums((Grouping(0, "class", 4, own), zones)) for own in classes]
    everyone = np.zeros(300, int)
    balance = [Sums((Grouping(0, "a", 1, everyone, coefficients=own), zones)) for own in amounts]
    rounded, outcome = draw(solver(x, sums, balance=balance), x.shape, 5, method=method)
    for own in classes:
        assert not is_missed(np.eye(4)[own].T @ (rounded - x), 0).any()
    errors = np.abs(amounts @ (rounded - x))
    assert outcome.balance_errors == pytest.approx(errors.max(2))
    plain = np.abs(amounts @ (draw(solver(x, sums), x.shape, 5)[0] - x))
    assert (errors.mean((0, 2)) < plain.mean((0, 2)) / 8).all()


def test_a_symmetric_matrix_keeps_its_degrees():
    rng = np.random.default_rng(7)
    rows, cols = np.triu_indices(30)
    triangle = Coordinates((rows, cols), rng.integers(0, 5, len(rows)) / 5, (30, 30))
    crossing = solver(triangle, symmetric=True)
    rounded, outcome = draw(crossing, rows.shape, 30)
    errors = np.zeros((30, 30, 30))
    errors[:, rows, cols] = errors[:, cols, rows] = rounded - triangle.data
    assert not is_missed(errors.sum(2), 0).any() and outcome.kept_sums == 31
    assert not is_missed(rounded.sum(1), triangle.data.sum()).any()
    assert crossing.compare(rounded[0]).families[1].errors == pytest.approx(errors[0].sum(1))


def test_a_triangle_of_halves_keeps_only_its_number_of_edges():
    triangle = Coordinates(np.triu_indices(3, 1), np.full(3, 0.5), (3, 3))
    rounded, outcome = draw(solver(triangle, symmetric=True), (3,), 20)
    assert set(rounded.sum(1)) == {1, 2} and (outcome.missed_sums == 1).all()


def test_an_impossible_table_ends_after_bounded_work_and_moves_nothing():
    x, sums = impossible()
    _, outcome = draw(solver(x, sums, firm=NO_FIRM), x.shape, 4)
    assert (outcome.missed_sums == 1).all() and not outcome.mended.any()
    assert outcome.work.max() < 10**6


@pytest.mark.parametrize("seed", range(12))
def test_closest_on_tables_small_enough_to_list(seed):
    x = np.random.default_rng(seed).random((2, 2, 3))
    every = np.array(list(itertools.product((0, 1), repeat=x.size))).reshape(-1, *x.shape)
    least = np.abs(every - x)[missed_margins(x, every) == 0].sum((1, 2, 3)).min()
    rounded, _ = draw(solver(x), x.shape, method="closest", key=(seed, 0, 0))
    assert not missed_margins(x, rounded) and np.abs(rounded - x).sum() == pytest.approx(least)


def test_closest_ignores_the_seed():
    x = fifths((6, 5, 4))
    results = [draw(solver(x), x.shape, method="closest", key=(seed, 0, 0))[0] for seed in (1, 2)]
    assert np.array_equal(*results)


def test_the_same_bytes_however_it_is_run(monkeypatch):
    x = fifths((9, 5, 2, 4))
    expected = draw(solver(x), x.shape, 6)[0]
    assert len(np.unique(expected, axis=0)) == 6
    assert np.array_equal(draw(solver(x), x.shape, 2, key=(1, 0, 4))[0], expected[4:])
    assert np.array_equal(draw(solver(np.asfortranarray(x), threads=3), x.shape, 6)[0], expected)
    for isa in SUPPORTED_ISAS:
        monkeypatch.setenv("DRCLI_ISA", isa)
        assert np.array_equal(draw(solver(x), x.shape, 6)[0], expected)


def test_noise_is_snapped_and_sums_are_pinned():
    x = np.full((3, 3, 4), 0.3)
    x[..., :3], x[..., 3] = 0.32, -1e-3
    rounded, outcome = draw(solver(x, tolerance=0.045), x.shape, 2000, mend=False)
    assert (rounded.sum(3) == 1).all() and not rounded[..., 3].any()
    assert outcome.worst_errors.shape == (2000, 7)


def test_the_step_is_exact():
    x = np.array([0.3, 0.7, -0.25, 1e12 + 0.05, 0.15, 0.2, 0.45, 0.1]).reshape(2, 2, 2)
    rounded, _ = draw(solver(x, step="0.1"), x.shape, 50, dtype=float)
    assert (rounded.reshape(50, 8)[:, [0, 1, 5, 7]] == [0.3, 0.7, 0.2, 0.1]).all()
    assert set(rounded[:, 0, 1, 0]) == {-0.3, -0.2}


@pytest.mark.parametrize("x", [np.zeros((0, 3, 2)), np.zeros((2, 0, 2)), np.ones((1, 1, 1))])
@pytest.mark.parametrize("method", ["dependent", "closest"])
def test_nothing_to_round(x, method):
    crossing = solver(x)
    rounded, outcome = draw(crossing, x.shape, 2, method=method)
    assert (rounded == x).all() and not outcome.missed_sums.any()
    assert not any(family.missed.any() for family in crossing.compare(rounded[0]).families)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_values_that_are_not_finite_are_noticed(bad):
    x = fifths((3, 3, 3))
    x[1, 2, 0] = bad
    assert not solver(x).survey.finite


def test_firm_sums_must_nest():
    x = fifths((3, 3, 3))
    with pytest.raises(ValueError, match="nest"):
        solver(x, firm=([Sums((axis,)) for axis in axes_of(x.shape)], []))


def test_compare_finds_each_miss_and_slack_spares_no_firm_sum():
    x = np.random.default_rng(8).integers(0, 40, (5, 4, 6))
    crossing, nearest = solver(x, step=5), np.rint(x / 5).astype(int) * 5
    errors = margin_errors(x / 5, nearest[None] / 5)
    for slack in (0, 1):
        found = crossing.compare(nearest, slack)
        assert found.bad_entries == 0 and any(family.missed.any() for family in found.families)
        for family in found.families:
            over = tuple(sorted({0, 1, 2} - {grouping.axis for grouping in family.sums.by}))
            allowance = 0 if over in [(2,), (0, 1), (0, 1, 2)] else slack
            assert (family.missed == (np.abs(errors[over][0]) > allowance + 0.9)).all()
            assert (family.low == x.sum(over).ravel() // 5 - allowance).all()
            assert (family.high == -(-x.sum(over).ravel() // 5) + allowance).all()
    nearest[1, 0, 2] += 10
    assert [index for index, _ in crossing.compare(nearest).worst_entries] == [26]
