"""Time whole commands, start-up included, with their default options and their input in the cache.

It needs 4 GB in the scratch folder.
"""

import os
import shlex
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

import h5py
import numpy as np
import polars as pl
import safetensors.numpy
from bench_stream import DRCLI, Run, run, save_npy
from benching import by, parser_for, region, table
from scipy import sparse

from drcli.formats.scratch import scratch_folder

EMPTY = "import numpy, typer; app = typer.Typer(); app.command()(lambda: None); app()"
CARELESS = """
import numpy as np
x = np.load("a.npy")
np.save("careless.npy", np.floor(x + np.random.default_rng().random(x.shape)).astype(np.int32))
"""
LOADERS = {
    ".npy": "import numpy; numpy.load({!r})",
    ".npz": "import numpy; dict(numpy.load({!r}))",
    ".h5": "import h5py; h5py.File({!r})['x'][()]",
    ".csv": "import pandas; pandas.read_csv({!r})",
    ".parquet": "import pandas; pandas.read_parquet({!r})",
    ".safetensors": "import safetensors.numpy; safetensors.numpy.load_file({!r})",
    ".json": "import json; json.load(open({!r}))",
}
# Some read what an earlier one wrote.
SWEEP = (
    "round dense.npy",
    "check dense.npy dense.rounded.npy",
    "round dense.h5",
    "round sparse.npz",
    "round cube.npy",
    "round counts.csv --step 5",
    "check counts.csv counts.rounded.csv --step 5",
    "round counts.parquet --step 5",
    "round people.csv --count-by town,age --step 5",
    "sample dense.npy --per-row 3",
    "sample people.csv::income --count 50",
    "quantize net.safetensors",
    "prune net.safetensors --keep 0.2",
    "sgd samples.npz --report run.json",
    "sgd people.csv --label-column moved",
    "predict people.model.npz people.csv -o moved.csv",
    "partition samples.npz --parts 4",
    "plot run.json",
)
SMALL_ROWS, LARGE_ROWS = 200, 500_000


def save_inputs(rows: int) -> None:
    random = np.random.default_rng(rows)
    side = int((40 * rows) ** 0.5)
    dense = random.gamma(0.7, 4, (3 * side // 2, 2 * side // 3))
    np.save("dense.npy", dense)
    with h5py.File("dense.h5", "w") as file:
        file.create_dataset("x", data=dense.astype("f4"), chunks=True)
    listed = sparse.random_array((rows, rows // 4), density=24 / rows, format="csr", rng=random)
    sparse.save_npz("sparse.npz", 7 * listed, compressed=False)
    np.save("cube.npy", random.gamma(2, 2, (max(rows // 500, 3), 18, 7)))
    layers = random.standard_normal((4, side // 2, side // 2), np.float32) / 30
    weights = {f"layer{number}.weight": layer for number, layer in enumerate(layers)}
    safetensors.numpy.save_file(weights, "net.safetensors")
    x = random.standard_normal((rows, 37), np.float32)
    np.savez("samples.npz", X=x, y=(x[:, :9].sum(axis=1) > random.logistic(size=rows)) * 1)

    ages = random.poisson(random.gamma(3, 20, (rows, 1)), (rows, 9))
    counts = pl.DataFrame(ages, [f"age{10 * decade}" for decade in range(9)], orient="row")
    counts = counts.with_columns(Total=pl.sum_horizontal(pl.all()))
    counts.insert_column(0, pl.Series("area", [f"E{number:07}" for number in range(rows)]))
    counts.write_csv("counts.csv")
    counts.write_parquet("counts.parquet")
    age, income = random.integers(18, 90, rows), random.lognormal(10, 0.6, rows).round(2)
    people = {
        "town": [f"town {number}" for number in random.integers(max(rows // 1000, 4), size=rows)],
        "age": age,
        "income": income,
        "moved": np.where(age + 15 * random.logistic(size=rows) < 40, "yes", "no"),
    }
    pl.DataFrame(people).write_csv("people.csv")


def fastest(commands: list[tuple[object, ...]], turns: int) -> list[Run]:
    """Each command's best turn. What it writes is removed before it runs again."""
    runs: list[list[Run]] = [[] for _ in commands]
    inputs = set(os.listdir())
    for _ in range(turns):
        for name in set(os.listdir()) - inputs:
            os.remove(name)
        for command, own in zip(commands, runs, strict=True):
            own.append(run(*command))
    return [min(own) for own in runs]


def beside_script(side: int, turns: int) -> None:
    save_npy(Path("a.npy"), (side, side))
    os.sync()
    names = ("NumPy: load, `floor(x + random)`, save", "`drcli round`", "`drcli check`")
    commands = [
        (sys.executable, "-c", CARELESS),
        (*DRCLI, "round", "a.npy"),
        (*DRCLI, "check", "a.npy", "a.rounded.npy"),
    ]
    runs = fastest(commands, turns)
    rows = zip(names, runs, strict=True)
    with region("script"):
        header = [f"{by((side, side))} float64, as npy", "s", "Peak MiB", "Time ÷ NumPy"]
        table(header, ([name, *own, own.seconds / runs[0].seconds] for name, own in rows))


def sweep(rows: int, turns: int, peers: list[str]) -> tuple[list[Run], list[Run]]:
    """The runs of the commands, and those of `peers`, which are Python programs."""
    with tempfile.TemporaryDirectory(dir=".") as folder, chdir(folder):
        save_inputs(rows)
        commands = [(*DRCLI, *shlex.split(line)) for line in SWEEP]
        runs = fastest(commands + [(sys.executable, "-c", code) for code in peers], turns)
    return runs[: len(SWEEP)], runs[len(SWEEP) :]


def loading(line: str) -> str:
    """A program that only loads the command's inputs, with their usual library."""
    words = [word.partition("::")[0] for word in line.partition(" -")[0].split()[1:]]
    return "\n".join(LOADERS[Path(word).suffix].format(word) for word in words)


def every_command(quick: bool) -> None:
    loaders = list(dict.fromkeys(map(loading, SWEEP)))
    small, (empty,) = sweep(SMALL_ROWS, 1 if quick else 5, [EMPTY])
    large, loads = sweep(2 * SMALL_ROWS if quick else LARGE_ROWS, 1 if quick else 2, loaders)

    def rows() -> Iterator[list[str | float]]:
        for line, brief, long in zip(SWEEP, small, large, strict=True):
            load = loads[loaders.index(loading(line))].seconds
            yield [f"`{line}`", brief.seconds / empty.seconds, *long, load, long.seconds / load]

    with region("commands"):
        header = ["Small ÷ empty", "Large: s", "Peak MiB", "Loading it: s", "Large ÷ loading"]
        table(["`drcli`", *header], rows())


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--only", choices=("script", "sweep"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as folder, chdir(folder):
        if options.only != "sweep":
            beside_script(*(100, 1) if options.quick else (12_000, 5))
        if options.only != "script":
            every_command(options.quick)


if __name__ == "__main__":
    main()
