"""The `drcli` program: prepare the process, then run one command."""

import gc
import os
import sys
from importlib import import_module
from types import ModuleType

BLAS_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")
# SciPy's import touches every part of NumPy. These take half of its time, and it uses none.
UNUSED_IN_NUMPY = ("f2py", "testing", "polynomial", "ctypeslib")


class _LoadedOnUse(ModuleType):
    def __getattr__(self, name: str) -> object:
        return getattr(import_module(self.__name__), name)


def main() -> None:
    # BLAS starts a thread for each core of the node when NumPy is imported, and we never use them.
    os.environ.update(dict.fromkeys(BLAS_THREAD_VARIABLES, "1"))
    from drcli.cli import signals

    signals.install()
    # Imports leave no garbage, so looking for it during and after them only slows a short job.
    gc.disable()
    from drcli.cli.app import run

    for part in UNUSED_IN_NUMPY:
        vars(import_module("numpy")).setdefault(part, _LoadedOnUse(f"numpy.{part}"))
    status = run(sys.argv[1:], on_start=_collect_new_garbage_only)
    gc.freeze()  # or the interpreter would take every module apart, just before it ends
    sys.exit(status)


def _collect_new_garbage_only() -> None:
    gc.freeze()
    gc.enable()


if __name__ == "__main__":
    main()
