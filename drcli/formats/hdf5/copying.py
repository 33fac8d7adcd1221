"""Copy an HDF5 file object by object into a new one, so that no replaced value lingers."""

import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from drcli.formats.hdf5 import arrays, encoding
from drcli.formats.hdf5.files import Node, address, is_ordered, walk

# Given the new parent, the name and the old object, make the object that takes its place.
Maker = Callable[[Node, str, Node], Node]
# What a replaced array's attributes said of its old values, or of how they were stored.
_STALE = (*encoding.ATTRIBUTES, "actual_range", "MATLAB_int_decode")


def copy_file(
    old: Node,
    new: Node,
    makers: Mapping[str, Maker],
    wanted: Callable[[str], bool],
    folder: Path | None = None,
) -> None:
    """What a maker leaves out of its object, attributes and members alike, is copied into it.

    `folder` is where the new file will be, if that is known.
    """
    makers_at = {address(old[path]): maker for path, maker in makers.items()}
    homes = {address(old): "/"}  # the path to which each old object was copied
    _copy_attributes(old, new)
    for path, node, link in walk(old):
        if not wanted(path):
            continue
        if new.get(path, getlink=True) is not None:  # a part of what a maker made
            _copy_attributes(node, new[path], _STALE)
            continue
        group, _, name = path.rpartition("/")
        parent = new[group or "/"]
        if node is None:
            parent[name] = _moved_link(link, old, folder)
        elif (place := address(node)) in homes:
            parent[name] = new[homes[place]]
        else:
            homes[place] = path
            made = makers_at.get(place, _copy_object)(parent, name, node)
            _copy_attributes(node, made, _STALE if place in makers_at else ())
    for path in homes.values():
        _mend_references(old[path], new[path], homes)


def _moved_link(link: Any, old: Node, folder: Path | None) -> Any:
    """A link to another file counts from the folder of the file that has it."""
    if not isinstance(link, h5py.ExternalLink) or os.path.isabs(link.filename):
        return link
    home = Path(old.filename).parent.resolve()
    if home == folder or not (target := home / link.filename).exists():
        return link
    return h5py.ExternalLink(os.path.relpath(target, folder) if folder else target, link.path)


def _copy_object(parent: Node, name: str, node: Node) -> Node:
    if isinstance(node, h5py.Group):
        return parent.create_group(name, track_order=is_ordered(node))
    if isinstance(node, h5py.Dataset):
        # Values in other files would be read as zeros from any other folder.
        if (node.is_virtual or node.external) and arrays.missing_source(node) is None:
            return arrays.write_dense(parent, name, node, like=node)
        fill = node.id.get_create_plist().fill_value_defined()
        if fill == h5py.h5d.FILL_VALUE_USER_DEFINED and _has_variable_length(node):
            return _copy_by_value(parent, name, node)
    parent.copy(node, parent, name)  # chunks go across as they are, whatever their filter
    return parent[name]


def _has_variable_length(dataset: Node) -> bool:
    return arrays.describe(dataset).kind in "UOV" and dataset.dtype.hasobject


def _copy_by_value(parent: Node, name: str, old: Node) -> Node:
    """HDF5's own copy leaves such a fill value pointing into the old file (HDFGroup/hdf5#3335)."""
    properties = old.id.get_create_plist()
    properties.set_obj_track_times(False)
    kind, space = old.id.get_type().copy(), old.id.get_space()
    new = parent[name] = h5py.Dataset(h5py.h5d.create(parent.id, None, kind, space, properties))
    if old.chunks:  # what was never written cannot be read from a file that is open only to read
        corners: list[tuple[int, ...]] = []
        old.id.chunk_iter(lambda chunk: corners.append(chunk.chunk_offset))
        for corner in corners:
            block = tuple(slice(at, at + n) for at, n in zip(corner, old.chunks, strict=True))
            new[block] = old[block]
    elif old.id.get_storage_size():
        new[()] = old[()]
    return new


def _copy_attributes(old: Node, new: Node, left_out: Collection[str] = ()) -> None:
    """Those that `new` lacks. References come later, once their objects have places."""
    for name in old.attrs:
        if name in new.attrs or name in left_out:
            continue
        attribute = old.attrs.get_id(name)
        if attribute.dtype.hasobject:
            if not _has_references(attribute):
                new.attrs.create(name, old.attrs[name], dtype=attribute.dtype)
            continue
        # Byte for byte: MATLAB and PyTables mind how a string is padded.
        kind = attribute.get_type().copy()
        copy = h5py.h5a.create(new.id, attribute.name, kind, attribute.get_space())
        if attribute.shape is not None:
            raw = np.empty(attribute.shape, f"V{kind.get_size()}")
            attribute.read(raw, mtype=kind)
            copy.write(raw, mtype=kind)


def _has_references(typed: Any) -> bool:
    return bool(typed.get_type().detect_class(h5py.h5t.REFERENCE))


def _mend_references(old: Node, new: Node, homes: Mapping[int, str]) -> None:
    """References are addresses, and the objects have moved: MATLAB's cells, dimension scales."""
    for name in old.attrs:
        if _has_references(attribute := old.attrs.get_id(name)):
            value = _moved(old.attrs[name], old.file, new.file, homes)
            if name == "REFERENCE_LIST":  # a scale lists its datasets, and some may be left out
                value = value[[bool(reference) for reference, _ in value]]
            new.attrs.create(name, value, dtype=attribute.dtype)
    if isinstance(old, h5py.Dataset) and old.size and _has_references(old.id):
        new[()] = _moved(old[()], old.file, new.file, homes)


def _moved(value: Any, old: Node, new: Node, homes: Mapping[int, str]) -> Any:
    """`value`, with each reference into the old file made to point into the new one."""
    if isinstance(value, np.ndarray | np.void) and value.dtype.hasobject:
        array = np.array(value)
        for place in array.dtype.names or np.ndindex(array.shape):
            array[place] = _moved(array[place], old, new, homes)
        return array
    if not isinstance(value, h5py.Reference) or not value:
        return value
    home = homes.get(address(old[value]))
    if home is None:
        return type(value)()
    if isinstance(value, h5py.RegionReference):
        region = h5py.h5r.get_region(value, old.id)
        return h5py.h5r.create(new.id, home.encode(), h5py.h5r.DATASET_REGION, region)
    return new[home].ref
