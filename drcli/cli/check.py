"""`drcli check`: verify a rounding from any tool."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, TypeAlias

from typer import Argument, Context, Exit, Option

from drcli.binding.job import Progress
from drcli.cli import console, describe, flow, options, sample, sample_options, sum_options
from drcli.cli.job import Job
from drcli.cli.plan import Work
from drcli.cli.sum_options import Input, SumOptions
from drcli.cli.verdict import Verdict
from drcli.errors import InputError
from drcli.formats import registry
from drcli.formats.compression import split_name
from drcli.formats.document import Document
from drcli.formats.pairing import RoundedCopy, read_copies
from drcli.formats.source import STANDARD_STREAM, Location
from drcli.rounding import Checker, CheckResult, parse_step
from drcli.selection import Selection
from drcli.tensor import Tensor

if TYPE_CHECKING:
    from drcli.streaming import StreamedChecker

    Checkers: TypeAlias = dict[int, Checker | StreamedChecker]  # by the tensor's number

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
        help="Its rounding, in any format. It is matched by label. {draw} in the name stands "
        "for every draw's number.",
    ),
]
Slack = Annotated[
    int,
    Option("--slack", metavar="N", min=0, help="Let sums that cross be N steps further off."),
]


def command(
    context: Context,
    input: Original,
    rounded: Rounded,
    step: options.Step = "1",
    tolerance: options.Tolerance = None,
    slack: Slack = 0,
    row_groups: sum_options.RowGroups = None,
    col_groups: sum_options.ColGroups = None,
    row_totals: sum_options.RowTotals = None,
    col_totals: sum_options.ColTotals = None,
    at_most: sum_options.AtMost = False,
    margins: sum_options.Margins = None,
    targets: sum_options.Targets = None,
    balance: sum_options.Balance = None,
    symmetric: sum_options.Symmetric = False,
    count: sample_options.Count = None,
    per_group: sample_options.PerGroup = None,
    per_row: sample_options.PerRow = None,
    per_col: sample_options.PerCol = None,
    min_per_group: sample_options.MinPerGroup = None,
    min_per_row: sample_options.MinPerRow = None,
    min_per_col: sample_options.MinPerCol = None,
    max_per_group: sample_options.MaxPerGroup = None,
    max_per_row: sample_options.MaxPerRow = None,
    max_per_col: sample_options.MaxPerCol = None,
    equal: sample_options.Equal = False,
    take_all: sample_options.TakeAll = False,
    repeats: sample_options.Repeats = False,
    ordered: sample_options.Ordered = False,
    spread: sample_options.Spread = None,
    index: options.Index = None,
    columns: options.Columns = None,
    totals: options.Totals = None,
    keep: options.Keep = None,
    count_by: options.CountBy = None,
    with_totals: options.WithTotals = False,
    header: options.Header = None,
    rows: options.Rows = None,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    threads: options.Threads = None,
    memory: options.Memory = None,
    mpi: options.Mpi = False,
    report: options.Report = None,
    quiet: options.Quiet = False,
) -> None:
    """Verify a rounding, from any tool.

    Each entry, margin and subtotal, and the total, must be its original's floor or ceiling, in
    every draw. To verify a sample, give the options that it was drawn with.

    Exit status: 0 if so, 1 with the worst violations if not, and 2 on any other trouble.
    """
    first, second, exact_step = Location.parse(input), Location.parse(rounded), parse_step(step)
    is_sample = sample_options.describe_a_sample(context.params)
    if is_sample:
        others = (row_totals, col_totals, at_most, margins, targets, symmetric, count_by)
        if exact_step != 1 or tolerance is not None or any(others):
            raise InputError("a sample has no step, tolerance, totals or margins; leave them out")
        names = ("row_groups", "col_groups", "balance", *sample_options.QUOTAS, "spread")
        sums: SumOptions = sample_options.SampleOptions.of(first, context.params, names)
    else:
        sums = SumOptions.parse(first, context.params)
    if second.file == STANDARD_STREAM and any(f.file == STANDARD_STREAM for f in sums.inputs):
        raise InputError("only one of the two can be standard input; use <(...) for the other")
    job = Job.of("check", context.params, [*sums.inputs, second], random=False)
    work = Work(sums, job.threads, copy=second, is_sample=is_sample)
    copy_format = registry.for_extension(split_name(second.file)[1].lower())
    selection = replace(
        options.selection(context.params),
        step=exact_step,
        as_matrix=bool(copy_format and copy_format.matrices_only),
        bare=bool(copy_format and not copy_format.is_table),
    )
    _run(job, work, sums.selection(selection), tolerance, slack, step)


def _run(
    job: Job, work: Work, selection: Selection, tolerance: float | None, slack: int, step_text: str
) -> None:
    assert work.copy
    sums = work.options
    read = flow.read(job, work, selection)
    if read is None:
        return job.finish("", [], {})
    prepared = flow.prepare(job, work, read, selection.step, tolerance)
    if job.world.rank > 0:
        _help_first_rank(prepared, work.copy, selection)
        return job.finish("", [], {})
    with prepared.limit():
        checker = _CopyChecker(job, work, read, prepared, slack)
        verdict = checker.verdict(work.copy, selection, tolerance)

    if work.is_sample:
        kind = f"sample of {sums.input.name}"
    else:
        kind = f"rounding of {sums.input.name} to multiples of {step_text}"
    title = f"{work.copy.name} {'is not' if verdict.count else 'is'} a valid {kind}"
    if verdict.count and job.quiet:
        console.summary(title, verdict.violation_rows())
    document = prepared.document
    summary = [*describe.data_rows(document), *sums.rows(read), *checker.balanced, *verdict.rows()]
    if not work.is_sample and not all(problem.is_matrix for problem in prepared.held.values()):
        summary.append(verdict.sums_row())
    job.finish(
        title,
        summary + describe.note_rows(prepared.notes),
        {
            "shape": document.tensors[0].values.shape,
            "step": step_text,
            "streamed": bool(prepared.streamed),
            **verdict.report(),
        },
    )
    if verdict.count:
        raise Exit(1)


class _CopyChecker:
    """A checker for each tensor, and their verdict on every draw of a copy."""

    def __init__(
        self, job: Job, work: Work, input: Input, prepared: flow.Prepared, slack: int
    ) -> None:
        self._job, self._work, self._slack = job, work, slack
        self._document, self._checkers = prepared.document, _streamed_checkers(prepared)
        self.balanced: list[tuple[str, str]] = []  # a sample's rows for the summary
        self._samplers = sample.prepare(job, self._document, input) if work.is_sample else []
        if self._samplers:
            self._document = sample.stating_probabilities(self._document, self._samplers)
        for number, problem in prepared.held.items():
            with flow.computing(job, self._document, problem.tensor) as progress:
                if self._samplers:
                    self._checkers[number] = self._samplers[number].checker()
                else:
                    self._checkers[number] = Checker(problem, progress, slack)

    def verdict(self, location: Location, selection: Selection, tolerance: float | None) -> Verdict:
        job, verdict, bare = self._job, Verdict(), None
        with job.phase("read", f"Checking {location.name}") as meter:
            for copy in read_copies(location, self._document, selection, job.threads):
                document, checkers = self._document, self._checkers
                if copy.originals:
                    bare = bare or self._without_totals(copy.originals, selection.step, tolerance)
                    document, checkers = bare
                if self._samplers and not self.balanced:
                    errors = self._samplers[0].balance_errors(copy.values[0])
                    self.balanced = sample.balance_rows(errors)
                verdict.add(copy, document.tensors, _check(job, document, checkers, copy, meter))
        return verdict

    def _without_totals(
        self, originals: Sequence[Tensor], step: Fraction, tolerance: float | None
    ) -> "tuple[Document, Checkers]":
        """For a copy that lacks the totals that would show the hidden remainders."""
        input = self._work.options.read(replace(self._document, tensors=originals))
        problem = flow.prepare(self._job, self._work, input, step, tolerance).held[0]
        return input.document, {0: Checker(problem, slack=self._slack)}


def _streamed_checkers(prepared: flow.Prepared) -> "Checkers":
    if not prepared.streamed:
        return {}
    from drcli.streaming import StreamedChecker

    return {number: StreamedChecker(problem) for number, problem in prepared.streamed.items()}


def _help_first_rank(prepared: flow.Prepared, location: Location, selection: Selection) -> None:
    """Check this rank's part of each streamed tensor. Rank 0 gives the verdict."""
    if checkers := _streamed_checkers(prepared):
        for copy in read_copies(location, prepared.document, selection):
            for number, checker in checkers.items():
                checker.check(copy.values[number])


def _check(
    job: Job,
    document: Document,
    checkers: "Checkers",
    copy: RoundedCopy,
    progress: Progress,
) -> list[CheckResult]:
    results = []
    for number, tensor in enumerate(document.tensors):
        with job.stopwatch.phase("compute"), describe.errors_located(document, tensor):
            results.append(checkers[number].check(copy.values[number], progress))
    return results
