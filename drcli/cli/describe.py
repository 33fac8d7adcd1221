"""Put tensors and their entries into the user's own words."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from drcli.arrays import Coordinates
from drcli.errors import EntryError, InputError, LinesError, QuestionError
from drcli.formats.convert import show_shape, stored_count
from drcli.formats.document import Document
from drcli.labels import readable
from drcli.rounding import CheckResult, Summary
from drcli.rounding.groups import NOUNS
from drcli.tensor import Tensor

_ERROR_FIELDS = {"row": "max_row_error", "column": "max_col_error", "total": "total_error"}


def full_name(document: Document, tensor: Tensor) -> str:
    return document.name if tensor.key is None else f"{document.name}::{tensor.key}"


def shape(tensor: Tensor) -> str:
    text = show_shape(tensor.shape)
    if len(tensor.shape) >= 2:
        text += f" ({' × '.join(map(readable, tensor.axes))})"
    if (count := stored_count(tensor.values)) is None:
        return text
    return f"{text}, {count:,} {'listed' if isinstance(tensor.values, Coordinates) else 'stored'}"


def label(tensor: Tensor, axis: int, position: int) -> str:
    """A label in quotes, or else its position counting from 1."""
    labels = tensor.labels[axis] if len(tensor.shape) >= 2 else None
    return str(position + 1) if labels is None else repr(readable(labels[position]))


def entry(tensor: Tensor, index: Sequence[int]) -> str:
    """By its labels, or else by position counting from 1, with NumPy's index beside it."""
    if len(tensor.shape) < 2:
        return f"entry {max(index, default=0) + 1}"
    if len(tensor.shape) > 2 and not tensor.is_labelled:
        return f"entry {list(index)}"
    nouns = NOUNS if len(tensor.shape) == 2 else tensor.axes
    place = ", ".join(f"{nouns[axis]} {label(tensor, axis, at)}" for axis, at in enumerate(index))
    return place if tensor.is_labelled else f"{place} (index {list(index)})"


@contextmanager
def errors_located(document: Document, tensor: Tensor) -> Iterator[None]:
    """Algorithms know no files: add the name, and the labels of an entry at fault."""
    try:
        yield
    except EntryError as error:
        place = f"{full_name(document, tensor)}: {entry(tensor, error.index)}"
        raise InputError(f"{place} {error.problem}") from None
    except LinesError as error:
        problem = error.describe(partial(label, tensor))
        raise InputError(f"{full_name(document, tensor)}: {problem}") from None
    except QuestionError:
        raise
    except InputError as error:
        if str(error).startswith(f"{full_name(document, tensor)} "):  # from reading it as a stream
            raise
        raise InputError(f"{full_name(document, tensor)}: {error}") from None


def data_rows(document: Document) -> list[tuple[str, str]]:
    """For a summary: what was taken as data."""
    rows = [
        ("data", shape(tensor) if tensor.key is None else f"{tensor.key}: {shape(tensor)}")
        for tensor in document.tensors
    ]
    return rows + note_rows(document.notes)


def note_rows(notes: Sequence[str]) -> list[tuple[str, str]]:
    return [("note", note) for note in dict.fromkeys(notes)]


def output_rows(output: str, numbers: range) -> list[tuple[str, str]]:
    rows = []
    if len(numbers) > 1:
        rows.append(("draws", f"{len(numbers):,}, numbered {numbers.start} to {numbers[-1]}"))
    elif numbers.start:
        rows.append(("draw", str(numbers.start)))
    return [*rows, ("output", output)]


def worst_errors(results: Sequence[CheckResult | Summary]) -> dict[str, float]:
    fields = (*_ERROR_FIELDS.values(), "worst_sum_error")
    return {field: max((getattr(own, field) for own in results), key=abs) for field in fields}


def errors(worst: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {worst[field]:.6g}" for name, field in _ERROR_FIELDS.items())


def sums(kept: int, missed: int, worst: float) -> str:
    return f"{kept:,} to keep, {missed:,} missed, worst error {worst:.6g}"
