import os
import re

import pytest

from drcli import resources
from drcli.errors import InputError
from drcli.formats import scratch
from drcli.resources import MIB


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Lay out a mock hierarchy on a machine of 64 CPUs."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(resources, "_memory_limits", resources._memory_limits.__wrapped__)

    def lay_out(own, files):
        for name, text in {"own": own, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    resources._cpu_quotas.cache_clear()
    yield lay_out
    resources._cpu_quotas.cache_clear()


V1_PERIOD = {"cpu,cpuacct/job/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/", {}, 64),
        ("0::/", {"cpu.max": "100000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "99900000 100000"}, 64),
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("0::/outside/the/container", {"cpu.max": "200000 100000"}, 2),
        ("3:cpu,cpuacct:/job", {"cpu,cpuacct/job/cpu.cfs_quota_us": "400000", **V1_PERIOD}, 4),
        ("3:cpu,cpuacct:/job", {"cpu,cpuacct/job/cpu.cfs_quota_us": "-1", **V1_PERIOD}, 64),
    ],
)
def test_cpus_follow_affinity_and_every_quota_above(cgroups, own, files, expected):
    cgroups(own, files)
    assert resources.available_cpus() == expected


@pytest.fixture
def idle(cgroups, monkeypatch):
    """A process with 50 MiB resident, and no limit yet."""
    cgroups("0::/", {})
    monkeypatch.setattr(resources, "_status", lambda field: 50 * MIB)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    yield
    resources.limit_memory(None)


def named_limit(refusal):
    return re.search(r"--memory (\w+)\)?$", str(refusal.value))[1]


def test_memory_follows_the_cgroup(cgroups, idle):
    cgroups("0::/job/step", {"job/memory.max": str(2**27), "job/step/memory.max": "max"})
    assert 48 * MIB < resources.spare_memory() < 78 * MIB
    resources.require_memory(resources.spare_memory(), "this")
    resources.limit_memory("1G")
    with pytest.raises(InputError, match=r"that needs .* of memory .* may use 128\.0 MiB"):
        resources.require_memory(80 * MIB, "that")


def test_memory_follows_the_cgroups_soft_limit(cgroups, idle):
    cgroups("0::/job", {"job/memory.max": "max", "job/memory.high": str(2**27)})
    assert resources.available_memory() == 2**27


HETEROGENEOUS = {
    "HET_SIZE": "3",
    "JOB_ID": "7",
    "JOB_ID_HET_GROUP_0": "7",
    "JOB_ID_HET_GROUP_1": "8",
    "CPUS_ON_NODE": "2",
    "MEM_PER_NODE": "200",
    "MEM_PER_NODE_HET_GROUP_0": "200",
    "MEM_PER_NODE_HET_GROUP_1": "300",
    "MEM_PER_CPU_HET_GROUP_2": "60",
    "JOB_NODELIST_HET_GROUP_0": "login,shared",
    "JOB_NODELIST_HET_GROUP_1": "r[1-2]n[01-08,12],shared",
    "JOB_NODELIST_HET_GROUP_2": "r2n[09-10]",
}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"MEM_PER_NODE": "300"}, 300),
        ({"MEM_PER_CPU": "100", "CPUS_ON_NODE": "4"}, 400),
        ({"MEM_PER_NODE": "0"}, 500),
        ({"MEM_PER_NODE": "lots"}, 500),
        ({"MEM_PER_CPU": "100"}, 500),
        ({**HETEROGENEOUS, "D_NODENAME": "login"}, 200),
        ({**HETEROGENEOUS, "D_NODENAME": "r2n07", "STEP_ID": "0"}, 300),
        ({**HETEROGENEOUS, "D_NODENAME": "r2n09", "STEP_ID": "0"}, 120),
        ({**HETEROGENEOUS, "D_NODENAME": "shared", "STEP_ID": "0"}, 300),
        ({**HETEROGENEOUS, "D_NODENAME": "shared"}, 200),
        ({**HETEROGENEOUS, "JOB_ID": "8"}, 300),
    ],
)
def test_memory_follows_slurm(idle, monkeypatch, variables, expected):
    resources.limit_memory("500M")
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM{name}" if name == "D_NODENAME" else f"SLURM_{name}", value)
    assert resources.available_memory() == expected * MIB


@pytest.mark.parametrize(
    ("text", "size"),
    [("2G", 2**31), ("1.5 GiB", 3 * 2**29), ("512mb", 2**29), ("300000000", 300_000_000)],
)
def test_sizes(text, size):
    assert resources.parse_size(text) == size


@pytest.mark.parametrize(
    ("text", "message"),
    [("512", "as in 512M"), ("", "not a size"), ("-1G", "not a size"), ("9" * 5000, "not a size")],
)
def test_bad_sizes(text, message):
    with pytest.raises(InputError, match=message):
        resources.parse_size(text)


def test_a_refusal_names_a_limit_that_is_enough(idle):
    with pytest.raises(InputError, match="needs to start") as refusal:
        resources.limit_memory("40M")
    resources.limit_memory(named_limit(refusal))
    with pytest.raises(InputError) as refusal:
        resources.require_memory(100 * MIB, "this", at_worst=300 * MIB)
    resources.limit_memory(named_limit(refusal))
    assert 300 * MIB < resources.spare_memory() < 400 * MIB


def test_scratch_space_is_checked_first(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with pytest.raises(InputError, match=f"a copy needs 1.0 EiB .* {tmp_path} has .*TMPDIR"):
        scratch.scratch_file(2**60, "a copy")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "gone"))
    with pytest.raises(OSError, match=r"scratch folder .*gone: No such file.*TMPDIR"):
        scratch.scratch_file(1, "a copy")


@pytest.mark.parametrize("start", [b"text", b"\x89HDF"])
def test_a_spooled_file_lasts_as_long_as_its_path(idle, tmp_path, monkeypatch, start):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    resources.limit_memory("128M")
    chunks = [start, *[os.urandom(MIB)] * 4]
    assert scratch.spool(chunks[:2], "a pipe") == b"".join(chunks[:2])
    path = scratch.spool(chunks, "a pipe")
    assert path.read_bytes() == path.read_bytes() == b"".join(chunks)
    name = str(path)
    del path
    assert not os.path.exists(name) and not os.listdir(folder)
