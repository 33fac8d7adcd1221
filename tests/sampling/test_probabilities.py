from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog

import drcli
from drcli.errors import InputError


def probabilities(weights, **design):
    return drcli.sample(weights, **design, seed=0, return_probabilities=True)[1]


def capped_by_hand(weights, count):
    sure = np.zeros(len(weights), bool)
    while True:
        chances = np.where(sure, 1, weights * (count - sure.sum()) / weights[~sure].sum())
        if chances.max() <= 1:
            return chances
        sure |= chances > 1


@pytest.mark.parametrize("spread", [0.1, 3, 60])
def test_probabilities_are_proportional_with_the_excess_spread(spread):
    weights = np.exp(np.random.default_rng(0).normal(0, spread, 300))
    np.testing.assert_allclose(probabilities(weights, count=40), capped_by_hand(weights, 40), 1e-9)


def test_each_row_is_capped_by_itself():
    weights = np.random.default_rng(1).pareto(0.7, (20, 30))
    expected = [capped_by_hand(row, 5) for row in weights]
    np.testing.assert_allclose(probabilities(weights, per_row=5), expected, 1e-9)


def test_all_of_the_positive_weights_can_be_drawn():
    assert drcli.sample([1e-300, 0, 5, 1e300], 3).tolist() == [1, 0, 1, 1]
    assert not drcli.sample([0.0, 0.0], 0).any()


def test_a_heavy_entry_repeats():
    samples = drcli.sample([7, 2, 1], 5, repeats=True, draws=50, seed=0)
    assert set(samples[:, 0]) == {3, 4} and set(samples[:, 1]) == {1} and set(samples.sum(1)) == {5}


@pytest.mark.parametrize("kind", [np.asarray, sp.csr_array])
def test_caps_are_met_or_refused_as_a_linear_program_says(kind):
    rng, outcomes = np.random.default_rng(4), set()
    groups = np.array([0, 0, 1, 1, 1, 2, 3])
    for seed in range(40):
        weights = np.exp(rng.normal(0, 3, (5, 7))) * (rng.random((5, 7)) < 0.6)
        design = {"per_row": 2, "max_per_col": 2, "max_per_group": 1, "col_groups": groups}
        i, j = np.nonzero(weights)
        capped = np.vstack(
            [np.arange(7)[:, None] == j, np.arange(20)[:, None] == 4 * i + groups[j]]
        )
        rows = np.arange(5)[:, None] == i
        solved = linprog(np.zeros(len(i)), capped, [2] * 7 + [1] * 20, rows, [2] * 5, (0, 1))
        outcomes.add(solved.success)
        if not solved.success:
            with pytest.raises(InputError, match="row"):
                drcli.sample(kind(weights), **design)
            continue
        for drawn in drcli.sample(kind(weights), **design, draws=5, seed=seed):
            drawn = sp.csr_array(drawn).toarray()
            assert set(drawn.sum(1)) == {2} and drawn.sum(0).max() <= 2
            assert (drawn @ np.eye(4)[groups]).max() == 1 and not drawn[weights == 0].any()
    assert outcomes == {True, False}


@pytest.mark.parametrize("seed", range(12))
def test_tight_designs_on_wild_weights_settle(seed):
    rng = np.random.default_rng(seed)
    weights = np.exp(rng.normal(0, 30, (9, 8))) * (rng.random((9, 8)) < 0.8)
    possible = (rng.random((9, 8)) < 0.5) * (weights > 0)
    drawn = drcli.sample(weights, per_row=possible.sum(1), max_per_col=possible.sum(0), seed=0)
    assert np.array_equal(
        np.r_[drawn.sum(0), drawn.sum(1)], np.r_[possible.sum(0), possible.sum(1)]
    )


def test_a_cap_moves_its_excess_to_the_others_in_proportion():
    chances = probabilities([[90, 90, 90], [1, 1, 2], [2, 1, 1]], count=3, max_per_row=2)
    np.testing.assert_allclose(chances, np.array([[16, 16, 16], [3, 3, 6], [6, 3, 3]]) / 24)


