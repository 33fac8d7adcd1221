"""One input and seed give the same bytes, however the work is run."""

import hashlib
import multiprocessing
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import drcli
from drcli.binding.job import SUPPORTED_ISAS


def pattern(count):
    """Numbers that depend on no library's random stream."""
    return np.arange(count, dtype=np.uint64) ** 2 * 2654435761 % 1000003 / 100003 - 3


def stored(rows, cols, count):
    places = (np.arange(count) * 15485863 + np.arange(count) ** 2 % 1009) % (rows * cols)
    places = np.unique(places)
    return sparse.csr_array((pattern(len(places)), np.divmod(places, cols)), (rows, cols))


INPUTS = {
    "small": lambda: pattern(63).reshape(7, 9),
    "square": lambda: pattern(600 * 601).reshape(600, 601),
    "wide": lambda: pattern(5 * 70_000).reshape(5, -1),
    "tall": lambda: pattern(4500 * 70).reshape(-1, 70).astype(np.float32),
    "blocks": lambda: stored(20_000, 300, 300_000),
    "bits": lambda: stored(12_000, 12_000, 70_000),
}
# A change to these is a change to every user's results, and goes in the changelog.
PINNED = {
    "small": "14c1a3454ba9968a",
    "square": "e4681ccb50ae0a66",
    "wide": "87de5b0661e80d4c",
    "tall": "7b936b0e9078b640",
    "blocks": "7402ebfc9ff2adf6",
    "bits": "e8133dd32570c003",
}


def digest(rounded):
    parts = [rounded]
    if sparse.issparse(rounded):
        rounded = rounded.tocsr()
        parts = [rounded.data, rounded.indices.astype("i8"), rounded.indptr.astype("i8")]
    return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()[:16]


@pytest.mark.parametrize("name", INPUTS)
def test_pinned_outputs(name):
    assert digest(drcli.round(INPUTS[name](), seed=2027)) == PINNED[name]


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.parametrize(
    ("method", "step"), [("dependent", 1), ("dependent", 0.3), ("stochastic", 1)]
)
def test_threads_and_instruction_sets(name, method, step, monkeypatch):
    x, digests = INPUTS[name](), set()
    for threads in (1, 2, 3, 8):
        digests.add(digest(drcli.round(x, step, 5, threads, method=method)))
    for isa in SUPPORTED_ISAS:
        monkeypatch.setenv("DRCLI_ISA", isa)
        digests.add(digest(drcli.round(x, step, 5, method=method)))
    assert len(digests) == 1
    assert digest(drcli.round(x, step, 6, method=method)) not in digests


@pytest.mark.parametrize("name", ["small", "square", "wide", "tall"])
@pytest.mark.parametrize("method", ["dependent", "stochastic"])
def test_memory_order(name, method):
    x = INPUTS[name]()
    unaligned = np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)
    layouts = [
        np.asfortranarray(x),
        x.astype(x.dtype.newbyteorder()),
        x[::-1, ::-1].copy()[::-1, ::-1],
        np.repeat(x, 2, 1)[:, ::2],
        unaligned,
    ]
    expected = drcli.round(x, seed=5, method=method)
    for layout in layouts:
        rounded = drcli.round(layout, seed=5, method=method)
        assert rounded.flags.c_contiguous and np.array_equal(rounded, expected)


@pytest.mark.parametrize("name", ["blocks", "bits"])
def test_sparse_format_and_entry_order(name):
    x = INPUTS[name]()
    listed = x.tocoo()
    order = np.random.default_rng(1).permutation(x.nnz)
    shuffled = sparse.coo_array(
        (listed.data[order], (listed.row[order], listed.col[order])), x.shape
    )
    assert len({digest(drcli.round(kind, seed=5)) for kind in (x, x.tocsc(), shuffled)}) == 1


@pytest.mark.parametrize("name", ["small", "square", "bits"])
def test_a_draw_depends_on_its_number_alone(name):
    x = INPUTS[name]()
    five = [digest(draw) for draw in drcli.round(x, seed=5, draws=5, threads=3)]
    assert len(set(five)) == 5 and five[0] == digest(drcli.round(x, seed=5))
    later = drcli.round(x, seed=5, draws=2, first_draw=3, threads=1)
    assert [digest(draw) for draw in later] == five[3:]
    assert drcli.check(x, later).ok


@pytest.mark.parametrize("step", [1, 5, "0.1", 2**31, 2**70])
@pytest.mark.parametrize("scale", [1, 2**29, 1e30])
@pytest.mark.parametrize("dtype", ["f8", "f4", ">f8", "f2"])
def test_the_short_way_for_small_matrices_changes_nothing(step, scale, dtype):
    x = (INPUTS["small"]() * (1 if dtype == "f2" else scale)).astype(dtype)
    for own in (x, x.T, x[:0]):
        expected = drcli.round(own, step, seed=5, draws=1)[0]
        np.testing.assert_array_equal(drcli.round(own, step, seed=5), expected, strict=True)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_process_does_not_wait_for_its_parents_threads():
    x = np.random.default_rng(0).random((600, 600))
    rounded = drcli.round(x, seed=1, threads=2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        in_child = pool.apply_async(drcli.round, (x,), {"seed": 1, "threads": 2}).get(60)
    assert np.array_equal(in_child, rounded)


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="needs Linux")
def test_no_thread_stays_for_long_after_a_call():
    code = """
import os, time, numpy, drcli
threads = lambda: len(os.listdir("/proc/self/task"))
x, before = numpy.random.default_rng(0).random((600, 600)), threads()
for count in (2, 2, 3):
    drcli.round(x, threads=count)
while threads() > before:
    time.sleep(0.01)
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)
