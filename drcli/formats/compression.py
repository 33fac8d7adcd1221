"""gzip and bzip2 around any format: known by content when read, and by extension when written."""

import re
from typing import BinaryIO, cast

_MAGIC = {".gz": rb"\x1f\x8b\x08", ".bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"}


def recognise(head: bytes) -> str | None:
    return next((suffix for suffix, magic in _MAGIC.items() if re.match(magic, head)), None)


def split_name(name: str) -> tuple[str, str, str]:
    """Split `a.mtx.gz` into `a`, `.mtx` and `.gz`. Either suffix may be empty."""
    ending = next((name[-len(end) :] for end in _MAGIC if name.lower().endswith(end)), "")
    name = name.removesuffix(ending)
    dot = name.rfind(".")
    return (name[:dot], name[dot:], ending) if dot > 0 else (name, "", ending)


def decompressing(stream: BinaryIO, suffix: str) -> BinaryIO:
    import bz2
    import gzip

    return cast(BinaryIO, gzip.open(stream) if suffix == ".gz" else bz2.open(stream))


def compressing(stream: BinaryIO, suffix: str) -> BinaryIO:
    import bz2
    import gzip

    if suffix.lower() == ".gz":
        # No name and no time in the header: one seed gives the same bytes.
        return cast(BinaryIO, gzip.GzipFile("", "wb", compresslevel=6, fileobj=stream, mtime=0))
    return cast(BinaryIO, bz2.open(stream, "wb"))
