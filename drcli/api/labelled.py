"""Arrays, data frames and xarray's arrays as a Tensor, and results as the same kind again.

No package is imported here: an object of one shows that it is loaded already.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from drcli.arrays import Array, Values
from drcli.errors import InputError
from drcli.formats.wanted import Wanted
from drcli.frames import as_table, is_frame
from drcli.labels import comparable, find_labels
from drcli.rounding import Constraints
from drcli.rounding.entries import as_values
from drcli.selection import Selection
from drcli.tensor import Tensor

DRAW_AXIS = "draw"


class Copy(NamedTuple):
    """A rounding to check, in the order of its original."""

    values: Values
    original: Tensor | None = None  # to check against, if it lacks the totals that show remainders
    wrong_total_count: int = 0
    wrong_totals: Sequence[str] = ()


class ArrayData:
    """A NumPy or SciPy array, which has no labels. The other kinds of data extend it."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def prepare(self, tensor: Tensor, constraints: Constraints) -> None:
        """Called with all the groupings, before any result is restored or read."""

    def restore(self, values: Values) -> Any:
        return values

    def restore_draws(self, draws: Array | Sequence[Values], first: int) -> Any:
        return draws

    def copies(self, rounded: Any) -> Iterator[Copy]:
        """One for each draw that `rounded` holds."""
        shape = self.tensor.shape
        if isinstance(rounded, list):
            has_draws = bool(rounded and shape) and getattr(rounded[0], "shape", ()) == shape
        else:
            own = getattr(rounded, "shape", ())
            has_draws = type(rounded) is np.ndarray and own[1:] == shape and own[:1] > (0,)
        return map(Copy, rounded if has_draws else [rounded])

    def in_order(self, given: Any, wanted: Wanted, what: str) -> tuple[Any, Sequence[str]]:
        """Values for the rows or the columns, matched by label where both have labels.

        Also returns the names of their columns, if they have any.
        """
        if is_frame(given):
            from drcli.api import frames
            from drcli.formats.cells.lists import listed_in

            if frames.has_label_column(given, wanted):
                return listed_in(as_table(given, what), None, wanted)[:2]
        labels, names, contents = _labels_and_contents(given)
        if labels is None or (wanted.labels is None and not isinstance(given, Mapping)):
            return contents, names
        own = range(wanted.length) if wanted.labels is None else wanted.labels
        found = find_labels(own, labels, noun=wanted.noun, source=what, contents=contents)
        return contents[found], names


class XarrayData(ArrayData):
    """NaN marks a missing cell, which counts as 0 and stays missing, as in a netCDF file."""

    def __init__(self, array: Any) -> None:
        tensor = tensor_of_xarray(array)
        self._array, values = array, tensor.values
        self._missing: Array | None = None
        if isinstance(values, np.ndarray) and values.dtype.kind == "f" and np.isnan(values).any():
            self._missing = np.isnan(values)
            tensor = replace(tensor, values=np.where(self._missing, 0, values))
        super().__init__(tensor)

    def _marked(self, values: Any) -> Any:
        return values if self._missing is None else np.where(self._missing, np.nan, values)

    def restore(self, values: Values) -> Any:
        result = self._array.copy(deep=False, data=self._marked(values))
        result.encoding = {}  # the input's packing and type would change the result when saved
        return result

    def restore_draws(self, draws: Array | Sequence[Values], first: int) -> Any:
        if DRAW_AXIS in self._array.dims:
            raise InputError(f"it has an axis called {DRAW_AXIS} already; rename that")
        numbers = {DRAW_AXIS: np.arange(first, first + len(draws))}
        result = self._array.expand_dims(numbers).copy(deep=False, data=self._marked(draws))
        result.encoding = {}
        return result

    def copies(self, rounded: Any) -> Iterator[Copy]:
        if is_frame(rounded):
            raise InputError("the input is a DataArray and the rounding a frame; give two alike")
        if not is_xarray(rounded):
            return super().copies(rounded)
        dims = self._array.dims
        leading = [dim for dim in rounded.dims if dim not in dims]
        if leading not in ([], [DRAW_AXIS]) or len(rounded.dims) - len(leading) != len(dims):
            raise InputError(f"the input has the axes {dims} but the rounding {rounded.dims}")
        copy = tensor_of_xarray(rounded.transpose(*leading, *dims))
        values = np.asarray(copy.values)
        for axis, wanted in enumerate(self.tensor.labels, len(leading)):
            own = copy.labels[axis]
            if wanted is not None and own is not None and len(own) == len(wanted):
                order = find_labels(wanted, own, noun=copy.axes[axis], source="the rounding")
                values = values.take(order, axis)
        if self._missing is not None and values.shape[len(leading) :] == self._missing.shape:
            values = np.where(self._missing & np.isnan(values), 0, values)
        return super().copies(values)

    def in_order(self, given: Any, wanted: Wanted, what: str) -> tuple[Any, Sequence[str]]:
        """Also takes the name of one of the array's coordinates."""
        if isinstance(given, str):
            if given not in self._array.coords:
                raise InputError(f"{what}: the array has no coordinate {given!r}")
            given = self._array.coords[given]
        axis = given.dims[0] if is_xarray(given) and given.ndim else None
        if wanted.axis is not None and axis in self._array.dims and str(axis) != wanted.axis_name:
            raise InputError(
                f"{what} lies along {axis}, and the {wanted.noun}s along {wanted.axis_name}; "
                "transpose the input"
            )
        return super().in_order(given, wanted, what)


def data_of(x: Any, selection: Selection) -> ArrayData:
    if is_frame(x):
        from drcli.api.frames import FrameData

        return FrameData(x, selection)
    for name in ("index", "columns", "totals", "keep", "count_by", "with_totals"):
        if getattr(selection, name) not in (None, False, "none"):
            raise InputError(f"{name} is for data frames; leave it out")
    return XarrayData(x) if is_xarray(x) else ArrayData(Tensor(as_values(x)))


def roundings_in(rounded: Any) -> list[Any]:
    """Frames and DataArrays in a list are each matched by their own labels."""
    first = rounded[0] if isinstance(rounded, list) and rounded else None
    return rounded if is_frame(first) or is_xarray(first) else [rounded]


def is_xarray(x: object) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(x, xarray.DataArray)


def tensor_of_xarray(array: Any) -> Tensor:
    labels = [list(array.indexes[dim]) if dim in array.indexes else None for dim in array.dims]
    texts = [None if own is None else [*map(comparable, own)] for own in labels]
    return Tensor(as_values(array.data), None, tuple(map(str, array.dims)), tuple(texts))


def _labels_and_contents(given: Any) -> tuple[Sequence[object] | None, Sequence[str], Any]:
    """The labels of some values, the names of their columns, and the bare values."""
    if isinstance(given, Mapping):
        return list(given), (), np.array(list(given.values()), object)
    if is_xarray(given) and given.ndim:
        names = [str(given.name or "")] if given.ndim == 1 else given.indexes.get(given.dims[1], ())
        return tensor_of_xarray(given).labels[0], [*map(str, names)], given.to_numpy()
    if not is_frame(given):
        return None, (), given
    names = given.columns if len(given.shape) == 2 else [given.name or ""]
    return getattr(given, "index", None), [*map(str, names)], given.to_numpy()
