"""Samples and their labels, from whichever files hold them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from drcli.arrays import Array, Coordinates, Values
from drcli.errors import InputError
from drcli.formats import convert, reading, registry
from drcli.formats.container import Container
from drcli.formats.dataset_views import ByRows, Columns
from drcli.formats.document import Selection
from drcli.formats.samples import Dataset, Request, Role, Schema
from drcli.formats.source import Location, Source, open_source
from drcli.formats.stored import StoredArray
from drcli.formats.stored_sparse import StoredSparse
from drcli.resources import require_memory
from drcli.tensor import Tensor

_FEATURE_KEYS = {
    "train": ("x_train", "train_x", "x"),
    "test": ("x_test", "test_x", "x"),
}


def read(request: Request) -> Dataset:
    source = open_source(request.data)
    format = registry.recognise(source)
    if format.is_table:
        from drcli.formats import dataset_tables

        found = dataset_tables.read(source, request)
    else:
        found = _read_arrays(source, format, request)
    if request.labels is not None:
        count = (found.matrix.values.shape or (0,))[0]
        labels, texts = _read_labels(request.labels, request.role, count)
        name = _name(request.labels.name, request.labels.key)
        found = replace(found, labels=labels, label_texts=texts, labels_name=name)
    if request.labelled and found.labels is None:
        option = "--labels" if request.role == "train" else "--test-labels"
        raise InputError(f"{found.name} has no labels; give them with {option} FILE[::KEY]")
    return found


def read_own_test(training: Dataset) -> Dataset | None:
    """The `X_test` and `y_test` that lie beside an `X_train`."""
    container = training.container
    key = container and _find(container, _FEATURE_KEYS["test"][:-1])
    if not container or not key or not _label_key(container, key):
        return None
    return _from_container(container, Request(Location(container.source.name, key), "test"))


def _read_arrays(source: Source, format: registry.Format, request: Request) -> Dataset:
    container = reading.open_container(source)
    given = {"--index": request.index, "--columns": request.columns}
    if not container and request.role == "train":
        given["--label-column"] = request.label_column
    for option, value in given.items():
        if value is not None and request.role == "train":
            raise InputError(
                f"{option} is for tables and {source.name} is {format.name}; leave it out"
            )
    if container:
        found = _from_container(container, request)
    elif format.name == "svmlight" and request.data.key is None:
        found = _from_svmlight(source, request)
    else:
        document = reading.read_source(source, Selection(key=request.data.key, stored=True))
        found = Dataset(source.name, _as_rows(document.tensors[0]), notes=document.notes)
    return _in_training_order(found, request.like)


def _from_container(container: Container, request: Request) -> Dataset:
    file = container.source.name
    key = request.data.key or container.main_key or _find(container, _FEATURE_KEYS[request.role])
    key = container.choose(None)[0] if key is None else container.find(key)
    has_test = key.lower() in _FEATURE_KEYS["train"][:-1]
    found = Dataset(_name(file, key), _as_rows(container.matrix(key, stored=True)))
    found = replace(found, container=container if has_test else None)
    if not request.labelled or request.labels is not None:
        return found
    column = request.label_column
    label_key = _label_key(container, key) if column is None else container.find(column)
    if label_key is None:
        return found
    return replace(found, labels=container.load(label_key), labels_name=_name(file, label_key))


def _from_svmlight(source: Source, request: Request) -> Dataset:
    from drcli.formats import svmlight

    like = request.like
    found = svmlight.read_labelled(source, like.index_base if like else None, request.threads)
    features, notes = found.features, []
    count, width = features.shape
    if like and like.index_base is None and width < like.features:
        notes.append(f"the features of {source.name} were taken to count from {found.index_base}")
    # A feature that training never met has weight zero, so scoring can do without it.
    if like and like.index_base is not None and request.role == "test" and width > like.features:
        notes.append(f"{source.name} has features that training never met; they count for nothing")
        features = features[:, : like.features]
    elif like and width < like.features:
        features.resize(count, like.features)
    return Dataset(
        source.name,
        Tensor(features),
        found.labels,
        source.name,
        index_base=found.index_base,
        notes=notes,
    )


def _in_training_order(found: Dataset, like: Schema | None) -> Dataset:
    """Match the columns by name, where both the model and the data have names."""
    names, wanted = found.matrix.labels[1], like and like.feature_names
    if names is None or not wanted or list(names) == list(wanted):
        return found
    position = {name: number for number, name in enumerate(names)}
    for name in wanted:
        if name not in position:
            raise InputError(f"{found.name} has no feature {name!r}; the model needs it")
    if len(position) < len(names) or len(set(wanted)) < len(wanted):
        raise InputError(f"{found.name} repeats feature names; put them in the training order")
    values: Any = convert.storable(found.matrix.values)
    columns = [position[name] for name in wanted]
    if isinstance(values, StoredArray):
        chosen: Values = Columns(values, columns)
    elif convert.is_dense(values):
        require_memory(values.nbytes, f"putting the features of {found.name} in order")
        chosen = values.take(columns, axis=1)
    else:
        require_memory(32 * values.nnz, f"putting the features of {found.name} in order")
        chosen = convert.to_sparse(values).tocsr()[:, columns]
    return replace(found, matrix=replace(found.matrix, values=chosen, labels=(None, wanted)))


def _read_labels(location: Location, role: Role, count: int) -> tuple[Values, Array | None]:
    source = open_source(location)
    if registry.recognise(source).is_table:
        from drcli.formats import dataset_tables

        return dataset_tables.read_labels(source, location.key, count)
    if container := reading.open_container(source):
        usual = [key.replace("x", "y") for key in _FEATURE_KEYS[role]]
        key = location.key or _find(container, [*usual, "labels"]) or container.choose(None)[0]
        return container.read(key), None
    document = reading.read_source(source, Selection(key=location.key))
    return convert.storable(document.tensors[0].values), None


def _as_rows(matrix: Tensor) -> Tensor:
    values = matrix.values
    if isinstance(values, Coordinates):
        values = convert.to_sparse(values)
    elif isinstance(values, StoredArray):
        values = ByRows(values) if values.fortran_order and values.ndim > 1 else values
    elif isinstance(values, StoredSparse):
        values = values.load()
    elif len(values.shape) > 2 and values.size:
        values = values.reshape(values.shape[0], -1)
    return replace(matrix, values=values)


def _find(container: Container, names: Sequence[str]) -> str | None:
    keys = {key.lower(): key for key in container.entries}
    return next((keys[name] for name in names if name in keys), None)


def _label_key(container: Container, key: str) -> str | None:
    """`y_train` goes with `X_train`, and so on."""
    folder, slash, name = key.lower().rpartition("/")
    words = ["y" if word == "x" else word for word in name.split("_")]
    partners = ["_".join(words)] if "y" in words and name != "y" else []
    if name == "x" or not partners:
        partners += ["y", "labels"]
    found = _find(container, [folder + slash + partner for partner in partners])
    return None if found == key else found


def _name(file: str, key: str | None) -> str:
    return file if key is None else f"{file}::{key}"
