"""What the commands that read samples share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from typer import Argument, Option

from drcli.cli import describe, options
from drcli.errors import EntryError, InputError
from drcli.formats.samples import Dataset

DATA_PANEL = "Data"

Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="Samples in rows: svmlight, IDX, a table, or any matrix that round reads. "
        "FILE::KEY picks one inside a file, and - is standard input.",
    ),
]
LabelColumn = Annotated[
    str | None,
    Option(
        "--label-column",
        metavar="NAME",
        help="The table's column of labels, by name or position.",
        rich_help_panel=DATA_PANEL,
    ),
]
Index = Annotated[
    str | None,
    Option(
        "--index",
        metavar="COLS",
        help="A table's columns that only name the rows, and are not features.",
        rich_help_panel=DATA_PANEL,
    ),
]
Columns = Annotated[
    str | None,
    Option(
        "--columns",
        metavar="COLS",
        help="A table's feature columns. Default: all the others.",
        rich_help_panel=DATA_PANEL,
    ),
]
To = Annotated[
    str | None,
    Option(
        "--to",
        metavar="FORMAT",
        help="The output's format, for a pipe: csv, tsv, npy, npz or h5.",
        rich_help_panel=options.OUTPUT_PANEL,
    ),
]


def summary(data: Dataset) -> str:
    shape = data.matrix.values.shape
    return f"{data.name}: {count(shape[0], 'sample')}, {count(data.schema.features, 'feature')}"


def count(number: float, noun: str) -> str:
    plural = "es" if noun.endswith("s") else "s"
    return f"{number:,.12g} {noun}{plural * (number != 1)}"


def located(data: Dataset, error: EntryError) -> InputError:
    return InputError(f"{data.name}: {describe.entry(data.matrix, error.index)} {error.problem}")


@contextmanager
def errors_located(data: Dataset) -> Iterator[None]:
    try:
        yield
    except EntryError as error:
        raise located(data, error) from None
    except InputError as error:
        raise InputError(f"{data.name}: {error}") from None


def show_correlation(intra: float | None, inter: float | None) -> str:
    within, between = ("none" if mean is None else f"{mean:.4g}" for mean in (intra, inter))
    return f"mean inner product {within} within groups, {between} between them"
