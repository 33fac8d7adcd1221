"""`drcli check`: verify a rounding from any tool."""

import time
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

from typer import Argument, Exit

from drcli.binding.job import Progress
from drcli.cli import console, constraints, describe, options
from drcli.cli.budget import Budget
from drcli.cli.constraints import Constraints
from drcli.cli.holding import Holder
from drcli.cli.job import Job
from drcli.cli.verdict import Verdict
from drcli.errors import InputError
from drcli.formats.document import Document
from drcli.formats.pairing import RoundedCopy, read_copies
from drcli.formats.source import STANDARD_STREAM, Location
from drcli.rounding import Checker, parse_step
from drcli.rounding.sampling import Sampler
from drcli.rounding.sampling_design import Design

EXAMPLES = options.examples(
    "drcli check trips.npy trips.rounded.npy",
    "drcli check census.csv published.csv --step 5",
    "drcli check cells.h5ad::layers/denoised counts.mtx.gz",
    "drcli check cells.h5ad 'cells.rounded.{draw}.h5ad' --row-totals 5000 --at-most",
    "drcli check units.csv units.sampled.csv --count 100",
    "drcli round - < a.npy | drcli check a.npy -",
)

Original = Annotated[
    str, Argument(metavar="INPUT", help="The original: FILE, FILE::KEY, or - for standard input.")
]
Rounded = Annotated[
    str,
    Argument(
        metavar="ROUNDED",
        help="Its rounding, in any format. Lines are matched by label. {draw} in the name stands "
        "for every draw's number.",
    ),
]


def command(
    input: Original,
    rounded: Rounded,
    step: options.Step = "1",
    tolerance: options.Tolerance = None,
    row_groups: constraints.RowGroups = None,
    col_groups: constraints.ColGroups = None,
    row_totals: constraints.RowTotals = None,
    col_totals: constraints.ColTotals = None,
    at_most: constraints.AtMost = False,
    count: constraints.Count = None,
    per_row: constraints.PerRow = None,
    per_col: constraints.PerCol = None,
    per_group: constraints.PerGroup = None,
    max_per_row: constraints.MaxPerRow = None,
    max_per_col: constraints.MaxPerCol = None,
    max_per_group: constraints.MaxPerGroup = None,
    repeats: constraints.Repeats = False,
    index: options.Index = None,
    columns: options.Columns = None,
    totals: options.Totals = None,
    threads: options.Threads = None,
    memory: options.Memory = None,
    mpi: options.Mpi = False,
    report: options.Report = None,
    quiet: options.Quiet = False,
) -> None:
    """Verify a rounding, from any tool.

    Each entry, row sum, column sum, subtotal and the total must be its original's floor or ceiling,
    in every draw. To verify a sample, give the options that it was drawn with.

    Exit status: 0 if so, 1 with the worst violations if not, and 2 on any other trouble.
    """
    first, second, exact_step = Location.parse(input), Location.parse(rounded), parse_step(step)
    sums = Constraints.parse(
        first,
        at_most,
        row_groups=row_groups,
        col_groups=col_groups,
        row_totals=row_totals,
        col_totals=col_totals,
        per_row=per_row,
        per_col=per_col,
        per_group=per_group,
        max_per_row=max_per_row,
        max_per_col=max_per_col,
        max_per_group=max_per_group,
    )
    if second.file == STANDARD_STREAM and any(f.file == STANDARD_STREAM for f in sums.inputs):
        raise InputError("only one of the two can be standard input; use <(...) for the other")
    is_sample = count is not None or repeats or any("per_" in name for name in sums.given)
    if is_sample and (exact_step != 1 or tolerance is not None or sums.has_totals):
        raise InputError("a sample has no step, tolerance or totals; leave them out")
    inputs = [*sums.inputs, second]
    job = Job(
        "check",
        inputs=inputs,
        random=False,
        threads=threads,
        memory=memory,
        mpi=mpi,
        report=report,
        quiet=quiet,
    )
    selection = sums.selection(index, columns, totals, sample=is_sample)
    holder = Holder(job, Budget(sums, job.threads, copy=second, sample=is_sample))
    if not holder.read(selection):
        return job.finish("", [], {})

    def in_memory(number: int, keywords: dict[str, Any], progress: Progress) -> Checker:
        matrix = holder.document.tensors[number]
        settings: dict[str, Any] = {"threads": job.threads, "progress": progress}
        if is_sample:
            design = Design(count, repeats=repeats, **keywords)
            return Sampler(matrix.values, design, **settings).checker()
        return Checker(matrix.values, exact_step, tolerance=tolerance, **keywords, **settings)

    def on_disk(number: int, keywords: dict[str, Any], progress: Progress) -> Any:
        from drcli.streaming import Settings, checker_for, resting_bytes

        matrix, *others = holder.document.tensors[number:]
        later = sum(resting_bytes(other.values) for other in others)
        settings = Settings(exact_step, tolerance, job.threads, job.world, reserve=later)
        return checker_for(matrix.values, settings, progress, **keywords)

    checkers, document = holder.prepare(in_memory, on_disk), holder.document
    if job.world.rank > 0:
        for copy in read_copies(second, document, selection) if holder.streamed else ():
            for number, checker in holder.streamed.items():
                checker.check(copy.values[number])
        return job.finish("", [], {})
    with holder.limit():
        copies = read_copies(second, document, selection, job.threads)
        verdict = _check_all(job, document, checkers, copies, second.name)
    kind = (
        f"sample of {first.name}"
        if is_sample
        else f"rounding of {first.name} to multiples of {step}"
    )
    title = f"{second.name} {'is not' if verdict.count else 'is'} a valid {kind}"
    if verdict.count and quiet:
        console.summary(title, verdict.violation_rows())
    rows = [*describe.data_rows(document), *sums.rows(), *verdict.rows()]
    rows += [("note", note) for note in holder.notes]
    job.finish(
        title,
        rows,
        {
            "shape": document.tensors[0].values.shape,
            "step": step,
            "streamed": bool(holder.streamed),
            **verdict.report(),
        },
    )
    if verdict.count:
        raise Exit(1)


def _check_all(
    job: Job,
    document: Document,
    checkers: Sequence[Checker],
    copies: Iterable[RoundedCopy],
    name: str,
) -> Verdict:
    """Draws are read one by one, so the time spent checking them is moved out of the reading."""
    verdict, checking = Verdict(document), 0.0
    with job.phase("read", f"Checking {name}") as meter:
        for copy in copies:
            start, results = time.perf_counter(), []
            for matrix, checker, values in zip(
                document.tensors, checkers, copy.values, strict=True
            ):
                with describe.errors_located(document, matrix):
                    results.append(checker.check(values, meter))
            verdict.add(copy, results)
            checking += time.perf_counter() - start
    job.seconds["read"] -= checking
    job.seconds["compute"] += checking
    return verdict
