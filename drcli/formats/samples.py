"""What is asked of a file of samples, and what it yields."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from drcli.arrays import Array, Values
from drcli.formats.container import Container
from drcli.formats.source import Location
from drcli.tensor import Tensor

Role = Literal["train", "test"]


@dataclass(frozen=True)
class Schema:
    """How a model's training file was laid out, so that later files are read the same way."""

    features: int
    feature_names: Sequence[str] | None = None
    label_column: str | None = None
    index_base: int | None = None  # svmlight's first feature: 0 or 1


@dataclass(frozen=True)
class Request:
    data: Location
    role: Role = "train"
    labelled: bool = True  # are the labels wanted?
    labels: Location | None = None
    label_column: str | None = None
    index: str | None = None
    columns: str | None = None
    like: Schema | None = None  # the layout that the data must be brought to
    threads: int = 1


@dataclass(frozen=True)
class Dataset:
    name: str
    matrix: Tensor
    labels: Values | None = None
    labels_name: str = ""
    label_column: str | None = None
    index_base: int | None = None
    label_texts: Array | None = None  # numeric labels as a text file spelled them
    notes: Sequence[str] = field(default_factory=list)
    container: Container | None = None  # if it holds test data besides

    @property
    def schema(self) -> Schema:
        shape = self.matrix.values.shape
        features = math.prod(shape[1:])
        return Schema(features, self.matrix.labels[1], self.label_column, self.index_base)
