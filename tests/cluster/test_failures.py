"""However a job on several ranks fails, it ends with one message and leaves no file."""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

# `round` is replaced by a command whose ranks share an output, until the trouble strikes one.
TROUBLED = """
import ctypes, hashlib, os, signal, sys
import numpy as np, typer
from drcli.__main__ import main
from drcli.cli import round
from drcli.cli.job import Job
from drcli.errors import InputError
from drcli.formats import unfinished
from drcli.formats.output import Output

def command(victims: str, trouble: str, others: str, mpi: bool = False):
    output = Output("out.bin")
    job = Job("round", inputs=[], outputs=[output], mpi=mpi, report="report.json")
    world = job.world

    def work(path):
        with unfinished.adopt(path), open(path, "r+b") as stream:
            stream.write(b"part")
            world.gather_all(None)
            exec(trouble if str(world.rank) in victims else others)
            world.gather_all(None)

    if world.rank == 0:
        with output.open() as stream:
            work(world.broadcast(stream.name))
    else:
        work(world.broadcast(None))
    job.finish("Done", [], {})
    raise typer.Exit(3 * (world.rank == 0))

round.command = command
main()
"""
BAD_INPUT = "raise InputError('entry 7 is NaN')"
WAIT = "world.add_up(np.zeros(1_000_000))"
COMPUTE = "hashlib.pbkdf2_hmac('sha256', b'', b'', 2**31 - 1)"  # in C, where no handler runs
FREEZE = "ctypes.PyDLL(None).sleep(1000)"  # and no other thread either


@pytest.fixture
def troubled(mpiexec):
    def run(victims, trouble, others, setup=""):
        program = (sys.executable, "-c", setup + TROUBLED)
        return mpiexec(3, "round", victims, trouble, others, "--mpi", program=program)

    return run


def leftovers():
    """After SIGKILL, files are removed by processes that the launcher does not wait for."""
    for _ in range(500):
        if not os.listdir():
            break
        time.sleep(0.02)
    return os.listdir()


def test_without_trouble_the_output_and_the_commands_own_status_stay(troubled):
    result = troubled("", "", WAIT)
    assert (result.status, result.out) == (3, b"")
    assert sorted(os.listdir()) == ["out.bin", "report.json"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--nonsense"], "No such option"), (["-", "-o", "b.npy"], "cannot read standard input")],
)
def test_an_error_at_every_rank_is_shown_once(mpiexec, arguments, cause):
    result = mpiexec(4, "round", *arguments, "--mpi")
    assert (result.status, result.out, os.listdir()) == (2, b"", [])
    assert result.err.count("\n") == 1 and cause in result.err and ": rank " not in result.err


def test_standard_output_is_refused(mpiexec):
    np.save("a.npy", np.eye(2))
    result = mpiexec(2, "round", "a.npy", "-o", "-", "--mpi")
    assert (result.status, result.out) == (2, b"") and "name a plain file" in result.err


@pytest.mark.parametrize(("victims", "others"), [("12", COMPUTE), ("0", WAIT)])
def test_bad_input_at_some_ranks(troubled, victims, others):
    result = troubled(victims, BAD_INPUT, others)
    assert (result.status, result.out, os.listdir()) == (2, b"", [])
    assert result.err.count("\n") == 1 and result.err.endswith("entry 7 is NaN\n")
    assert (": rank " in result.err) == (victims != "0")


@pytest.mark.parametrize("victims", ["1", "012"])
def test_sigterm(troubled, victims):
    result = troubled(victims, f"os.kill(os.getpid(), signal.SIGTERM); {COMPUTE}", WAIT)
    assert (result.status, result.out, os.listdir()) == (128 + signal.SIGTERM, b"", [])
    assert result.err.count("\n") == 1 and "stopped by SIGTERM" in result.err


@pytest.mark.parametrize("victims", ["0", "2"])
def test_sigkill(troubled, victims):
    result = troubled(victims, "os.kill(os.getpid(), signal.SIGKILL)", WAIT)
    assert result.status != 0 and leftovers() == [] and "Traceback" not in result.err


@pytest.mark.parametrize("victims", ["0", "1"])
def test_ranks_that_cannot_answer_are_not_waited_for(troubled, victims):
    setup = "import drcli.cluster.session as session; session.PATIENCE_SECONDS = 0.3"
    result = troubled(victims, BAD_INPUT, FREEZE, setup)
    assert result.status == 2 and leftovers() == []
    assert result.err.count("\n") == 1 and "entry 7 is NaN" in result.err


def test_a_traceback_for_debugging_still_ends_the_job(troubled, monkeypatch):
    monkeypatch.setenv("DRCLI_DEBUG", "1")
    result = troubled("1", "1 / 0", WAIT)
    assert (result.status, os.listdir()) == (1, []) and "Traceback" in result.err


def test_an_input_that_only_some_nodes_have(mpiexec):
    for rank in range(2):
        Path(f"node{rank}").mkdir()
    np.save("node0/a.npy", np.eye(2))
    script = 'cd node$PMI_RANK; exec "$0" -m drcli round a.npy --mpi'
    result = mpiexec(2, program=("sh", "-c", script, sys.executable))
    assert result.status == 2 and os.listdir("node0") == ["a.npy"]
    assert result.err.count("\n") == 1 and "rank 1 on" in result.err and "a.npy" in result.err
