"""What ranks say to each other, under a real mpiexec."""

import json
import os
import sys
from collections import Counter
from pathlib import Path

from drcli import resources
from drcli.resources import available_cpus, available_memory

TALK = """
import json, pickle, time
import numpy as np
from drcli.cli.job import Job
from drcli.resources import available_memory

job = Job("talk", inputs=[], mpi=True, report="report.json")
from drcli.cluster import mpi
world, rank, size = job.world, job.world.rank, job.world.size

def sent_by(call, argument):
    before = world.bytes_sent
    return call(argument), world.bytes_sent - before

def weight(message):
    return len(pickle.dumps(message, 5))

# Every buffer that MPI is given is measured, with the limit of 32 bits brought down to 3 MB.
class Measuring:
    def __init__(self, comm):
        self.comm = comm

    def __getattr__(self, name):
        def call(*arguments, **keywords):
            for argument in arguments:
                buffer = argument[0] if isinstance(argument, list) else argument
                assert getattr(buffer, "nbytes", 0) <= mpi.PIECE_BYTES, name
                assert not isinstance(buffer, bytes | bytearray) or len(buffer) <= mpi.PIECE_BYTES
            return getattr(self.comm, name)(*arguments, **keywords)
        return call

mpi.PIECE_BYTES, world._comm = 3_000_000, Measuring(world._comm)

for length in (0, 3, 1_000_000):
    own = np.arange(length) + rank
    first, sent = sent_by(world.broadcast, own)
    assert np.array_equal(first, np.arange(length)) and sent == weight(own) * (rank == 0)

    everyone, sent = sent_by(world.gather_all, own[rank:])
    assert [len(part) for part in everyone] == [max(length - r, 0) for r in range(size)]
    assert all(np.array_equal(p, np.arange(r, length) + r) for r, p in enumerate(everyone))
    assert sent == weight(own[rank:])

    # Each rank writes to itself and to those before it, so rank 0 hears from all.
    messages, sent = sent_by(world.exchange, {to: (to, own) for to in range(rank + 1)})
    assert list(messages) == list(range(rank, size)) and sent == rank * weight((0, own))
    for sender, (to, array) in messages.items():
        assert to == rank and np.array_equal(array, np.arange(length) + sender)
        assert array.flags.writeable and array.flags.aligned
    assert world.exchange({}) == {}

    for dtype in ("float32", "float64", "int64"):
        total = own.astype(dtype).reshape(1, -1)
        assert sent_by(world.add_up, total)[1] == total.nbytes
        assert np.array_equal(total[0], size * np.arange(length) + sum(range(size)))

for turn in range(20):
    assert world.exchange({(rank + 1) % size: turn}) == {(rank - 1) % size: turn}

# A long wait is spent in naps, not in polling.
naps, sleep = [], time.sleep
time.sleep = lambda seconds: (naps.append(seconds), sleep(seconds))
if rank == 0:
    sleep(0.5)
world.broadcast(None)
assert rank == 0 or naps

ballast = np.ones(25_000_000 * (rank == size - 1))
facts = {"seed": job.seed, "sent": world.bytes_sent, "memory": available_memory()}
json.dump(facts, open(f"{rank}.json", "w"))
job.finish("Talked", [], {})
"""


def test_messages_arrive_and_the_report_covers_all_ranks(mpiexec):
    ranks = 3
    result = mpiexec(ranks, program=(sys.executable, "-c", TALK))
    assert result.status == 0, result.err
    assert result.err.count("Talked") == 1 and f"on {ranks} ranks of" in result.err
    report = json.loads(Path("report.json").read_text())
    facts = [json.loads(Path(f"{rank}.json").read_text()) for rank in range(ranks)]
    assert {own["seed"] for own in facts} == {report["seed"]}
    assert (report["ranks"], report["bytes_sent"]) == (ranks, sum(own["sent"] for own in facts))
    assert report["peak_rss_bytes"] > 200_000_000
    assert report["threads"] == max(available_cpus() // ranks, 1)
    assert sum(own["memory"] for own in facts) <= available_memory()
    assert len(os.listdir()) == ranks + 1


def test_ranks_divide_only_what_they_share(tmp_path, monkeypatch):
    """Four ranks in one job's cgroup, each in its own below it. Two have this one's CPUs."""
    (tmp_path / "job/task").mkdir(parents=True)
    (tmp_path / "own").write_text("0::/job/task\n")
    (tmp_path / "job/memory.max").write_text(str(2**30))
    (tmp_path / "job/task/memory.max").write_text(str(2**29))
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(resources, "_memory_limits", resources._memory_limits.__wrapped__)
    monkeypatch.setattr(resources, "_cpus", lambda: range(8))
    monkeypatch.setattr(resources, "_cpu_quotas", lambda: [(64, tmp_path / "job")])
    others = ["node", tmp_path / "job"] * 3 + [*range(8), *range(8, 16), *range(8, 16)]
    monkeypatch.setattr(resources, "sharers", Counter(resources.holdings() + others))
    assert (available_cpus(), available_memory()) == (4, 2**28)
    monkeypatch.setattr(resources, "_cpu_quotas", lambda: [(8, tmp_path / "job")])
    assert available_cpus() == 2
