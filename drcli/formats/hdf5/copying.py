"""Copy an HDF5 file object by object into a new one, so that no replaced value lingers."""

from collections.abc import Callable, Mapping
from typing import Any

import h5py
import numpy as np

from drcli.formats.hdf5.files import Node, address, walk

# Given the new parent, the name and the old object, make the object that takes its place.
Maker = Callable[[Node, str, Node], Node]


def copy_file(
    old: Node, new: Node, makers: Mapping[str, Maker], wanted: Callable[[str], bool]
) -> None:
    """What a maker leaves out of its object, attributes and members alike, is copied into it."""
    makers_at = {address(old[path]): maker for path, maker in makers.items()}
    homes, moves = {address(old): "/"}, {"/": "/"}
    copy_attributes(old, new)
    for path, node, link in walk(old):
        if not wanted(path) or new.get(path, getlink=True) is not None:
            continue
        folder, _, name = path.rpartition("/")
        parent = new[folder or "/"]
        if node is None:
            parent[name] = link
        elif (place := address(node)) in homes:
            parent[name] = new[homes[place]]
        else:
            made = makers_at.get(place, _copy_object)(parent, name, node)
            copy_attributes(node, made)
            homes[place], moves[path] = made.name, made.name
    for path, home in moves.items():
        _mend_references(old[path], new[home], homes)


def _copy_object(parent: Node, name: str, node: Node) -> Node:
    if isinstance(node, h5py.Group):
        ordered = bool(node.id.get_create_plist().get_link_creation_order())
        return parent.create_group(name, track_order=ordered)
    parent.copy(node, parent, name)  # chunks go across as they are, whatever their filter
    return parent[name]


def copy_attributes(old: Node, new: Node) -> None:
    for name in old.attrs:
        if name in new.attrs:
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
