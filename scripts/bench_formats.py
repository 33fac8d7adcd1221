"""Time each reader and writer against the format's usual library."""

import math
import tempfile
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import safetensors.numpy
import scipy.io
from benching import Call, paragraph, parser_for, race, region, show, table
from scipy import sparse

from drcli.cli.app import run
from drcli.formats import reading
from drcli.formats.document import Document, Replacement
from drcli.formats.output import Output
from drcli.formats.registry import for_extension
from drcli.formats.source import Location
from drcli.formats.writing import Destination
from drcli.resources import available_cpus
from drcli.tensor import Tensor

Race = tuple[Call, Call]  # drcli, and the library
LIBRARIES = {".h5": "h5py", ".mtx": "SciPy", ".mat": "SciPy", ".safetensors": "safetensors"}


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
        document = Document("bench", "none", [Tensor(whole)])
        destination = Destination(Output(str(target)), for_extension(suffix))
        destination.write(document, Replacement([whole], Fraction(1)))

    def write_by_peer() -> None:
        target.unlink(missing_ok=True)
        save(str(target), whole)

    save(source, fractions)
    yield (
        lambda: reading.read(Location(source), None, threads),
        lambda: load(source),
    )
    yield write, write_by_peer


def many_arrays_race(folder: Path, count: int) -> Race:
    """The whole command on an npz of `count` arrays, and on one of a quarter as many."""
    rng = np.random.default_rng(0)

    def rounding(arrays: int) -> Call:
        path = folder / f"{arrays}.npz"
        np.savez(path, *rng.random((arrays, 10, 10)))
        return lambda: run(["round", f"{path}::*", "--force", "--seed", "1", "-q"])

    return rounding(count), rounding(count // 4)


def main() -> None:
    options = parser_for(__doc__).parse_args()
    count = 400 if options.quick else 10_000_000
    matrices = make_matrices(count)

    def ratio(calls: Race) -> float:
        own, peer = race(*calls, quick=options.quick)
        return own / peer

    def rows(folder: Path) -> Iterator[list[str | float]]:
        for kind, suffix in PEERS:
            library = LIBRARIES.get(suffix, "NumPy" if kind == "dense" else "SciPy")
            races = format_races(kind, suffix, matrices[kind], folder)
            yield [f"`{suffix}`, {kind}", library, *map(ratio, races)]

    with tempfile.TemporaryDirectory() as name, region("formats"):
        table([f"{count:,} values", "Library", "Read", "Write"], rows(Path(name)))
        arrays = 20 if options.quick else 2000
        paragraph(
            f"Rounding an npz of {arrays:,} small arrays takes "
            f"{show(ratio(many_arrays_race(Path(name), arrays)))} times as long as one of "
            f"{arrays // 4:,}."
        )


if __name__ == "__main__":
    main()