@pytest.mark.parametrize("shape", [(9,), (9, 1)])
def test_strata(shape):
    weights, strata = np.arange(1.0, 10).reshape(shape), list("aabbbaccc")
    numbers = {"a": 2, "b": 1, "c": 0}
    for drawn in drcli.sample(weights, per_group=numbers, row_groups=strata, draws=20, seed=0):
        assert sorted(np.repeat(strata, drawn.ravel())) == ["a", "a", "b"]
    for drawn in drcli.sample(weights, 3, max_per_group=1, row_groups=strata, draws=20, seed=0):
        assert sorted(np.repeat(strata, drawn.ravel())) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({}, "how many"),
        ({"count": 1, "per_row": 1}, "one way"),
        ({"count": 5}, "5 asked of 4"),
        ({"count": 1.5}, "whole"),
        ({"count": -1}, "0 or more"),
        ({"per_row": 2}, "row 1"),
        ({"per_row": 1, "per_col": 1}, "add up to 2 but those per column to 3"),
        ({"per_row": 1, "max_per_row": 0}, "rows 0 and 1 than the cap"),
        ({"count": 3, "max_per_row": 1}, "3 is asked of the input.* 2 .*rows 0 and 1"),
        ({"per_row": 1, "min_per_row": 2, "repeats": True}, "less is asked of rows 0 and 1"),
        ({"count": 2, "min_per_col": 1, "max_per_col": 0}, "than the cap"),
        ({"per_row": 1, "min_per_col": 1}, "2 is asked of columns 0 and 1.* 1 is allowed by row 0"),
        ({"count": 3, "min_per_row": 2}, "row 1 .2 asked of 1.*--take-all"),
        ({"count": 1, "balance": np.ones((2, 1))}, "only a list"),
        ({"count": 1, "take_all": True, "repeats": True}, "leave out --take-all"),
        ({"per_group": 1}, "needs groups"),
        ({"per_group": {"a": 1}, "row_groups": ["a", "b"]}, "group 'b'"),
    ],
)
def test_an_impossible_request_says_why(design, message):
    with pytest.raises(InputError, match=message):
        drcli.sample([[1, 2, 3], [0, 0, 1]], **design)


def capped_exactly(weights, count):
    weights = [Fraction(weight) for weight in weights]
    ranked = sorted(weights, reverse=True)
    sure = next(k for k in range(count) if ranked[k] * (count - k) <= sum(ranked[k:]))
    return [float(min(1, weight * (count - sure) / sum(ranked[sure:]))) for weight in weights]


@pytest.mark.parametrize("span", [100, 200, 305])
@pytest.mark.parametrize("count", [1, 5, 11, 16])
def test_weights_of_any_span_get_their_probabilities(span, count):
    rng = np.random.default_rng(count)
    weights = rng.uniform(1, 9, (3, 18)) * np.repeat([10.0**span, 1, 10.0**-span], [4, 5, 9])
    weights[1], weights[2] = rng.uniform(1, 9, 18) * 10.0**-span, 10 ** rng.uniform(-span, span, 18)
    expected, close = np.array([capped_exactly(row, count) for row in weights]), (1e-9, 1e-11)
    np.testing.assert_allclose(probabilities(weights, per_row=count), expected, *close)
    np.testing.assert_allclose(probabilities(weights[0], count=count), expected[0], *close)
    strata = {"row_groups": np.repeat([0, 1, 2], 18), "per_group": count}
    np.testing.assert_allclose(probabilities(weights.ravel(), **strata), expected.ravel(), *close)


def test_scales_of_rows_and_columns_of_any_span_cancel():
    weights, design = np.random.default_rng(5).random((4, 4)), {"per_row": 2, "per_col": 2}
    scales = np.array([1e100, 1e-100, 1, 1e30])
    wild = probabilities(weights * scales * scales[:, None], **design)
    np.testing.assert_allclose(wild, probabilities(weights, **design), 1e-9)


