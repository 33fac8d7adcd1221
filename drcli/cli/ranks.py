"""What several processes mean for a command, with `--mpi` and without it."""

import os
import stat
import time
import warnings
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from drcli.cli import console, signals
from drcli.cluster.launcher import OPEN_MPI, current_launch
from drcli.errors import InputError
from drcli.formats import unfinished
from drcli.formats.output import Output
from drcli.formats.source import STANDARD_STREAM, Location

if TYPE_CHECKING:
    from drcli.cluster.session import Failure, Session

SPEAKER_SECONDS = 2.0  # for the first rank on a node to print the error that all have


def join() -> "Session | None":
    """Start MPI, and meet the other ranks. None if there are no others."""
    if isinstance(outcome := _join_once(), str):
        raise InputError(outcome)
    return outcome


def fail(status: int, message: str) -> None:
    """Show a failure under `--mpi`, once. If there are other ranks, end them and this one."""
    outcome = _join_once()
    if isinstance(outcome, str):
        launch = current_launch()
        if launch and not launch.is_first_on_node:
            signals.divert(lambda status, _: os._exit(status))
            time.sleep(SPEAKER_SECONDS)  # some launchers kill all ranks as soon as one has failed
            return
    elif outcome:
        outcome.fail(status, message)
    if message:
        console.error(message)


@cache
def _join_once() -> "Session | str | None":
    """A string says why the ranks cannot reach each other."""
    try:
        from drcli.cluster.mpi import MPI
    except (ImportError, RuntimeError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "mpi4py":
            return "--mpi needs mpi4py; run: pip install mpi4py"
        return (
            "--mpi needs an MPI library that mpi4py can load; load your cluster's MPI module, "
            "or run: pip install mpich"
        )
    launch, library = current_launch(), MPI.get_vendor()[0]
    # Under Open MPI's launcher another library does not start alone: it aborts.
    if not launch or launch.launcher != OPEN_MPI or library == "Open MPI":
        with warnings.catch_warnings(action="ignore"):  # of a foreign launcher, as we do below
            MPI.Init_thread(MPI.THREAD_SERIALIZED)
        if MPI.COMM_WORLD.size > 1:
            from drcli.cluster.session import Session

            unfinished.outlive_sigkill()
            session = Session(_announce, unfinished.abandon)
            signals.divert(session.raise_alarm)
            return session
        MPI.Finalize()
    return launch and (
        f"{launch.launcher.name} started {launch.size} ranks that mpi4py's {library} cannot "
        f"connect; use {library}'s own mpiexec, or srun with the right --mpi=TYPE"
    )


def require_files(inputs: Sequence[Location], outputs: Sequence[Output]) -> None:
    """A launcher gives standard input to one rank, and may tag or cut standard output."""
    for location in inputs:
        status = location.status()
        piped = status and not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode))
        if location.is_anonymous or piped:
            raise InputError(f"--mpi cannot read {location.name} at every rank; save it as a file")
    for output in outputs:
        if output.is_stream:
            raise InputError(f"--mpi cannot write to {output.name}; name a plain file with -o")


def require_own_output(outputs: Sequence[Output]) -> None:
    """Without `--mpi`, the tasks of one launch are separate jobs, and must not share an output."""
    launch = current_launch()
    if not launch or not outputs:
        return
    output = outputs[0]  # tasks that run one command line clash in their first draw already
    if output.file in (STANDARD_STREAM, "/dev/stdout"):
        shared = launch.merges_standard_output()
    else:
        shared = not output.is_stream and not unfinished.claim(os.path.realpath(output.file))
    if shared:
        raise InputError(
            f"{launch.size} tasks were started, and another writes {output.name} too; give each "
            "its own -o, or add --mpi to share the work of round, check or sgd"
        )


def _announce(failure: "Failure") -> None:
    if failure.message:
        console.error(": ".join(filter(None, (failure.where, failure.message))))
