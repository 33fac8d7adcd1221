"""The commands on files that they stream: the same bytes, within the memory, on real ranks."""

import gzip
import json
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import anndata
import h5py
import numpy as np
import pytest
from scipy import sparse

from drcli.binding.streaming import OpenProblem
from drcli.formats.registry import WRITABLE, named

X = np.random.default_rng(0).gamma(1, 3, (300, 4500))
COUNTS = sparse.random_array((2500, 200), density=0.3, format="csr", rng=1) * 3
STORAGE = {
    "contiguous": {},
    "chunks": {"chunks": (100, 700)},
    "rows": {"chunks": (1, 4500), "compression": "gzip"},
    "columns": {"chunks": (300, 1), "compression": "lzf", "shuffle": True},
    "tiny": {"chunks": (3, 40)},
    "big-endian": {"dtype": ">f4"},
}


def save_cells(name, x, **storage):
    cells = anndata.AnnData(x, layers={"twice": x * 2})
    cells.obs_names = [f"cell {number}" for number in range(x.shape[0])]
    cells.write_h5ad(name, **storage)


def save_tenx(name):
    with h5py.File(name, "w") as file:
        group, x = file.create_group("matrix"), COUNTS.T
        group.update(data=x.data, indices=x.indices.astype("i8"), indptr=x.indptr, shape=x.shape)
        group["barcodes"] = np.array([f"c{number}" for number in range(x.shape[1])], "S")


def assert_same_output(cli, streamed, input, suffix, *options):
    common = (*options, "--seed", 5, "--force", "--report", "report.json")
    for run, name in ((cli, "held"), (streamed, "streamed")):
        result = run("round", input, "-o", name + suffix, *common)
        assert result.status == 0, result.err
        assert json.loads(Path("report.json").read_text())["streamed"] == (run is streamed)
    assert Path("streamed" + suffix).read_bytes() == Path("held" + suffix).read_bytes()


def assert_checks(streamed, input, rounded, *options):
    result = streamed("check", input, rounded, *options, "--report", "report.json")
    assert result.status == 0, result.err
    assert json.loads(Path("report.json").read_text())["streamed"]


@pytest.mark.parametrize(
    ("line", "scratch", "streams"),
    [
        ("round x.npy", ".", True),
        ("check x.npy y.npy", ".", True),
        ("round plain.h5", ".", True),
        ("round x.npy", "missing", False),
        ("round x.npy -o x.mtx", ".", False),
        ("round x.npy --row-totals 9", ".", False),
        ("round compressed.h5", ".", False),
    ],
)
def test_a_large_input_streams_unasked_where_that_is_fast(cli, monkeypatch, line, scratch, streams):
    x = X[:40, :50]
    monkeypatch.setattr("drcli.cli.plan._LARGE_BYTES", x.nbytes)
    monkeypatch.setenv("TMPDIR", scratch)
    np.save("x.npy", x)
    assert cli("round", "x.npy", "-o", "y.npy").status == 0
    for name, compression in (("plain.h5", None), ("compressed.h5", "gzip")):
        with h5py.File(name, "w") as file:
            file.create_dataset("x", data=x, compression=compression)
    assert cli(*line.split(), "--report", "report.json").status == 0
    assert json.loads(Path("report.json").read_text())["streamed"] == streams


@pytest.mark.parametrize("x", [X, X.T, X.T.copy(), X.ravel(), X > 2], ids=lambda x: str(x.strides))
@pytest.mark.parametrize("suffix", [".npy", ".h5"])
def test_npy(cli, streamed, x, suffix):
    np.save("x.npy", x)
    assert_same_output(cli, streamed, "x.npy", suffix, "--step", 2)
    assert_checks(streamed, "x.npy", "streamed" + suffix, "--step", 2)


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        (".npy", ("--draws", 3, "--first-draw", 4)),
        (".h5", ("--draws", 2)),
        (".npy", ("--step", "1/16", "--dtype", "float16")),
        (".npy.gz", ("--dtype", "uint8")),
        (".csv", ("--draws", 2)),
    ],
)
def test_options_and_formats(cli, streamed, suffix, options):
    np.save("x.npy", X[:70, :2100])
    assert_same_output(cli, streamed, "x.npy", suffix, *options)
    step = options[:2] if "--step" in options else ()
    assert_checks(streamed, "x.npy", "streamed" + suffix, *step)


