"""What the commands that read samples share."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Option

from drcli.cli import options
from drcli.formats.source import STANDARD_STREAM, Location
from drcli.table import counted

if TYPE_CHECKING:
    from drcli.formats.samples import Dataset, Role

DATA_PANEL = "Data"

Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="Samples in rows: svmlight, IDX, a table, or any matrix that round reads. "
        "FILE::KEY picks one inside a file, and - is standard input.",
    ),
]


def option(name: str, metavar: str | None, panel: str, help: str, *choices: str) -> Any:
    complete = (lambda: list(choices)) if choices else None
    return Option(name, metavar=metavar, help=help, rich_help_panel=panel, autocompletion=complete)


LabelColumn = Annotated[
    str | None,
    option("--label-column", "NAME", DATA_PANEL, "The table's labels, by name or position from 1."),
]
Index = Annotated[
    str | None,
    option("--index", "COLS", DATA_PANEL, "Columns that only name the rows, and are no features."),
]
Columns = Annotated[
    str | None,
    option("--columns", "COLS", DATA_PANEL, "A table's feature columns. Default: all the others."),
]
Categorical = Annotated[
    str | None,
    option("--categorical", "COLS", DATA_PANEL, "Numbers that are categories. Text is so anyway."),
]
Offset = Annotated[
    str | None,
    option("--offset", "COL|FILE", DATA_PANEL, "A known term of each score, such as log exposure."),
]
To = Annotated[
    str | None,
    option(
        "--to",
        "FORMAT",
        options.OUTPUT_PANEL,
        "The output's format, for a pipe: csv, tsv, xlsx, parquet, npy, npz or h5.",
    ),
]


class RoleSources(NamedTuple):
    """Where labels, weights and offsets come from, in the order that a Request takes them."""

    columns: dict["Role", str]
    files: dict["Role", Location]


def columns_and_files(
    label_column: str | None, labels: str | None, others: Mapping["Role", str | None]
) -> RoleSources:
    """Each of the `others` is a column unless there is such a file."""
    columns: dict[Role, str] = {} if label_column is None else {"labels": label_column}
    files: dict[Role, Location] = {} if labels is None else {"labels": Location.parse(labels)}
    for role, text in others.items():
        if text is not None:
            location = Location.parse(text)
            exists = os.path.exists(location.file) and not os.path.isdir(location.file)
            if exists or location.key or text == STANDARD_STREAM:
                files[role] = location
            else:
                columns[role] = text
    return RoleSources(columns, files)


def data_rows(data: "Dataset") -> list[tuple[str, str]]:
    """For a summary: what was taken as data."""
    size = f"{counted(data.count, 'sample')}, {counted(data.schema.features, 'feature')}"
    rows, encoding = [("data", f"{data.name}: {size}")], data.schema.encoding
    if encoding and not encoding.is_plain:
        sizes = {"numeric": len(encoding.numeric), "categorical": len(encoding.categorical)}
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in sizes.items() if count)
        if gaps := sum(column.flagged for column in encoding.numeric):
            kinds += f"; gaps in {gaps:,} are filled and flagged"
        rows.append(("columns", kinds))
    return rows + [("note", note) for note in data.notes]


def show_correlation(intra: float | None, inter: float | None) -> str:
    within, between = ("none" if mean is None else f"{mean:.4g}" for mean in (intra, inter))
    return f"mean inner product {within} within groups, {between} between them"
