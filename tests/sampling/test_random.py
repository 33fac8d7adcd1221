"""The order in which units meet."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.stats import chisquare

import drcli
from drcli.binding.job import SUPPORTED_ISAS
from tests.rounding.statistics import LIMIT, worst_bias, worst_pair, worst_subset

RNG = np.random.default_rng(0)
WEIGHTS, NUMBERS = RNG.lognormal(0, 1, 60), RNG.normal(size=(60, 3))
LEVELS = np.column_stack([np.arange(60) % 3, np.arange(60) % 12])
WAYS = [
    {},
    {"ordered": True},
    {"spread": NUMBERS[:, :2]},
    {"balance": NUMBERS},
    {"balance": NUMBERS, "ordered": True},
    {"balance": NUMBERS[:, 2:], "spread": NUMBERS[:, :2]},
]


def worst_pair_count(drawn, size):
    """How far any pair's count is from a simple random sample's, in standard errors."""
    draws, units = drawn.shape
    chance = size * (size - 1) / (units * (units - 1))
    together = (drawn.T.astype(float) @ drawn)[np.triu_indices(units, 1)]
    return np.abs(together - draws * chance).max() / np.sqrt(draws * chance * (1 - chance))


def test_with_equal_weights_every_sample_is_equally_likely():
    drawn = drcli.sample(np.ones(9), 4, draws=50_000, seed=1)
    counts = np.unique(drawn @ 2 ** np.arange(9), return_counts=True)[1]
    assert len(counts) == 126 and chisquare(counts).pvalue > 1e-3
    assert worst_pair_count(drcli.sample(np.ones(100), 10, draws=50_000, seed=1), 10) < 5


def test_pairs_are_equally_likely_within_strata_and_strata_meet_at_random():
    strata = np.arange(30) % 3
    drawn = drcli.sample(np.ones(30), per_group=3, row_groups=strata, draws=20_000, seed=2)
    assert all(worst_pair_count(drawn[:, strata == own], 3) < 5 for own in range(3))
    drawn = drcli.sample(np.ones(16), 4, row_groups=np.arange(16) // 2, draws=20_000, seed=2)
    assert worst_pair_count(drawn.reshape(-1, 8, 2).sum(2), 4) < 5


@pytest.mark.parametrize("kind", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("shape", "size"), [((3, 7), 3), ((2, 12), 6), ((4, 40), 4)])
def test_pairs_are_equally_likely_within_a_row_and_a_column(kind, shape, size):
    draws = 30_000 if kind is np.asarray and shape[1] < 20 else 2000
    for weights, quota in ((np.ones(shape), "per_row"), (np.ones(shape).T, "per_col")):
        drawn = drcli.sample(kind(weights), **{quota: size}, draws=draws, seed=3)
        drawn = drawn if kind is np.asarray else np.array([own.toarray() for own in drawn])
        first = drawn[:, 0] if quota == "per_row" else drawn[:, :, 0]
        assert worst_pair_count(first, size) < 5


@pytest.mark.parametrize(("shape", "size"), [((4000, 40), 20), ((40_000, 100), 3)])
def test_the_rows_of_one_draw_share_no_order(shape, size):
    by_row = drcli.sample(np.ones(shape), per_row=size, seed=4)
    by_column = drcli.sample(np.ones(shape).T, per_col=size, seed=4).T
    for drawn in (by_row, by_column):
        assert worst_pair_count(drawn, size) < 5 and (drawn.T.astype(float) @ drawn).all()


@pytest.mark.parametrize("kind", [np.asarray, sp.csr_array])
def test_light_neighbours_in_a_matrix_are_drawn_together_like_any_pair(kind):
    weights, together = kind(np.ones((200, 2000))), 0
    for first in range(0, 120, 20):
        for drawn in drcli.sample(weights, per_row=3, draws=20, first_draw=first, seed=6):
            together += (drawn[:, 1:] * drawn[:, :-1]).sum()
    expected = 120 * 200 * 3 * 2 / 2000
    assert abs(together - expected) < 3 * expected**0.5


@pytest.mark.parametrize(
    "design",
    [
        {"count": 400},
        {"per_row": 3, "max_per_col": 4},
        {"per_row": 4, "per_col": 5},
        {"per_row": 3, "repeats": True},
        {"per_row": 30, "max_per_col": 40},
        {"per_row": 3, "col_groups": np.arange(120) % 8, "row_groups": np.arange(150) % 7},
    ],
)
def test_a_large_dense_matrix_keeps_its_probabilities_and_sums(design):
    rng = np.random.default_rng(5)
    weights = rng.uniform(0.2, 1, (150, 120)) * (rng.random((150, 120)) < 0.9)
    weights[0, 0] = 500
    drawn, chances = drcli.sample(weights, **design, draws=300, seed=1, return_probabilities=True)
    errors = drawn - chances
    rows = np.eye(150)[design.get("row_groups", np.zeros(150, int))]
    cols = np.eye(120)[design.get("col_groups", np.zeros(120, int))]
    sums = (errors, errors.sum(1), errors.sum(2), errors @ cols, rows.T @ errors)
    assert all(np.abs(own).max() < 1 - 1e-9 for own in sums)
    variances = chances % 1 * (1 - chances % 1)
    squares = errors.sum(0)[variances > 0] ** 2 / (300 * variances[variances > 0])
    assert abs(squares.mean() - 1) < 0.06
    alone = drcli.sample(np.asfortranarray(weights), **design, first_draw=7, seed=1, threads=1)
    assert np.array_equal(alone, drawn[7])


def test_few_of_many_are_equally_likely_at_every_distance():
    drawn = drcli.sample(np.ones(1024), 2, draws=8000, seed=5)
    first, second = np.nonzero(drawn)[1].reshape(-1, 2).T
    edges = np.array([1, 4, 16, 64, 128, 256, 512, 1024])
    expected = np.add.reduceat(1024 - np.arange(1024), edges[:-1]) * 8000 / (512 * 1023)
    assert chisquare(np.histogram(second - first, edges)[0], expected).pvalue > 1e-3


@pytest.mark.parametrize("in_order", [False, True])
def test_hajeks_intervals_cover(in_order):
    rng = np.random.default_rng(6)
    sizes = rng.lognormal(0, 0.6, 1500)
    sizes = np.sort(sizes) if in_order else sizes
    outcome = sizes * (1 + sizes + rng.normal(0, 0.3, 1500))
    drawn, chances = drcli.sample(sizes, 150, draws=3000, seed=6, return_probabilities=True)
    picked = np.nonzero(drawn)[1].reshape(3000, 150)
    ratios, weights = (outcome / chances)[picked], 1 - chances[picked]
    centred = ratios - np.average(ratios, 1, weights, keepdims=True)
    errors = np.sqrt((weights * centred**2).sum(1) * 150 / 149)
    assert 0.93 < (np.abs(ratios.sum(1) - outcome.sum()) < 1.96 * errors).mean() < 0.97


def test_ordered_samples_follow_the_file():
    drawn = drcli.sample(np.ones(60), 12, ordered=True, draws=50, seed=7)
    assert (drawn.reshape(50, 12, 5).sum(2) == 1).all()
    drawn = drcli.sample(np.ones((5, 16)), per_row=4, ordered=True, draws=50, seed=7)
    assert (drawn.reshape(50, 5, 4, 4).sum(3) == 1).all()


@pytest.mark.parametrize("design", [{"count": 7}, {"per_row": 2, "max_per_col": 2}])
@pytest.mark.parametrize("shape", [(4, 6), (1, 10)])
def test_samples_are_unbiased_and_negatively_correlated(design, shape):
    weights = np.random.default_rng(2).random(shape) ** 2
    ups, chances = drcli.sample(weights, **design, draws=20_000, seed=1, return_probabilities=True)
    assert worst_bias(ups, chances) < LIMIT and worst_subset(ups, chances) < LIMIT


def test_few_of_many_are_unbiased_and_negatively_correlated():
    weights = np.random.default_rng(3).random(2053) ** 4
    weights[[200, 201, -1]], weights[7] = (900, 90, 30), 0
    ups, chances = drcli.sample(weights, 4, draws=3000, seed=2, return_probabilities=True)
    assert set(ups.sum(1)) == {4} and not ups[:, 7].any() and ups[:, 200].all()
    assert worst_bias(ups[:, None], chances[None]) < LIMIT
    pooled = ups[:, 261:].reshape(-1, 1, 16, 112).sum(3), chances[261:].reshape(1, 16, 112).sum(2)
    assert worst_bias(*pooled) < LIMIT and worst_pair(*pooled) < LIMIT


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "design",
    [
        {"count": 17},
        {"count": 17, "row_groups": LEVELS},
        {"per_group": 2, "row_groups": LEVELS},
        {"count": 70, "repeats": True, "row_groups": LEVELS},
    ],
)
def test_every_way_keeps_the_probabilities_and_the_counts(way, design):
    drawn, chances = drcli.sample(
        WEIGHTS, **design, **way, draws=2000, seed=8, return_probabilities=True
    )
    assert set(drawn.sum(1)) == {round(chances.sum())}
    assert worst_bias((drawn - chances // 1)[:, None], chances[None] % 1) < LIMIT
    for level in LEVELS.T if "row_groups" in design else ():
        assert np.abs((drawn - chances) @ np.eye(12)[level]).max() < 1 - 1e-9


@pytest.mark.parametrize("way", ["few", "plain", "spread", "balance", "both"])
def test_threads_instruction_sets_and_memory_order_change_nothing(way, monkeypatch):
    rng = np.random.default_rng(9)
    weights, numbers = rng.random(40_000), rng.random((40_000, 11))
    results = []
    for threads, isa in enumerate(SUPPORTED_ISAS, 1):
        monkeypatch.setenv("DRCLI_ISA", isa)
        numbers = np.array(numbers, order="CF"[threads % 2])
        design = {
            "spread": numbers[:, :2] if way in ("spread", "both") else None,
            "balance": numbers if way in ("balance", "both") else None,
        }
        count = 50 if way == "few" else 15_000
        results.append(
            drcli.sample(weights, count, **design, first_draw=1, seed=9, threads=threads)
        )
    results.append(drcli.sample(weights, count, **design, draws=2, seed=9, threads=2)[1])
    assert all(np.array_equal(results[0], other) for other in results[1:])
