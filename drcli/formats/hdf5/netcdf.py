"""netCDF-4: HDF5 whose dimension scales name and label the axes.

xarray makes new files and reads times. A file is rewritten as any HDF5 file is, since a trip
through xarray would change the variables that were not chosen.
"""

import re
from collections.abc import Collection, Sequence
from fractions import Fraction
from importlib import import_module
from typing import Any, BinaryIO

import h5py
import numpy as np

from drcli.errors import InputError
from drcli.formats import convert
from drcli.formats.archive import Entry
from drcli.formats.hdf5 import arrays
from drcli.formats.hdf5.encoding import ValueAttributes
from drcli.formats.hdf5.files import Node, guarded, text_attribute
from drcli.formats.hdf5.plain import Hdf5
from drcli.labels import readable
from drcli.resources import require_memory
from drcli.tensor import Labels, Tensor

# Attributes that name other variables, which describe a variable and are no data.
_DESCRIBED_BY = ("coordinates", "bounds", "climatology", "grid_mapping")
# What the library reads where nothing was written. Bytes have no such value to spare.
_DEFAULT_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}


class NetCdf(Hdf5):
    format = "netcdf"

    def describe(self, path: str, node: Node) -> Entry | None:
        entry = super().describe(path, node)
        return Entry(entry.shape, "O") if entry and _is_bare_dimension(node) else entry

    def encoding(self, key: str) -> ValueAttributes | None:
        node = self.file[key]
        if not isinstance(node, h5py.Dataset) or self.entries[key].kind not in "iuf":
            return None
        return ValueAttributes(node, self.full_name(key), _DEFAULT_FILLS.get(node.dtype.str[1:]))

    def axes(self, key: str) -> Sequence[str]:
        scales = (self.scale(key, axis) for axis in range(len(self.entries[key].shape)))
        return ["" if scale is None else scale.name.rpartition("/")[2] for scale in scales]

    def labels(self, key: str, axis: int, length: int) -> Labels:
        scale = self.scale(key, axis)
        if scale is None or _is_bare_dimension(scale) or len(scale) < length:
            return None
        # A variable may stop short of the end of an unlimited dimension.
        if scale.ndim == 2 and scale.dtype == "S1":  # text, as the classic model stores it
            return [convert.text_of(b"".join(chars)).rstrip() for chars in scale[:length]]
        if " since " in text_attribute(scale, "units"):
            return _times(scale)[:length]
        labels = arrays.labels(scale, len(scale), self.source.name)
        return labels[:length] if labels and len(labels) > length else labels

    def label_keys(self) -> Collection[str]:
        with self._reading():
            nodes = {key: self.file[key] for key in self.entries}
            keys = {key for key, node in nodes.items() if "_Netcdf4Dimid" in node.attrs}
            keys = {key for key in keys if nodes[key].is_scale}
            for key, node in nodes.items():
                names = " ".join(text_attribute(node, name) for name in _DESCRIBED_BY).split()
                folder = key[: key.rfind("/") + 1]
                keys.update(start + name.strip(":/") for name in names for start in (folder, ""))
        return {*super().label_keys(), *keys.intersection(nodes)}


def is_netcdf(file: Node) -> bool:
    """Files from before version 4.4.1 of the library do not say so themselves."""
    members = (
        file.get(key) for key in file if file.get(key, getclass=True, getlink=True) is h5py.HardLink
    )
    return "_NCProperties" in file.attrs or any("_Netcdf4Dimid" in node.attrs for node in members)


def _is_bare_dimension(node: Node) -> bool:
    return text_attribute(node, "NAME").startswith("This is a netCDF dimension but not")


def _times(scale: Node) -> list[str]:
    """As dates, or as the stored numbers if xarray cannot tell what they are."""
    attributes = {name: text_attribute(scale, name) for name in ("units", "calendar")}
    stated = {name: text for name, text in attributes.items() if text}
    xarray = _library("xarray")
    try:
        dataset = xarray.decode_cf(xarray.Dataset(coords={"time": ("time", scale[()], stated)}))
    except (ValueError, OverflowError, ImportError):
        return [str(number).removesuffix(".0") for number in scale[()]]
    return [str(time).removesuffix(" 00:00:00") for time in dataset.indexes["time"]]


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise InputError(f"netCDF needs {name}; run: pip install xarray h5netcdf") from None


def write(tensors: Sequence[Tensor], step: Fraction, stream: BinaryIO) -> list[str]:
    xarray = _library("xarray")
    _library("h5netcdf")
    dimensions: dict[str, tuple[int, list[str] | None]] = {}
    variables = {}
    for tensor in tensors:
        names: list[str] = []
        for axis, length, labels in zip(tensor.axes, tensor.shape, tensor.labels, strict=True):
            own = length, None if labels is None else [readable(label) for label in labels]
            name = _valid_name(axis)
            # Variables share a dimension only if it is the same in both.
            while name in names or name in variables or dimensions.setdefault(name, own) != own:
                name += "_"
            names.append(name)
        name = _valid_name(tensor.key or "matrix")
        while name in dimensions or name in variables:
            name += "_"
        values = convert.to_dense(tensor.values)
        require_memory(values.nbytes, "writing netCDF", "write h5, or run the job with more memory")
        variables[name] = names, convert.sparse_data(values)
    coords = {name: _coordinate(labels) for name, (_, labels) in dimensions.items() if labels}
    with guarded(stream) as target:
        xarray.Dataset(variables, coords).to_netcdf(target, engine="h5netcdf")
    return []


def _valid_name(name: str) -> str:
    return re.sub(r"[^\w.@+-]", "_", readable(name).removeprefix("data/")).lstrip(".@+-") or "axis"


def _coordinate(labels: list[str]) -> Any:
    whole = arrays.as_whole_numbers(labels)
    if whole is not None:
        return whole
    return np.array([label.replace("\0", "") for label in labels], object)
