from types import SimpleNamespace

import numpy as np
import pytest

from drcli.arrays import Coordinates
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
        (matrix,) = document.tensors
        values = matrix.values
        is_long = isinstance(values, Coordinates)
        return SimpleNamespace(
            document=document,
            matrix=matrix,
            is_long=is_long,
            shape=values.shape,
            data=np.asarray(values.data if is_long else values).tolist(),
            rows=None if matrix.labels[0] is None else list(matrix.labels[0]),
            cols=None if matrix.labels[1] is None else list(matrix.labels[1]),
            notes="\n".join(document.notes),
        )

    return read
