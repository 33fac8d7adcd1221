"""Put matrices, their lines and their entries into the user's own words."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from drcli.arrays import Coordinates
from drcli.errors import EntryError, InputError, LinesError
from drcli.formats.convert import show_shape, stored_count
from drcli.formats.document import Document
from drcli.labels import readable
from drcli.rounding import CheckResult, Summary
from drcli.tensor import Tensor

_ERROR_FIELDS = {"row": "max_row_error", "column": "max_col_error", "total": "total_error"}


def full_name(document: Document, matrix: Tensor) -> str:
    return document.name if matrix.key is None else f"{document.name}::{matrix.key}"


def shape(matrix: Tensor) -> str:
    values = matrix.values
    text = show_shape(values.shape)
    if len(values.shape) == 2:
        text += f" ({' × '.join(matrix.axes)})"
    if (count := stored_count(values)) is None:
        return text
    return f"{text}, {count:,} {'listed' if isinstance(values, Coordinates) else 'stored'}"


def label(matrix: Tensor, axis: int, position: int) -> str:
    """A line's label in quotes, or else its position counting from 1."""
    labels = matrix.labels[axis] if len(matrix.values.shape) == 2 else None
    return str(position + 1) if labels is None else repr(readable(labels[position]))


def entry(matrix: Tensor, index: Sequence[int]) -> str:
    """By its labels, or else by position counting from 1, with NumPy's index beside it."""
    if len(matrix.values.shape) < 2:
        return f"entry {max(index, default=0) + 1}"
    place = f"row {label(matrix, 0, index[0])}, column {label(matrix, 1, index[1])}"
    unlabelled = not matrix.is_labelled
    return f"{place} (index [{index[0]}, {index[1]}])" if unlabelled else place


@contextmanager
def errors_located(document: Document, matrix: Tensor) -> Iterator[None]:
    """Algorithms know no files: add the name, and the labels of an entry at fault."""
    try:
        yield
    except EntryError as error:
        place = f"{full_name(document, matrix)}: {entry(matrix, error.index)}"
        raise InputError(f"{place} {error.problem}") from None
    except LinesError as error:
        problem = error.describe(partial(label, matrix))
        raise InputError(f"{full_name(document, matrix)}: {problem}") from None
    except InputError as error:
        if str(error).startswith(f"{full_name(document, matrix)} "):  # from reading it as a stream
            raise
        raise InputError(f"{full_name(document, matrix)}: {error}") from None


def data_rows(document: Document) -> list[tuple[str, str]]:
    """For a summary: what was taken as data."""
    rows = [
        ("data", f"{matrix.key}: " * (matrix.key is not None) + shape(matrix))
        for matrix in document.tensors
    ]
    return rows + [("note", note) for note in document.notes]


def worst_errors(results: Sequence[CheckResult | Summary]) -> dict[str, float]:
    return {
        field: max((getattr(result, field) for result in results), key=abs)
        for field in _ERROR_FIELDS.values()
    }


def errors(worst: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {worst[field]:.6g}" for name, field in _ERROR_FIELDS.items())
