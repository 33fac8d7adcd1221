"""Match labels to labels: totals to rows, a rounding to its input, features to a model."""

import unicodedata
from collections.abc import Iterable
from datetime import datetime

import numpy as np

from drcli.arrays import Array
from drcli.errors import InputError

_MOST_SHOWN = 80  # characters of a label in a message


def readable(label: str) -> str:
    """A table keeps bytes that are not UTF-8 as they are. Elsewhere they count as Windows-1252."""
    try:
        label.encode()
    except UnicodeEncodeError:
        return label.encode(errors="surrogateescape").decode("cp1252", "replace")
    return label


def comparable(label: object) -> str:
    """Labels match as text, whatever the blanks around them and the encoding of their accents.

    What is not text is spelled as in a table: 1.0 as 1, midnight as its date, and several levels
    with blanks between them.
    """
    if type(label) is str and label.isascii():  # as most are, of maybe millions
        return label.strip()
    if isinstance(label, tuple):
        return " ".join(filter(None, map(comparable, label)))
    if isinstance(label, float | np.floating) and float(label).is_integer():
        label = int(label)
    elif isinstance(label, datetime):
        label = str(label).removesuffix(" 00:00:00")
    return unicodedata.normalize("NFC", readable(str(label)).strip())


def find_labels(
    wanted: Iterable[object],
    given: Iterable[object],
    *,
    noun: str,
    source: str,
    contents: Array | None = None,
) -> Array:
    """The position in `given` of each of the `wanted` labels. Other given labels are ignored.

    `source` names what gave the labels. It may repeat one only with the same `contents` each time.
    """
    needed, listed = [*map(comparable, wanted)], [*map(comparable, given)]
    if needed == listed:
        return np.arange(len(needed))
    positions = {label: position for position, label in enumerate(listed)}
    if len(positions) < len(listed):
        last = np.array([positions[label] for label in listed])
        own = np.arange(len(listed)) if contents is None else contents
        differs = (own[last] != own).reshape(len(listed), -1).any(axis=1)
        used = set(needed)
        for position in np.flatnonzero(differs):
            if listed[position] in used:
                label = listed[position][:_MOST_SHOWN]
                raise InputError(f"{source} lists {label!r} twice, differently; keep one")
    if missing := [label for label in needed if label not in positions]:
        others = f" and {len(missing) - 1:,} more" if len(missing) > 1 else ""
        raise InputError(
            f"{source} has nothing for {noun} {missing[0][:_MOST_SHOWN]!r}{others}; "
            f"add {'them' if others else 'it'}, with the same spelling"
        )
    return np.array([positions[label] for label in needed], np.int64)
