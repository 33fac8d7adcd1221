"""Files that hold named arrays, and the rules by which `FILE::KEY` chooses among them."""

import fnmatch
import math
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from drcli.arrays import Array, Values
from drcli.errors import InputError
from drcli.formats.convert import REAL_KINDS, dtype_of, require_real
from drcli.formats.document import Document, Replacement
from drcli.formats.missing import Missing, without_missing
from drcli.formats.source import Source
from drcli.selection import Selection
from drcli.tensor import Tensor

_MOST_LISTED = 12


@dataclass(frozen=True)
class Entry:
    """What is known of an array without reading it."""

    shape: tuple[int, ...]
    kind: str  # NumPy's letter for its type: "f", "i", "U" for text, "O" for anything else, ...
    itemsize: int = 8  # as it is stored

    @property
    def is_real(self) -> bool:
        return self.kind in REAL_KINDS


class Part(NamedTuple):
    """An array that a change will make."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any] | None = None  # None keeps the stored type of the array of this name


class Change(NamedTuple):
    """What takes an array's place. `make` is called once, when its turn comes."""

    parts: Sequence[Part]  # the first has the array's own name; the others are added beside it
    make: Callable[[], Sequence[Values]]  # an array for each part

    @staticmethod
    def to(key: str, values: Values) -> "Change":
        return Change([Part(key, tuple(values.shape), dtype_of(values))], lambda: [values])

    def arrays(self) -> dict[str, Values]:
        return dict(zip((part.name for part in self.parts), self.make(), strict=True))


