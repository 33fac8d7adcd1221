"""Time each reader and writer against the format's usual library, and the command's start-up.

Usage: python scripts/bench_formats.py [--values N] [--repeats R] [--folder DIR]
Needs the `test` extra. A ratio is drcli's time over the library's, each the best of R turns.
"""

import argparse
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import safetensors.numpy
import scipy.io
from scipy import sparse

from drcli.formats import reading
from drcli.formats.document import Document, Matrix, Replacement
from drcli.formats.output import Output
from drcli.formats.registry import for_extension
from drcli.formats.source import Location
from drcli.formats.writing import Destination
from drcli.resources import available_cpus

Call = Callable[[], object]
Race = tuple[str, Call, Call]
EMPTY_COMMAND = "import numpy, typer; app = typer.Typer(); app.command()(lambda: None); app()"


def load_hdf5(path: str) -> Any:
    with h5py.File(path) as file:
        return file["x"][()]


def save_hdf5(path: str, values: Any) -> None:
    with h5py.File(path, "w") as file:
        file["x"] = values


def save_mtx(path: str, values: Any) -> None:
    scipy.io.mmwrite(path, values, symmetry="general")


def save_mat(path: str, values: Any) -> None:
    scipy.io.savemat(path, {"x": values})


# For each kind of matrix and extension: how its usual library loads and saves it.
PEERS: dict[tuple[str, str], tuple[Callable[[str], Any], Callable[[str, Any], None]]] = {
    ("dense", ".npy"): (np.load, np.save),
    ("dense", ".npz"): (lambda path: np.load(path)["arr_0"], np.savez),
    ("dense", ".h5"): (load_hdf5, save_hdf5),
    ("dense", ".mtx"): (scipy.io.mmread, save_mtx),
    ("dense", ".mat"): (scipy.io.loadmat, save_mat),
    ("dense", ".safetensors"): (
        safetensors.numpy.load_file,
        lambda path, values: safetensors.numpy.save_file({"x": values}, path),
    ),
    ("sparse", ".npz"): (
        sparse.load_npz,
        lambda path, values: sparse.save_npz(path, values, compressed=False),
    ),
    ("sparse", ".mtx"): (scipy.io.mmread, save_mtx),
    ("sparse", ".mat"): (scipy.io.loadmat, save_mat),
}


def make_matrices(count: int) -> dict[str, tuple[Any, Any]]:
    """For each kind, fractions to read and whole numbers to write."""
    rng, side = np.random.default_rng(0), math.isqrt(count)
    dense = 1 + 99 * rng.random((side, side))
    listed = sparse.random_array((10 * side, 10 * side), density=0.01, format="csr", rng=rng)
    listed.data = 1 + 99 * listed.data
    return {"dense": (dense, dense.astype(np.int32)), "sparse": (listed, listed.astype(np.int32))}


def format_races(kind: str, suffix: str, matrices: tuple[Any, Any], folder: Path) -> Iterator[Race]:
    (fractions, whole), (load, save) = matrices, PEERS[kind, suffix]
    source, target = str(folder / f"in{suffix}"), folder / f"out{suffix}"
    threads = available_cpus()

    def write() -> None:
        target.unlink(missing_ok=True)
        document = Document("bench", "none", [Matrix(whole)])
        destination = Destination(Output(str(target)), for_extension(suffix))
        destination.write(document, Replacement([whole], Fraction(1)))

    def write_by_peer() -> None:
        target.unlink(missing_ok=True)
        save(str(target), whole)

    save(source, fractions)
    name = f"{kind} {suffix}"
    yield (
        f"read {name}",
        lambda: reading.read(Location(source), None, threads),
        lambda: load(source),
    )
    yield f"write {name}", write, write_by_peer


def start_race(folder: Path) -> Race:
    np.save(folder / "small.npy", np.random.default_rng(0).random((20, 20)))

    def python(*arguments: str) -> Call:
        command = [sys.executable, *arguments]
        return lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True)

    ours = python("-m", "drcli", "round", "small.npy", "--force")
    return "start-up", ours, python("-c", EMPTY_COMMAND)


def run_race(race: Race, repeats: int) -> None:
    name, *calls = race
    best = [math.inf, math.inf]
    for _ in range(repeats):
        for side, call in enumerate(calls):
            start = time.perf_counter()
            call()
            best[side] = min(best[side], time.perf_counter() - start)
    print(f"{name:26}{best[0] * 1e3:10.1f}{best[1] * 1e3:12.1f}{best[0] / best[1]:8.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--values", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--folder", help="where to put the files")
    options = parser.parse_args()
    matrices = make_matrices(options.values)
    print(f"{'':26}{'drcli ms':>10}{'library ms':>12}{'ratio':>8}")
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        for kind, suffix in PEERS:
            for race in format_races(kind, suffix, matrices[kind], Path(name)):
                run_race(race, options.repeats)
        run_race(start_race(Path(name)), 4 * options.repeats)


if __name__ == "__main__":
    main()
