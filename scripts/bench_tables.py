"""Time the table readers and writers against pandas and Polars, and frames against bare arrays.

Reading a table to round includes finding its labels and totals.
"""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from benching import by, parser_for, race, region, table

import drcli
from drcli.arrays import Coordinates
from drcli.formats.document import Replacement
from drcli.formats.reading import read
from drcli.formats.source import Location, open_source
from drcli.formats.table.opening import open_table

# A worksheet takes a hundred times longer for each value than text, on both sides.
XLSX_SHARE = 50
THREADS = 2


def wide(values: np.ndarray) -> pd.DataFrame:
    names = pd.Index([f"zone{i}" for i in range(len(values))], name="zone")
    return pd.DataFrame(values, names, [f"c{j}" for j in range(values.shape[1])])


def with_totals(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.assign(Total=frame.sum(axis=1))
    return pd.concat([frame, frame.sum().to_frame("Total").T])


def long(count: int, random: np.random.Generator, prefix: str) -> pd.DataFrame:
    size = int((10 * count) ** 0.5)
    names = np.array([f"{prefix}{i}" for i in range(size)], object) if prefix else np.arange(size)
    ends = {
        "origin": names[np.sort(random.integers(size, size=count))],
        "destination": names[random.integers(size, size=count)],
    }
    return pd.DataFrame({**ends, "trips": (random.random(count) * 9).round(4)}).set_index("origin")


def cases(count: int) -> Iterator[tuple[str, Callable[[], pd.DataFrame]]]:
    random = np.random.default_rng(0)
    square, tall = (max(2, count // 1000), 1000), (count // 10, 10)
    yield "wide-doubles.csv", lambda: wide(random.random(square) * 9)
    yield "wide-decimals.csv", lambda: wide((random.random(square) * 900).round(2))
    yield "wide-counts.csv", lambda: wide(random.poisson(3, square))
    yield "wide-totals.csv", lambda: with_totals(wide(random.poisson(30, square)))
    yield "tall-decimals.csv", lambda: wide((random.random(tall) * 900).round(2))
    yield "long-names.csv", lambda: long(count, random, "z")
    yield "long-ids.csv", lambda: long(count, random, "")
    yield "wide.xlsx", lambda: wide(random.random((max(2, count // XLSX_SHARE // 100), 100)))


def compare(path: Path, frame: pd.DataFrame, quick: bool) -> list[float]:
    """drcli's time over pandas', to read and to write."""
    is_text = path.suffix == ".csv"
    load = pd.read_csv if is_text else pd.read_excel
    save = pd.DataFrame.to_csv if is_text else pd.DataFrame.to_excel
    save(frame, path)
    document = read(Location(str(path)), threads=THREADS)
    values = document.tensors[0].values
    if isinstance(values, Coordinates):
        new, whole = replace(values, data=values.data.astype("i4")), frame.astype({"trips": "i4"})
    else:
        new, whole = values.astype("i4"), frame.astype("i4")
    output = path.with_stem("output")

    def write() -> None:
        with output.open("wb") as stream:
            document.rewrite(Replacement([new], Fraction(1)), stream)

    reads = race(
        lambda: read(Location(str(path)), threads=THREADS),
        lambda: load(path, index_col=0),
        quick=quick,
    )
    writes = race(write, lambda: save(whole, output), quick=quick)
    return [own / peer for own, peer in (reads, writes)]


def records(path: Path, rows: int, quick: bool) -> list[str | float]:
    """Ten columns of numbers and eight of categories, read and coded as training needs them."""
    random = np.random.default_rng(0)
    columns = {f"x{j}": pl.Series(random.standard_normal(rows).round(3)) for j in range(10)}
    for j, count in enumerate((3, 5, 10, 20, 50, 300, 500, 1000)):
        levels = pl.Series([f"v{i}" for i in range(count)])
        columns[f"c{j}"] = levels.gather(random.integers(count, size=rows))
    pl.DataFrame(columns).write_csv(path)
    texts = list(columns)[10:]

    def own() -> None:
        found, _ = open_table(open_source(Location(str(path)), THREADS), records=True)
        found.coded_columns(range(10, 18))

    times = race(
        own,
        lambda: pl.read_csv(path, schema_overrides=dict.fromkeys(texts, pl.Categorical)),
        lambda: pd.read_csv(path, dtype=dict.fromkeys(texts, "category")),
        quick=quick,
    )
    return [rows, *(1000 * seconds for seconds in times)]


def frames(folder: Path, shape: tuple[int, int], quick: bool) -> list[str | float]:
    """Each over the time of its bare array, and for Parquet of pyarrow's reading and writing."""
    values = np.random.default_rng(0).random(shape) * 9
    names = [f"c{j}" for j in range(shape[1])]
    first, second = folder / "a.parquet", folder / "b.parquet"
    in_pandas, in_polars = (
        pd.DataFrame(values, columns=names),
        pl.from_numpy(values, names, orient="row"),
    )
    in_pandas.to_parquet(first)

    def rounded(data: object) -> object:
        return drcli.round(data, seed=1, threads=THREADS)

    def own_file() -> None:
        document = read(Location(str(first)), threads=THREADS)
        with second.open("wb") as stream:
            document.rewrite(
                Replacement([rounded(document.tensors[0].values)], Fraction(1)), stream
            )

    result = pa.table(list(rounded(values).T), names)
    bare, pandas, polars, file, arrow = race(
        lambda: rounded(values),
        lambda: rounded(in_pandas),
        lambda: rounded(in_polars),
        own_file,
        lambda: (pq.read_table(first), pq.write_table(result, second)),
        quick=quick,
    )
    return [by(shape), pandas / bare, polars / bare, file / (bare + arrow)]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--only", default="", help="the cases whose name holds this")
    options = parser.parse_args()

    def rows() -> Iterator[list[str | float]]:
        for name, make in cases(3000 if options.quick else 4_000_000):
            if options.only in name:
                with tempfile.TemporaryDirectory() as folder:
                    frame = make()
                    ratios = compare(Path(folder) / name, frame, options.quick)
                    yield [f"`{name}`", frame.size, *ratios]

    with region("tables"), tempfile.TemporaryDirectory() as name:
        folder, quick = Path(name), options.quick
        table(["Table, beside pandas", "Cells", "Read", "Write"], rows())
        if options.only in "records":
            row = records(folder / "records.csv", 1000 if quick else 1_000_000, quick)
            table(["Records", "drcli, ms", "Polars, ms", "pandas, ms"], [row])
        if options.only in "frames":
            shapes = [(100, 10)] if quick else [(1_000_000, 10), (10_000, 1000)]
            header = ["Rounding, beside the bare array", "pandas", "Polars", "Parquet"]
            table(header, (frames(folder, shape, quick) for shape in shapes))


if __name__ == "__main__":
    main()
