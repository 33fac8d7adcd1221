"""Every format: how to know it, and where its code is. A module is imported only when needed."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from drcli.errors import InputError
from drcli.formats.source import HEAD_BYTES, Source

if TYPE_CHECKING:
    from drcli.formats.archive import Archive


@dataclass(frozen=True)
class Format:
    """The code is named as "module:attribute", under `drcli.formats`."""

    name: str
    extensions: tuple[str, ...] = ()
    # Given the first bytes, decompressed. The first format that says yes reads the file.
    recognise: Callable[[bytes], object] | None = None
    # (Source, Selection) -> Document. A format that is recognised has either this or `archive`.
    reader: str | None = None
    # (Source) -> Archive
    archive: str | None = None
    # (Sequence[Tensor], step: Fraction, BinaryIO) -> notes. For matrices from another format.
    writer: str | None = None
    variants: tuple[str, ...] = ()  # formats whose files are files of this one too
    is_text: bool = False
    is_table: bool = False  # it understands --index, --columns, --totals and FILE::COLUMN
    keeps_labels: bool = False
    seeks: bool = False  # its writers need to seek in the output
    streams: tuple[str, ...] = ()  # "dense", "sparse": what its writers take straight from disk
    matrices_only: bool = False  # it holds no more than two axes


def _magic(pattern: bytes) -> Callable[[bytes], object]:
    return lambda head: re.match(pattern, head, re.DOTALL)


def _is_npz(head: bytes) -> bool:
    """A zip that is empty or starts with an npy file; a workbook is a zip too."""
    first_name = head[30 : 30 + int.from_bytes(head[26:28], "little")]
    return head.startswith(b"PK\5\6") or (head.startswith(b"PK\3\4") and first_name[-4:] == b".npy")


def _has_user_block(source: Source) -> bool:
    """HDF5's signature may follow anything at all that is 512 bytes long, or 1024, and so on."""
    with source.open() as stream:
        for power in range(9, source.size.bit_length()):
            stream.seek(2**power)
            if stream.read(8) == b"\x89HDF\r\n\x1a\n":
                return True
    return False


def _is_mtx(head: bytes) -> object:
    return re.search(rb'(^|[\r\n])[ \t"]*%+[ \t]*MatrixMarket', head, re.IGNORECASE)


def _is_text(head: bytes) -> bool:
    """UTF-16 without a byte order mark counts, so that the reader can say how to save it."""
    wide = re.match(rb"([\t-~]\0){8}", head)
    controls = re.findall(rb"[\0-\x08\x0e-\x19\x1c-\x1f]", head)
    return bool(wide) or 50 * len(controls) <= len(head)


def _table(name: str, recognise: Callable[[bytes], object] | None) -> Format:
    return Format(
        name,
        (f".{name}",),
        recognise,
        reader="table.document:read",
        writer=None if name == "xlsm" else f"table.document:write_{name}",
        is_text=name in ("csv", "tsv"),
        is_table=True,
        keeps_labels=True,
        seeks=name in ("xlsx", "xlsm"),
    )


def _is_svmlight(head: bytes) -> object:
    """Lines go on in index:value pairs. A table with times of day has other cells among them."""
    is_cut = len(head) >= HEAD_BYTES // 4
    text = head.rstrip(b"0123456789") if is_cut else head  # an index cut off from its colon
    lines = [line.partition(b"#")[0].split()[:3] for line in text.splitlines()]
    lines = [fields for fields in lines if fields[1:] or b":" in b"".join(fields)][:2]
    pairs = [field for fields in lines for field in fields[1:] or fields]
    return (
        pairs
        and re.fullmatch(rb"[-+.:\w]+(,\d+)*", lines[0][0])
        and re.fullmatch(rb"(qid|\d+):[^:;]*", pairs[0])
        and all(b":" in pair for pair in pairs)
    )


