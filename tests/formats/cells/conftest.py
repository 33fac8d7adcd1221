import io

import numpy as np
import pytest

from drcli.formats.source import Source
from drcli.formats.table.opening import open_table
from drcli.formats.table.output import write_table
from drcli.selection import Selection
from drcli.table import ColumnChange, Edit


@pytest.fixture(scope="session")
def opened():
    """A Table from bytes, or from text in which | ends a line."""

    def read(content, name="t.csv", like=None, records=False, **options):
        if isinstance(content, str):
            content = (content.replace("|", "\n") + "\n").encode()
        source = Source(name, content, threads=2)
        return open_table(source, Selection(**options), like=like, records=records)[0]

    return read


@pytest.fixture(scope="session")
def written():
    """A table's bytes and the notes, with the `changed` columns at their nearest `decimals`."""

    def write(table, changed=None, format=None, decimals=0, **edit):
        if changed:
            columns = table.select(changed)
            edit["changes"] = [
                ColumnChange(columns, np.round(table.numbers(columns), decimals), decimals)
            ]
        stream = io.BytesIO()
        notes = write_table(table, Edit(**edit), format or table.format, stream)
        return stream.getvalue(), " ".join(notes)

    return write
