"""`drcli.sample`."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, Literal, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from drcli.api.constraints import ColumnList, column_list
from drcli.api.frames import FrameData
from drcli.api.labelled import ArrayData, data_of
from drcli.api.rounding import SameKind, SameSparseKind
from drcli.api.units import UnitsData, columns_of
from drcli.errors import InputError
from drcli.formats.wanted import Wanted
from drcli.frames import is_frame
from drcli.options import resolve_seed, resolve_threads
from drcli.rounding import DrawSettings
from drcli.rounding.entries import as_values, real_values
from drcli.rounding.groups import with_groups
from drcli.sampling import Design, Sampler
from drcli.sampling.design import Quota
from drcli.selection import Selection
from drcli.table import Table
from drcli.tables.units import numbers_in, strata_in
from drcli.tensor import Tensor

_Weights = NDArray[Any] | Sequence[Any]


class _Keywords(TypedDict, total=False):
    per_group: Quota
    per_row: Quota
    per_col: Quota
    min_per_group: Quota
    min_per_row: Quota
    min_per_col: Quota
    max_per_group: Quota
    max_per_row: Quota
    max_per_col: Quota
    equal: bool
    row_groups: object
    col_groups: object
    balance: object
    spread: object
    ordered: bool
    take_all: bool
    repeats: bool
    index: ColumnList | None
    columns: ColumnList | None
    totals: ColumnList | None
    first_draw: int
    seed: int | None
    threads: int | None


@overload
def sample(
    weights: _Weights,
    count: int | None = None,
    *,
    draws: int | None = None,
    return_probabilities: Literal[False] = False,
    **keywords: Unpack[_Keywords],
) -> NDArray[Any]: ...
@overload
def sample(
    weights: _Weights,
    count: int | None = None,
    *,
    draws: int | None = None,
    return_probabilities: Literal[True],
    **keywords: Unpack[_Keywords],
) -> tuple[NDArray[Any], NDArray[np.float64]]: ...
@overload
def sample(  # type: ignore[overload-overlap]
    weights: SameSparseKind,
    count: int | None = None,
    *,
    draws: int,
    return_probabilities: Literal[False] = False,
    **keywords: Unpack[_Keywords],
) -> list[SameSparseKind]: ...
@overload
def sample(
    weights: SameKind,
    count: int | None = None,
    *,
    draws: int | None = None,
    return_probabilities: Literal[False] = False,
    **keywords: Unpack[_Keywords],
) -> SameKind: ...
@overload
def sample(
    weights: SameKind,
    count: int | None = None,
    *,
    draws: int | None = None,
    return_probabilities: Literal[True],
    **keywords: Unpack[_Keywords],
) -> tuple[SameKind, SameKind]: ...
def sample(
    weights: object,
    count: int | None = None,
    *,
    per_group: Quota = None,
    per_row: Quota = None,
    per_col: Quota = None,
    min_per_group: Quota = None,
    min_per_row: Quota = None,
    min_per_col: Quota = None,
    max_per_group: Quota = None,
    max_per_row: Quota = None,
    max_per_col: Quota = None,
    equal: bool = False,
    row_groups: object = None,
    col_groups: object = None,
    balance: object = None,
    spread: object = None,
    ordered: bool = False,
    take_all: bool = False,
    repeats: bool = False,
    index: ColumnList | None = None,
    columns: ColumnList | None = None,
    totals: ColumnList | None = None,
    draws: int | None = None,
    first_draw: int = 0,
    seed: int | None = None,
    threads: int | None = None,
    return_probabilities: bool = False,
) -> object:
    """Draw an exact number of units at random, with probabilities proportional to their weights.

    A probability that would pass 1 or a limit is held there, and the others share the difference.
    Below, what has labels is matched by label if `weights` has too, and for a frame a text or a
    list of names stands for its columns.

    Parameters
    ----------
    weights : array_like, SciPy sparse array, pandas or Polars frame or series, or xarray.DataArray
        A list of units, or a matrix whose entries are drawn. A weight of 0 is never drawn.
    count : int, optional
        Draw this many in all.
    per_group, per_row, per_col : int, array_like, series or mapping, optional
        Or this many in each stratum; or in each row, each column or both. The keys of strata from
        several crossed columns are tuples.
    min_per_group, min_per_row, min_per_col, max_per_group, max_per_row, max_per_col : optional
        Limits, given likewise. With `per_row`, `max_per_group` holds within each row for groups of
        columns, and with `per_col` the other way round.
    equal : bool, default False
        Equal chances. A frame then needs no column of weights.
    row_groups, col_groups : array_like, series, frame, mapping or str, optional
        The strata: a group for each unit or row, or for each column. With several columns of
        groups, each combination is a stratum.
    balance : array_like, series, frame or str, optional
        Units × numbers. The sample's Horvitz-Thompson estimates of their totals match the list's.
        A frame's columns of text balance their categories.
    spread : array_like, series, frame or str, optional
        Units × coordinates. Units that are near each other are seldom drawn together.
    ordered : bool, default False
        Spread the sample along the order of the units, instead of letting them meet at random.
    take_all : bool, default False
        Take whole a stratum, row or column that has fewer units than are asked of it.
    repeats : bool, default False
        A unit whose share is 2.3 counts 2 or 3 times.
    index, columns, totals : str or list of str, optional
        Of a frame: the columns of labels, the column of weights (or those of a matrix), and the
        rows and columns that are totals.
    draws : int, optional
        Make this many independent samples.
    first_draw : int, default 0
        The number of the first. A draw depends only on the input, the seed and its number.
    seed : int, optional
        The same seed gives the same result on any number of threads. By default a fresh one.
    threads : int, optional
        By default the CPUs that this process may use.
    return_probabilities : bool, default False
        Return a pair: the sample, and the inclusion probabilities in the place of the weights.

    Returns
    -------
    The same kind as `weights`, with the same labels
        It has 1 for each unit drawn. A frame with a row for each unit instead keeps its columns,
        and gains "selected", "probability" and "sampling_weight". Several draws lie along a new
        first axis, in a column "draw" of a frame, or for sparse weights in a list.

    Raises
    ------
    InputError
        A ValueError, for a request that cannot be met or a frame that has no clear weights.

    Examples
    --------
    >>> import drcli
    >>> drawn, probabilities = drcli.sample([1, 1, 2, 12], 2, return_probabilities=True)
    >>> int(drawn.sum()), probabilities
    (2, array([0.25, 0.25, 0.5 , 1.  ]))

    Assign a treatment to half of the patients, so that the two halves are alike:

    >>> import pandas as pd
    >>> patients = pd.DataFrame({"age": range(20, 60), "sex": list("FM" * 20)})
    >>> arms = drcli.sample(patients, 20, equal=True, balance=["age", "sex"], seed=1)
    >>> arms.groupby("selected")["age"].mean().tolist()
    [39.5, 39.5]
    """
    quotas = {"count": count, "per_group": per_group, "per_row": per_row, "per_col": per_col}
    quotas |= {"min_per_group": min_per_group, "max_per_group": max_per_group}
    quotas |= {"min_per_row": min_per_row, "max_per_row": max_per_row}
    quotas |= {"min_per_col": min_per_col, "max_per_col": max_per_col}
    quotas = {name: given for name, given in quotas.items() if given is not None}
    row_groups, balance, spread = (_as_names(own, weights) for own in (row_groups, balance, spread))
    is_pairs = col_groups is not None or any(name.endswith(("_row", "_col")) for name in quotas)
    named = (row_groups, col_groups, balance, spread, *quotas.values())
    selection = Selection(
        index=column_list(index),
        columns=column_list(columns),
        totals=column_list(totals),
        reserved=tuple(own for own in named if isinstance(own, str)),
        sample="pairs" if is_pairs else "units",
        auxiliary=isinstance(balance, str) or isinstance(spread, str),
        equal=equal,
        as_matrix=True,
        scaled=True,
    )
    data = _data_of(weights, selection)
    design = Design(
        {name: _quota(data, name, given) for name, given in quotas.items()},
        equal=equal,
        repeats=repeats,
        take_all=take_all,
        ordered=ordered,
        balance=_numbers(data, balance, "balance"),
        spread=_numbers(data, spread, "spread"),
    )
    tensor = _with_strata(data, row_groups, col_groups)
    sampler = Sampler(tensor, design, DrawSettings(resolve_seed(seed)), resolve_threads(threads))
    drawn = sampler.draws(first_draw, 1 if draws is None else draws)
    probabilities = data.restore(sampler.probabilities()) if return_probabilities else None
    if isinstance(data, UnitsData):
        data.add_probabilities(sampler.probabilities())
    result = data.restore(drawn[0]) if draws is None else data.restore_draws(drawn, first_draw)
    return (result, probabilities) if return_probabilities else result


def _as_names(given: object, weights: Any) -> object:
    """A list of a frame's column names becomes a text, as in the options."""
    if not isinstance(given, list | tuple):
        return given
    names = getattr(weights, "columns", ())
    if 0 < len(given) <= len(names):
        is_text = all(isinstance(name, str) for name in given)
        if is_text and (len(given) != len(weights) or all(name in names for name in given)):
            return column_list(given)
    return given