class Archive(ABC):
    """A subclass fills `entries` when it is made, and reads an array only on demand."""

    format: str
    entries: Mapping[str, Entry]
    main_key: str | None = None  # what the format's own tools take for the data
    rewriting_bytes = 0  # of memory, for copying the other arrays

    def __init__(self, source: Source) -> None:
        self.source = source

    @abstractmethod
    def load(self, key: str) -> Values:
        """Read one of `entries`: of any number of axes, dense or sparse, text as `str`."""

    def open(self, key: str, stored: bool = False) -> Tensor:
        """With the names and labels of its axes. `stored` leaves the values on disk if it can."""
        return Tensor(self.load(key), key)

    @abstractmethod
    def rewrite(self, changes: Mapping[str, Change], stream: BinaryIO, only: bool = False) -> None:
        """Write the file afresh with these changes; with `only`, just them and their labels.

        One change is held at a time. `stream` must seek if the format does or a change adds arrays.
        """

    def marks_missing(self, key: str) -> bool:
        """Whether NaN, as the array is read, stands for a cell that the file marks as missing."""
        return False

    def full_name(self, key: str) -> str:
        return f"{self.source.name}::{key}"

    def as_stored(self, key: str, values: Array) -> Array:
        """What reading would give after writing `values` in the stored type of `key`."""
        return values

    def distinct_keys(self) -> list[str]:
        """Of an array with several names, such as tied weights, only the first."""
        return list(self.entries)

    def label_keys(self) -> Collection[str]:
        """Arrays that name or describe positions, and are not data."""
        return ()

    def find(self, key: str) -> str:
        """The entry that the user means by `key`, which may leave out its groups."""
        for spelling in (key, key.lstrip("/")):
            if spelling in self.entries:
                return spelling
        ends = [name for name in self.entries if name.endswith("/" + key)]
        if len(ends) == 1:
            return ends[0]
        raise InputError(
            f"{self.source.name} has {'more than one' if ends else 'no'} array named {key!r}; "
            f"use one of {self._describe(ends or self.data_keys or self.entries)}"
        )

    def counterpart(self, key: str) -> str | None:
        """The array that another file's `key` became here, whatever each format did to the name."""
        if key in self.entries:
            return key
        alike = self._by_plain_name[_plain_name(key)]
        return alike[0] if len(alike) == 1 else None

    def choose(self, keys: str | None) -> list[str]:
        """Resolve a key, or a comma-separated list of keys and shell-style patterns."""
        if keys is None:
            return [self._default_key()]
        if keys in self.entries:
            return [keys]
        chosen = []
        for part in map(str.strip, keys.split(",")):
            is_pattern = part not in self.entries and re.search(r"[*?[]", part)
            matches = fnmatch.filter(self.data_keys, part.lstrip("/")) if is_pattern else []
            chosen += [key for key in matches if self.entries[key].shape] or [self.find(part)]
        return list(dict.fromkeys(chosen))

    def document(self, selection: Selection) -> Document:
        chosen = self.choose(selection.key)
        tensors = [self.open(key, selection.stored) for key in chosen]
        for key, tensor in zip(chosen, tensors, strict=True):
            require_real(tensor.values, self.full_name(key))
        candidates = self._candidates()
        document = Document(
            self.source.name,
            self.format,
            tensors,
            rewrite=partial(self._rewrite_chosen, chosen),
            main_key=candidates[0] if len(candidates) == 1 else None,
            rewriting_bytes=self.rewriting_bytes,
        )
        pairs = zip(chosen, tensors, strict=True)
        missing = [Missing(own.values) if self.marks_missing(key) else None for key, own in pairs]
        if any(missing):
            document = without_missing(document, missing)
        keeps_identities = selection.keeps_sums and selection.totals != "none"
        if len(chosen) > 2 and keeps_identities and not selection.scaled:
            from drcli.formats.stacking import with_stacks

            document = with_stacks(document, missing, selection.step)
        return document

    def _rewrite_chosen(
        self, chosen: Sequence[str], replacement: Replacement, stream: BinaryIO
    ) -> list[str]:
        pairs = zip(chosen, replacement.values, strict=True)
        changes = {key: Change.to(key, values) for key, values in pairs}
        self.rewrite(changes, stream, replacement.only)
        records = [key for key, entry in self.entries.items() if entry.kind in "Vc"]
        others = [key for key in self.data_keys + records if key not in changes]
        others.sort(key=lambda key: (len(self.entries[key].shape) < 2, key))
        if replacement.only or not others:
            return []
        return [f"copied unrounded: {brief_list(others)} (--only leaves them out)"]

    @cached_property
    def _by_plain_name(self) -> dict[str, list[str]]:
        keys = defaultdict(list)
        for key in self.data_keys:
            keys[_plain_name(key)].append(key)
        return keys

    @cached_property
    def data_keys(self) -> list[str]:
        labels = set(self.label_keys())
        return [key for key, entry in self.entries.items() if entry.is_real and key not in labels]

    def _candidates(self) -> list[str]:
        """What the user may mean by giving no key."""
        if self.main_key is not None:
            return [self.main_key]
        numbers = self.data_keys
        # MATLAB gives even a scalar two axes.
        arrays = [key for key in numbers if math.prod(self.entries[key].shape) != 1]
        matrices = [key for key in arrays if len(self.entries[key].shape) >= 2]
        return matrices or arrays or list(numbers or self.entries)

    def _default_key(self) -> str:
        candidates = self._candidates()
        name = self.source.name
        if not candidates:
            raise InputError(f"{name} holds no array; check the step that made it")
        if len(candidates) > 1 and not self.data_keys:
            raise InputError(
                f"{name} holds no array of real numbers, only {self._describe(candidates)}; "
                "check the step that made it"
            )
        if len(candidates) > 1:
            candidates.sort(key=lambda key: len(self.entries[key].shape) != 2)
            raise InputError(
                f"{name} holds several arrays: {self._describe(candidates)}; "
                f"choose one, as in {name}::{candidates[0]}"
            )
        return candidates[0]

    def _describe(self, keys: Iterable[str]) -> str:
        shapes = {key: "×".join(map(str, self.entries[key].shape)) or "scalar" for key in keys}
        return brief_list([f"{key} ({shape})" for key, shape in shapes.items()]) or "(none)"


def _plain_name(key: str) -> str:
    """Without what formats change: OMX's and AnnData's groups, and punctuation."""
    return re.sub(r"^(data|layers)_", "", re.sub("[^A-Za-z0-9]", "_", key))


def brief_list(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {rest} more" if rest > 0 else "")
