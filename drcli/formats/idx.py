"""IDX, the format of MNIST: a type code, the lengths of the axes, then big-endian values."""

import math

import numpy as np

from drcli.errors import InputError
from drcli.formats.document import Document
from drcli.formats.room import Load, require_room
from drcli.formats.source import Source
from drcli.selection import Selection
from drcli.tensor import Tensor

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read(source: Source, selection: Selection) -> Document:
    """Each image becomes one row."""
    head = source.head()
    dtype, offset = np.dtype(_TYPES[head[2]]), 4 + 4 * head[3]
    if len(head) < offset:
        raise InputError(f"{source.name} is cut short within its header; copy or save it again")
    count, *rest = np.frombuffer(head[4:offset], ">u4").tolist()
    shape = (count, math.prod(rest)) if rest else (count,)
    if not math.prod(shape):
        raise InputError(f"{source.name} holds no values; check the step that made it")
    size = math.prod(shape) * dtype.itemsize
    if (surplus := source.size - offset - size) > 0:
        raise InputError(
            f"{source.name} has {surplus:,} bytes more than its header promises; save it again"
        )
    if not surplus:  # or else reading says that it is cut short
        require_room(source.name, Load("idx", shape, None, dtype.itemsize), size)
    return Document(source.name, "idx", [Tensor(source.read_array(offset, dtype, shape))])