def _data_of(weights: object, selection: Selection) -> ArrayData:
    if is_frame(weights) and (data := UnitsData.of(weights, selection)):
        return data
    return data_of(weights, selection)


def _columns(data: ArrayData, given: object, what: str) -> tuple[Table, list[int]] | None:
    """Columns of a frame with a row for each unit, if that is what is given."""
    if isinstance(data, UnitsData):
        return data.columns(given, what)
    if isinstance(given, str) and not isinstance(data, FrameData):
        raise InputError(f"{what} names columns, but the weights are no frame; give the values")
    is_by_position = is_frame(given) and not data.tensor.is_labelled
    return columns_of(given, what) if is_by_position and what != "row_groups" else None


def _with_strata(data: ArrayData, row_groups: object, col_groups: object) -> Tensor:
    tensor = replace(data.tensor, sums=())
    if row_groups is None and col_groups is None:
        return tensor
    tensor = replace(tensor, groupings=())
    if found := _columns(data, row_groups, "row_groups"):
        tensor, row_groups = replace(tensor, groupings=tuple(strata_in(*found))), None
    for side, given in enumerate((row_groups, col_groups)):
        if given is not None:
            what = "col_groups" if side else "row_groups"
            labels = data.in_order(given, Wanted.of(tensor, side, numbers=False), what)[0]
            table = np.asarray(labels, None if hasattr(labels, "dtype") else object)
            # One by one, so that the labels of a combination keep the order of the columns.
            for column in table.T[::-1] if table.ndim == 2 and table.size else [labels]:
                tensor = with_groups(tensor, side, column)
    return tensor


def _quota(data: ArrayData, name: str, given: Quota) -> Quota:
    if not name.endswith(("_row", "_col")) or isinstance(given, Real):
        return given
    wanted = Wanted.of(data.tensor, int(name.endswith("_col")), numbers=True)
    return data.in_order(given, wanted, name)[0]


def _numbers(data: ArrayData, given: object, what: str) -> Tensor | None:
    if given is None:
        return None
    if found := _columns(data, given, what):
        return numbers_in(*found, categories=what == "balance")
    wanted = Wanted.of(data.tensor, int(data.tensor.shape[:1] == (1,)), numbers=True, several=True)
    contents, names = data.in_order(given, wanted, what)
    try:
        numbers = np.atleast_1d(real_values(np.asarray(as_values(contents))))
    except (TypeError, ValueError):
        raise InputError(f"{what} must be numbers, or a data frame; convert it first") from None
    numbers = numbers[:, None] if numbers.ndim == 1 else numbers
    return Tensor(numbers, labels=(wanted.labels, names if names and all(names) else None))
