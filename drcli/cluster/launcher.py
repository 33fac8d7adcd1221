"""What mpiexec or srun tells a process about its launch. None of this needs MPI."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Launcher(NamedTuple):
    """A launcher's name for messages, and the names of the environment variables that it sets."""

    name: str
    size: str
    rank: str
    rank_on_node: str


OPEN_MPI = Launcher(
    "Open MPI", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"
)
_HYDRA = Launcher("mpiexec", "PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID")
# SLURM_NTASKS would not do: a batch script has it too, and is one process.
_SRUN = Launcher("srun", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID")
_OTHER = Launcher("the launcher", "PMI_SIZE", "PMI_RANK", "SLURM_LOCALID")


class Launch(NamedTuple):
    """One of several processes that were started together."""

    launcher: Launcher
    size: int

    @property
    def is_first_on_node(self) -> bool:
        return os.environ.get(self.launcher.rank_on_node, "0") == "0"

    def merges_standard_output(self) -> bool:
        """Whether standard output leads to the launcher, not to this task's own file or pipe."""
        # The task's first process is the oldest ancestor that has its rank in the environment.
        mark = f"{self.launcher.rank}={os.environ[self.launcher.rank]}".encode()
        first = Path("/proc/self")
        with suppress(OSError):  # the launcher's daemon may belong to another user
            while mark in ((parent := _parent(first)) / "environ").read_bytes().split(b"\0"):
                first = parent
        try:
            own = os.fstat(1)
            return not stat.S_ISREG(own.st_mode) and os.path.samestat(own, (first / "fd/1").stat())
        except OSError:
            return False


def current_launch() -> Launch | None:
    """None for a process that was started by itself, as the tasks of a job array are."""
    # An mpiexec inside a Slurm job starts its own daemons through srun, so it comes first.
    # srun --mpi=pmi2 sets PMI's variables too, but for the rank on the node.
    mpiexecs = [OPEN_MPI, _HYDRA] if _HYDRA.rank_on_node in os.environ else [OPEN_MPI]
    for launcher in (*mpiexecs, _SRUN, _OTHER):
        size = os.environ.get(launcher.size, "")
        if size.isdecimal() and launcher.rank in os.environ:
            # srun --pty gives its terminal to task 0 alone, whose commands run once.
            has_terminal = "SLURM_PTY_PORT" in os.environ and os.environ[launcher.rank] == "0"
            is_alone = int(size) <= 1 or (has_terminal and launcher not in mpiexecs)
            return None if is_alone else Launch(launcher, int(size))
    return None


def _parent(process: Path) -> Path:
    status = (process / "status").read_bytes()
    return Path("/proc", status.split(b"\nPPid:")[1].split()[0].decode())
