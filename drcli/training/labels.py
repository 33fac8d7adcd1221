"""Labels as users have them: choose a loss for them, and number their classes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from drcli.arrays import Array, is_sparse
from drcli.errors import InputError, QuestionError, Reading
from drcli.labels import comparable
from drcli.table import shown
from drcli.training.losses import REGRESSION_LOSSES
from drcli.training.samples import LARGEST, is_masked, narrowest_type

MOST_OBVIOUS_CLASSES = 20
_GAP_MARKS = frozenset(("?", "na", "n/a", "#n/a", "nan", "null", "\\n"))
MOST_CLASS_CHARACTERS = 1 << 22  # classes × the longest name, as a model stores them
LABEL_BYTES = 60  # for each label while it is encoded
_WIDEST_COUNTED_RANGE = 1 << 16


class LabelError(InputError):
    """The labels are at fault, so that a command can name their file."""


@dataclass(frozen=True)
class SampleLabels:
    """Text is coded, so that one long label does not cost its length in every sample."""

    values: Array  # finite numbers, or each sample's position in `texts`
    texts: Sequence[str] | None = None
    spell: Callable[[Array], list[str]] | None = None  # the numbers of some samples, as written

    def take(self, samples: Array) -> "SampleLabels":
        spell = self.spell
        return SampleLabels(
            self.values[samples], self.texts, spell and (lambda at: spell(samples[at]))
        )

    def distinct(self) -> tuple[Array, Array]:
        """The sorted classes, and each sample's position among them."""
        found, numbers = _find_classes(self.values)
        if self.texts is None:
            return found, numbers
        texts = [self.texts[code] for code in found.tolist()]
        longest = max(texts, key=len)
        if len(texts) * len(longest) > MOST_CLASS_CHARACTERS:
            raise LabelError(
                f"{len(texts):,} distinct labels of up to {len(longest):,} letters, such as "
                f"{shown(longest)!r}, are too much for a model; check the label column"
            )
        classes, places = np.unique(texts, return_inverse=True)
        return classes, places[numbers]


@dataclass(frozen=True)
class Targets:
    loss: str
    values: Array  # each sample's value, or its class's position in `classes`
    classes: Array | None = None

    @property
    def outputs(self) -> int:
        if self.classes is None or (len(self.classes) == 2 and self.loss != "softmax"):
            return 1
        return len(self.classes)

    @cached_property
    def class_sizes(self) -> Array | None:
        if self.classes is None:
            return None
        if len(self.classes) == 2:
            ones = np.count_nonzero(self.values)
            return np.array([len(self.values) - ones, ones])
        return np.bincount(self.values.astype(np.intp), minlength=len(self.classes))


def as_labels(y: Any, count: int) -> SampleLabels:
    """From a vector of finite numbers or of text, with one label for each of `count` samples."""
    labels = y if isinstance(y, SampleLabels) else _from_array(y)
    if len(labels.values) != count:
        raise LabelError(
            f"there are {len(labels.values):,} labels for {count:,} samples; "
            "give one for each sample"
        )
    return labels


def _from_array(y: Any) -> SampleLabels:
    is_text = isinstance(y, list | tuple) and any(isinstance(item, str) for item in y[:1])
    labels = np.asarray(y.toarray() if is_sparse(y) else y, object if is_text else None)
    if labels.ndim == 0 or labels.size not in labels.shape:
        raise LabelError(f"the labels have shape {labels.shape}; give one label for each sample")
    labels = labels.reshape(-1)
    if is_masked(y):
        _require_all(~np.ma.getmaskarray(y).reshape(-1), "is missing")
    if labels.dtype.kind == "S":
        labels = np.strings.decode(labels, "utf-8", "replace")
    if labels.dtype.kind in "OTU":
        items = labels.tolist()
        code_of = {item: code for code, item in enumerate(dict.fromkeys(items))}
        codes = np.fromiter(map(code_of.__getitem__, items), np.int32, len(items))
        given = np.array([_is_given(item) for item in code_of], bool)
        _require_all(given[codes], "is missing or blank")
        if any(isinstance(item, str) for item in code_of):
            return SampleLabels(codes, [str(item) for item in code_of])
        labels = np.array(list(code_of))[codes]
    if labels.dtype.kind == "f":
        _require_all(np.isfinite(labels), "is blank, NaN or infinite")
    elif labels.dtype.kind not in "biu":
        raise LabelError(f"the labels must be numbers or text, not {labels.dtype}")
    return SampleLabels(labels)


def _is_given(label: Any) -> bool:
    """Not None, blank, pandas' NA, or NaN, which differs from itself."""
    return label is not None and str(label) not in ("", "<NA>") and bool(label == label)


def _require_all(usable: Array, problem: str) -> None:
    if not usable.all():
        sample = int(usable.argmin()) + 1
        raise LabelError(f"the label of sample {sample:,} {problem}; fill it in or drop the sample")


def encode(labels: SampleLabels, loss: str | None) -> Targets:
    """Number the classes, or take the amounts. Without a `loss`, the labels decide it."""
    fractions = _has_fractions(labels.values)
    if loss in REGRESSION_LOSSES or (loss is None and fractions):
        return _amounts(labels, loss or "squared")
    classes, numbers = labels.distinct()
    count = len(numbers)
    if len(classes) == 1:
        only = shown(str(classes[0]))
        raise LabelError(f"every label is {only}; training needs at least two classes")
    if loss is None and labels.texts is None and _are_amounts(classes, count):
        return _amounts(labels, "squared")
    if len(classes) > max(MOST_OBVIOUS_CLASSES, count / 2) and (loss is None or fractions):
        raise LabelError(
            f"{count:,} samples have {len(classes):,} distinct labels, such as "
            f"{shown(str(classes[-1]))}; check the label column, or use --loss squared for amounts"
        )
    gaps = [name for name in classes.tolist() if str(name).casefold() in _GAP_MARKS]
    if loss is None and gaps and len(classes) > 2:
        raise QuestionError(
            f"some labels are {gaps[0]!r}; if those are missing, fill them in or drop the samples",
            [Reading("it is a class", {"loss": "softmax"})],
        )
    loss = loss or ("logistic" if len(classes) == 2 else "softmax")
    return Targets(loss, _compact(numbers, len(classes)), classes)


