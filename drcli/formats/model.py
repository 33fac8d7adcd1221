"""The model file: an npz that NumPy loads without pickle. docs/sgd.md lists its keys.

Both functions speak of a model by the fields of `drcli.Model`.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from drcli.binding.training import LOSSES
from drcli.errors import InputError
from drcli.formats import npz
from drcli.formats.output import Output
from drcli.formats.samples import Role, Schema
from drcli.formats.source import Location, open_source
from drcli.training.encoding import Categorical, Encoding, Numeric
from drcli.training.losses import REGRESSION_LOSSES

FORMAT_VERSION = 2
_SAVED = ("coef", "intercept", "loss", "classes", "l2", "l1", "fit_intercept", "class_names")
_ROLE_KEYS: dict[Role, str] = {
    "labels": "label_column",
    "weights": "weights_column",
    "offset": "offset_column",
}


def write(fields: Mapping[str, Any], output: Output) -> None:
    schema: Schema = fields["schema"]
    saved = {"format_version": FORMAT_VERSION, **{key: fields[key] for key in _SAVED}}
    saved["standardized"] = np.array(fields["standardized"], str)
    saved |= {"feature_names": schema.feature_names, "index_base": schema.index_base}
    saved |= {_ROLE_KEYS[role]: column for role, column in schema.roles.items()}
    if schema.encoding:
        table = {"named": bool(schema.names), "layout": schema.layout, **asdict(schema.encoding)}
        saved["encoding"] = json.dumps(table)
    arrays = {key: np.asarray(value) for key, value in saved.items() if value is not None}
    with output.open(seekable=True) as stream:
        npz.write_arrays(arrays, stream)


def read(location: Location) -> dict[str, Any]:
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
        return _fields({key: archive.load(key) for key in archive.entries})
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{source.name} is a damaged model ({cause}); train it again") from None


def _fields(arrays: Mapping[str, Any]) -> dict[str, Any]:
    coef, intercept = (arrays[key].astype(np.float64) for key in ("coef", "intercept"))
    loss = str(arrays["loss"].item())
    if coef.ndim != 2 or not coef.size or intercept.shape != coef.shape[:1]:
        raise ValueError("coef and intercept do not fit together")
    if not (np.isfinite(coef).all() and np.isfinite(intercept).all()):
        raise ValueError("its weights are not all finite")
    if loss not in LOSSES:
        raise ValueError(f"its loss is {loss!r}")
    classes = None if loss in REGRESSION_LOSSES else arrays["classes"]
    for listed in (classes, arrays.get("class_names")):
        if listed is not None and listed.shape != (max(len(coef), 2),):
            raise ValueError("classes and coef do not fit together")
    scalars = {"l2": float, "l1": float, "fit_intercept": bool}
    return {
        "coef": coef,
        "intercept": intercept,
        "loss": loss,
        "classes": classes,
        "class_names": arrays.get("class_names"),
        "standardized": tuple(map(str, arrays.get("standardized", ()))),
        "schema": _schema(arrays, coef.shape[1]),
        **{key: kind(arrays[key].item()) for key, kind in scalars.items() if key in arrays},
    }


def _schema(arrays: Mapping[str, Any], features: int) -> Schema:
    roles = {role: str(arrays[key].item()) for role, key in _ROLE_KEYS.items() if key in arrays}
    if "encoding" in arrays:
        table = json.loads(arrays["encoding"].item())
        encoding = Encoding(
            [_numeric(column) for column in table["numeric"]],
            [
                Categorical(str(column["name"]), _texts(column["levels"]), bool(column["pooled"]))
                for column in table["categorical"]
            ],
        )
        if encoding.width != features:
            raise ValueError("encoding and coef do not fit together")
        names = encoding.names if table["named"] else None
        return Schema(features, names, encoding, _texts(table["layout"]), roles)
    stored = arrays.get("feature_names")
    if stored is not None and stored.shape != (features,):
        raise ValueError("feature_names and coef do not fit together")
    base = int(arrays["index_base"].item()) if "index_base" in arrays else None
    names = None if stored is None else stored.astype(str).tolist()
    return Schema(features, names, roles=roles, index_base=base)


def _numeric(column: Mapping[str, Any]) -> Numeric:
    fill = None if column["fill"] is None else float(column["fill"])
    if not math.isfinite(fill or 0):
        raise ValueError("its encoding is not all finite")
    return Numeric(str(column["name"]), fill, bool(column["flagged"]), _texts(column["marks"]))


def _texts(items: Any) -> list[str]:
    return [str(item) for item in items]
