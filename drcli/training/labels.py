"""Labels as users have them: choose a loss for them, and number their classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from drcli.arrays import Array, is_sparse
from drcli.errors import InputError
from drcli.training.samples import LARGEST, narrowest_type

MOST_OBVIOUS_CLASSES = 20
_WIDEST_COUNTED_RANGE = 1 << 16


class LabelError(InputError):
    """The labels are at fault, so that a command can name their file."""


@dataclass(frozen=True)
class Targets:
    loss: str
    values: Array  # each sample's value, or its class's position in `classes`
    classes: Array | None = None
    class_sizes: Array | None = None

    @property
    def outputs(self) -> int:
        if self.classes is None or (len(self.classes) == 2 and self.loss != "softmax"):
            return 1
        return len(self.classes)


def as_labels(y: Any, count: int) -> Array:
    """A vector of finite numbers or of text, with one label for each of `count` samples."""
    labels = np.asarray(y.toarray() if is_sparse(y) else y)
    if labels.ndim == 0 or labels.size not in labels.shape:
        raise LabelError(f"the labels have shape {labels.shape}; give one label for each sample")
    labels = labels.reshape(-1)
    if len(labels) != count:
        raise LabelError(
            f"there are {len(labels):,} labels for {count:,} samples; give one for each sample"
        )
    if np.ma.is_masked(y):
        _require_all(~np.ma.getmaskarray(y).reshape(-1), "is missing")
    if labels.dtype.kind in "OT":
        items = labels.tolist()
        _require_all(np.array([item is not None and item == item for item in items]), "is missing")
        labels = np.array(items)
    if labels.dtype.kind == "S":
        labels = np.strings.decode(labels, "utf-8", "replace")
    if labels.dtype.kind == "U":
        _require_all(labels != "", "is blank")
    elif labels.dtype.kind == "f":
        _require_all(np.isfinite(labels), "is blank, NaN or infinite")
    elif labels.dtype.kind not in "biu":
        raise LabelError(f"the labels must be numbers or text, not {labels.dtype}")
    return labels


def _require_all(usable: Array, problem: str) -> None:
    if not usable.all():
        sample = int(usable.argmin()) + 1
        raise LabelError(f"the label of sample {sample:,} {problem}; fill it in or drop the sample")


def encode(labels: Array, loss: str | None) -> Targets:
    if loss == "squared" or (loss is None and _has_fractions(labels)):
        return Targets("squared", as_values(labels))
    classes, numbers, sizes = _find_classes(labels)
    if len(classes) == 1:
        raise LabelError(f"every label is {classes[0]}; training needs at least two classes")
    if loss is None and labels.dtype.kind != "U" and len(classes) > MOST_OBVIOUS_CLASSES:
        raise LabelError(
            f"the labels are {len(classes):,} distinct whole numbers, which may be amounts or "
            "classes; choose --loss squared or --loss softmax"
        )
    if len(classes) > max(MOST_OBVIOUS_CLASSES, len(labels) / 2) and (
        loss is None or _has_fractions(labels)
    ):
        raise LabelError(
            f"{len(labels):,} samples have {len(classes):,} distinct labels, such as "
            f"{classes[-1]}; check the label column, or use --loss squared for amounts"
        )
    loss = loss or ("logistic" if len(classes) == 2 else "softmax")
    return Targets(loss, _compact(numbers, len(classes)), classes, sizes)


def encode_like(labels: Array, loss: str, classes: Array | None) -> Targets:
    """Number the labels by a model's classes."""
    if classes is None:
        return Targets(loss, as_values(labels))
    numbers = class_numbers(labels, classes)
    if (numbers < 0).any():
        raise LabelError(
            f"the label {labels[numbers.argmin()]} is not among the model's classes; "
            "train a new model without --init"
        )
    sizes = np.bincount(numbers, minlength=len(classes))
    return Targets(loss, _compact(numbers, len(classes)), classes, sizes)


def class_numbers(labels: Array, classes: Array) -> Array:
    """Each label's position among the classes, or -1. The text "1" is the number 1."""
    distinct, numbers, _ = _find_classes(labels)
    mixed = (labels.dtype.kind == "U") != (classes.dtype.kind == "U")
    key = _number_if_any if mixed else lambda label: label
    position = {key(label): number for number, label in enumerate(classes.tolist())}
    found: Array = np.array([position.get(key(label), -1) for label in distinct.tolist()])[numbers]
    return found


def as_values(labels: Array) -> Array:
    if labels.dtype.kind == "U":
        for label in labels.tolist():
            if isinstance(_number_if_any(label), str):
                raise LabelError(f"squared loss needs numbers, but one label is {label!r}")
    values = np.require(labels, np.float64, ["C", "A"])
    if not max(-values.min(), values.max()) <= LARGEST[8]:
        raise LabelError(f"the labels must be numbers within ±{LARGEST[8]:g}; rescale them")
    return values


def _number_if_any(label: Any) -> Any:
    try:
        return float(label)
    except ValueError:
        return label


def _has_fractions(labels: Array) -> bool:
    if labels.dtype.kind != "f":
        return False
    return any((part != np.rint(part)).any() for part in (labels[:64], labels))


def _find_classes(labels: Array) -> tuple[Array, Array, Array]:
    """As `np.unique` with inverse and counts, but without sorting small whole numbers."""
    if labels.dtype.kind != "U" and not _has_fractions(labels):
        low, high = int(labels.min()), int(labels.max())
        if max(-low, high) < _WIDEST_COUNTED_RANGE:
            offsets = labels if labels.dtype.kind in "iu" and not low else labels.astype(int) - low
            offsets = offsets.astype(narrowest_type(0, 0) if high - low < 256 else int, copy=False)
            sizes = _count(offsets, high - low + 1)
            present = np.flatnonzero(sizes)
            numbers = offsets if sizes.all() else (np.cumsum(sizes > 0) - 1)[offsets]
            return (present + low).astype(labels.dtype), numbers, sizes[present]
    return np.unique(labels, return_inverse=True, return_counts=True)


def _count(offsets: Array, span: int) -> Array:
    if span > 2:
        return np.bincount(offsets, minlength=span)
    ones = np.count_nonzero(offsets)
    return np.array([len(offsets) - ones, ones][:span])


def _compact(numbers: Array, classes: int) -> Array:
    return np.ascontiguousarray(numbers, narrowest_type(0, classes - 1))
