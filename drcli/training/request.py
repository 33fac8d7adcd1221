"""Check what a call of `drcli.sgd` asks for, before any work is done."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

import numpy as np

from drcli.binding.training import LOSSES, SIGN_UPDATES
from drcli.errors import InputError
from drcli.training import labels
from drcli.training.model import Model
from drcli.training.monitor import HeldOut, HeldOutError
from drcli.training.rows import Rows

MAX_BATCH = 1 << 20

_CHOICES = {
    "loss": LOSSES,
    "partition": ("random", "correlation", "none"),
    "update": ("gradient", *SIGN_UPDATES),
}
_RANGES: dict[str, tuple[Any, Any, Any, str]] = {
    "l2": (Real, 0, 1e100, "a finite number, 0 or more"),
    "l1": (Real, 0, 1e100, "a finite number, 0 or more"),
    "epochs": (Real, 1e-300, 1e12, "a number above 0, up to 1e12"),
    "rate": (Real, 1e-300, 1e300, "a finite number above 0"),
    "momentum": (Real, 0, 0.999, "a number from 0 to 0.999, such as 0.9"),
    "batch": (Integral, 1, MAX_BATCH, f"a whole number from 1 to {MAX_BATCH}"),
    "target_loss": (Real, 0, 1e300, "a finite number, 0 or more"),
    "target_accuracy": (Real, 0, 1, "a share from 0 to 1, such as 0.92"),
}


def check_options(options: Mapping[str, Any]) -> None:
    """Refuse what no data could make right. None stands for a default."""
    for name, choices in _CHOICES.items():
        if options[name] not in (None, *choices):
            raise InputError(f"--{name} must be one of {', '.join(choices)}, not {options[name]!r}")
    for name, (kind, least, most, wanted) in _RANGES.items():
        number = options[name]
        if number is not None and not (isinstance(number, kind) and least <= number <= most):
            raise InputError(f"--{name.replace('_', '-')} must be {wanted}, not {number!r}")
    if options["update"] in SIGN_UPDATES and options["plain"]:
        raise InputError("--plain takes gradient steps; leave out --update")
    if options["update"] not in SIGN_UPDATES and options["momentum"]:
        raise InputError("--momentum is for sign updates; add --update sign, or leave it out")
    if options["plain"] and options["batch"] not in (None, 1):
        raise InputError("--plain takes one sample a step; leave out --batch")


def targets_for(samples: Rows, y: Any, loss: str | None, init: Model | None) -> labels.Targets:
    y = labels.as_labels(y, samples.count)
    if init is None:
        targets = labels.encode(y, loss)
    else:
        init.require_width(samples.features)
        if loss not in (None, init.loss):
            raise InputError(f"the model of --init has {init.loss} loss; leave out --loss {loss}")
        targets = labels.encode_like(y, init.loss, init.classes)
    return targets


def check_ranks(samples: Rows, ranks: int, plain: bool) -> None:
    if ranks > 1 and plain:
        raise InputError("--plain needs weights that all workers share; leave out --mpi")
    if ranks > samples.count:
        raise InputError(f"{samples.count:,} samples are too few for {ranks:,} ranks; use fewer")


def held_out(
    x: Any, y: Any, features: int, targets: labels.Targets, target_accuracy: float | None
) -> HeldOut | None:
    """Its values are not read yet."""
    if target_accuracy is not None and (x is None or targets.classes is None):
        raise InputError("--target-accuracy needs a classifier, and test data from --test")
    if (x is None) != (y is None):
        raise InputError("test data needs both features and labels; give --test and --test-labels")
    with blamed_on_test():
        return None if x is None else _matching(Rows.of(x), y, features, targets)


@contextmanager
def blamed_on_test() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise HeldOutError(error) from None


def _matching(samples: Rows, y: Any, features: int, targets: labels.Targets) -> HeldOut:
    if samples.features != features:
        raise InputError(
            f"there are {samples.features:,} features, but {features:,} in the training data; "
            "give both the same columns"
        )
    y = labels.as_labels(y, samples.count)
    if targets.classes is None:
        return HeldOut(samples, labels.as_values(y))
    numbers = labels.class_numbers(y, targets.classes)
    unknown = numbers < 0
    # A class that training missed is just an error of the model; 0/1 against -1/+1 is a mistake.
    if unknown.all() or (unknown.any() and len(targets.classes) == len(np.unique(y)) == 2):
        raise labels.LabelError(
            f"the label {y[unknown.argmax()]} is not among the training labels; "
            "write both sets of labels the same way"
        )
    return HeldOut(samples, numbers)