@pytest.mark.parametrize("format", WRITABLE)
@pytest.mark.parametrize("x", [X[:9, :20], COUNTS[:20, :9]], ids=["dense", "sparse"])
def test_every_output_format(cli, streamed, x, format):
    save_cells("x.h5ad", x)
    suffix = named(format).extensions[0]
    assert_same_output(cli, streamed, "x.h5ad", suffix)
    assert_checks(streamed, "x.h5ad", "streamed" + suffix)


@pytest.mark.parametrize("storage", STORAGE)
def test_hdf5_of_any_storage(cli, streamed, storage, monkeypatch):
    monkeypatch.setattr("drcli.formats.stored.BLOCK_BYTES", 2**19)
    with h5py.File("x.h5", "w", userblock_size=512) as file:
        file.create_dataset("trips", data=X, **STORAGE[storage]).attrs["year"] = 2020
        file["zones"] = np.arange(300)
    assert_same_output(cli, streamed, "x.h5", ".h5")
    assert_checks(streamed, "x.h5", "streamed.h5")


@pytest.mark.parametrize("format", ["csr", "csc"])
@pytest.mark.parametrize(
    ("key", "suffix", "options"),
    [("", ".h5ad", ()), ("::X,layers/*", ".h5ad", ("--only",)), ("", ".npy", ())],
)
def test_anndata(cli, streamed, format, key, suffix, options):
    save_cells("x.h5ad", COUNTS.asformat(format), compression="gzip" if options else None)
    assert_same_output(cli, streamed, "x.h5ad" + key, suffix, *options)
    assert_checks(streamed, "x.h5ad" + key, "streamed" + suffix)


@pytest.mark.parametrize("x", [COUNTS, COUNTS.tocsc(), X.T], ids=["csr", "csc", "dense"])
@pytest.mark.parametrize("options", [("--row-totals", 90, "--at-most"), ("--col-totals", 2000)])
def test_totals(cli, streamed, x, options):
    save_cells("x.h5ad", x)
    assert_same_output(cli, streamed, "x.h5ad", ".h5ad", *options)
    assert_checks(streamed, "x.h5ad", "streamed.h5ad", *options)


@pytest.mark.parametrize(("value", "message"), [(-1, "is negative"), (0, "only zeros in row 4401")])
def test_what_cannot_be_scaled_is_named_as_in_memory(cli, streamed, value, message):
    x = X.T.copy()
    x[4400] = value
    np.save("x.npy", x)
    errors = {run("round", "x.npy", "--row-totals", 5).err for run in (cli, streamed)}
    assert len(errors) == 1
    assert message in errors.pop()


@pytest.mark.parametrize("suffix", [".h5", ".h5ad"])
def test_tenx(cli, streamed, suffix):
    save_tenx("x.h5")
    assert_same_output(cli, streamed, "x.h5", suffix)
    assert_checks(streamed, "x.h5", "streamed" + suffix)


@pytest.mark.parametrize("name", ["x.npy", "x.h5ad"])
def test_pipes(cli, streamed, name):
    np.save("x.npy", X[:70])
    save_cells("x.h5ad", COUNTS)
    expected = cli("round", name, "--seed", 1, "-o", "-").out
    compressed = gzip.compress(Path(name).read_bytes(), 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("drcli.formats.scratch._MOST_HELD", 0)
        result = streamed("round", "-", "--seed", 1, "--report", "report.json", stdin=compressed)
    assert result.out == expected
    assert json.loads(Path("report.json").read_text())["streamed"]


def test_values_in_another_file(cli, streamed):
    with h5py.File("parts.h5", "w") as file:
        file["data"] = [1.0, 2, 3, 4]
        file.create_dataset("rows", data=X[:9, :50], compression="gzip")
    with h5py.File("x.h5", "w") as file:
        file["other"] = np.full(99, 7.0)
        file["x/indices"], file["x/indptr"] = [0, 1, 1, 2], [0, 2, 4]
        file["x/data"] = h5py.ExternalLink("parts.h5", "data")
        file["x"].attrs.update({"shape": (2, 3), "encoding-type": "csr_matrix"})
        layout = h5py.VirtualLayout((9, 50), float)
        layout[:] = h5py.VirtualSource("parts.h5", "rows", (9, 50))
        file.create_virtual_dataset("virtual", layout)
    assert_same_output(cli, streamed, "x.h5::x", ".npy")
    assert np.load("streamed.npy").tolist() == [[1, 2, 0], [0, 3, 4]]
    assert_same_output(cli, streamed, "x.h5::virtual", ".npy")
    assert np.abs(np.load("streamed.npy") - X[:9, :50]).max() < 1


def test_many_matrices_share_their_open_files(cli, streamed):
    with h5py.File("x.h5", "w") as file:
        for number in range(60):
            file.create_dataset(f"m{number}", data=X[number, :50], shuffle=number % 2 == 0)
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 25, usual[1]))
    try:
        assert_same_output(cli, streamed, "x.h5::m*", ".h5")
        assert_checks(streamed, "x.h5::m*", "streamed.h5")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, usual)


