"""One run of a command: its seed and threads, timed phases, closing summary and JSON report."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from drcli import __version__
from drcli.binding.job import current_isa
from drcli.cli import console, ranks
from drcli.cli.options import Params
from drcli.cluster import ALONE, World
from drcli.errors import InputError
from drcli.formats.output import Output
from drcli.formats.source import Location
from drcli.options import resolve_seed, resolve_threads
from drcli.resources import limit_memory, peak_memory
from drcli.stopwatch import Stopwatch
from drcli.table import counted

REPORT_FORMAT_VERSION = 1


class Job:
    """Making one checks the shared options, so make it before reading anything."""

    def __init__(
        self,
        command: str,
        *,
        inputs: Sequence[Location],
        outputs: Sequence[Output] = (),
        seed: int | None = None,
        random: bool = True,
        threads: int | None = None,
        memory: str | None = None,
        mpi: bool = False,
        report: str | None = None,
        quiet: bool = False,
    ) -> None:
        """A job that is not `random` draws no seed of its own, and shows none."""
        self._start = time.perf_counter()
        self.command = command
        self._session = ranks.join() if mpi else None
        self.world: World = self._session.world if self._session else ALONE
        if self._session:
            ranks.require_files(inputs, outputs)
            threads = self._session.cpus if threads is None else threads
        else:
            ranks.require_own_output(outputs)
        if self.world.rank > 0:
            quiet, report = True, None
        limit_memory(memory)
        # Not a broadcast: rank 0 must not start before every rank has passed its own checks.
        self.seed = self.world.gather_all(resolve_seed(seed if random else seed or 0))[0]
        self.threads = resolve_threads(threads)
        self.quiet = quiet
        self.stopwatch = Stopwatch("read", "compute", "write")
        self.seconds = self.stopwatch.seconds
        self._isa = current_isa()
        self._random = random
        self._mpi = mpi
        self._given_seed = seed
        self._report = None if report is None else Output(report, force=True, inputs=inputs)
        if self._report and any(map(self._report.clashes_with, outputs)):
            raise InputError(f"--report {report} is also the output; give it another name")

    @staticmethod
    def of(
        command: str,
        params: Params,
        inputs: Sequence[Location],
        outputs: Sequence[Output] = (),
        *,
        random: bool = True,
    ) -> "Job":
        """With those of the job's options that the command has."""
        names = ("seed", "threads", "memory", "mpi", "report", "quiet")
        given = {name: params[name] for name in names if name in params}
        return Job(command, inputs=inputs, outputs=outputs, random=random, **given)

    @contextmanager
    def phase(self, name: str, title: str) -> Iterator[console.Meter]:
        """Add the block's time to `seconds[name]`, and show `title` with its progress."""
        with console.progress(title, quiet=self.quiet) as meter, self.stopwatch.phase(name):
            yield meter

    def finish(self, title: str, rows: console.Rows, results: Mapping[str, Any]) -> None:
        """Show the summary, with seed and time added, and write the report with `results`."""
        peak, sent = self._session.usage() if self._session else (peak_memory(), 0)
        if self.world.rank > 0:
            return
        total = time.perf_counter() - self._start
        if not self.quiet:
            seed_row = [("seed", str(self.seed))] if self._random else []
            threads = counted(self.threads, "thread")
            if self._mpi:
                threads = f"{counted(self.world.size, 'rank')} of {threads}"
            time_row = ("time", f"{console.show_seconds(total)} on {threads}")
            console.summary(title, [*rows, *seed_row, time_row])
        elif self._random and self._given_seed is None:
            console.say(f"seed {self.seed}")
        if self._report:
            usage = {"ranks": self.world.size, "peak_rss_bytes": peak, "bytes_sent": sent}
            self._write_report(self._report, total, {**usage, **results})

    def _write_report(self, output: Output, total: float, results: Mapping[str, Any]) -> None:
        import json

        report = {
            "format_version": REPORT_FORMAT_VERSION,
            "version": __version__,
            "command": self.command,
            "seed": self.seed if self._random else self._given_seed,
            "threads": self.threads,
            "isa": self._isa,
            "seconds": {**self.seconds, "total": total},
            **results,
        }
        with output.open() as stream:
            stream.write(json.dumps(_plain(report), indent=2).encode() + b"\n")


def _plain(value: Any) -> Any:
    """JSON knows neither NumPy's types nor NaN."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
