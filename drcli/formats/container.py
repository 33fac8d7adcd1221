"""Files that hold named arrays, and the rules by which `FILE::KEY` chooses among them."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import BinaryIO

from drcli.arrays import Values
from drcli.errors import InputError
from drcli.formats.convert import REAL_KINDS, require_matrix
from drcli.formats.document import Document, Replacement
from drcli.formats.source import Source
from drcli.tensor import Tensor

_MOST_LISTED = 12


@dataclass(frozen=True)
class Entry:
    """What is known of an array without reading it."""

    shape: tuple[int, ...]
    kind: str  # NumPy's letter for its type: "f", "i", "U" for text, "O" for anything else, ...

    @property
    def is_real(self) -> bool:
        return self.kind in REAL_KINDS


class Container(ABC):
    """A subclass fills `entries` when it is made, and reads an array only on demand."""

    format: str
    entries: Mapping[str, Entry]
    main_key: str | None = None  # what the format's own tools take for the data
    rewriting_bytes = 0  # that copying the other arrays takes

    def __init__(self, source: Source) -> None:
        self.source = source

    @abstractmethod
    def load(self, key: str) -> Values:
        """Read one of `entries`: of any number of axes, dense or sparse, text as `str`."""

    @abstractmethod
    def rewrite(self, new: Mapping[str, Values], only: bool, stream: BinaryIO) -> None:
        """Write the file afresh with these arrays replaced; with `only`, them and their labels."""

    def read(self, key: str) -> Values:
        """Like `load`, for a key that the user typed."""
        return self.load(self.find(key))

    def stored(self, key: str) -> Values:
        """Like `load`, but a StoredArray or StoredSparse if the values can stay on disk."""
        return self.load(key)

    def matrix(self, key: str, stored: bool = False) -> Tensor:
        return self.labelled(key, self.stored(key) if stored else self.load(key))

    def labelled(self, key: str, values: Values) -> Tensor:
        """An array with whatever the format knows of its axes."""
        return Tensor(values, key)

    def label_keys(self) -> Collection[str]:
        """Arrays that name or describe lines, and are not data."""
        return ()

    def find(self, key: str) -> str:
        for spelling in (key, key.lstrip("/")):
            if spelling in self.entries:
                return spelling
        ends = [name for name in self.entries if name.endswith("/" + key)]
        if len(ends) == 1:
            return ends[0]
        raise InputError(
            f"{self.source.name} has {'more than one' if ends else 'no'} array named {key!r}; "
            f"use one of {self._describe(ends or self._data_keys() or self.entries)}"
        )

    def counterpart(self, key: str) -> str | None:
        """The array that another file's `key` became here, whatever each format did to the name."""
        if key in self.entries:
            return key

        def plain(name: str) -> str:
            return re.sub(r"^(data|layers)_", "", re.sub("[^A-Za-z0-9]", "_", name))

        alike = [name for name in self._data_keys() if plain(name) == plain(key)]
        return alike[0] if len(alike) == 1 else None

    def choose(self, keys: str | None) -> list[str]:
        """Resolve a key, or a comma-separated list of keys and shell-style patterns."""
        if keys is None:
            return [self._default_key()]
        if keys in self.entries:
            return [keys]
        chosen = []
        for part in map(str.strip, keys.split(",")):
            pattern = part.lstrip("/")
            matches = [
                key
                for key in self._data_keys()
                if len(self.entries[key].shape) in (1, 2) and fnmatchcase(key, pattern)
            ]
            chosen += matches if matches and part not in self.entries else [self.find(part)]
        return list(dict.fromkeys(chosen))

    def document(self, keys: str | None, stored: bool = False) -> Document:
        chosen = self.choose(keys)
        matrices = [self.matrix(key, stored) for key in chosen]
        for matrix in matrices:
            require_matrix(matrix.values, f"{self.source.name}::{matrix.key}")

        def rewrite(replacement: Replacement, stream: BinaryIO) -> list[str]:
            new = dict(zip(chosen, replacement.values, strict=True))
            self.rewrite(new, replacement.only, stream)
            records = [key for key, entry in self.entries.items() if entry.kind in "Vc"]
            others = [key for key in self._data_keys() + records if key not in new]
            others.sort(key=lambda key: (len(self.entries[key].shape) < 2, key))
            if replacement.only or not others:
                return []
            return [f"copied unrounded: {brief_list(others)} (--only leaves them out)"]

        candidates = self._candidates()
        main_key = candidates[0] if len(candidates) == 1 else None
        return Document(
            self.source.name, self.format, matrices, [], rewrite, main_key, self.rewriting_bytes
        )

    def _data_keys(self) -> list[str]:
        labels = set(self.label_keys())
        return [key for key, entry in self.entries.items() if entry.is_real and key not in labels]

    def _candidates(self) -> list[str]:
        """What the user may mean by giving no key."""
        if self.main_key is not None:
            return [self.main_key]
        numbers = self._data_keys()
        # MATLAB gives even a scalar two axes.
        arrays = [key for key in numbers if math.prod(self.entries[key].shape) != 1]
        matrices = [key for key in arrays if len(self.entries[key].shape) >= 2]
        return matrices or arrays or numbers or list(self.entries)

    def _default_key(self) -> str:
        candidates = self._candidates()
        name = self.source.name
        if not candidates:
            raise InputError(f"{name} holds no array; check the step that made it")
        if len(candidates) > 1 and not self._data_keys():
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


def brief_list(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {rest} more" if rest > 0 else "")
