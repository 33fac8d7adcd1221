"""Samples with their labels, weights and offsets, from whichever files hold them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from drcli.arrays import Coordinates
from drcli.errors import InputError
from drcli.formats import convert, reading, registry
from drcli.formats.archive import Archive
from drcli.formats.dataset_views import ByRows, Columns
from drcli.formats.samples import Dataset, Request, Role, Schema
from drcli.formats.source import Location, Source, open_source
from drcli.formats.stored import StoredArray
from drcli.formats.stored_sparse import StoredSparse
from drcli.labels import find_labels
from drcli.resources import require_memory
from drcli.selection import Selection
from drcli.tensor import Tensor

_TRAINING_KEYS, _TEST_KEYS = ("x_train", "train_x"), ("x_test", "test_x")
_TABLE_OPTIONS = ("index", "columns", "header", "rows", "delimiter", "decimal")


def read(location: Location, request: Request) -> Dataset:
    source = open_source(location, request.threads)
    request = replace(request, selection=replace(request.selection, key=location.key))
    if registry.recognise(source).is_table:
        from drcli.formats import dataset_tables

        found, request = dataset_tables.read(source, location, request)
    else:
        found = _read_arrays(source, request)
    return _with_files(found, request)


def read_own_test(training: Dataset, request: Request) -> Dataset | None:
    """The `X_test` and `y_test` that lie beside an `X_train`."""
    archive = training.archive
    key = archive and _find(archive, _TEST_KEYS)
    if not archive or not key or not _label_key(archive, key):
        return None
    columns = dict(request.columns)
    columns.pop("labels", None)
    request = replace(request, selection=Selection(key), columns=columns)
    return _with_files(_from_archive(archive, request), request)


def _with_files(found: Dataset, request: Request) -> Dataset:
    files = request.files.items()
    values = {role: _read_values(location, role, request, found) for role, location in files}
    sources = {role: _name(location.name, location.key) for role, location in files}
    return replace(found, sources={**found.sources, **sources}).completed(request, values)


def _read_arrays(source: Source, request: Request) -> Dataset:
    format, archive = registry.recognise(source), registry.open_archive(source)
    given = {name: getattr(request.selection, name) for name in _TABLE_OPTIONS}
    given["categorical"] = request.categorical
    if not archive:
        given["label-column"] = request.columns.get("labels")
    for option, value in given.items():
        if value is not None and request.purpose in ("train", "partition"):
            raise InputError(
                f"--{option} is for tables and {source.name} is {format.name}; leave it out"
            )
    if request.like:
        request.like.require_plain(source.name)
    if archive:
        return _from_archive(archive, request)
    for role, name in request.columns.items():
        if role == "weights" or (role == "offset" and not request.drops_offset):
            raise InputError(f"--{role} {name}: no such file, and {source.name} has no columns")
    if format.name == "svmlight" and request.selection.key is None:
        return _from_svmlight(source, request)
    document = reading.read_source(source, Selection(key=request.selection.key, stored=True))
    return replace(_dataset(source.name, document.tensors[0], request.like), notes=document.notes)


def _from_archive(archive: Archive, request: Request) -> Dataset:
    file = archive.source.name
    key = request.selection.key or archive.main_key or _find(archive, _usual_keys(request))
    key = archive.choose(None)[0] if key is None else archive.find(key)
    found = _dataset(_name(file, key), archive.open(key, stored=True), request.like)
    keys: dict[Role, str] = {}
    for role in request.roles:
        if role in request.columns and not (role == "offset" and request.drops_offset):
            keys[role] = archive.find(request.columns[role])
        elif role == "labels" and role in request.open_roles:
            if own := _label_key(archive, key):
                keys[role] = own
        elif role in request.open_roles and request.like:
            own = request.like.roles.get(role, "")
            if own in archive.entries and found.count in archive.entries[own].shape:
                keys[role] = own
    remembered: dict[Role, str] = {role: own for role, own in keys.items() if role != "labels"}
    return replace(
        found,
        schema=replace(found.schema, roles=remembered),
        values={role: archive.load(own) for role, own in keys.items()},
        sources={role: _name(file, own) for role, own in keys.items()},
        archive=archive if key.lower() in _TRAINING_KEYS else None,
    )


def _from_svmlight(source: Source, request: Request) -> Dataset:
    from drcli.formats import svmlight

    like = request.like
    found = svmlight.read_labelled(source, like.index_base if like else None, request.threads)
    x, notes = found.features, []
    count, width = x.shape
    if like and like.index_base is None and width < like.features:
        notes.append(f"the features of {source.name} were taken to count from {found.index_base}")
    # A feature that training never met has weight zero, so scoring can do without it.
    scoring = request.purpose != "train"
    if like and like.index_base is not None and scoring and width > like.features:
        notes.append(f"{source.name} has features that training never met; they count for nothing")
        x = x[:, : like.features]
    elif like and width < like.features:
        x.resize(count, like.features)
    values: dict[Role, Any] = {} if found.labels is None else {"labels": found.labels}
    schema = Schema(x.shape[1], index_base=found.index_base)
    return Dataset(source.name, x, count, schema, values, notes=notes)


def _dataset(name: str, tensor: Tensor, like: Schema | None) -> Dataset:
    x: Any = tensor.values
    if isinstance(x, Coordinates):
        x = convert.to_sparse(x)
    elif isinstance(x, StoredArray):
        x = ByRows(x) if x.fortran_order and x.ndim > 1 else x
    elif isinstance(x, StoredSparse):
        x = x.load()
    names = tensor.labels[1] if len(tensor.shape) == 2 else None
    if names is not None and like and like.names and list(names) != list(like.names):
        order = find_labels(like.names, names, noun="the model's feature", source=name)
        x, names = _take_columns(convert.storable(x), order.tolist(), name), like.names
    return Dataset(name, x, (x.shape or (0,))[0], Schema(math.prod(x.shape[1:]), names))


def _take_columns(x: Any, columns: list[int], name: str) -> Any:
    if isinstance(x, StoredArray):
        return Columns(x, columns)
    dense = convert.is_dense(x)
    require_memory(x.nbytes if dense else 32 * x.nnz, f"putting the features of {name} in order")
    return x.take(columns, axis=1) if dense else convert.to_sparse(x).tocsr()[:, columns]


def _read_values(location: Location, role: Role, request: Request, data: Dataset) -> Any:
    source = open_source(location)
    if registry.recognise(source).is_table:
        from drcli.formats import dataset_tables

        return dataset_tables.read_values(source, location.key, role, data)
    if archive := registry.open_archive(source):
        usual = [key.replace("x", "y") for key in _usual_keys(request)] if role == "labels" else []
        key = location.key or _find(archive, [*usual, role]) or archive.choose(None)[0]
        return archive.load(archive.find(key))
    document = reading.read_source(source, Selection(key=location.key))
    return convert.storable(document.tensors[0].values)


def _usual_keys(request: Request) -> list[str]:
    return [*(_TEST_KEYS if request.purpose in ("test", "predict") else _TRAINING_KEYS), "x"]


def _find(archive: Archive, names: Sequence[str]) -> str | None:
    keys = {key.lower(): key for key in archive.entries}
    return next((keys[name] for name in names if name in keys), None)


def _label_key(archive: Archive, key: str) -> str | None:
    """`y_train` goes with `X_train`, and so on."""
    folder, slash, name = key.lower().rpartition("/")
    words = ["y" if word == "x" else word for word in name.split("_")]
    partners = ["_".join(words)] if "y" in words and name != "y" else []
    if name == "x" or not partners:
        partners += ["y", "labels"]
    found = _find(archive, [folder + slash + partner for partner in partners])
    return None if found == key else found


def _name(file: str, key: str | None) -> str:
    return file if key is None else f"{file}::{key}"