_DENSE, _BOTH = ("dense",), ("dense", "sparse")
FORMATS = (
    Format(
        "npy",
        (".npy",),
        _magic(rb"\x93NUMPY"),
        reader="npy:read",
        writer="npy:write",
        streams=_DENSE,
    ),
    Format("npz", (".npz",), _is_npz, archive="npz:Npz", writer="npz:write", seeks=True),
    Format("idx", (".idx",), _magic(rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x08]"), reader="idx:read"),
    Format(
        "svmlight",
        (".svm", ".svmlight", ".libsvm"),
        _is_svmlight,
        reader="svmlight:read",
        is_text=True,
    ),
    Format(
        "mtx",
        (".mtx", ".mm"),
        _is_mtx,
        reader="mtx.reader:read",
        writer="mtx.writer:write",
        matrices_only=True,
        is_text=True,
    ),
    Format(
        "hdf5",
        (".h5", ".hdf5", ".hdf", ".he5"),
        _magic(rb"\x89HDF\r\n\x1a\n|MATLAB 7\.3"),
        archive="hdf5.dialects:open_archive",
        writer="hdf5.plain:write",
        variants=("h5ad", "omx", "netcdf", "10x"),
        streams=_BOTH,
        keeps_labels=True,
        seeks=True,
    ),
    Format(
        "h5ad",
        (".h5ad",),
        writer="hdf5.anndata:write",
        matrices_only=True,
        keeps_labels=True,
        seeks=True,
        streams=_BOTH,
    ),
    Format(
        "omx",
        (".omx",),
        writer="hdf5.omx:write",
        matrices_only=True,
        keeps_labels=True,
        seeks=True,
        streams=_DENSE,
    ),
    Format("netcdf", (".nc", ".nc4"), writer="hdf5.netcdf:write", keeps_labels=True, seeks=True),
    Format("10x", reader="tenx_folder:read", keeps_labels=True, seeks=True),
    Format(
        "mat",
        (".mat",),
        _magic(rb".{124}(\x00\x01IM|\x01\x00MI)"),
        archive="matlab5.file:Matlab5",
        writer="matlab5.file:write",
        seeks=True,
    ),
    Format(
        "safetensors",
        (".safetensors",),
        _magic(rb'.{4}\0{4}\{\s*["}]'),
        archive="safetensors:Safetensors",
        writer="safetensors:write",
    ),
    _table("xlsx", _magic(rb"PK\x03\x04")),
    _table("xlsm", None),
    _table("parquet", _magic(rb"PAR1.*[\0-\x08\x15]")),
    _table("tsv", None),
    # Any other text is taken for a table, so this comes last.
    _table("csv", _is_text),
)
WRITABLE = tuple(format.name for format in FORMATS if format.writer)


def load(reference: str) -> Any:
    module, attribute = reference.split(":")
    return getattr(import_module(f"drcli.formats.{module}"), attribute)


def named(name: str) -> Format:
    return next(format for format in FORMATS if format.name == name)


def for_extension(suffix: str) -> Format | None:
    return next((format for format in FORMATS if suffix in format.extensions), None)


def for_option(to: str) -> Format:
    """The format that `--to` names, by its name or an extension."""
    word = to.lower().lstrip(".")
    format = named(word) if word in WRITABLE else for_extension(f".{word}")
    if format is None or format.writer is None:
        raise InputError(f"--to {to}: unknown format; use one of {', '.join(WRITABLE)}")
    return format


def recognise(source: Source) -> Format:
    if source.folder:
        return named("10x")
    if _has_user_block(source):
        return named("hdf5")
    head, text = source.head(), source.text_head()
    if re.match(rb"CDF[\1\2\5]", head):
        raise InputError(
            f"{source.name} is classic netCDF, and only netCDF-4 is read; "
            f"convert it with: nccopy -k nc4 {source.name} new.nc"
        )
    for format in FORMATS:
        if format.recognise and format.recognise(text if format.is_text else head):
            if format.is_table and format.is_text:
                _refuse_misnamed_text(source)
            return format
    raise InputError(f"{source.name} is in no known format; use one of {', '.join(WRITABLE)}")


def open_archive(source: Source) -> "Archive | None":
    """A file's named arrays. None if its format has no names."""
    opener = recognise(source).archive
    return load(opener)(source) if opener else None


def _refuse_misnamed_text(source: Source) -> None:
    """Any text passes for a table: a Matrix Market file without its banner, a failed download."""
    claimed = for_extension(source.suffix)
    if claimed and claimed.name == "mtx":
        raise InputError(
            f"{source.name} lacks its first line, such as '%%MatrixMarket matrix coordinate real "
            "general'; add it, or rename the file if it is a table"
        )
    if claimed and (claimed.name == "svmlight" or not (claimed.is_text or claimed.is_table)):
        raise InputError(
            f"{source.name} holds text, not {claimed.name}; copy it again, "
            "or rename it if it is a table"
        )
