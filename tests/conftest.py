import io
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The reference material beside the checkout, which the project does not ship."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("no shared folder beside the checkout")
    return folder


@pytest.fixture
def cli(capfdbinary, tmp_path, monkeypatch):
    """Run a command line in this process, in an empty folder. Gives `status`, `out` and `err`."""
    from drcli.cli.app import run
    from drcli.resources import limit_memory

    monkeypatch.chdir(tmp_path)

    def call(*arguments, stdin=b""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        status = run([str(argument) for argument in arguments])
        limit_memory(None)
        out, err = capfdbinary.readouterr()
        return SimpleNamespace(status=status, out=out, err=err.decode())

    return call


@pytest.fixture
def mpiexec(tmp_path, monkeypatch):
    """Run `drcli ARGUMENTS` on real ranks, in an empty folder. Gives `status`, `out` and `err`.

    Pass `--mpi` yourself. `program` replaces `python -m drcli`.
    """
    launcher = Path(sys.executable).with_name("mpiexec")
    if not launcher.exists():
        pytest.skip("no mpiexec beside this Python; install the extra 'test'")
    monkeypatch.chdir(tmp_path)

    def call(ranks, *arguments, program=(sys.executable, "-m", "drcli"), timeout=120):
        command = [str(word) for word in (launcher, "-n", ranks, *program, *arguments)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, **pipes) as process:
            try:
                out, err = process.communicate(timeout=timeout)
            finally:
                process.terminate()  # unlike SIGKILL, this reaches the ranks
        return SimpleNamespace(status=process.returncode, out=out, err=err.decode())

    return call
