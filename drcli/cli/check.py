"""`drcli check`: verify a rounding from any tool."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument, Exit

from drcli.cli import console, describe, options
from drcli.cli.job import Job
from drcli.errors import InputError
from drcli.formats import reading
from drcli.formats.document import Document, Matrix, Selection
from drcli.formats.source import STANDARD_STREAM, Location
from drcli.rounding import CheckResult, Violation, check, parse_step

EXAMPLES = options.examples(
    "drcli check trips.npy trips.rounded.npy",
    "drcli check census.csv published.csv --step 5",
    "drcli check cells.h5ad::layers/denoised counts.mtx.gz",
    "drcli round - < a.npy | drcli check a.npy -",
)

Original = Annotated[
    str, Argument(metavar="INPUT", help="The original: FILE, FILE::KEY, or - for standard input.")
]
Rounded = Annotated[
    str,
    Argument(metavar="ROUNDED", help="Its rounding, in any format. Lines are matched by label."),
]


def command(
    input: Original,
    rounded: Rounded,
    step: options.Step = "1",
    tolerance: options.Tolerance = None,
    index: options.Index = None,
    columns: options.Columns = None,
    totals: options.Totals = None,
    threads: options.Threads = None,
    report: options.Report = None,
    quiet: options.Quiet = False,
) -> None:
    """Verify a rounding, from any tool.

    Each entry, row sum, column sum and the total must be its original's floor or ceiling.

    Exit status: 0 if so, 1 with the worst violations if not, and 2 on any other trouble.
    """
    from drcli.formats.pairing import read_copy

    first, second, exact_step = Location.parse(input), Location.parse(rounded), parse_step(step)
    if first.file == second.file == STANDARD_STREAM:
        raise InputError("only one of the two can be standard input; use <(...) for the other")
    job = Job(
        "check", inputs=[first, second], random=False, threads=threads, report=report, quiet=quiet
    )
    selection = Selection(index=index, columns=columns, totals=totals)
    with job.phase("read", f"Reading {first.name} and {second.name}"):
        document = reading.read(first, selection, job.threads)
        copy = read_copy(second, document, selection, job.threads)
    settings: dict[str, Any] = {"tolerance": tolerance, "threads": job.threads}
    results = []
    for matrix, values in zip(document.matrices, copy.values, strict=True):
        with (
            job.phase("compute", f"Checking {second.name}") as progress,
            describe.errors_located(document, matrix),
        ):
            results.append(check(matrix.values, values, exact_step, progress=progress, **settings))
    count = sum(result.violation_count for result in results) + copy.wrong_total_count
    violations = _violation_rows(document, results, copy.wrong_totals, count)
    verdict = "is not" if count else "is"
    title = f"{second.name} {verdict} a valid rounding of {first.name} to multiples of {step}"
    if count and quiet:
        console.summary(title, violations)
    worst = describe.worst_errors(results)
    rows = [*describe.data_rows(document), *violations, ("worst error", describe.errors(worst))]
    job.finish(title, rows, {**_report(document, results, count), "step": step, **worst})
    if count:
        raise Exit(1)


def _violation_rows(
    document: Document, results: Sequence[CheckResult], wrong_totals: Sequence[str], count: int
) -> list[tuple[str, str]]:
    several = len(results) > 1
    lines = [
        f"{matrix.key}: " * several + _explain(matrix, violation)
        for matrix, result in zip(document.matrices, results, strict=True)
        for violation in result.violations
    ]
    lines += wrong_totals
    heading = f"{count:,}" + (f"; the worst {len(lines)}:" if count > len(lines) else ":")
    return [("violations", heading), *(("", line) for line in lines)] if count else []


def _explain(matrix: Matrix, violation: Violation) -> str:
    if violation.kind == "entry":
        place = describe.entry(matrix, violation.index)
    elif violation.kind == "total":
        place = "the total"
    else:
        labels = matrix.row_labels if violation.kind == "row" else matrix.col_labels
        place = f"the sum of {describe.line(violation.kind, labels, violation.index[0])}"
    allowed = " or ".join(f"{value:.15g}" for value in violation.allowed)
    return f"{place} was {violation.original:.12g} and is {violation.rounded:.15g}, not {allowed}"


def _report(document: Document, results: Sequence[CheckResult], count: int) -> dict[str, Any]:
    violations = [
        {"key": matrix.key, **asdict(violation)}
        for matrix, result in zip(document.matrices, results, strict=True)
        for violation in result.violations
    ]
    shape = document.matrices[0].values.shape
    return {"shape": shape, "ok": not count, "violation_count": count, "violations": violations}
