"""Time commands under a memory limit and without one, and count the bytes between ranks.

It needs 13 GB in the scratch folder, and as much memory for the page cache.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from benching import by, paragraph, parser_for, region, show, table

from drcli.binding.streaming import dense_plan
from drcli.formats.scratch import scratch_folder

RNG = np.random.default_rng(0)
DRCLI = (sys.executable, "-m", "drcli")
MPIEXEC = Path(sys.executable).with_name("mpiexec")
LIMIT = "512M"
PIECE = 2**22
# A parent of its own, since a process's peak starts from that of the one that forked it.
WATCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Run(NamedTuple):
    seconds: float
    peak_mib: float


def run(*command: object) -> Run:
    done = subprocess.run([sys.executable, "-c", WATCHER, *map(str, command)], capture_output=True)
    if done.returncode:
        sys.exit(done.stderr.decode())
    seconds, peak = map(float, done.stdout.split())
    return Run(seconds, peak / 2 ** (20 if sys.platform == "darwin" else 10))


def save_npy(path: Path, shape: tuple[int, int]) -> None:
    with path.open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for left in range(shape[0] * shape[1], 0, -PIECE):
            file.write((10 * RNG.random(min(left, PIECE))).data)


def save_chunked(path: Path, shape: tuple[int, int]) -> None:
    with h5py.File(path, "w") as file:
        x = file.create_dataset(
            "x", shape, "f4", chunks=True, compression="gzip", compression_opts=1
        )
        for first in range(0, shape[0], x.chunks[0]):
            rows = min(x.chunks[0], shape[0] - first)
            x[first : first + rows] = RNG.integers(0, 64, (rows, shape[1])) / 10


def save_cells(path: Path, shape: tuple[int, int], format: str = "csr") -> None:
    """AnnData with one in 150 entries stored."""
    lines, places = shape if format == "csr" else shape[::-1]
    each = places // 150
    with h5py.File(path, "w") as file:
        file.attrs["encoding-type"] = "anndata"
        for frame, length in zip(("obs", "var"), shape, strict=True):
            names = [f"{frame}{number}".encode() for number in range(length)]
            file[f"{frame}/_index"] = np.array(names, h5py.string_dtype())
        x = file.create_group("X")
        x.attrs.update({"encoding-type": f"{format}_matrix", "shape": shape})
        x["indptr"] = np.arange(lines + 1) * each
        data = x.create_dataset("data", (lines * each,), "f4")
        indices = x.create_dataset("indices", (lines * each,), "i4")
        for first in range(0, lines, PIECE // each):
            count = min(PIECE // each, lines - first)
            own = slice(first * each, (first + count) * each)
            data[own] = RNG.gamma(1, 1.5, count * each).astype("f4")
            indices[own] = (RNG.integers(0, 150, (count, each)) + 150 * np.arange(each)).ravel()


def best_of(commands: list[tuple[object, ...]], output: Path, turns: int) -> list[Run]:
    """The commands in rotation. All must write the same bytes."""
    runs: list[list[Run]] = [[] for _ in commands]
    checksums = set()
    for turn in range(turns):
        for command, own in zip(commands, runs, strict=True):
            output.unlink(missing_ok=True)
            os.sync()  # or it would pay for an earlier command's writing
            own.append(run(*command, "--seed", 1, "-o", output))
            if turn == 0:
                with output.open("rb") as file:
                    checksums.add(hashlib.file_digest(file, "sha256").digest())
    assert len(checksums) == 1
    return [Run(min(r.seconds for r in own), max(r.peak_mib for r in own)) for own in runs]


def streaming_row(name: str, input: Path) -> list[str | float]:
    command, output = (*DRCLI, "round", input), input.with_stem("rounded")
    ample, streamed = best_of([command, (*command, "--memory", LIMIT)], output, 1)
    check = run(*DRCLI, "check", input, output, "--memory", LIMIT)
    for path in (input, output):
        path.unlink()
    return [name, *ample, *streamed, streamed.seconds / ample.seconds, check.peak_mib]


def predicted_bytes(shape: tuple[int, int], ranks: int) -> int:
    """The formula in docs/streaming.md."""
    rows, cols = sorted(shape)
    plan = dense_plan(rows, cols, None)
    tiers, strips = -(-rows // plan.tile_rows), -(-cols // plan.tile_cols)
    width, leaves, edges = cols / strips, tiers * strips, 0.0
    # Each level's nodes by their first leaves: the tiers of every strip, and then the strips.
    for firsts in (np.arange(leaves).reshape(strips, tiers), np.arange(strips)[None] * tiers):
        while (length := firsts.shape[1]) > 1:
            parents = -(-length // plan.fan_in)
            eldest = np.arange(parents) * length // parents
            homes = firsts[:, np.repeat(eldest, np.diff(eldest, append=length))]
            crossing = np.count_nonzero(firsts * ranks // leaves != homes * ranks // leaves)
            is_strips = firsts[0, -1] >= tiers
            size = min(rows + cols / length, 2 * rows) if is_strips else rows / length + width
            edges += crossing * size
            firsts = firsts[:, eldest]
    first, last = ((np.arange(strips) * tiers + end) * ranks // leaves for end in (0, tiers - 1))
    pairs = int(((last - first + 1) * (last - first)).sum())
    return round(32 * rows * ranks + 32 * width * pairs + 28 * edges)


def traffic_row(input: Path, shape: tuple[int, int], ranks: int) -> list[str | float]:
    report, output = input.with_name("report.json"), input.with_stem("ranks")
    options = ("--mpi", "--seed", 1, "-o", output, "--force", "--report", report)
    run(MPIEXEC, "-n", ranks, *DRCLI, "round", input, *options)
    output.unlink()
    sent, predicted = json.loads(report.read_text())["bytes_sent"], predicted_bytes(shape, ranks)
    return [by(shape), str(ranks), predicted / 1e6, sent / 1e6, sent / input.stat().st_size * 100]


def streaming(folder: Path, scale: int) -> None:
    wide, compressed = (2000, 100_000), (10_000, 10_000)
    cells, few_cells = (400_000, 30_000), (200_000, 30_000)
    cases = [
        ("npy, {}, float64", "x.npy", save_npy, wide),
        ("HDF5, {}, float32, gzip", "x.h5", save_chunked, compressed),
        ("AnnData, {}, 1 in 150 stored, by rows", "x.h5ad", save_cells, cells),
        ("AnnData, {}, the same by columns", "x.h5ad", lambda *a: save_cells(*a, "csc"), few_cells),
    ]

    def rows():
        for name, file, save, full in cases:
            shape = (full[0] // scale, full[1] // scale)
            save(folder / file, shape)
            yield streaming_row(name.format(by(shape)), folder / file)

    times = ["Default: s", "MiB", f"`--memory {LIMIT}`: s", "MiB", "Time ÷ default"]
    with region("streaming"):
        table(["Input", *times, "`check`: MiB"], rows())


def ranks_row(input: Path, shape: tuple[int, int], turns: int) -> list[str | float]:
    command, output = (*DRCLI, "round", input, "--mpi", "--threads", 1), input.with_stem("rounded")
    one, two = best_of([(MPIEXEC, "-n", count, *command) for count in (1, 2)], output, turns)
    output.unlink()
    return [by(shape), input.stat().st_size / 1e9, *one, two.seconds, one.seconds / two.seconds]


def ranks(folder: Path, scale: int) -> None:
    input, times, rows = folder / "x.npy", [], []
    for full, turns, counts in (((10_000, 9400), 5, (2, 4, 16)), ((50_000, 20_000), 2, (3,))):
        shape = (full[0] // scale, full[1] // scale)
        save_npy(input, shape)
        times.append(ranks_row(input, shape, turns if scale == 1 else 1))
        rows += [traffic_row(input, shape, count) for count in counts[: 3 if scale == 1 else 1]]
    with region("ranks"):
        table(["npy, float64", "GB", "One rank: s", "MiB", "Two: s", "Speed-up"], times)
    with region("traffic"):
        table(["Dense input", "Ranks", "Formula: MB", "Measured: MB", "% of the input"], rows)
        sizes = [predicted_bytes(shape, 1000) for shape in ((10**6, 10**6), (10**4, 10**8))]
        paragraph(
            "**A prediction, not a measurement:** for 10¹² entries (8 TB) on 1,000 ranks, the "
            f"formula gives {show(sizes[0] / 1e9)} GB in all for 1,000,000 × 1,000,000, and "
            f"{show(sizes[1] / 1e9)} GB for 10,000 × 100,000,000."
        )


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--only", choices=("streaming", "ranks"))
    options = parser.parse_args()
    for section in (streaming, ranks):
        if options.only in (None, section.__name__):
            with tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
                section(Path(folder), 100 if options.quick else 1)


if __name__ == "__main__":
    main()
