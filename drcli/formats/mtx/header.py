"""The banner, comments and size line of a Matrix Market file."""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from drcli.errors import InputError
from drcli.formats.convert import text_of
from drcli.formats.source import Source

LONGEST_LINE = 2**22

_FIELDS = {
    **dict.fromkeys(("real", "double", "float"), "real"),
    **dict.fromkeys(("integer", "int", "unsigned-integer"), "integer"),
    "pattern": "pattern",
    "complex": "complex",
}
_SYMMETRIES = {
    "general": "general",
    "symmetric": "symmetric",
    "hermitian": "symmetric",  # the same thing, for real values
    "skew-symmetric": "skew-symmetric",
}
_SIZE = re.compile(r"\+?\d{1,30}(\.\d{0,30})?(e\+?\d{1,2})?", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class MtxHeader:
    is_vector: bool
    is_sparse: bool
    field: str  # real, integer or pattern
    symmetry: str  # general, symmetric or skew-symmetric
    shape: tuple[int, int]
    count: int  # of the entries that must follow
    comments: tuple[bytes, ...]
    length: int  # in bytes

    @property
    def index_count(self) -> int:
        return (1 if self.is_vector else 2) if self.is_sparse else 0

    @property
    def field_count(self) -> int:
        return self.index_count + (self.field != "pattern")


def read_header(source: Source) -> MtxHeader:
    banner: tuple[bool, bool, str, str] | None = None
    comments = []
    for number, line, end in _lines(source):
        place = f"{source.name}, line {number}"
        if banner is None and b"%matrixmarket" in b"".join(line.lower().split()):
            banner = _parse_banner(text_of(line), place)
        elif line.startswith(b"%"):
            comments.append(line)
        elif banner:  # any line above the banner is a title
            is_vector, is_sparse, _, symmetry = banner
            shape, count = _parse_size(text_of(line), is_vector, is_sparse, symmetry, place)
            return MtxHeader(*banner, shape, count, tuple(comments), end)
    raise InputError(f"{source.name} is cut short before its size line; copy or save it again")


def _lines(source: Source) -> Iterator[tuple[int, bytes, int]]:
    """Each line that is not blank, with its number and the offset of its end."""
    # Only a text stream splits at every kind of line end. Latin-1 leaves the bytes as they are.
    with io.TextIOWrapper(source.open(), "latin-1", newline="") as text:
        end = 0
        for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE), ""), 1):
            end += len(line)
            if len(line) == LONGEST_LINE:
                raise InputError(f"{source.name}, line {number} is over 4 MiB long; shorten it")
            if content := line.encode("latin-1").removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n"):
                yield number, content, end


def _parse_banner(line: str, place: str) -> tuple[bool, bool, str, str]:
    match line.lower().lstrip("% \t").split()[1:]:
        case ["matrix" | "vector" as kind, "coordinate" | "array" as layout, field, *rest] if (
            field in _FIELDS and (symmetry := " ".join(rest) or "general") in _SYMMETRIES
        ):
            if field == "complex":
                raise InputError(
                    f"{place}: the file holds complex numbers, not real numbers; "
                    "save the real part or the magnitude"
                )
            if (layout, field) != ("array", "pattern"):
                sparse = layout == "coordinate"
                return kind == "vector", sparse, _FIELDS[field], _SYMMETRIES[symmetry]
    raise InputError(
        f"{place}: cannot understand the banner {line[:80]!r}; "
        "it should be like '%%MatrixMarket matrix coordinate real general'"
    )


def _parse_size(
    line: str, is_vector: bool, is_sparse: bool, symmetry: str, place: str
) -> tuple[tuple[int, int], int]:
    names = ["rows"] if is_vector else ["rows", "columns"]
    if is_sparse:
        names.append("entries")
    words = line.partition("%")[0].split()
    if len(words) != len(names) or not all(map(_is_size, words)):
        raise InputError(
            f"{place}: the size line should be '{' '.join(names)}' in whole numbers, "
            f"not {line[:80]!r}"
        )
    sizes = {name: int(Decimal(word)) for name, word in zip(names, words, strict=True)}
    rows, cols = sizes["rows"], sizes.get("columns", 1)
    if max(rows, cols) >= 2**56:
        raise InputError(f"{place}: the size {line[:80]!r} is absurd; correct it")
    if symmetry != "general" and rows != cols:
        raise InputError(
            f"{place}: a {symmetry} matrix is square, and this is {rows} × {cols}; "
            "write 'general' in the banner"
        )
    listed = {"general": rows * cols, "symmetric": rows * (rows + 1) // 2}
    return (rows, cols), sizes.get("entries", listed.get(symmetry, rows * (rows - 1) // 2))


def _is_size(word: str) -> bool:
    return bool(_SIZE.fullmatch(word)) and Decimal(word) == int(Decimal(word))
