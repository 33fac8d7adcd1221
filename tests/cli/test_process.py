"""What only a real process shows: pipes, signals, limits and imports."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

DRCLI = f"'{sys.executable}' -m drcli round --method nearest -q"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses /proc and /dev/full")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", np.full((300, 300), 1.75))


def shell(script):
    command = ["bash", "-o", "pipefail", "-c", script]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def python(code):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-c", code], text=True, **pipes)


def test_every_kind_of_pipe():
    result = shell(f"""set -e
        {DRCLI} a.npy
        gzip < a.npy | {DRCLI} - | cmp - a.rounded.npy
        {DRCLI} <(cat a.npy) | cmp - a.rounded.npy
        mkfifo in out
        cat a.npy > in &
        {DRCLI} in -o out &
        cmp out a.rounded.npy""")
    assert (result.returncode, result.stderr) == (0, "")


def test_head_ends_it_quietly():
    result = shell(f"{DRCLI} a.npy -o - --to mtx | head -n 1")
    assert (result.returncode, result.stderr) == (141, "") and "MatrixMarket" in result.stdout


def test_a_redirection_cannot_harm_the_input():
    result = shell(f"{DRCLI} - -o a.npy --force < a.npy; {DRCLI} a.npy -o - >> a.npy")
    assert result.stderr.count("also an input") == 2 and (np.load("a.npy") == 1.75).all()


@pytest.mark.parametrize("output", ["b.npy", "b.npz", "b.h5", "b.mtx", "- > /dev/full"])
def test_a_failed_write_leaves_nothing(output):
    result = shell(f"ulimit -f 64; {DRCLI} a.npy -o {output}")
    assert result.returncode == 1 and os.listdir() == ["a.npy"]
    assert "cannot write" in result.stderr and result.stderr.count("\n") == 1


# A writer that is stuck inside C, where Python runs no signal handler.
STUCK_WRITER = """
import hashlib, sys
from drcli.__main__ import main
from drcli.formats import npy

def write(matrices, step, stream):
    stream.write(bytes(100_000))
    print("writing", flush=True)
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)

npy.write = write
sys.argv[1:] = ["round", "a.npy", "--method", "nearest"]
main()
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_stops_even_a_long_call_and_leaves_no_output(number):
    with python(STUCK_WRITER) as process:
        try:
            assert process.stdout.readline() == "writing\n"
            process.send_signal(number)
            status = process.wait(30)
        finally:
            process.kill()
    assert not Path("a.rounded.npy").exists()
    if number != signal.SIGKILL:
        assert (status, os.listdir()) == (128 + number, ["a.npy"])


def test_a_command_can_catch_sigterm():
    code = """
from drcli.cli import signals
signals.install()
with signals.catching_sigterm() as caught:
    print("ready", flush=True)
    print(caught.wait(30))
"""
    with python(code) as process:
        process.stdout.readline()
        process.terminate()
        assert (process.stdout.read(), process.wait()) == ("True\n", 0)


def test_a_small_npy_starts_no_blas_pool_and_imports_nothing_heavy():
    code = """
import atexit, os, sys, threading
os.environ["OPENBLAS_NUM_THREADS"] = "8"
atexit.register(lambda: print(
    len(os.listdir("/proc/self/task")) - threading.active_count(),
    sorted({"scipy", "h5py", "rich", "openpyxl", "pydantic"} & sys.modules.keys()),
))
from drcli.__main__ import main
sys.argv[1:] = ["round", "a.npy", "--method", "nearest", "--threads", "1", "-q"]
main()
"""
    np.save("a.npy", np.eye(3))
    with python(code) as process:
        assert process.communicate()[0] == "0 []\n"


def test_endless_input_ends_when_the_scratch_space_does():
    result = shell(f"ulimit -f 20000; TMPDIR=$PWD {DRCLI} - -o b.npy --memory 128M < /dev/zero")
    assert result.returncode == 2 and result.stderr.count("\n") == 1
    assert "scratch folder" in result.stderr and "TMPDIR" in result.stderr
    assert os.listdir() == ["a.npy"]
