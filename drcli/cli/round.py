"""`drcli round`: read, round each chosen matrix, write."""

from collections.abc import Sequence
from dataclasses import asdict
from fractions import Fraction
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from drcli.cli import describe, options
from drcli.cli.job import Job
from drcli.errors import InputError
from drcli.formats import reading
from drcli.formats.document import Document, Matrix, Replacement, Selection
from drcli.formats.source import Location
from drcli.formats.writing import Destination
from drcli.rounding import METHODS, Rounding, parse_step, round_matrix

EXAMPLES = options.examples(
    "drcli round trips.npy",
    "drcli round census.csv --step 5 --seed 7 -o published.csv",
    "drcli round cells.h5ad::layers/denoised -o counts.mtx.gz",
    "drcli round 'demand.omx::data/*' --step 0.1 --report run.json",
    "drcli round - < a.npy | drcli check a.npy -",
)
_METHODS_WITHOUT_CHANCE = ("nearest",)

Input = Annotated[
    str,
    Argument(
        metavar="INPUT",
        help="A file, or - for standard input. FILE::KEY picks a matrix inside it; "
        "a list (a,b) or a pattern picks several.",
    ),
]
Method = Annotated[
    str,
    Option(
        "--method",
        metavar="M",
        help="dependent keeps every sum; gandhi does too, by the slow original algorithm; "
        "stochastic and nearest round each entry alone, and keep no sums.",
        autocompletion=lambda: list(METHODS),
    ),
]
Dtype = Annotated[
    str | None,
    Option(
        "--dtype",
        metavar="T",
        help="A NumPy type. Default: int32 for whole steps (int64 where needed), else float64.",
        rich_help_panel=options.OUTPUT_PANEL,
    ),
]


def command(
    input: Input,
    step: options.Step = "1",
    method: Method = "dependent",
    tolerance: options.Tolerance = None,
    output: options.OutputFile = None,
    to: options.To = None,
    dtype: Dtype = None,
    only: options.Only = False,
    force: options.Force = False,
    index: options.Index = None,
    columns: options.Columns = None,
    totals: options.Totals = None,
    seed: options.Seed = None,
    threads: options.Threads = None,
    report: options.Report = None,
    quiet: options.Quiet = False,
) -> None:
    """Round a matrix, table or weighted bipartite graph and keep its sums.

    Each entry goes up or down at random, without bias. Each row sum, each column sum and the
    total goes to its own floor or ceiling. Without -o, a.npy gives a.rounded.npy.
    """
    location, exact_step = Location.parse(input), parse_step(step)
    settings = {"method": method, "tolerance": tolerance, "dtype": dtype}
    _try_settings(exact_step, settings)
    location.require()
    destination = Destination.plan(location, "rounded", output, to, force=force)
    job = Job(
        "round",
        inputs=[location],
        outputs=[destination.output],
        seed=seed,
        random=method not in _METHODS_WITHOUT_CHANCE,
        threads=threads,
        report=report,
        quiet=quiet,
    )
    with job.phase("read", f"Reading {location.name}"):
        selection = Selection(index=index, columns=columns, totals=totals)
        document = reading.read(location, selection, job.threads)
    destination.format_for(document)
    results = [_round(job, document, matrix, exact_step, settings) for matrix in document.matrices]
    with job.phase("write", f"Writing {destination.output.name}"):
        replacement = Replacement([result.values for result in results], exact_step, only)
        notes = destination.write(document, replacement)
    job.finish(
        f"Rounded {document.name} to multiples of {step} ({method})",
        [*_summary(document, results, notes), ("output", destination.output.name)],
        {"method": method, "step": step, **_report(document.matrices, results)},
    )


def _try_settings(step: Fraction, settings: dict[str, Any]) -> None:
    """Round nothing, so that a mistyped option is refused before a long read."""
    try:
        np.dtype(settings["dtype"])
    except (TypeError, ValueError, SyntaxError):
        raise InputError(
            f"--dtype {settings['dtype']}: unknown type; use one such as int16, int64 or float32"
        ) from None
    round_matrix(np.zeros((1, 1)), step, seed=0, threads=1, **settings)


def _round(
    job: Job, document: Document, matrix: Matrix, step: Fraction, settings: dict[str, Any]
) -> Rounding:
    with (
        job.phase("compute", f"Rounding {describe.full_name(document, matrix)}") as progress,
        describe.errors_located(document, matrix),
    ):
        return round_matrix(
            matrix.values,
            step,
            seed=job.seed,
            threads=job.threads,
            stream=_stream(document, matrix.key),
            progress=progress,
            **settings,
        )


def _stream(document: Document, key: str | None) -> int:
    """From the key alone: a matrix rounds the same whichever others are chosen with it.

    A file's main matrix rounds as it would in an npy file, or through `drcli.round`.
    """
    if key is None or key == document.main_key:
        return 0
    from hashlib import blake2b

    return int.from_bytes(blake2b(key.encode(errors="replace"), digest_size=8).digest()) >> 1


def _summary(
    document: Document, results: Sequence[Rounding], notes: Sequence[str]
) -> list[tuple[str, str]]:
    rows = describe.data_rows(document) + [("note", note) for note in notes]
    if missable := sum(result.missable_pins for result in results):
        problem = f"not every nearly whole sum can be met: up to {missable:,} may be one step off"
        rows.append(("note", f"{problem}; scale the lines to exact totals first"))
    return [*rows, ("worst error", describe.errors(describe.worst_errors(results)))]


def _accuracy(results: Sequence[Rounding]) -> dict[str, float]:
    return {
        **describe.worst_errors(results),
        "bias_bound": max(result.bias_bound for result in results),
        "missable_pins": sum(result.missable_pins for result in results),
    }


def _report(matrices: Sequence[Matrix], results: Sequence[Rounding]) -> dict[str, Any]:
    """The top level has the first matrix's shape and stages, and the worst errors of all."""
    each = [
        {
            "key": matrix.key,
            "shape": matrix.values.shape,
            "stages": [asdict(stage) for stage in result.stages],
            **_accuracy([result]),
        }
        for matrix, result in zip(matrices, results, strict=True)
    ]
    return {**each[0], **_accuracy(results), **({"matrices": each} if len(each) > 1 else {})}
