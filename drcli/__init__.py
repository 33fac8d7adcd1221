"""Dependent rounding that keeps every sum, and lock-free SGD that needs no tuning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from drcli.errors import InputError, MissedSumsWarning, QuestionError

if TYPE_CHECKING:
    from drcli.api.model import Model
    from drcli.api.rounding import check, round
    from drcli.api.sampling import sample
    from drcli.api.training import partition, sgd
    from drcli.networks.pruning import prune
    from drcli.networks.quantizing import quantize
    from drcli.plotting import plot
    from drcli.rounding import CheckResult, Violation

__version__ = "0.3.1"
__all__ = [
    "CheckResult",
    "InputError",
    "MissedSumsWarning",
    "Model",
    "QuestionError",
    "Violation",
    "check",
    "partition",
    "plot",
    "prune",
    "quantize",
    "round",
    "sample",
    "sgd",
]

# Loaded on first use, so that the command can limit BLAS threads before NumPy starts them.
_HOMES = {
    "CheckResult": "drcli.rounding",
    "Model": "drcli.api.model",
    "Violation": "drcli.rounding",
    "check": "drcli.api.rounding",
    "partition": "drcli.api.training",
    "plot": "drcli.plotting",
    "prune": "drcli.networks.pruning",
    "quantize": "drcli.networks.quantizing",
    "round": "drcli.api.rounding",
    "sample": "drcli.api.sampling",
    "sgd": "drcli.api.training",
}


def _load(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'drcli' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_HOMES[name]), name)
    return globals()[name]


if not TYPE_CHECKING:  # or a type checker would accept any name, however misspelt
    __getattr__ = _load


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
