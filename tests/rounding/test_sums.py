"""Every draw keeps every sum, judged in exact arithmetic."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import sparse

import drcli
from tests.rounding.oracle import faults
from tests.rounding.paths import (
    DENSE_PLANS,
    PATHS,
    SPARSE_PLANS,
    doubly_stochastic,
    draw_many,
    measured,
)

SHAPES = array_shapes(min_dims=2, max_dims=2, max_side=7)
STEPS = st.sampled_from(["1", "5", "0.1", "1/16", "1/3", "2.5", "1000"])
WHOLE = st.integers(-20, 20).map(float)
ENTRY_KINDS = [
    st.floats(-50, 50),
    *(WHOLE.map(lambda value, parts=parts: value / parts) for parts in (2, 3, 10)),
    st.one_of(WHOLE, WHOLE, WHOLE, st.floats(0, 1)),
    st.one_of(st.floats(-1e12, 1e12), st.floats(-1, 1)),
    st.builds(float.__add__, WHOLE.map(lambda value: value / 2), st.floats(-2e-5, 2e-5)),
]
MATRICES = st.one_of(
    arrays(float, SHAPES, elements=kind, fill=st.nothing()) for kind in ENTRY_KINDS
)


@pytest.mark.parametrize("path", [*PATHS, "closest"])
@settings(max_examples=60)
@given(MATRICES, STEPS, st.integers(0, 2**64 - 1))
def test_small_matrices(path, x, step, seed):
    for rounded in draw_many(x, path, 2, seed, step):
        assert faults(x, rounded, step) == []
        assert drcli.check(x, rounded, step).ok


@settings(max_examples=150)
@given(st.data(), st.sampled_from([*"?bBhHiIlLef", ">f8", ">f4", ">f2", ">i4", ">u8"]), STEPS)
def test_every_type(data, dtype, step):
    dtype = np.dtype(dtype)
    limits = {}
    if dtype.kind == "f":
        limits = {"min_value": -2000, "max_value": 2000}
    elif dtype.itemsize == 8:
        step = step if step.isdigit() else "7"
        limits = {"min_value": max(np.iinfo(dtype).min, -(2**63) + 1000)}
        limits["max_value"] = np.iinfo(dtype).max - 1000
    x = data.draw(arrays(dtype, SHAPES, elements=limits))
    rounded = drcli.round(x, step, seed=1, tolerance=1e-5)
    assert faults(x + np.uint8(0), rounded, step) == []
    assert drcli.check(x, rounded, step, tolerance=1e-5).ok


@pytest.mark.parametrize("path", [*PATHS, "closest"])
@pytest.mark.parametrize("tolerance", [0.02, 0.1])
def test_rules_on_noise_and_mass(path, tolerance):
    """A wide tolerance lets small matrices reach every rule, up to pins that cannot all hold."""
    rng = np.random.default_rng(1)
    for seed in range(40):
        size = rng.integers(2, 12)
        x = doubly_stochastic(rng, size, 3)[: rng.integers(1, 2 * size)]
        x += rng.normal(rng.choice([0, 1]), 1, x.shape) * tolerance / rng.choice([2, size, 30])
        rounded = draw_many(x, path, 1, seed, tolerance=tolerance)[0]
        assert faults(x, rounded, 1, tolerance) == []
        assert drcli.check(x, rounded, tolerance=tolerance).ok


def larger_matrices():
    rng = np.random.default_rng(2)
    yield from (rng.integers(-40, 40, shape) for shape in [(1, 700), (3, 2100), (131, 197)])
    yield from (rng.integers(0, 61, shape) for shape in [(64, 1100), (2100, 33), (300, 70)])
    yield rng.integers(0, 2, (70, 300)) * 30
    # One row keeps nearly all of its band's edges, more than thinning has room for.
    yield rng.integers(0, 60, (100, 700)) * np.isin(np.arange(100), [3, *range(48, 100)])[:, None]
    yield rng.integers(0, 60, (70, 300)) * (rng.random((70, 300)) < 0.1)


@pytest.mark.parametrize("path", [*DENSE_PLANS, *SPARSE_PLANS])
def test_larger_matrices_of_sixtieths(path):
    for sixtieths in larger_matrices():
        errors = draw_many(sixtieths / 60, path, 2).astype(int) * 60 - sixtieths
        for axis in ((), 1, 2, (1, 2)):
            assert np.abs(errors.sum(axis)).max() < 60


@pytest.mark.parametrize("path", [*DENSE_PLANS, *SPARSE_PLANS])
@pytest.mark.parametrize("noise", [0, 1e-9, 2e-8])
def test_a_noisy_assignment_gives_permutations(path, noise):
    rng = np.random.default_rng(3)
    x = doubly_stochastic(rng, 150, 6).round(6) + rng.normal(0, noise, (150, 150))
    rounded = draw_many(x, path, 5)
    assert rounded.min() == 0
    assert (rounded.sum(1) == 1).all() and (rounded.sum(2) == 1).all()


@pytest.mark.parametrize("path", ["dense", "one block", "bits"])
def test_rows_of_probabilities_give_one_hot_rows(path):
    x = np.random.default_rng(4).dirichlet(np.ones(5), 20_000).astype(np.float32)
    assert (draw_many(x, path, 2).sum(2) == 1).all()


def test_a_million_tiny_entries_are_mass():
    places = []
    for seed in range(20):
        rounded = drcli.round(np.full((10**6, 1), 1e-6), seed=seed)
        assert rounded.sum() == 1
        places.append(rounded.argmax())
    assert len(set(places)) == 20 and min(places) < 300_000 and max(places) > 700_000


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_pins_that_cannot_all_hold_are_counted(kind):
    x = np.tile([0.3, 0.7 + 8e-6], (200_000, 1))
    rounded, result = measured(kind(x), seed=1)
    assert result.bias_bound == pytest.approx(1.6)
    assert result.missable_pins == 1
    assert (rounded.sum(1) != 1).sum() == 1
    assert drcli.check(x, rounded).ok


@pytest.mark.parametrize("name", ["lp_noise.csv", "lp_six_digits.csv"])
def test_reported_solver_output_gives_permutations(shared, name):
    x = np.genfromtxt(shared / "corpus" / "reported" / name, delimiter=",")[1:, 1:]
    rounded = draw_many(x, "dense", 2000)
    assert rounded.min() == 0
    assert (rounded.sum(1) == 1).all() and (rounded.sum(2) == 1).all()


def test_long_cycles_bands_and_stars_keep_their_sums():
    rng, size = np.random.default_rng(5), 30_000
    line = np.arange(size)
    graphs = [
        (np.r_[line, line], np.r_[line, np.roll(line, 1)], np.repeat([0.3, 0.7], size)),
        (np.repeat(line, 3), (np.repeat(line, 3) + np.tile([0, 1, 2], size)) % size, None),
        (rng.zipf(1.5, 3 * size) % size, np.repeat(line, 3), None),
        (np.repeat(line, 3), rng.integers(0, size, 3 * size), rng.random(3 * size) ** 20),
    ]
    for rows, cols, data in graphs:
        x = sparse.csr_array((rng.random(len(rows)) if data is None else data, (rows, cols)))
        errors = drcli.round(x, seed=1) - x
        assert max(abs(errors).max(), abs(errors.sum())) < 1
        assert max(abs(errors.sum(axis)).max() for axis in (0, 1)) < 1


@pytest.mark.parametrize(("dtype", "size", "step"), [("f4", 50_000, 0.01), ("f2", 50, 0.1)])
def test_a_type_that_barely_resolves_the_step_keeps_its_stored_sums(dtype, size, step):
    x = (size + np.random.default_rng(0).random((300, 400))).astype(dtype)
    rounded = drcli.round(x, step, seed=1)
    errors = (rounded - x.astype(float)) / step
    assert max(abs(errors.sum(0)).max(), abs(errors.sum(1)).max(), abs(errors.sum())) < 1
    assert drcli.check(x, rounded, step).ok
