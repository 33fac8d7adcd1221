"""Cell Ranger's folder: matrix.mtx of genes × cells, with barcodes.tsv and features.tsv."""

import re
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from drcli.errors import InputError
from drcli.formats import convert
from drcli.formats.document import Document, Replacement
from drcli.formats.hdf5 import arrays, tenx
from drcli.formats.hdf5.files import open_to_write
from drcli.formats.mtx import reader
from drcli.formats.source import Location, Source, member, open_source
from drcli.selection import Selection
from drcli.tensor import Tensor


def read(source: Source, selection: Selection) -> Document:
    assert source.folder
    document = reader.read(source, selection)
    (matrix,) = document.tensors
    features = _read_lines(member(source.folder, "features.tsv", "genes.tsv"), matrix.shape[0])
    barcodes = _read_lines(member(source.folder, "barcodes.tsv"), matrix.shape[1])
    ids, cells = [fields[0] for fields in features], [fields[0] for fields in barcodes]

    def rewrite(replacement: Replacement, stream: BinaryIO) -> list[str]:
        """As Cell Ranger's HDF5, which holds the same in one file."""
        values = convert.to_sparse(replacement.values[0]).tocsc()
        # An older genes.tsv has no types, and perhaps no names.
        names = [fields[1] if len(fields) > 1 else fields[0] for fields in features]
        types = [fields[2] if len(fields) > 2 else "Gene Expression" for fields in features]
        columns = {
            "barcodes": cells,
            "features/id": ids,
            "features/name": names,
            "features/feature_type": types,
            "features/genome": [""] * len(ids),
        }
        with open_to_write(stream) as file:
            group = file.create_group("matrix")
            arrays.write_sparse_parts(group, values)
            group["shape"] = np.array(values.shape, np.int32)
            for name, texts in columns.items():
                arrays.write_padded_texts(group, name, texts)
        return []

    tensor = Tensor(matrix.values, None, tenx.AXES, (ids, cells))
    return replace(
        document, name=str(source.folder), format="10x", tensors=[tensor], rewrite=rewrite
    )


def _read_lines(path: Path, count: int) -> list[list[str]]:
    """Each line's fields."""
    source = open_source(Location(str(path))).as_utf8()
    text = convert.text_of(source.read_bytes()).removeprefix("\ufeff")
    lines = [line for line in re.split("[\r\n]", text) if line.strip('\t ,;"')]
    if len(lines) != count:
        raise InputError(
            f"{path} has {len(lines):,} lines, and the matrix needs {count:,}; "
            "keep the files of one run together, without a header"
        )
    delimiter = "\t" if "\t" in text else "[,;]"  # as a spreadsheet saves it
    return [[field.strip('" ') for field in re.split(delimiter, line)] for line in lines]
