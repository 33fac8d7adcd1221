"""However a matrix is cut among panels, threads and ranks, it rounds as it does in memory."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import drcli
from drcli import streaming
from drcli.binding.rounding import SPARSE_METHODS
from drcli.formats.stored import RawArray
from drcli.formats.stored_sparse import StoredSparse
from drcli.rounding import Constraints
from drcli.rounding.entries import entries_of
from drcli.rounding.scaling import fit_totals
from drcli.stopwatch import Stopwatch
from drcli.streaming.scaling import scale
from tests.rounding.paths import rounder_of
from tests.streaming.ranks import on_ranks

KINDS = ("uniform", "noisy", "pinned columns", "conflicting pins", "mostly whole", "integers")


def matrix(kind, shape, seed):
    rng = np.random.default_rng(seed)
    x = rng.random(shape) * 3 - 1
    if kind == "noisy":  # so much noise that a second census must judge it
        x = np.where(rng.random(shape) < 0.01, 1 - 0.04 * rng.random(shape), np.round(x * 4) / 4)
    if kind in ("pinned columns", "conflicting pins"):
        x = np.abs(x) / np.abs(x).sum(axis=0) * (1 + 0.09 * (kind == "conflicting pins"))
    if kind == "mostly whole":
        x = np.where(rng.random(shape) < 0.1, x, np.round(x) - 1e-20)
    return rng.integers(-99, 99, shape, np.int16) if kind == "integers" else x


def options_for(kind):
    tolerance = 0.1 if kind in ("noisy", "conflicting pins") else None
    return Fraction(5 if kind == "integers" else 1), tolerance


def on_disk(x):
    if sparse.issparse(x):
        return StoredSparse(x.format, x.shape, (on_disk(x.data), on_disk(x.indices), x.indptr), "x")
    if not x.flags.c_contiguous:
        return on_disk(x.T).T
    stored = RawArray.in_scratch(x.shape, x.dtype, "x")
    stored[()] = x
    return stored


def round_both_ways(x, kind, ranks, threads, plan, folder, method="dependent"):
    step, tolerance = options_for(kind)
    held = rounder_of(
        x, step, method=method, seed=7, stream=3, tolerance=tolerance, plan=plan, measure=True
    )
    place = streaming.ResultPlace(0, "out", folder / "out")

    def work(world):
        own = streaming.StreamSettings(step, tolerance, threads, world, plan)
        problem = streaming.StreamedProblem(stored, Constraints(), own, method)
        rounder = streaming.rounder_for(problem, held.settings, place, Stopwatch())
        if world.rank:
            return streaming.serve(world, {0: rounder})
        draws = [draw.load() for draw in rounder.draws(2, 2)]
        streaming.dismiss(world)
        return draws, rounder.summary()

    stored = on_disk(x)
    draws, summary = on_ranks(ranks, work)
    expected, wanted = held.draws(2, 2), held.summary()
    for field in ("max_row_error", "max_col_error", "total_error", "bias_bound"):
        assert getattr(summary, field) == pytest.approx(getattr(wanted, field), abs=1e-8)
    floating = [[stage.floating_edges for stage in own.stages] for own in (summary, wanted)]
    assert floating[0] == floating[1]
    assert not list(folder.iterdir())
    return zip(draws, expected, strict=True)


@settings(max_examples=60)
@given(
    shape=st.tuples(st.sampled_from([1, 3, 40, 64, 130, 333]), st.sampled_from([1, 70, 333, 900])),
    kind=st.sampled_from(KINDS),
    transposed=st.booleans(),
    order=st.sampled_from("CF"),
    ranks=st.integers(1, 7),
    threads=st.integers(1, 3),
    fan_in=st.sampled_from([2, 3, 8]),
    method=st.sampled_from(["dependent"] * 4 + ["stochastic", "nearest"]),
)
def test_dense(tmp_path_factory, shape, kind, transposed, order, ranks, threads, fan_in, method):
    x = matrix(kind, shape, ranks)
    x = np.asarray(x.T if transposed else x, order=order)
    plan = {"tile_rows": 64, "tile_cols": 64, "fan_in": fan_in}
    folder = tmp_path_factory.mktemp("ranks")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("drcli.streaming.dense.WINDOW_ENTRIES", 4096 * fan_in**2)
        pairs = round_both_ways(x, kind, ranks, threads, plan, folder, method)
    for drawn, expected in pairs:
        np.testing.assert_array_equal(drawn, expected, strict=True)


@settings(max_examples=30)
@given(
    shape=st.sampled_from([(3, 700), (60, 60), (40, 500), (500, 40), (300, 400)]),
    kind=st.sampled_from(KINDS),
    format=st.sampled_from(["csr", "csc"]),
    ranks=st.integers(1, 5),
    threads=st.integers(1, 3),
    block=st.sampled_from([None, 30, 900]),
    window=st.sampled_from([1, 2000]),
    method=st.sampled_from(["dependent"] * 5 + ["nearest"]),
)
def test_sparse(tmp_path_factory, shape, kind, format, ranks, threads, block, window, method):
    x = matrix(kind, shape, ranks)
    kept = np.random.default_rng(0).random(shape) < (1 if "pin" in kind else 0.15)
    x = sparse.csr_array(x * kept).asformat(format)
    blocks = {"sparse_method": SPARSE_METHODS["blocks"], "block_entries": block, "fan_in": 3}
    plan, folder = blocks if block and block * 200 > x.nnz else None, tmp_path_factory.mktemp("r")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("drcli.streaming.sparse.WINDOW_ENTRIES", max(window, x.nnz // 12))
        patch.setattr("drcli.streaming.sparse._MOST_TRANSPOSED", 1)
        pairs = round_both_ways(x, kind, ranks, threads, plan, folder, method)
    for drawn, expected in pairs:
        assert (drawn.format, drawn.dtype) == (expected.format, expected.dtype)
        for part in ("data", "indices", "indptr"):
            np.testing.assert_array_equal(getattr(drawn, part), getattr(expected, part))


@settings(max_examples=40)
@given(
    shape=st.sampled_from([(70, 300), (300, 70)]),
    format=st.sampled_from(["C", "F", "csr", "csc"]),
    dtype=st.sampled_from(["f8", "f4", "i2"]),
    axis=st.integers(0, 1),
    at_most=st.booleans(),
    ranks=st.integers(1, 3),
)
def test_scaled_values_agree_to_the_last_bit(shape, format, dtype, axis, at_most, ranks):
    rng = np.random.default_rng(ranks)
    x = (rng.gamma(0.5, 20, shape) * (rng.random(shape) < 0.4)).astype(dtype)
    x = np.asarray(x, order=format) if format in "CF" else sparse.csr_array(x).asformat(format)
    totals = [None, None]
    totals[axis] = rng.integers(0, 9, shape[axis]) * 100.1
    expected, stored = fit_totals(entries_of(x), Fraction(1), *totals, at_most, 2), on_disk(x)

    def work(world):
        return scale(
            stored,
            streaming.StreamSettings(Fraction(1), None, 1, world),
            Constraints(None, *totals, at_most),
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("drcli.streaming.scaling._SPAN_ENTRIES", 2000)
        values, scaled_up = on_ranks(ranks, work)
    found = (
        values.load()
        if values.is_dense
        else values.major_slice(range(values.major_length)).data[None]
    )
    np.testing.assert_array_equal(found, expected.values, strict=True)
    assert scaled_up == expected.scaled_up


def test_repeated_and_unsorted_entries_are_summed_first(tmp_path):
    rng = np.random.default_rng(0)
    parts = rng.random(9000), rng.integers(0, 20, 9000), np.arange(0, 9001, 10)
    for x in (sparse.csr_array(parts, (900, 20)), sparse.csc_array(parts, (20, 900))):
        for drawn, expected in round_both_ways(x, "uniform", 2, 2, None, tmp_path):
            assert (drawn != expected).nnz == 0
            assert drawn.has_canonical_format


@settings(max_examples=40)
@given(
    shape=st.sampled_from([(1, 900), (130, 333), (333, 130)]),
    kind=st.sampled_from(KINDS),
    formats=st.tuples(*[st.sampled_from(["C", "F", "csr", "csc"])] * 2),
    is_stored=st.booleans(),
    fault=st.sampled_from([None, "entry", "sums", "zero"]),
    ranks=st.integers(1, 4),
)
def test_check_gives_the_same_verdict(shape, kind, formats, is_stored, fault, ranks):
    x = matrix(kind, shape, 1) * (np.random.default_rng(2).random(shape) < 0.5)
    step, tolerance = options_for(kind)
    rounded = drcli.round(x, step, seed=1, tolerance=tolerance)
    if fault == "entry":
        rounded[0, [5, 70]] += [40, -30]
    elif fault == "sums":
        rounded[-1] = np.floor(x[-1] / int(step)) * int(step)
    elif fault == "zero":
        rounded[0, np.flatnonzero(x[0] == 0)[-1]] = 15
    x, rounded = (
        np.asarray(own, order=format) if format in "CF" else sparse.csr_array(own).asformat(format)
        for own, format in zip((x, rounded), formats, strict=True)
    )
    expected = drcli.check(x, rounded, step, tolerance=tolerance)
    plan = {"tile_rows": 64, "tile_cols": 64}
    stored, copy = on_disk(x), on_disk(rounded) if is_stored else rounded

    def work(world):
        own = streaming.StreamSettings(step, tolerance, 2, world, plan)
        problem = streaming.StreamedProblem(stored, Constraints(), own, None)
        return streaming.StreamedChecker(problem).check(copy)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("drcli.streaming.sparse.WINDOW_ENTRIES", 2000)
        found = on_ranks(ranks, work)
    assert found.ok == (fault is None) or (kind, fault) == ("pinned columns", "sums")
    assert found.violation_count == expected.violation_count
    for field in ("max_row_error", "max_col_error", "total_error"):
        assert getattr(found, field) == pytest.approx(getattr(expected, field), abs=1e-8)

    def sizes(result):
        return [abs(own.rounded - own.original) for own in result.violations]

    assert sizes(found) == pytest.approx(sizes(expected), abs=1e-8)
    if 0 < expected.violation_count <= 10:
        places = [{replace(own, original=0) for own in r.violations} for r in (found, expected)]
        assert places[0] == places[1]
