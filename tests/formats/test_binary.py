"""npy, npz and safetensors, and what every binary format must do."""

import io
import json
import random
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import scipy.io
from scipy import sparse

from drcli.errors import InputError
from drcli.formats.convert import to_dense
from drcli.formats.reading import read, read_source
from drcli.formats.registry import open_archive
from drcli.formats.source import Location, Source, open_source
from drcli.selection import Selection

X = np.array([[0.25, 1.75, 0], [2.25, 0, -3.625]])
ROUNDED = [[0, 2, 0], [2, 0, -4]]
SUFFIXES = ["npy", "npz", "mtx", "mtx.gz", "h5", "h5.bz2", "h5ad", "omx", "mat", "safetensors"]


def nearest(cli, *arguments, **more):
    result = cli("round", *arguments, "--method", "nearest", **more)
    assert result.status == 0, result.err
    return result


def values(file):
    return read(Location.parse(file)).tensors[0].values


def save(cli, store, suffix):
    """X in any format: eighths pass through a rounding to eighths unchanged."""
    if store is np.array:
        np.savez("x.npz", X)
    else:
        sparse.save_npz("x.npz", store(X))
    nearest(cli, "x.npz", "--step", "1/8", "-o", f"a.{suffix}")
    return Path(f"a.{suffix}").read_bytes()


@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_any_format_to_any_other(cli, store, suffix):
    save(cli, store, suffix)
    dense_only = {"npy", "omx", "safetensors"}
    for target in SUFFIXES:
        nearest(cli, f"a.{suffix}", "-o", f"b.{target}")
        result = values(f"b.{target}")
        assert to_dense(result).tolist() == ROUNDED, target
        stays_sparse = store is not np.array and not dense_only & {suffix, target}
        assert sparse.issparse(result) == stays_sparse, target


@pytest.mark.parametrize("suffix", [suffix for suffix in SUFFIXES if "." not in suffix])
def test_a_pipe_gives_the_same_bytes_as_a_file(cli, suffix):
    content = save(cli, sparse.csr_array, suffix)
    nearest(cli, f"a.{suffix}")
    assert nearest(cli, "-", stdin=content).out == Path(f"a.rounded.{suffix}").read_bytes()


