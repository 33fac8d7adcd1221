"""The model file: an npz that NumPy loads without pickle."""

from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from drcli.arrays import Array
from drcli.errors import InputError
from drcli.formats import npz
from drcli.formats.samples import Schema
from drcli.formats.source import Location, open_source

FORMAT_VERSION = 1
_LOSSES = ("squared", "logistic", "hinge", "softmax")


@dataclass(frozen=True)
class StoredModel:
    coef: Array
    intercept: Array
    loss: str
    classes: Array | None
    schema: Schema
    l2: float = 0.0
    l1: float = 0.0
    fit_intercept: bool = True
    class_names: Array | None = None  # numeric classes as a text file spelled them


def write(model: StoredModel, stream: BinaryIO) -> None:
    fields = {"format_version": FORMAT_VERSION, **vars(model), **vars(model.schema)}
    del fields["schema"], fields["features"]
    npz.write_arrays({k: np.asarray(v) for k, v in fields.items() if v is not None}, stream)


def read(location: Location) -> StoredModel:
    source = open_source(location)
    archive = npz.Npz(source) if source.head().startswith(b"PK") else None
    if archive is None or not {"format_version", "coef", "intercept"} <= archive.entries.keys():
        raise InputError(f"{source.name} is not a model; give a file that drcli sgd wrote")
    try:
        version = int(np.asarray(archive.load("format_version")).item())
        if version > FORMAT_VERSION:
            raise InputError(
                f"{source.name} has format_version {version}, from a later drcli; upgrade drcli"
            )
        return _from_arrays({key: archive.load(key) for key in archive.entries})
    except InputError:
        raise
    except (ValueError, TypeError, KeyError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{source.name} is a damaged model ({cause}); train it again") from None


def _from_arrays(arrays: dict[str, Any]) -> StoredModel:
    def scalar(key: str, kind: type, default: Any = None) -> Any:
        return kind(arrays[key].item()) if key in arrays else default

    coef, intercept = (arrays[key].astype(np.float64) for key in ("coef", "intercept"))
    loss, names = str(arrays["loss"].item()), arrays.get("feature_names")
    if coef.ndim != 2 or not coef.size or intercept.shape != coef.shape[:1]:
        raise ValueError("coef and intercept do not fit together")
    if not (np.isfinite(coef).all() and np.isfinite(intercept).all()):
        raise ValueError("its weights are not all finite")
    if loss not in _LOSSES:
        raise ValueError(f"its loss is {loss!r}")
    if names is not None and names.shape != coef.shape[1:]:
        raise ValueError("feature_names and coef do not fit together")
    classes = None if loss == "squared" else arrays["classes"]
    for listed in (classes, arrays.get("class_names")):
        if listed is not None and listed.shape != (max(len(coef), 2),):
            raise ValueError("classes and coef do not fit together")
    schema = Schema(
        coef.shape[1],
        None if names is None else names.astype(str).tolist(),
        scalar("label_column", str),
        scalar("index_base", int),
    )
    settings = (
        scalar("l2", float, 0.0),
        scalar("l1", float, 0.0),
        scalar("fit_intercept", bool, True),
    )
    return StoredModel(coef, intercept, loss, classes, schema, *settings, arrays.get("class_names"))