def _are_amounts(distinct: Array, count: int) -> bool:
    """Whole numbers that hardly repeat are amounts, and a few that do are classes. Else ask."""
    many = len(distinct) > MOST_OBVIOUS_CLASSES
    if len(distinct) > max(2, count / 5 if many else 0.75 * count):
        return True
    if not many and len(distinct) <= max(4, count / 2):
        return False
    readings = [Reading("they are amounts", {"loss": "squared"})]
    if distinct[0] >= 0:
        readings.append(Reading("they count events", {"loss": "poisson"}))
    readings.append(Reading("they are classes", {"loss": "softmax"}))
    raise QuestionError(
        f"the labels are {len(distinct):,} distinct whole numbers, which may be amounts or classes",
        readings,
    )


def encode_like(labels: SampleLabels, loss: str, classes: Array | None) -> Targets:
    """Number the labels by a model's classes."""
    if classes is None:
        return _amounts(labels, loss)
    numbers, unknown, _ = _class_numbers(labels, classes)
    if unknown:
        raise LabelError(
            f"the label {unknown[0]} is not among the model's classes; "
            "train a new model without --init"
        )
    return Targets(loss, _compact(numbers, len(classes)), classes)


def encode_held_out(labels: SampleLabels, training: Targets) -> Targets:
    """Number the labels by the training classes, or as -1."""
    if training.classes is None:
        return _amounts(labels, training.loss)
    numbers, unknown, distinct = _class_numbers(labels, training.classes)
    # A class that training missed is just an error of the model; 0/1 against -1/+1 is a mistake.
    if len(unknown) == distinct or (unknown and len(training.classes) == distinct == 2):
        raise LabelError(
            f"the label {unknown[0]} is not among the training labels; "
            "write both sets of labels the same way"
        )
    return Targets(training.loss, numbers, training.classes)


def spellings(labels: SampleLabels, targets: Targets) -> Array | None:
    """How each class was first written, such as `007` or `+1`, unless all are plain."""
    if targets.classes is None or labels.spell is None:
        return None
    firsts = np.full(len(targets.classes), len(targets.values))
    np.minimum.at(firsts, targets.values.astype(np.intp), np.arange(len(targets.values)))
    names = [name[:100] for name in labels.spell(firsts)]
    return None if names == [str(label) for label in targets.classes.tolist()] else np.array(names)


def _class_numbers(labels: SampleLabels, classes: Array) -> tuple[Array, list[str], int]:
    """Each label's position among the classes or -1, the labels not there, and how many differ.

    The text "1" is the number 1.
    """
    distinct, numbers = labels.distinct()
    key: Callable[[Any], Any] = comparable
    if "U" not in distinct.dtype.kind + classes.dtype.kind:
        key = _itself
    elif distinct.dtype.kind != classes.dtype.kind:
        key = _number_if_any
    position = {key(label): number for number, label in enumerate(classes.tolist())}
    found = np.array([position.get(key(label), -1) for label in distinct.tolist()])
    unknown = [shown(str(label)) for label in distinct[found < 0]]
    return found[numbers], unknown, len(distinct)


def _amounts(labels: SampleLabels, loss: str) -> Targets:
    values = labels.values
    if labels.texts is not None:
        numbers = [_number_if_any(text) for text in labels.texts]
        if word := next((number for number in numbers if isinstance(number, str)), None):
            raise LabelError(f"{loss} loss needs numbers, but one label is {shown(word)!r}")
        values = np.array(numbers)[values]
    values = np.require(values, np.float64, ["C", "A"])
    if not max(-values.min(), values.max()) <= LARGEST[8]:
        raise LabelError(f"the labels must be numbers within ±{LARGEST[8]:g}; rescale them")
    return Targets(loss, values)


def _itself(label: Any) -> Any:
    return label


def _number_if_any(label: Any) -> Any:
    try:
        return float(label)
    except ValueError:
        return {"true": 1.0, "false": 0.0}.get(label.casefold(), label)


def _has_fractions(labels: Array) -> bool:
    if labels.dtype.kind != "f":
        return False
    # The first few usually settle it.
    return any((part != np.rint(part)).any() for part in (labels[:64], labels))


def _find_classes(labels: Array) -> tuple[Array, Array]:
    """As `np.unique` with its inverse, but without sorting small whole numbers."""
    if not _has_fractions(labels):
        low, high = int(labels.min()), int(labels.max())
        if max(-low, high) < _WIDEST_COUNTED_RANGE:
            offsets = labels if labels.dtype.kind in "iu" and not low else labels.astype(int) - low
            offsets = offsets.astype(narrowest_type(0, 0) if high - low < 256 else int, copy=False)
            present = np.bincount(offsets) > 0 if high - low > 1 else np.ones(high - low + 1, bool)
            numbers = offsets if present.all() else (np.cumsum(present) - 1)[offsets]
            return (np.flatnonzero(present) + low).astype(labels.dtype), numbers
    return np.unique(labels, return_inverse=True)


def _compact(numbers: Array, classes: int) -> Array:
    return np.ascontiguousarray(numbers, narrowest_type(0, classes - 1))
