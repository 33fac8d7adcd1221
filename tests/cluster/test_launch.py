"""Launches that do not match the command line: no MPI, the wrong MPI, or no --mpi."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import drcli
from drcli.cluster.launcher import current_launch

MATRIX = np.random.default_rng(0).random((30, 20))

# Every task has checked its output before any goes on, as when the work is long.
TOGETHER = """
import os, time
from pathlib import Path
from drcli.__main__ import main
from drcli.cli import ranks

def meet(outputs, check=ranks.require_own_output):
    try:
        check(outputs)
    finally:
        Path("met", os.environ["PMI_RANK"]).touch()
        while len(os.listdir("met")) < 3:
            time.sleep(0.01)

ranks.require_own_output = meet
main()
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", MATRIX)


def alone(*arguments, **environment):
    command = [sys.executable, "-m", "drcli", "round", "a.npy", *arguments]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=60
    )


def test_without_a_launcher_there_is_one_rank():
    # A batch script has these, and is one process.
    result = alone("--mpi", "--seed=3", "--report=r.json", SLURM_NTASKS="4", SLURM_PROCID="0")
    assert result.returncode == 0 and "on 1 rank of" in result.stderr
    assert np.array_equal(np.load("a.rounded.npy"), drcli.round(MATRIX, seed=3))
    report = json.loads(Path("r.json").read_text())
    assert (report["ranks"], report["bytes_sent"]) == (1, 0)


@pytest.mark.parametrize(
    "launch",
    [
        {"OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_RANK": "0"},
        {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"},
    ],
)
def test_the_launcher_of_another_mpi_is_refused(launch):
    result = alone("--mpi", **launch)
    assert (result.returncode, os.listdir()) == (2, ["a.npy"])
    assert result.stderr.count("\n") == 1 and "4 ranks" in result.stderr


SRUN = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
PMI2 = {**SRUN, "PMI_SIZE": "4", "PMI_RANK": "0"}


@pytest.mark.parametrize(
    ("environment", "size"),
    [
        (SRUN, 4),
        ({**SRUN, "SLURM_PTY_PORT": "40405"}, None),
        ({**PMI2, "SLURM_PTY_PORT": "40405"}, None),
        # An srun and an mpiexec that were started from that shell.
        ({**SRUN, "SLURM_PTY_PORT": "40405", "SLURM_PROCID": "1"}, 4),
        ({**PMI2, "SLURM_PTY_PORT": "40405", "PMI_SIZE": "2", "MPI_LOCALRANKID": "0"}, 2),
    ],
)
def test_the_shell_of_srun_pty_is_one_task(monkeypatch, environment, size):
    monkeypatch.setattr(os, "environ", environment)
    launch = current_launch()
    assert (launch and launch.size) == size


def test_under_pmi2_one_rank_of_a_node_speaks():
    second = {**PMI2, "PMI_RANK": "1", "SLURM_PROCID": "1", "SLURM_LOCALID": "1"}
    results = [alone("--mpi", MPI4PY_LIBMPI="/no/libmpi.so", **own) for own in (PMI2, second)]
    assert [(own.returncode, own.stderr.count("\n")) for own in results] == [(2, 1), (2, 0)]


def test_a_missing_library_is_named():
    result = alone("--mpi", MPI4PY_LIBMPI="/no/such/libmpi.so")
    assert result.returncode == 2 and result.stderr.count("\n") == 1
    assert "pip install mpich" in result.stderr


def test_a_missing_mpi4py_is_named_once(mpiexec):
    code = """
import sys
from drcli.__main__ import main
from drcli.cli import ranks
sys.modules["mpi4py"], ranks.SPEAKER_SECONDS = None, 0
main()
"""
    result = mpiexec(2, "round", "a.npy", "--mpi", program=(sys.executable, "-c", code))
    assert result.status == 2 and result.err.count("\n") == 1
    assert "pip install mpi4py" in result.err


@pytest.mark.parametrize("force", [[], ["--force"]])
def test_one_task_gets_a_shared_output(mpiexec, force):
    os.mkdir("met")
    if force:
        Path("b.npy").write_text("old")
    arguments = "round", "a.npy", "-o", "b.npy", "--report", "r.json", "-q", *force
    result = mpiexec(3, *arguments, program=(sys.executable, "-c", TOGETHER))
    assert result.status == 2 and result.err.count("add --mpi") == 2
    seed = json.loads(Path("r.json").read_text())["seed"]
    assert np.array_equal(np.load("b.npy"), drcli.round(MATRIX, seed=seed))
    assert sorted(os.listdir()) == ["a.npy", "b.npy", "met", "r.json"]


@pytest.mark.skipif(sys.platform != "linux", reason="uses /proc")
def test_tasks_do_not_mix_their_standard_outputs(mpiexec):
    result = mpiexec(2, "round", "a.npy", "-o", "-")
    assert (result.status, result.out) == (2, b"") and "its own -o" in result.err


def test_tasks_may_each_have_their_own_output(mpiexec):
    script = """round() { "$0" -m drcli round a.npy -q --seed $PMI_RANK "$@"; }
        case $PMI_RANK in
            0) round -o 0.npy ;;
            1) round -o - > 1.npy ;;
            2) round -o - | cat > 2.npy ;;
        esac"""
    result = mpiexec(3, program=("sh", "-c", script, sys.executable))
    assert (result.status, result.err, len(os.listdir())) == (0, "", 4)
    for rank in range(3):
        assert np.array_equal(np.load(f"{rank}.npy"), drcli.round(MATRIX, seed=rank))
