import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog

import drcli
from drcli.errors import InputError
from drcli.rounding.entries import entries_of
from drcli.rounding.sampling_blocks import BLOCK, Blocks
from drcli.rounding.sampling_design import Design
from tests.rounding.statistics import LIMIT, worst_bias, worst_pair, worst_subset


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


@pytest.mark.parametrize(
    "design", [{"count": 7}, {"per_row": 2, "max_per_col": 2}, {"per_row": 3, "per_col": 2}]
)
def test_samples_are_unbiased_and_negatively_correlated(design):
    weights = np.random.default_rng(2).random((4, 6)) ** 2
    ups, chances = drcli.sample(weights, **design, draws=20_000, seed=1, return_probabilities=True)
    assert worst_bias(ups, chances) < LIMIT and worst_subset(ups, chances) < LIMIT


def test_few_of_many_are_unbiased_and_negatively_correlated():
    weights = np.random.default_rng(3).random(16 * BLOCK + 5) ** 4
    weights[[200, 201, -1]], weights[7] = (150, 90, 30), 0
    assert Blocks.of(entries_of(weights), Design(4), 1).singles.size > BLOCK
    ups, chances = drcli.sample(weights, 4, draws=3000, seed=2, return_probabilities=True)
    assert set(ups.sum(1)) == {4} and not ups[:, 7].any()
    assert worst_bias(ups[:, None], chances[None]) < LIMIT
    # Pooled by the place in a block, and by half blocks, where a shared random number would show.
    folded, odds = ups[:, :-5].reshape(-1, 16, BLOCK), chances[:-5].reshape(16, BLOCK)
    halves = folded[:, 2:, : BLOCK // 2].sum(2)[:, None], odds[2:, : BLOCK // 2].sum(1)[None]
    assert worst_bias(*halves) < LIMIT and worst_pair(*halves) < LIMIT
    assert np.array_equal(drcli.sample(weights, 4, first_draw=17, seed=2, threads=3), ups[17])


def test_few_of_many_when_one_block_holds_all_the_weight():
    weights = np.zeros(40 * BLOCK)
    weights[:9], weights[-1] = 1, 1e9
    drawn = drcli.sample(weights, 6, seed=0)
    assert drawn[:9].sum() == 5 and drawn[-1] == 1 and drawn.sum() == 6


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


def test_a_seed_keeps_giving_the_same_sample():
    weights = np.arange(4000) % 97
    assert np.flatnonzero(drcli.sample(weights, 4, seed=1)).tolist() == [551, 1639, 2580, 3075]
    drawn = drcli.sample(weights[1:31].reshape(5, 6) ** 3, per_row=2, max_per_col=2, seed=1)
    assert np.flatnonzero(drawn).tolist() == [4, 5, 8, 11, 12, 15, 19, 20, 27, 28]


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
        ({"per_group": 1}, "needs groups"),
        ({"per_group": {"a": 1}, "row_groups": ["a", "b"]}, "group 'b'"),
    ],
)
def test_an_impossible_request_says_why(design, message):
    with pytest.raises(InputError, match=message):
        drcli.sample([[1, 2, 3], [0, 0, 1]], **design)
