"""The Slurm scripts, under a mock: `sbatch` sets Slurm's variables, and `srun` is mpiexec."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import drcli

SCRIPTS = Path(__file__).resolve().parents[2] / "examples" / "slurm"
MATRIX = np.random.default_rng(0).random((40, 30))
SRUN = """#!/bin/sh
while [ "${1#--}" != "$1" ]; do shift; done
exec mpiexec -n "$SLURM_NTASKS" "$@"
"""


@pytest.fixture
def sbatch(mpiexec, tmp_path):
    """Keywords override the script's directives, as sbatch's options do."""
    np.save("a.npy", MATRIX)
    Path("srun").write_text(SRUN)
    Path("srun").chmod(0o755)
    path = os.pathsep.join([str(tmp_path), os.path.dirname(sys.executable), os.environ["PATH"]])

    def submit(name, *arguments, **overrides):
        script = SCRIPTS / name
        asked = dict(re.findall(r"^#SBATCH --([\w-]+)=(.+)$", script.read_text(), re.M)) | overrides
        variables = {
            "PATH": path,
            "SLURM_PROCID": 0,
            "SLURM_NTASKS": asked.get("ntasks") or asked["nodes"] * int(asked["ntasks-per-node"]),
            "SLURM_CPUS_PER_TASK": asked["cpus-per-task"],
            "SLURM_MEM_PER_NODE": 1024 * int(asked["mem"].removesuffix("G")),
        }
        for task in asked.get("array", [None]):
            own = variables | {"SLURM_ARRAY_TASK_ID": task}
            environment = os.environ | {k: str(v) for k, v in own.items() if v is not None}
            command = ["bash", script, *arguments]
            subprocess.run(command, env=environment, check=True, timeout=120)

    return submit


@pytest.mark.parametrize(
    ("script", "nodes", "threads"), [("one_node.sbatch", 1, 16), ("several_nodes.sbatch", 2, 32)]
)
def test_one_file(sbatch, script, nodes, threads):
    sbatch(script, "a.npy", "b.npy", nodes=nodes)
    report = json.loads(Path("b.npy.json").read_text())
    assert (report["ranks"], report["threads"]) == (nodes, threads)
    assert np.array_equal(np.load("b.npy"), drcli.round(MATRIX, seed=report["seed"]))


def test_an_array_makes_the_draws_of_one_run(sbatch):
    sbatch("array.sbatch", "a.npy", "draws", "7", "3", array=range(2))
    draws = np.concatenate([np.load(f"draws/draws-{task}.npy") for task in range(2)])
    assert np.array_equal(draws, drcli.round(MATRIX, seed=7, draws=6))
