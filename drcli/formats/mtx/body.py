"""The entries of a Matrix Market file, parsed block by block."""

import re
from collections.abc import Iterator

import numpy as np

from drcli.arrays import Array
from drcli.binding.text import Fault, read_entries
from drcli.errors import InputError
from drcli.formats.convert import text_of
from drcli.formats.mtx.header import LONGEST_LINE, MtxHeader
from drcli.formats.room import Load, require_room
from drcli.formats.source import Source


def read_body(source: Source, header: MtxHeader) -> tuple[list[Array], Array]:
    """Indices and values. The values are int64 only if they are all whole, as the banner says."""
    fewest_bytes = 2 * header.field_count * header.count - 1  # a digit and a blank for each field
    if fewest_bytes > source.size - header.length:
        raise InputError(
            f"{source.name} is too short for the {header.count:,} entries that its size line "
            "promises; copy it again, or correct that line"
        )
    index_type = np.dtype(np.int32 if max(header.shape) < 2**31 else np.int64)
    _require_room(source.name, header, index_type.itemsize)
    indices = [np.empty(header.count, index_type) for _ in range(header.index_count)]
    if header.field == "pattern":
        _fill(source, header, indices, None)
        return indices, np.ones(header.count, np.int32)
    values = np.empty(header.count, np.int64)
    if header.field == "integer" and _fill(source, header, indices, values):
        return indices, values
    reals = values.view(np.float64)
    _fill(source, header, indices, reals)
    if header.field == "integer" and (np.isfinite(reals) & (np.abs(reals) > 2**53)).any():
        raise InputError(
            f"{source.name} has integers too large to read exactly; "
            "write 'real' in the banner to accept 16 digits"
        )
    return indices, reals


def _require_room(name: str, header: MtxHeader, index_bytes: int) -> None:
    listed = header.count * (header.index_count * index_bytes + 8)
    mirrored = header.symmetry != "general"
    stored = header.count * (2 if mirrored else 1) if header.is_sparse else None
    load = Load("mtx", header.shape, stored, listed=header.is_sparse)
    # The same pair may be listed in both triangles, so a mirrored count is only a guess.
    require_room(name, load, 4 * listed if mirrored else listed, guessed=mirrored)


def _fill(source: Source, header: MtxHeader, indices: list[Array], values: Array | None) -> bool:
    """Parse the entries into the arrays. False if `values` is int64 and an entry is not."""
    found = 0
    for offset, block in _blocks(source, header.length):
        rest = None if values is None else values[found:]
        places = [array[found:] for array in indices]
        parsed = read_entries(block, places, header.shape, rest, source.threads)
        found += parsed.count
        if parsed.fault is Fault.BAD_VALUE and rest is not None and rest.dtype == np.int64:
            return False
        if parsed.fault not in (None, Fault.SURPLUS):
            raise _explain(source, header, parsed.fault, offset, block.tobytes(), parsed.offset)
    if found != header.count:
        expected = f"{header.count:,} {'entry' if header.count == 1 else 'entries'}"
        cure = "correct the banner or the size line"
        raise InputError(
            f"{source.name}: expected {expected} for this {header.symmetry} matrix "
            f"and found {found:,}; "
            + (cure if found > header.count else f"copy it again if it was cut short, or {cure}")
        )
    return True


def _blocks(source: Source, offset: int) -> Iterator[tuple[int, memoryview]]:
    """Runs of whole lines from `offset` on, each with its own offset. One buffer serves all."""
    buffer = bytearray(min(LONGEST_LINE, source.size + 1))
    with source.open() as stream:
        while True:
            stream.seek(offset)
            length = stream.readinto(buffer)  # type: ignore[attr-defined]
            if length == 0:
                return
            if length == len(buffer):
                length = buffer.rfind(b"\n") + 1 or buffer.rfind(b"\r") + 1
            if length == 0:
                number = _line_number(source, offset)
                raise InputError(f"{source.name}, line {number} is over 4 MiB long; shorten it")
            yield offset, memoryview(buffer)[:length]
            offset += length


def _line_number(source: Source, offset: int) -> int:
    feeds = returns = 0
    with source.open() as stream:
        while chunk := stream.read(min(LONGEST_LINE, offset - stream.tell())):
            feeds += chunk.count(b"\n")
            returns += chunk.count(b"\r")
    return (feeds or returns) + 1


def _explain(
    source: Source, header: MtxHeader, fault: Fault | None, offset: int, block: bytes, at: int
) -> InputError:
    start = max(block.rfind(b"\n", 0, at), block.rfind(b"\r", 0, at)) + 1
    line = re.split(rb"[\r\n%]", block[start:], maxsplit=1)[0]
    word = text_of(re.split(rb"[ \t]", line[at - start :], maxsplit=1)[0][:40])
    fields = [*["row", "column"][: header.index_count], "value"][: header.field_count]
    expected = f"{len(line.split())} columns where '{' '.join(fields)}' is expected"
    if fault is Fault.TOO_MANY_FIELDS:
        problem = f"{expected}; remove the extra columns, or correct the banner"
    elif fault is Fault.TOO_FEW_FIELDS:
        problem = f"{expected}; copy the file again if it was cut short, or correct the banner"
    elif fault is Fault.BAD_INDEX:
        axis = min(len(line[: at - start].split()), 1)
        problem = (
            f"{word!r} is not a {fields[axis]} number from 1 to {header.shape[axis]}; "
            "count from 1, and separate the columns by spaces"
        )
    else:
        cure = "use a decimal point and no commas" if "," in word else "correct it"
        problem = f"{word!r} is not a number; {cure}"
    return InputError(f"{source.name}, line {_line_number(source, offset + at)}: {problem}")
