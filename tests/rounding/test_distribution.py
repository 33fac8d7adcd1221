"""Unbiased and negatively correlated on every path, by tests that catch the known faults."""

import numpy as np
import pytest

import drcli
from tests.rounding.paths import PATHS, doubly_stochastic, draw_many, rounder_of
from tests.rounding.statistics import LIMIT, worst_bias, worst_pair, worst_subset

HALVES = np.full((2, 4), 0.5)


def small_matrices():
    rng = np.random.default_rng(1)
    yield from (HALVES, HALVES.T, np.full((4, 4), 0.5), np.full((3, 6), 1 / 3))
    yield from (rng.random(shape) for shape in [(1, 6), (5, 6), (7, 3)])
    yield doubly_stochastic(rng, 6, 4).round(6) % 1
    yield rng.integers(0, 4, (6, 6)) / 4


@pytest.mark.parametrize("path", PATHS)
def test_every_subset_of_small_matrices(path):
    for x in small_matrices():
        ups = draw_many(x, path, {"gandhi": 1000, "bits": 8000}.get(path, 30_000))
        assert worst_bias(ups, x) < LIMIT
        assert worst_subset(ups, x) < LIMIT


@pytest.mark.parametrize(
    ("path", "shape", "density", "draws"),
    [
        ("dense", (2, 256), 1, 8000),  # vector lanes alone
        ("dense", (1, 300), 1, 8000),  # slack in the lanes
        ("dense", (64, 1024), 1, 1000),  # every merge level
        ("wide tiles", (16, 3100), 1, 600),  # the lanes with most types
        ("dense", (40, 24), 1, 12_000),  # thinning that uses up much of the fresh rows
        ("dense", (48, 200), 0.6, 2000),  # thinning against whole entries
        ("dense", (70, 50), 1, 1200),  # slack in the last of several slabs
        ("dense", (200, 13), 1, 4000),  # transposed, with ragged bands
        ("small tiles", (130, 140), 1, 1500),  # tile edges, and every kind of tree node
        ("many blocks", (12, 150), 0.3, 4000),
        ("bits", (40, 50), 0.3, 2000),  # trails through several posts
        ("bits", (150, 160), 0.8, 400),  # absorbing in several tasks
        ("bits", (300, 310), 0.75, 150),  # chains in two halves
        ("one block", (60, 90), 0.3, 2000),  # cycles of four and eight
    ],
)
@pytest.mark.parametrize("values", ["uniform", "halves"])
def test_pairs_of_larger_matrices(path, shape, density, draws, values):
    rng = np.random.default_rng(2)
    x = (rng.random(shape) if values == "uniform" else 0.5) * (rng.random(shape) < density)
    ups = draw_many(x, path, draws).astype(np.int8)
    assert worst_bias(ups, x) < LIMIT
    assert worst_pair(ups, x) < LIMIT


@pytest.mark.parametrize("step", ["1", "5", "0.1"])
@pytest.mark.parametrize("method", ["dependent", "stochastic"])
def test_negative_entries_are_unbiased_at_any_step(method, step):
    x = np.random.default_rng(3).normal(0, 30, (9, 70))
    steps = drcli.round(x, step, seed=1, draws=4000, method=method) / float(step)
    floors, chances = np.divmod(x / float(step), 1)
    assert worst_bias(np.rint(steps - floors), chances) < LIMIT


def test_seeds_and_streams_are_independent():
    x = np.full((40, 200), 0.5)
    keys = [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (2**63, 0, 0)]
    signs = [rounder_of(x, seed=seed, stream=at).draws(draw, 1).ravel() for seed, at, draw in keys]
    assert np.abs(np.corrcoef(signs) - np.eye(len(keys))).max() < 0.1


def systematic(rng, x, draws):
    """One uniform number and running sums along the first row; the second keeps the columns."""
    first = np.diff(np.floor(np.r_[0, x[0].cumsum()] + rng.random((draws, 1))))
    return np.stack([first, 1 - first], 1).astype(int)


def fixed_pairing(rng, x, draws):
    """The rows pair their edges as 01 23 and 12 30, which makes one trail with one coin."""
    first = (np.arange(x.shape[1]) + rng.integers(0, 2, (draws, 1))) % 2
    return np.stack([first, 1 - first], 1)


def shared_coin(rng, x, draws):
    """Butterflies on neighbouring columns, all moved by one coin."""
    first = np.tile([0, 1, 1, 0], x.shape[1] // 4) ^ rng.integers(0, 2, (draws, 1))
    return np.stack([first, 1 - first], 1)


@pytest.mark.parametrize("fault", [systematic, fixed_pairing, shared_coin])
def test_the_known_faults_are_caught(fault):
    """Each is unbiased and keeps every sum."""
    rng, wide = np.random.default_rng(4), np.full((2, 256), 0.5)
    ups = fault(rng, HALVES, 1000)
    assert (ups.sum(1) == 1).all() and (ups.sum(2) == 2).all()
    assert worst_bias(ups, HALVES) < LIMIT < worst_subset(ups, HALVES)
    assert worst_pair(fault(rng, wide, 1000), wide) > LIMIT


def test_a_small_bias_is_caught():
    rng = np.random.default_rng(5)
    x = rng.random((64, 200))
    assert worst_bias(rng.random((1000, *x.shape)) < x + (x - 0.5) / 100, x) > LIMIT
