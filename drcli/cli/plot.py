"""`drcli plot`: draw the reports of other commands."""

import os
import warnings
from typing import Annotated, Any

from typer import Argument, Option

from drcli.cli import console, options
from drcli.errors import InputError
from drcli.formats.output import Output, name_beside
from drcli.formats.source import Location, Source, open_source
from drcli.resources import MIB, enforced_limit, limit_memory, require_memory
from drcli.table import counted

EXAMPLES = options.examples(
    "drcli plot run.json",
    "drcli plot sign.json gradient.json --kind loss -o losses.svg",
    "drcli plot threads-*.json --kind speedup -o speedup.pdf",
)
FORMATS = ("png", "svg", "pdf")
_DOTS_PER_INCH = 150
_FIGURE_BYTES, _RUN_BYTES = 64 * MIB, MIB // 2  # matplotlib and the picture; what a report adds
_PARSED_FACTOR = 20  # memory for each byte of JSON

Reports = Annotated[list[str], Argument(metavar="REPORT...", help="Files that --report wrote.")]
Kind = Annotated[
    list[str] | None,
    Option(
        "--kind",
        metavar="K",
        help="stages, loss (against samples), loss-time, validation or speedup; repeatable. "
        "Default: all that the reports allow.",
    ),
]
To = Annotated[
    str | None,
    Option(
        "--to",
        metavar="FORMAT",
        help=f"The output's format, for a pipe: {', '.join(FORMATS)}.",
        rich_help_panel=options.OUTPUT_PANEL,
    ),
]


def command(
    reports: Reports,
    kind: Kind = None,
    output: options.OutputFile = None,
    to: To = None,
    force: options.Force = False,
    memory: options.Memory = None,
    quiet: options.Quiet = False,
) -> None:
    """Draw reports: stage times, loss and validation curves, and speed-up.

    It needs matplotlib. Without -o, run.json gives run.plot.png.
    """
    from drcli.plotting import plot

    locations = [Location(file) for file in dict.fromkeys(reports)]
    limit_memory(memory)
    sources = [open_source(location) for location in locations]
    needed = sum(_RUN_BYTES + _PARSED_FACTOR * source.size for source in sources)
    require_memory(_FIGURE_BYTES + needed, f"drawing {max(sources, key=lambda s: s.size).name}")
    parsed = dict(zip(_labels(locations), map(_read, sources), strict=True))
    to = to and to.lower().lstrip(".")
    default = name_beside(locations[0], "plot", f".{to or 'png'}")
    target = Output(output or default, force=force, inputs=locations)
    format = to or target.suffix[1:] or "png"
    if format not in FORMATS:
        raise InputError(f"cannot draw {format}; use one of {', '.join(FORMATS)}")
    if target.suffix[1:] in FORMATS and target.suffix[1:] != format:
        raise InputError(f"--to {to} contradicts the name {target.name}; leave it out")
    if target.is_terminal:
        raise InputError("a picture cannot go to a terminal; name a file with -o")
    figure = plot(parsed, kind)
    with enforced_limit(), target.open(seekable=True) as stream, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # in a file's name
        figure.savefig(stream, format=format, dpi=_DOTS_PER_INCH)
    if not quiet:
        panels = ", ".join(axes.get_title().lower() for axes in figure.axes)
        title = f"Drew {counted(len(parsed), 'report')}"
        console.summary(title, [("panels", panels), ("output", target.name)])


def _labels(locations: list[Location]) -> list[str]:
    """Bare names, if they tell the reports apart."""
    names = [location.name for location in locations]
    bare = [os.path.basename(name).removesuffix(".json") for name in names]
    return bare if len(set(bare)) == len(bare) else names


def _read(source: Source) -> Any:
    import json

    from drcli.plotting.runs import not_a_report, run_of

    text = source.read_bytes()
    try:
        report = json.loads(text)
    except (ValueError, RecursionError):
        raise not_a_report(source.name) from None
    run_of(source.name, report)  # so that an error names the file, not its label
    return report
