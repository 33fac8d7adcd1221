"""--memory, with the peak measured from outside the process."""

import gzip
import json
import os
import re
import signal
import subprocess
import sys
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from scipy import io, sparse

from drcli.formats import safetensors
from drcli.tensor import Tensor

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's accounting")

DRCLI = (sys.executable, "-m", "drcli")
# A child's peak starts from its parent's, so a small process stands between pytest and drcli.
MEASURE = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(os.waitstatus_to_exitcode(status), usage.ru_maxrss // 1024 + 1, file=sys.stderr)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))


def measured(*arguments, program=DRCLI, stdin=b""):
    command = [sys.executable, "-S", "-c", MEASURE, *program, *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, timeout=120)
    *lines, last = done.stderr.decode().splitlines()
    status, peak = map(int, last.split())
    return SimpleNamespace(status=status, peak=peak, lines=lines, out=done.stdout)


def named_limit(refused):
    (line,) = refused.lines
    assert refused.status == 2
    return int(re.search(r"--memory (\d+)M\)?$", line)[1])


def weights(*shape):
    return np.random.default_rng(0).random(shape)


def scattered():
    rows, cols = np.random.default_rng(0).integers(0, 30_000, (2, 400_000), np.int32)
    return sparse.coo_array((weights(400_000), (rows, cols))).tocsr()


def save_tensor(name, key, tensor):
    with open(name, "wb") as stream:
        safetensors.write([Tensor(tensor, key)], 1, stream)


def save_text(name, header, line, count):
    with open(name, "w") as stream:
        stream.writelines([header, *(line(at) for at in range(count))])


def save_hdf5(name):
    with h5py.File(name, "w") as file:
        file["x"] = weights(2000, 1500)


INPUTS = {
    "a.npy": lambda name: np.save(name, weights(2000, 1500)),
    "a.h5": save_hdf5,
    "a.npz": lambda name: sparse.save_npz(name, scattered(), compressed=False),
    "a.mtx": lambda name: io.mmwrite(name, scattered()),
    "a.mat": lambda name: io.savemat(name, {"x": weights(2000, 1500)}),
    "a.safetensors": lambda name: save_tensor(name, "x", weights(2000, 1500)),
    "wide.csv": lambda name: save_text(name, "", lambda at: "1.5," * 999 + "2.5\n", 2000),
    "units.csv": lambda name: save_text(name, "unit,size\n", "u{0},1.{0}\n".format, 200_000),
    "a.svm": lambda name: save_text(name, "", lambda at: f"1 {at + 1}:0.5\n", 200_000),
    "net.safetensors": lambda name: save_tensor(
        name, "fc.weight", weights(2000, 1500).astype(np.float16)
    ),
}


@pytest.mark.parametrize(
    "line",
    [
        *(f"sample {name} --count 9000" for name in list(INPUTS)[:-2]),
        "sample a.svm --count 9000 -o out.npz",
        "quantize net.safetensors --method balanced",
        "prune net.safetensors --keep 0.1",
    ],
)
def test_a_refusal_names_a_limit_that_is_enough_and_is_kept(line):
    arguments = [*line.split(), "--threads", 2, "--seed", 1, "-q"]
    INPUTS[arguments[1]](arguments[1])
    refused = measured(*arguments, "--memory", "100M")
    assert refused.peak <= 100 and len(os.listdir()) == 2
    limit = named_limit(refused)
    done = measured(*arguments, "--memory", f"{limit}M")
    assert (done.status, done.lines) == (0, [])
    assert limit / 3 < done.peak <= limit


@pytest.mark.parametrize("options", ["--per-row 3 --draws 5", "--per-row 50 --draws 5"])
def test_the_limit_named_for_a_sample_covers_all_its_draws(options):
    np.save("a.npy", weights(2000, 1500))
    arguments = ["sample", "a.npy", *options.split(), "-o", "{draw}.npy", "--threads", 2]
    limit = named_limit(measured(*arguments, "--memory", "100M"))
    done = measured(*arguments, "--memory", f"{limit}M")
    assert done.status == 0 and done.peak <= limit


def test_the_limit_named_for_groups_covers_measuring_their_errors():
    np.save("a.npy", weights(6000, 1000))
    np.save("groups.npy", np.arange(6000) // 1200)
    arguments = ["round", "a.npy", "--row-groups", "groups.npy", "--threads", 2]
    limit = named_limit(measured(*arguments, "--memory", "100M"))
    done = measured(*arguments, "--memory", f"{limit}M")
    assert done.status == 0 and done.peak <= limit


def test_the_least_limit_is_enough_for_a_small_job():
    np.save("a.npy", weights(9, 9))
    limit = named_limit(measured("round", "a.npy", "--memory", "20M"))
    done = measured("round", "a.npy", "--memory", f"{limit}M")
    assert done.status == 0 and done.peak <= limit < 110


def test_plot_keeps_to_the_limit():
    pytest.importorskip("matplotlib")
    with open("run.json", "w") as stream:
        json.dump({"format_version": 1, "threads": 1, "seconds": {"compute": 1}}, stream)
    limit = named_limit(measured("plot", "run.json", "--memory", "100M"))
    done = measured("plot", "run.json", "--memory", f"{limit}M")
    assert done.status == 0 and done.peak <= limit


def test_what_no_estimate_foresaw_is_refused_too():
    code = """
import numpy as np
from drcli import resources
resources.limit_memory("150M")
try:
    with resources.enforced_limit():
        held = [np.ones(2**18) for _ in range(200)]
except ValueError as error:
    print(error)
assert np.empty(2**28).size
"""
    result = measured("-c", code, program=[sys.executable])
    assert result.status == 0 and 110 < result.peak <= 150
    assert b"more than the 150.0 MiB" in result.out


@pytest.mark.parametrize("name", ["a.npy", "a.h5"])
def test_a_large_pipe_goes_through_scratch_space(name):
    INPUTS[name](name)
    arguments = ["--seed", 1, "--to", "npz", "-o", "-", "--memory", "200M"]
    with open(name, "rb") as stream:
        piped = measured("round", "-", *arguments, stdin=gzip.compress(stream.read(), 0))
    assert piped.status == 0 and piped.peak <= 200
    assert piped.out == measured("round", name, *arguments).out
    assert not os.listdir("scratch")


def test_a_killed_job_leaves_no_scratch_file():
    command = [*DRCLI, "round", "-", "--memory", "128M"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        process.stdin.write(bytes(2**24))
        process.stdin.flush()
        links = [os.readlink(entry) for entry in os.scandir(f"/proc/{process.pid}/fd")]
        process.send_signal(signal.SIGKILL)
    assert any(link.startswith(os.environ["TMPDIR"]) for link in links)
    assert not os.listdir("scratch")


def test_a_full_scratch_disk_is_named():
    np.save("a.npy", weights(500, 500))
    limited = ["/bin/sh", "-c", 'ulimit -f 100; exec "$@"', "sh", *DRCLI]
    result = measured("round", "a.npy", "-o", "-", "--to", "npz", "-q", program=limited)
    (line,) = result.lines
    assert result.status == 1 and os.environ["TMPDIR"] in line and "TMPDIR" in line
