"""What a training run is given, checked before any work is done."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from drcli.arrays import Array
from drcli.binding.training import SIGN_UPDATES
from drcli.cluster import ALONE, World
from drcli.errors import InputError
from drcli.stopwatch import Stopwatch
from drcli.training.labels import LabelError, Targets
from drcli.training.record import HistoryEntry

AUTO = "auto"
MAX_BATCH = 1 << 20
MAX_EXPONENT = 200  # of an offset to the logarithm of a count

_CHOICES = {"partition": ("random", "correlation", "none"), "update": ("gradient", *SIGN_UPDATES)}
_RANGES: dict[str, tuple[Any, Any, Any, str]] = {
    "l2": (Real, 0, 1e100, "auto or a finite number, 0 or more"),
    "l1": (Real, 0, 1e100, "auto or a finite number, 0 or more"),
    "epochs": (Real, 1e-300, 1e12, "a number above 0, up to 1e12"),
    "rate": (Real, 1e-300, 1e300, "a finite number above 0"),
    "momentum": (Real, 0, 0.999, "a number from 0 to 0.999, such as 0.9"),
    "batch": (Integral, 1, MAX_BATCH, f"a whole number from 1 to {MAX_BATCH}"),
    "target_loss": (Real, 0, 1e300, "a finite number, 0 or more"),
    "target_accuracy": (Real, 0, 1, "a share from 0 to 1, such as 0.92"),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `drcli sgd`. None stands for a default."""

    l2: float | str | None = None
    l1: float | str | None = None
    standardized: tuple[str, ...] = ()  # given penalties that apply to standardized features
    intercept: bool = True
    partition: str = "random"
    epochs: float | None = None
    rate: float | None = None
    batch: int | None = None
    target_loss: float | None = None
    target_accuracy: float | None = None
    update: str = "gradient"
    momentum: float = 0.0
    plain: bool = False
    seed: int | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (choice := getattr(self, name)) not in choices:
                raise InputError(f"--{name} must be one of {', '.join(choices)}, not {choice!r}")
        for name, (kind, least, most, wanted) in _RANGES.items():
            number = getattr(self, name)
            if number is None or (isinstance(number, kind) and least <= number <= most):
                continue
            if not (name in ("l2", "l1") and isinstance(number, str) and number == AUTO):
                raise InputError(f"--{name.replace('_', '-')} must be {wanted}, not {number!r}")
        if self.update in SIGN_UPDATES and self.plain:
            raise InputError("--plain takes gradient steps; leave out --update")
        if self.update not in SIGN_UPDATES and self.momentum:
            raise InputError("--momentum is for sign updates; add --update sign, or leave it out")
        if self.plain and self.batch not in (None, 1):
            raise InputError("--plain takes one sample a step; leave out --batch")
        if self.target_loss is not None and AUTO in (self.l2, self.l1):
            raise InputError("--target-loss needs a known objective; give the penalty as a number")

    @property
    def targeted(self) -> bool:
        return self.target_loss is not None or self.target_accuracy is not None

    def penalties(self, resumed: bool) -> tuple[dict[str, float], list[str]]:
        """The given numbers, with 0 for those that are left to choose; and the names of those."""
        fixed = resumed or self.plain or self.target_loss is not None or self.l1 is not None
        default = 0 if fixed else AUTO
        given = {"l2": default if self.l2 is None else self.l2, "l1": self.l1 or 0}
        numbers = {name: 0.0 if value == AUTO else float(value) for name, value in given.items()}
        return numbers, [name for name, value in given.items() if value == AUTO]


class Hooks(NamedTuple):
    """How a command takes part in a run. All ranks of a `world` make the same call."""

    progress: Callable[[HistoryEntry], None] | None = None
    stop: threading.Event | None = None  # ends the run with the model so far
    world: World = ALONE
    watch_memory: bool = False  # check even small needs, as is done anyway for rows on disk
    measure_partition: bool = False
    stopwatch: Stopwatch | None = None  # gets the phases read, compute and score


class Data(NamedTuple):
    """`x` is what `SampleRows.of` takes. In test data, class -1 is one that training lacks."""

    x: Any
    targets: Targets
    sample_weights: Any = None  # 0 leaves a sample out
    offset: Any = None

    def checked(self) -> Data:
        """With vectors of float64, and weights whose mean is 1."""
        loss, values = self.targets.loss, self.targets.values
        weights = sample_vector(self.sample_weights, "weight", len(values), 0, 1e100)
        if weights is not None and not weights.any():
            raise InputError("every weight is zero; give some samples a weight above 0")
        offset = sample_vector(self.offset, "offset", len(values), -1e100, 1e100)
        if offset is not None and loss == "poisson" and np.abs(offset).max() > MAX_EXPONENT:
            raise InputError(
                f"an offset of {offset[np.abs(offset).argmax()]:g} is too far from 0 for counts; "
                "give the logarithm of each exposure"
            )
        if offset is not None and self.targets.outputs > 1:
            raise InputError("an offset needs a model with one score; leave out --offset")
        if loss == "poisson" and values.min() < 0:
            sample = int((values < 0).argmax())
            raise LabelError(
                f"the label of sample {sample + 1:,} is {values[sample]:g}, but counts are 0 or "
                "more; correct it, or use --loss squared"
            )
        weights = None if weights is None else weights / weights.mean()
        return Data(self.x, self.targets, weights, offset)


def sample_vector(given: Any, noun: str, count: int, least: float, most: float) -> Array | None:
    if given is None:
        return None
    try:
        values = np.require(given, np.float64, ["C", "A", "E"])
    except (TypeError, ValueError):
        raise InputError(f"the {noun}s must be numbers; give one for each sample") from None
    if values.shape not in ((count,), (count, 1)):
        raise InputError(
            f"the {noun}s have shape {values.shape}; give one for each of {count:,} samples"
        )
    values = values.reshape(-1)
    usable = (values >= least) & (values <= most)
    if not usable.all():
        sample = int(usable.argmin())
        raise InputError(
            f"the {noun} of sample {sample + 1:,} is {values[sample]:g}; "
            f"give a number from {least:g} to {most:g}"
        )
    return values