def test_long_integers_fall_back_to_memory(cli, streamed):
    np.save("x.npy", np.arange(12).reshape(3, 4) + 2**60)
    options = ("round", "x.npy", "--step", 5, "--seed", 1, "-o", "-")
    assert streamed(*options).out == cli(*options).out != b""


@pytest.mark.parametrize("order", "CF")
def test_a_bad_entry_is_named(streamed, order):
    x = np.array(X.T, order=order)
    x[4400, 299] = np.nan
    np.save("x.npy", x)
    result = streamed("round", "x.npy")
    assert result.status == 2
    assert "x.npy: row 4401, column 300 (index [4400, 299]) is NaN" in result.err
    assert os.listdir() == ["x.npy"]


@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        ("data", np.inf, "row 'cell 2499', column '19[0-9]' is infinite"),
        ("indices", 200, "damaged"),
        ("indices", -1, "damaged"),
        ("indptr", 10**9, "damaged"),
    ],
)
def test_a_damaged_sparse_file_is_named(streamed, part, value, message):
    save_cells("x.h5ad", COUNTS)
    with h5py.File("x.h5ad", "r+") as file:
        file["X"][part][-1] = value
    result = streamed("round", "x.h5ad")
    assert result.status == 2
    assert re.fullmatch(f"drcli: error: x.h5ad::X.*{message}.*\n", result.err)
    assert result.err.count("x.h5ad") == 1
    assert os.listdir() == ["x.h5ad"]


def test_check_names_the_violations(cli, streamed, mpiexec):
    np.save("x.npy", X.T)
    np.save("wrong.npy", np.floor(X.T))
    results = [run("check", "x.npy", "wrong.npy", "-q") for run in (cli, streamed)]
    results.append(mpiexec(3, "check", "x.npy", "wrong.npy", "-q", "--mpi"))
    assert {(result.status, result.err) for result in results} == {(1, results[0].err)}


def run_measured(*arguments):
    """Returns the exit status, standard error, and the peak resident memory in MiB."""
    # A small parent, since a child's peak starts from that of the process that forked it.
    watcher = (
        "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:]); "
        "print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", watcher, sys.executable, "-m", "drcli", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    status, peak = map(int, done.stdout.split())
    return status, done.stderr, peak / 2 ** (20 if sys.platform == "darwin" else 10)


@pytest.mark.parametrize("name", ["x.npy", "x.h5ad"])
def test_the_memory_that_a_refusal_names_is_enough(cli, name):
    if name == "x.npy":
        np.save(name, np.tile(X, (6, 3)))
    else:
        anndata.AnnData(sparse.vstack([COUNTS] * 50, "csr")).write_h5ad(name)
    limit = 10
    for _refusal in ("to start", "to stream"):
        status, error, _ = run_measured("round", name, "--memory", f"{limit}M")
        assert (status, error.count("\n")) == (2, 1)
        limit = int(re.findall(r"--memory (\d+)M", error)[-1])
    assert limit < 250
    rounded = name.replace(".", ".rounded.")
    for arguments in (("round", name, "--seed", 3), ("check", name, rounded)):
        options = ("--memory", f"{limit}M", "--threads", 4, "--report", "report.json")
        status, error, peak = run_measured(*arguments, *options)
        assert status == 0, error
        assert peak <= limit
        assert json.loads(Path("report.json").read_text())["streamed"]
    assert cli("round", name, "--seed", 3, "-o", "-").out == Path(rounded).read_bytes()


def test_tiny_chunks_take_little_memory(cli):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=X.reshape(-1, 8)[:50_000], chunks=(1, 8))
    status, error, peak = run_measured("round", "x.h5")
    assert status == 0, error
    assert peak < 150


