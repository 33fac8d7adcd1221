"""What is asked of a source of samples, and what it yields."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from drcli.arrays import Array
from drcli.errors import EntryError, InputError, QuestionError
from drcli.formats.archive import Archive
from drcli.formats.source import Location
from drcli.labels import readable
from drcli.selection import Selection
from drcli.table import NO_COLUMNS, Table
from drcli.training.encoding import Encoding
from drcli.training.labels import LabelError
from drcli.training.request import sample_vector
from drcli.training.samples import LARGEST

Purpose = Literal["train", "test", "predict", "partition"]
Role = Literal["labels", "weights", "offset"]  # of one value for each sample
ROLES: tuple[Role, ...] = ("labels", "weights", "offset")


@dataclass(frozen=True)
class Schema:
    """How a model's training data was laid out, so that later data is read the same way."""

    features: int
    names: Sequence[str] | None = None  # of the columns to find by name, in the encoding's order
    encoding: Encoding | None = None
    layout: Sequence[str] = ()  # the title of every column of the training table
    # The column that had each role, or "" for an offset that came from elsewhere.
    roles: Mapping[Role, str] = field(default_factory=dict)
    index_base: int | None = None  # svmlight's first feature: 0 or 1

    @property
    def feature_names(self) -> Sequence[str] | None:
        if self.encoding and (self.names or not self.encoding.is_plain):
            return self.encoding.feature_names()
        return self.names

    def require_plain(self, source: str) -> None:
        if self.encoding and not self.encoding.is_plain:
            raise InputError(
                f"the model was trained on a table with categories or gaps, and {source} is no "
                "table; give a table or a frame with the same columns"
            )


@dataclass(frozen=True)
class Request:
    purpose: Purpose
    selection: Selection = field(default_factory=Selection)
    columns: Mapping[Role, str] = field(default_factory=dict)  # in the data itself, as typed
    files: Mapping[Role, Location] = field(default_factory=dict)
    # Roles whose values the caller has, each with the name that such a column would have.
    supplied: Mapping[Role, str] = field(default_factory=dict)
    categorical: str | None = None
    like: Schema | None = None  # the layout that the data must be brought to
    threads: int = 1

    @property
    def roles(self) -> Collection[Role]:
        """Those whose values are needed, if there are any."""
        if self.purpose in ("train", "test"):
            return ROLES
        return ["offset"] if self.purpose == "predict" else []

    @property
    def open_roles(self) -> list[Role]:
        """Those that no option has settled."""
        return [r for r in ROLES if r not in {**self.columns, **self.files, **self.supplied}]

    @property
    def drops_offset(self) -> bool:
        return self.columns.get("offset") == NO_COLUMNS


@dataclass(frozen=True)
class RowKeys:
    """The columns that name a table's rows, by which values from elsewhere are matched."""

    table: Table
    columns: Sequence[int]
    rows: Array | None = None  # those that are samples, if total rows were left out

    def labels(self) -> list[str]:
        rows = range(self.table.height) if self.rows is None else self.rows.tolist()
        cells = [self.table.texts(column, rows) for column in self.columns]
        return [" ".join(parts) for parts in zip(*cells, strict=True)]


@dataclass(frozen=True)
class Dataset:
    name: str  # empty for an array in Python
    x: Any  # whatever `SampleRows.of` takes
    count: int
    schema: Schema
    values: Mapping[Role, Any] = field(default_factory=dict)
    sources: Mapping[Role, str] = field(default_factory=dict)  # of the values, for messages
    notes: Sequence[str] = ()
    keys: RowKeys | None = None
    archive: Archive | None = None  # if it holds test data besides

    def numbers(self, role: Role) -> Array | None:
        """The weights or the offset, as a vector."""
        noun, least = ("weight", 0) if role == "weights" else (role, -LARGEST[8])
        try:
            return sample_vector(self.values.get(role), noun, self.count, least, LARGEST[8])
        except InputError as error:
            source = self.sources.get(role, self.name)
            raise InputError(f"{source}: {error}") if source else error from None

    def completed(self, request: Request, values: Mapping[Role, Any]) -> Dataset:
        """With `values` from elsewhere. It must then have its labels, and the model's offset."""
        values, roles = {**self.values, **values}, dict(self.schema.roles)
        if "offset" in values:
            roles.setdefault("offset", "")
        prefix = "--test-" if request.purpose == "test" else "--"
        name = self.name or "the data"
        if "labels" in request.roles and "labels" not in values:
            raise InputError(f"{name} has no labels; give them with {prefix}labels FILE[::KEY]")
        expected = request.like and "offset" in request.like.roles and not request.drops_offset
        if expected and "offset" not in values:
            raise InputError(
                f"the model was trained with an offset, and {name} has none; "
                f"give {prefix}offset COL or FILE, or {prefix}offset none for 0"
            )
        return replace(self, values=values, schema=replace(self.schema, roles=roles))

    @contextmanager
    def errors_located(self) -> Iterator[None]:
        """Training knows no files: add the name, and that of a feature at fault."""
        try:
            yield
        except InputError as error:
            raise self.located(error) from None

    def located(self, error: InputError) -> InputError:
        name = self.name
        if isinstance(error, LabelError | QuestionError):
            name = self.sources.get("labels", name)
        if not name:
            return error
        if isinstance(error, QuestionError):
            return QuestionError(f"{name}: {error.problem}", error.readings)
        if not isinstance(error, EntryError):
            return InputError(f"{name}: {error}")
        (row, column), names = error.index, self.schema.feature_names
        place = f"{column + 1} (index [{row}, {column}])"
        if names:
            place = repr(readable(names[column]))
        return InputError(f"{name}: row {row + 1}, column {place} {error.problem}")
