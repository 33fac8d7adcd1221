from types import SimpleNamespace

import numpy as np
import pytest

from drcli.edges import Edges
from drcli.formats.document import Selection
from drcli.formats.reading import read_source
from drcli.formats.source import Source


@pytest.fixture(scope="session")
def read_table():
    """Read text in which | ends a line. Gives the document's parts, and `data` as nested lists."""

    def read(content, name="t.csv", **options):
        if isinstance(content, str):
            content = (content.replace("|", "\n") + "\n").encode()
        document = read_source(Source(name, content), Selection(**options))
        (matrix,) = document.matrices
        values = matrix.values
        is_long = isinstance(values, Edges)
        return SimpleNamespace(
            document=document,
            matrix=matrix,
            is_long=is_long,
            shape=values.shape,
            data=np.asarray(values.data if is_long else values).tolist(),
            rows=None if matrix.row_labels is None else list(matrix.row_labels),
            cols=None if matrix.col_labels is None else list(matrix.col_labels),
            notes="\n".join(document.notes),
        )

    return read
