"""Cell Ranger's HDF5: one CSC matrix of genes × cells, or in version 2 one for each genome."""

from collections.abc import Collection, Sequence

import h5py

from drcli.formats.hdf5 import arrays
from drcli.formats.hdf5.files import Node
from drcli.formats.hdf5.plain import Hdf5
from drcli.formats.source import Source
from drcli.tensor import Labels

AXES = ("genes", "cells")
_LABEL_NAMES = ("barcodes", "features", "genes", "gene_names")


def matrix_keys(file: Node) -> list[str]:
    groups = [key for key in file if isinstance(file.get(key, getlink=True), h5py.HardLink)]
    return [key for key in groups if f"{key}/barcodes" in file and f"{key}/indptr" in file]


class TenX(Hdf5):
    def __init__(self, source: Source, file: Node) -> None:
        super().__init__(source, file)
        self._matrices = [key for key in matrix_keys(file) if key in self.entries]
        self.main_key = self._matrices[0] if len(self._matrices) == 1 else None

    def axes(self, key: str) -> Sequence[str]:
        return AXES if key in self._matrices else ()

    def labels(self, key: str, axis: int, length: int) -> Labels:
        if key not in self._matrices:
            return None
        group = self.file[key]
        node = group["barcodes"] if axis else group.get("features/id", group.get("genes"))
        return arrays.labels(node, length, self.source.name)

    def label_keys(self) -> Collection[str]:
        starts = tuple(f"{key}/{name}" for key in self._matrices for name in _LABEL_NAMES)
        return [key for key in self.entries if key.startswith(starts)]
