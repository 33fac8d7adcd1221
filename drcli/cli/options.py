"""Options that several commands share. Defaults stay in each command's signature.

Those for the job, the table and the sums are not passed on one by one. `Job.of`, `selection` and
`SumOptions.parse` find them by name in the command's `context.params`.
"""

from collections.abc import Mapping
from typing import Annotated, Any, TypeAlias

from typer import Argument, Option

from drcli.formats.registry import WRITABLE
from drcli.selection import Selection

Params: TypeAlias = Mapping[str, Any]  # every parameter of a command, by its name in the signature

OUTPUT_PANEL = "Output"
TABLE_PANEL = "Tables"
JOB_PANEL = "Job"

Input = Annotated[
    str,
    Argument(
        metavar="INPUT",
        help="A file, or - for standard input. FILE::KEY picks a matrix inside it; "
        "a list (a,b) or a pattern picks several.",
    ),
]
OutputFile = Annotated[
    str | None,
    Option(
        "--output",
        "-o",
        metavar="FILE",
        help="Where to write; - is standard output. The extension picks the format.",
        rich_help_panel=OUTPUT_PANEL,
    ),
]
To = Annotated[
    str | None,
    Option(
        "--to",
        metavar="FORMAT",
        help=f"The output's format, for a pipe: {', '.join(WRITABLE)}.",
        autocompletion=lambda: list(WRITABLE),
        rich_help_panel=OUTPUT_PANEL,
    ),
]
Force = Annotated[
    bool, Option("--force", help="Replace an existing output file.", rich_help_panel=OUTPUT_PANEL)
]
Only = Annotated[
    bool,
    Option(
        "--only",
        help="Write only the labels and the rounded data, not the rest of the file.",
        rich_help_panel=OUTPUT_PANEL,
    ),
]

Index = Annotated[
    str | None,
    Option(
        "--index",
        metavar="COLS",
        help="The label columns, by name or position.",
        rich_help_panel=TABLE_PANEL,
    ),
]
Columns = Annotated[
    str | None,
    Option(
        "--columns",
        metavar="COLS",
        help="The data columns, by name or position.",
        rich_help_panel=TABLE_PANEL,
    ),
]
Totals = Annotated[
    str | None,
    Option(
        "--totals",
        metavar="LABELS",
        help="The lines that are totals, or 'none'. Default: those that equal the sum of the rest.",
        rich_help_panel=TABLE_PANEL,
    ),
]
Keep = Annotated[
    str | None,
    Option(
        "--keep",
        metavar="COLS",
        help="Copy these columns of numbers unrounded.",
        rich_help_panel=TABLE_PANEL,
    ),
]
Header = Annotated[
    str | None,
    Option(
        "--header",
        metavar="N",
        help="The number of header lines, or 'none'.",
        rich_help_panel=TABLE_PANEL,
    ),
]
Rows = Annotated[
    str | None,
    Option(
        "--rows",
        metavar="A-B",
        help="The lines of the file that hold the table, from 1.",
        rich_help_panel=TABLE_PANEL,
    ),
]
Delimiter = Annotated[
    str | None,
    Option(
        "--delimiter",
        metavar="C",
        help="Instead of what the file suggests.",
        rich_help_panel=TABLE_PANEL,
    ),
]
Decimal = Annotated[
    str | None,
    Option(
        "--decimal",
        metavar="C",
        help="The decimal mark, instead of what the file suggests.",
        rich_help_panel=TABLE_PANEL,
    ),
]
CountBy = Annotated[
    str | None,
    Option(
        "--count-by",
        metavar="COLS",
        help="The input has a row for each person or thing: tabulate it by these columns first. "
        "With --columns W, add up W instead of counting.",
        rich_help_panel=TABLE_PANEL,
    ),
]
WithTotals = Annotated[
    bool,
    Option(
        "--with-totals",
        help="A long table gains a row for each kept margin, labelled Total.",
        rich_help_panel=OUTPUT_PANEL,
    ),
]
Step = Annotated[
    str, Option("--step", metavar="S", help="The unit of rounding, such as 5, 0.1 or 1/16.")
]
Tolerance = Annotated[
    float | None,
    Option(
        "--tolerance",
        metavar="T",
        help="A sum this near a whole number of steps counts as that number. "
        "Default: 1e-5, wider for float32 and float16.",
    ),
]

Seed = Annotated[
    int | None,
    Option(
        "--seed",
        metavar="N",
        help="From 0 to 2^64-1. Default: a fresh one, which is shown.",
        rich_help_panel=JOB_PANEL,
    ),
]
Threads = Annotated[
    int | None,
    Option(
        "--threads",
        metavar="N",
        help="Default: the CPUs that this job may use.",
        rich_help_panel=JOB_PANEL,
    ),
]
Memory = Annotated[
    str | None,
    Option(
        "--memory",
        metavar="SIZE",
        help="Peak memory to stay under, such as 2G. Default: what this job may use.",
        rich_help_panel=JOB_PANEL,
    ),
]
Mpi = Annotated[
    bool,
    Option(
        "--mpi",
        help="Share the work among the ranks that mpiexec or srun started. "
        "--threads and --memory are for each rank.",
        rich_help_panel=JOB_PANEL,
    ),
]
Report = Annotated[
    str | None,
    Option(
        "--report",
        metavar="FILE",
        help="Write times, memory and results as JSON.",
        rich_help_panel=JOB_PANEL,
    ),
]
Quiet = Annotated[
    bool,
    Option(
        "--quiet",
        "-q",
        help="No progress and no summary; errors still show.",
        rich_help_panel=JOB_PANEL,
    ),
]


def examples(*lines: str) -> str:
    """The end of a command's help."""
    return "Examples:\n\n" + "\n".join(f"  {line}" for line in lines)


def selection(params: Params) -> Selection:
    """From those of the table options that the command has."""
    roles = ("index", "columns", "totals", "keep", "count_by", "with_totals", "only")
    layout = ("header", "rows", "delimiter", "decimal")
    return Selection(**{name: params[name] for name in (*roles, *layout) if name in params})