def test_two_long_sides_are_refused_before_reading(cli):
    side, stored = 10**6, 10**9
    with h5py.File("x.h5", "w") as file:
        group = file.create_group("x")
        group.attrs.update({"encoding-type": "csr_matrix", "shape": (side, side)})
        group["indptr"] = np.arange(0, stored + 1, stored // side)
        group.create_dataset("data", (stored,), "f4", chunks=True)
        group.create_dataset("indices", (stored,), "i4", chunks=True)
    result = cli("round", "x.h5", "--memory", "16G")
    assert result.status == 2
    assert re.search(r"x.h5::x needs up to \d+G .* both its sides are over 65,536", result.err)


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
@pytest.mark.parametrize("name", ["x.npy", "x.h5ad::X,layers/*"])
def test_ranks_give_the_same_bytes(cli, mpiexec, ranks, name):
    suffix = ".npy" if name == "x.npy" else ".h5ad"
    if suffix == ".npy":
        np.save(name, X)
    else:
        save_cells("x.h5ad", sparse.vstack([COUNTS] * 2, "csr"))
    held = cli("round", name, "--seed", 9, "-o", "held" + suffix, "--report", "held.json")
    result = mpiexec(ranks, "round", name, "--mpi", "--seed", 9, "--report", "ranks.json")
    assert (held.status, result.status) == (0, 0), result.err
    assert result.err.count("Rounded") == 1
    assert Path("x.rounded" + suffix).read_bytes() == Path("held" + suffix).read_bytes()
    alone, shared = (json.loads(Path(own).read_text()) for own in ("held.json", "ranks.json"))
    assert (shared["ranks"], shared["streamed"]) == (ranks, ranks > 1)
    assert shared["max_row_error"] == pytest.approx(alone["max_row_error"])
    assert len(os.listdir()) == 5


def test_rank_0_alone_does_what_cannot_be_shared(cli, mpiexec):
    np.save("x.npy", X[:20, :30])
    Path("x.csv").write_text("zone,a,b\nn,0.5,1.5\ns,2.5,0.5\n")
    for arguments in (("x.npy", "--row-totals", 30, "--col-totals", 20), ("x.csv",)):
        result = mpiexec(2, "round", *arguments, "--mpi", "--seed", 1, "-o", "y.csv", "--force")
        assert "rank 0 did all the work" in result.err
        expected = cli("round", *arguments, "--seed", 1, "-o", "-", "--to", "csv").out
        assert Path("y.csv").read_bytes() == expected


def test_a_bad_entry_at_the_last_rank_ends_the_job(mpiexec):
    x = X.copy()
    x[-1, -1] = np.nan
    np.save("x.npy", x)
    result = mpiexec(3, "round", "x.npy", "--mpi")
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert "row 300, column 4500" in result.err
    assert os.listdir() == ["x.npy"]


@pytest.mark.parametrize(("lost", "restored"), [(8, False), (400_000, False), (400_000, True)])
def test_an_input_that_shrinks_while_it_is_read_is_an_error(streamed, monkeypatch, lost, restored):
    np.save("a.npy", np.random.default_rng(0).random((60, 1000)))
    size, write = os.path.getsize("a.npy"), OpenProblem.write

    def write_without_the_end(*arguments):
        os.truncate("a.npy", size - lost)
        outcome = write(*arguments)
        os.truncate("a.npy", size if restored else size - lost)
        return outcome

    monkeypatch.setattr(OpenProblem, "write", write_without_the_end)
    monkeypatch.setattr("drcli.binding.files.is_cached", lambda descriptor, offset: True)
    result = streamed("round", "a.npy", "--threads", 1)
    assert result.status == 2 and "cannot read a.npy" in result.err and "meanwhile" in result.err
    assert os.listdir() == ["a.npy"]


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("shape", [(300, 700), (700, 300)])
def test_reading_from_the_cache_changes_no_byte(cli, streamed, monkeypatch, shape, cached):
    np.save("a.npy", 9 * np.random.default_rng(0).random(shape))
    monkeypatch.setattr("drcli.binding.files.is_cached", lambda descriptor, offset: cached)
    assert streamed("round", "a.npy", "--seed", 1, "-o", "streamed.npy").status == 0
    assert cli("round", "a.npy", "--seed", 1, "-o", "whole.npy").status == 0
    assert np.array_equal(np.load("streamed.npy"), np.load("whole.npy"))