def test_a_minimum_load_lifts_only_those_below_it():
    chances = probabilities([[8, 1, 1], [8, 1, 1], [6, 3, 1]], count=4, min_per_col=1)
    np.testing.assert_allclose(chances.sum(0), [2, 1, 1])
    np.testing.assert_allclose(chances[:, 1], [0.2, 0.2, 0.6])
    strata = {"row_groups": list("aaaaaabbcc"), "min_per_group": 1}
    chances = probabilities([5] * 6 + [1, 3, 9, 9], count=5, **strata)
    np.testing.assert_allclose(chances, [5 / 12] * 6 + [0.25, 0.75, 0.75, 0.75])


@pytest.mark.parametrize("kind", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("exact", [{"per_row": 2}, {"count": 9, "min_per_row": 1}])
def test_loads_are_met_or_refused_as_a_linear_program_says(kind, exact):
    rng, outcomes = np.random.default_rng(6), set()
    for seed in range(30):
        weights = np.exp(rng.normal(0, 3, (6, 5))) * (rng.random((6, 5)) < 0.55)
        least = rng.integers(0, 3, 5)
        most = least + rng.integers(0, 4, 5)
        i, j = np.nonzero(weights)
        rows, cols = np.eye(6)[:, i], np.eye(5)[:, j]
        equal = (rows, [2] * 6) if "per_row" in exact else (np.ones((1, len(i))), [9])
        limits = np.vstack([cols, -cols, -rows]), np.r_[most, -least, [-1] * 6]
        outcomes.add(possible := linprog(np.zeros(len(i)), *limits, *equal, (0, 1)).success)
        design = {**exact, "min_per_col": least, "max_per_col": most}
        if not possible:
            with pytest.raises(InputError, match=r"asked|only zeros"):
                drcli.sample(kind(weights), **design)
            continue
        for drawn in drcli.sample(kind(weights), **design, draws=5, seed=seed):
            picked = sp.csr_array(drawn).toarray()[i, j]
            assert (limits[0] @ picked <= limits[1]).all() and (equal[0] @ picked == equal[1]).all()
    assert outcomes == {True, False}


def test_a_small_stratum_is_taken_whole_only_on_request():
    design = {"weights": [1, 0, 1, 1, 2, 1, 4], "row_groups": list("aaabbbb"), "per_group": 3}
    with pytest.raises(InputError, match=r"group 'a' \(3 asked of 2\).*--take-all"):
        probabilities(**design)
    np.testing.assert_allclose(probabilities(**design, take_all=True), [1, 0, 1, 0.5, 1, 0.5, 1])


def test_crossed_columns_give_a_stratum_for_each_combination():
    strata = np.array([list("NNSSSEE"), list("FMFMMFF")]).T
    numbers = {("N", "F"): 1, ("N", "M"): 0, ("S", "F"): 1, ("S", "M"): 1, ("E", "F"): 2}
    chances = probabilities(np.ones(7), row_groups=strata, per_group=numbers)
    assert chances.tolist() == [1, 0, 1, 0.5, 0.5, 1, 1]


def test_equal_chances_leave_out_a_weight_of_zero():
    assert probabilities([9, 0, 1, 4, 2], count=2, equal=True).tolist() == [0.5, 0, 0.5, 0.5, 0.5]
    assert probabilities([[9, 0, 1], [4, 2, 0]], per_row=1, equal=True).max() == 0.5


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
@pytest.mark.parametrize("place", [5, 299])
@pytest.mark.parametrize("equal", [False, True])
def test_an_unusable_weight_is_named(bad, place, equal):
    weights = np.ones(300)
    weights[place] = bad
    with pytest.raises(InputError, match=rf"\[{place}\] is"):
        drcli.sample(weights, 3, equal=equal)
