"""Read any input, whatever its format."""

from dataclasses import replace

from drcli.errors import InputError
from drcli.formats import registry
from drcli.formats.convert import require_real
from drcli.formats.document import Document
from drcli.formats.source import Location, Source, open_source
from drcli.selection import Selection

_TABLE_OPTIONS = (
    "index",
    "columns",
    "totals",
    "keep",
    "header",
    "rows",
    "delimiter",
    "decimal",
    "count_by",
)


def read(location: Location, selection: Selection | None = None, threads: int = 1) -> Document:
    """The arrays of real numbers that `FILE::KEY` names."""
    selection = replace(selection or Selection(), key=location.key)
    document = read_source(open_source(location, threads), selection)
    for tensor in document.tensors:
        require_real(tensor.values, document.name)
    return document


def read_source(source: Source, selection: Selection) -> Document:
    """Like `read`, but a file of one array may give text."""
    format = registry.recognise(source)
    if not format.is_table:
        _refuse_table_options(source, format, selection)
    if archive := registry.open_archive(source):
        return archive.document(selection)
    if selection.key is not None and not format.is_table:
        raise InputError(
            f"{source.name} is {format.name}, which holds one array; leave out ::{selection.key}"
        )
    assert format.reader
    document: Document = registry.load(format.reader)(source, selection)
    return document


def _refuse_table_options(source: Source, format: registry.Format, selection: Selection) -> None:
    for name in _TABLE_OPTIONS:
        value = getattr(selection, name)
        if value is not None and (name, value) != ("totals", "none"):
            raise InputError(
                f"--{name.replace('_', '-')} is for tables and {source.name} is {format.name}; "
                "leave it out"
            )
