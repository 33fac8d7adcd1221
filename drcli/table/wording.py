"""Names, lists and counts, as options give them and messages show them."""

import csv
import re
import unicodedata
from collections.abc import Sequence

from drcli.labels import readable

_MOST_COMPARED = 20_000


def split_list(text: str | None) -> list[str]:
    """Items are separated by commas, and quoted as in CSV where they hold one."""
    if not text:
        return []
    items = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))
    return [item.strip() for item in items if item.strip()]


def join_list(items: Sequence[str]) -> str:
    """The text that `split_list` reads as these items."""
    quoted = [
        '"' + item.replace('"', '""') + '"' if re.search('[,"]', item) else item for item in items
    ]
    return ",".join(quoted)


def shown(text: str, limit: int = 40) -> str:
    """A cell's text, fit for a one-line message."""
    text = " ".join(readable(text).split())
    text = "".join(c if c.isprintable() else "\ufffd" for c in text[: limit + 1])
    return text if len(text) <= limit else text[: limit - 1] + "…"


def listed(names: Sequence[str], limit: int = 6) -> str:
    """All the names or, if there are more than `limit`, the first two and the last."""
    if len(names) <= limit:
        return ", ".join(map(shown, names))
    return f"{shown(names[0])}, {shown(names[1])} … {shown(names[-1])}"


def near_matches(labels: Sequence[str]) -> list[str]:
    """Ids may differ by letter case alone, so a likely slip is only pointed out."""
    seen: dict[str, str] = {}
    for label in labels if len(labels) <= _MOST_COMPARED else ():
        other = seen.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
        if other != label:
            return [f"{shown(other)!r} and {shown(label)!r} count as different labels"]
    return []


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
