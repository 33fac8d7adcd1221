"""What attributes say about a dataset's values: which are missing, and how the rest are packed.

The names are those of the CF conventions (sections 2.5.1 and 8.1) and of OMX.
"""

from contextlib import suppress
from functools import partial
from typing import Any, cast

import numpy as np

from drcli.arrays import Array
from drcli.errors import InputError
from drcli.formats.convert import REAL_KINDS
from drcli.formats.hdf5 import arrays
from drcli.formats.hdf5.files import Node, text_attribute
from drcli.formats.stored import any_entry, elementwise

MARKERS = ("_FillValue", "missing_value", "NA")
_PACKING = ("scale_factor", "add_offset", "_Unsigned")
_RANGES = ("valid_range", "valid_min", "valid_max")
ATTRIBUTES = (*MARKERS, *_PACKING, *_RANGES)


class ValueAttributes:
    """Decodes a dataset's values, and writes new ones with the same cells missing.

    `unwritten` is what the format reads where nothing was written, absent a `_FillValue`.
    """

    def __init__(self, dataset: Node, name: str, unwritten: float | None = None) -> None:
        self._dataset, self._name = dataset, name
        stored: np.dtype[Any] = dataset.dtype.newbyteorder("=")
        self._stored_type = stored
        is_unsigned = stored.kind == "i" and text_attribute(dataset, "_Unsigned").lower() == "true"
        self._raw_type: np.dtype[Any] = np.dtype(f"u{stored.itemsize}") if is_unsigned else stored
        self._stated = {key: self._markers_in(self._numbers(key)) for key in MARKERS}
        implied = [] if unwritten is None or self._stated["_FillValue"].size else [unwritten]
        self._markers = np.concatenate([*self._stated.values(), self._markers_in(implied)])
        self._scale, self._offset = self._factor("scale_factor", 1), self._factor("add_offset", 0)
        self._is_packed = self._scale != 1 or self._offset != 0
        self._bounds = self._valid_range()
        # The decoded type, as the conventions have it and xarray shows it.
        is_single = self._is_packed and stored.itemsize <= 2
        factors = np.result_type(self._scale, self._offset, np.float32)
        for_integers = np.float32 if is_single else np.float64
        own = stored if stored.kind == "f" else for_integers
        self.dtype = np.result_type(own, factors) if self._is_packed else np.dtype(own)

    def decode(self, stored: Array) -> Array:
        """The values that the file means, with NaN for those that are missing."""
        raw = self._raw(stored)
        missing = self._is_missing(raw)
        values = raw.astype(self.dtype)
        if raw.dtype.kind in "iu" and np.any((np.abs(values) >= 2**53) & ~missing):
            raise InputError(
                f"{self._name} has integers over 2^53 and marks for missing values, which cannot "
                "be read together exactly; remove the marks, or divide the values"
            )
        if self._is_packed:
            values *= self._scale
            values += self._offset
        values[missing] = np.nan
        return values

    def write(self, parent: Node, name: str, values: Any, stored: Any, **storage: Any) -> Node:
        """`values` unpacked, with each cell that is missing in `stored` marked as it was.

        Where a new value would read as a marker, or there is none, NaN becomes the marker.
        """
        markers, stated = self._markers, {k: v for k, v in self._stated.items() if v.size}
        has_missing = any_entry(lambda old: self._is_missing(self._raw(old)), stored)
        if not stated and not has_missing:
            return arrays.write_dense(parent, name, values, self._dataset, **storage)
        if not markers.size or any_entry(self._collides, values, stored):
            markers = np.array([np.nan])
            stated = dict.fromkeys(stated, markers)
        stated = stated or {"_FillValue": markers}
        dtype = self._type_for(values, markers)
        marked = elementwise(partial(self._marked, markers.astype(dtype)), dtype, values, stored)
        if "_FillValue" in stated:
            storage["fillvalue"] = stated["_FillValue"][0]
        dataset = arrays.write_dense(parent, name, marked, self._dataset, **storage)
        for key, own in stated.items():
            is_scalar = key in self._dataset.attrs and self._dataset.attrs.get_id(key).shape == ()
            dataset.attrs[key] = own.astype(dtype).reshape(() if is_scalar else -1)
        return dataset

    def _type_for(self, values: Any, markers: Array) -> np.dtype[Any]:
        """The result's own type if it can hold the markers, or else the stored one."""
        if not _is_altered(values.dtype, markers).any():
            return cast(np.dtype[Any], values.dtype)
        is_altered = partial(_is_altered, self._raw_type)
        if self._raw_type.kind == "f" and not any_entry(is_altered, values):
            return self._raw_type
        return np.dtype(np.float64)

    def _marked(self, markers: Array, values: Array, stored: Array) -> Array:
        raw, marked = self._raw(stored), values.astype(markers.dtype)
        marked[self._is_missing(raw)] = markers[0]
        for marker in markers[1:]:
            marked[raw == marker] = marker
        return marked

    def _collides(self, values: Array, stored: Array) -> Array:
        return np.isin(values, self._markers) & ~self._is_missing(self._raw(stored))

    def _raw(self, stored: Array) -> Array:
        return stored.astype(self._stored_type, copy=False).view(self._raw_type)

    def _is_missing(self, raw: Array) -> Array:
        least, most = self._bounds
        return np.asarray(np.isin(raw, self._markers) | ~((raw >= least) & (raw <= most)))

    def _numbers(self, key: str) -> Array:
        """An attribute's values. R writes some as text."""
        value = np.ravel(self._dataset.attrs.get(key, ()))
        if value.dtype.kind in REAL_KINDS:
            return value
        with suppress(ValueError, TypeError):
            return value.astype(np.float64)
        if key in MARKERS:  # such as "NA", which no number equals
            return np.array([np.nan])
        raise InputError(f"{self._name}: its {key} is not a number; correct it, or remove it")

    def _markers_in(self, numbers: Any) -> Array:
        """As they are stored: -999.9 is another number in float32, and none in int16."""
        numbers = np.asarray(numbers)
        if self._stored_type.kind != "f":
            unfit = _is_altered(self._stored_type, numbers) & _is_altered(self._raw_type, numbers)
            numbers = numbers[~unfit]
        with np.errstate(over="ignore"):
            return np.asarray(numbers.astype(self._raw_type))

    def _factor(self, key: str, default: int) -> Any:
        numbers = self._numbers(key)
        if numbers.size > 1 or not np.isfinite(numbers).all():
            raise InputError(f"{self._name}: its {key} is not one number; correct it, or remove it")
        return numbers[0] if numbers.size else default

    def _valid_range(self) -> tuple[Any, Any]:
        both, least, most = map(self._numbers, _RANGES)
        # valid_min and valid_max come before valid_range.
        bounds = [[*least, *both[:1], -np.inf][0], [*most, *both[1:], np.inf][0]]
        for end, bound in enumerate(bounds):
            if np.asarray(bound).dtype == self._stored_type or self._stored_type.kind == "f":
                bounds[end] = self._raw(np.asarray(bound))
            elif self._is_packed and np.asarray(bound).dtype.kind == "f":  # in unpacked units
                bounds[end] = np.rint((bound - self._offset) / self._scale)
        return min(bounds), max(bounds)


def _is_altered(dtype: np.dtype[Any], values: Array) -> Array:
    """For each value, whether this type would change it."""
    with np.errstate(invalid="ignore", over="ignore"):
        held = values.astype(dtype)
    return np.asarray((held != values) & ~(np.isnan(held) & np.isnan(values)))
