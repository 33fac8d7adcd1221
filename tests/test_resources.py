import os

import pytest

from drcli import resources
from drcli.errors import InputError


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Lay out a mock hierarchy on a machine of 64 CPUs."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "OWN_CGROUPS", tmp_path / "own")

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


def test_memory_follows_the_cgroup(cgroups):
    cgroups("0::/job/step", {"job/memory.max": str(2**27), "job/step/memory.max": "max"})
    resources.require_memory(2**27, "this")
    with pytest.raises(InputError, match=r"that needs 1\.0 GiB of memory .* may use 128\.0 MiB"):
        resources.require_memory(2**30, "that")