@pytest.mark.parametrize("shape", [(), (3,), (0,), (0, 3), (3, 0), (1, 1)])
@pytest.mark.parametrize("suffix", ["npy", "npz", "mtx", "h5", "h5ad", "mat", "safetensors"])
def test_degenerate_shapes(cli, shape, suffix):
    np.save("a.npy", np.full(shape, 1.75))
    nearest(cli, "a.npy", "-o", f"b.{suffix}")
    nearest(cli, f"b.{suffix}")
    result = values(f"b.rounded.{suffix}")
    assert result.shape in (shape, (*shape, 1, 1)[:2]) and (result == 2).all()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_cut_short_is_refused(cli, suffix):
    content = save(cli, np.array, suffix)
    Path("cut").write_bytes(content[: -len(content) // 8 - 1])
    result = cli("round", "cut", "--method", "nearest", "-o", "b.npy")
    assert result.status == 2 and "short" in result.err and result.err.count("\n") == 1
    assert not Path("b.npy").exists()


@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
@pytest.mark.parametrize("suffix", ["npy", "npz", "mtx", "mat", "safetensors"])
def test_damage_raises_nothing_but_an_input_error(cli, store, suffix):
    content, rng, refused = save(cli, store, suffix), random.Random(1), 0
    for _ in range(200):
        damaged = bytearray(content)
        for _ in range(rng.randint(1, 3)):
            damaged[rng.randrange(len(damaged))] = rng.choice(b"\0\1\2\5\x0e\x7f\xff 9-[(")
        try:
            read_source(Source("a", bytes(damaged)), Selection())
        except InputError:
            refused += 1
    assert refused > 20


@pytest.mark.parametrize("dtype", [">f8", "<f2", ">f4"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_npy_of_any_order(cli, dtype, order):
    np.save("a.npy", X.astype(dtype, order=order))
    nearest(cli, "a.npy")
    assert np.load("a.rounded.npy").tolist() == ROUNDED


class Trap:
    def __reduce__(self):
        return open, ("unpickled", "w")


def test_nothing_is_unpickled(cli):
    np.save("a.npy", np.array([Trap()]))
    np.savez("a.npz", x=X, trap=np.array([Trap()]))
    for name in ("a.npy", "a.npz::trap"):
        result = cli("round", name, "--method", "nearest")
        assert result.status == 2 and "pickled" in result.err
    nearest(cli, "a.npz")
    assert not Path("unpickled").exists()


def test_an_absurd_npy_header_is_refused(cli):
    stream = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**9)}
    np.lib.format.write_array_header_1_0(stream, header)
    result = cli("round", "-", "--method", "nearest", stdin=stream.getvalue())
    assert result.status == 2 and "promises 6.9 EiB" in result.err


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
@pytest.mark.parametrize("store", [sparse.csr_array, sparse.csr_matrix])
def test_sparse_npz(cli, layout, store):
    sparse.save_npz("a.npz", store(X).asformat(layout))
    nearest(cli, "a.npz")
    result = sparse.load_npz("a.rounded.npz")
    assert result.toarray().tolist() == ROUNDED and result.nnz == 3
    assert sparse.isspmatrix(result) == (store is sparse.csr_matrix)


def test_npz_keeps_its_other_arrays_unless_only(cli):
    np.savez_compressed("a.npz", x=X, y=np.array([b"cat", b"dog"]), w=[0.5, 1])
    assert open_archive(open_source(Location("a.npz"))).load("y").tolist() == ["cat", "dog"]
    assert "copied unrounded: w" in nearest(cli, "a.npz").err
    new = np.load("a.rounded.npz")
    assert list(new) == ["x", "y", "w"] and new["x"].tolist() == ROUNDED and new["w"][0] == 0.5
    nearest(cli, "a.npz", "--only", "--force")
    assert list(np.load("a.rounded.npz")) == ["x"]


def test_safetensors_keeps_its_other_tensors_and_metadata(cli):
    tensors = {"w": X.astype("f2"), "flag": np.array([True]), "b": np.array([0.5, 1.5])}
    safetensors.numpy.save_file(tensors, "a.safetensors", {"format": "np"})
    nearest(cli, "a.safetensors")
    with safetensors.safe_open("a.rounded.safetensors", "np") as file:
        assert file.get_tensor("w").tolist() == ROUNDED and file.metadata() == {"format": "np"}
        assert file.get_tensor("b").tolist() == [0.5, 1.5] and file.get_tensor("flag").all()


def test_bfloat16_is_widened(tmp_path):
    header = json.dumps({"w": {"dtype": "BF16", "shape": [1, 2], "data_offsets": [0, 4]}}).encode()
    (tmp_path / "a").write_bytes(len(header).to_bytes(8, "little") + header + b"\0\x3f\xa0\xbf")
    result = values(str(tmp_path / "a"))
    assert result.dtype == np.float32 and result.tolist() == [[0.5, -1.25]]


def test_scipy_reads_what_is_written(cli):
    sparse.save_npz("a.npz", sparse.csr_array(X))
    nearest(cli, "a.npz", "--to", "mtx")
    nearest(cli, "a.npz", "--to", "mat")
    assert scipy.io.mmread("a.rounded.mtx").toarray().tolist() == ROUNDED
    assert scipy.io.loadmat("a.rounded.mat")["matrix"].toarray().tolist() == ROUNDED


def test_a_repeated_pair_stays_two_in_mtx_and_adds_up_without_overflow_elsewhere(cli):
    Path("a.csv").write_text("from,to,value\na,x,100.25\nb,y,1.25\na,x,99.75\n")
    assert "added up" in nearest(cli, "a.csv", "--dtype", "int8", "-o", "b.npy").err
    assert np.load("b.npy").tolist() == [[200, 0], [0, 1]]
    nearest(cli, "a.csv", "-o", "b.mtx")
    assert scipy.io.mmread("b.mtx").data.tolist() == [100, 1, 100]
