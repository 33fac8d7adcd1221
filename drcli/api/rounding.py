"""`drcli.round` and `drcli.check`."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, Protocol, TypedDict, TypeVar, Unpack, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from drcli.api.constraints import ColumnList, SumKeywords, column_list
from drcli.api.labelled import data_of, roundings_in
from drcli.errors import MissedSumsWarning
from drcli.options import resolve_seed, resolve_threads
from drcli.rounding import (
    Checker,
    CheckResult,
    DrawSettings,
    Problem,
    Rounder,
    StepLike,
    parse_step,
    round_values,
)
from drcli.rounding.findings import combine
from drcli.rounding.margins import Margin
from drcli.rounding.output_type import parse_dtype
from drcli.rounding.settings import Method, Preference
from drcli.selection import Selection


class _Shaped(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...


class _Sparse(_Shaped, Protocol):
    @property
    def nnz(self) -> int: ...


SameKind = TypeVar("SameKind", bound=_Shaped)
SameSparseKind = TypeVar("SameSparseKind", bound=_Sparse)


class _Keywords(TypedDict, total=False):
    first_draw: int
    method: Method
    prefer: Preference
    tolerance: float | None
    dtype: DTypeLike | None
    row_groups: object
    col_groups: object
    row_totals: object
    col_totals: object
    at_most: bool
    margins: Sequence[Margin | int | str] | None
    targets: object
    balance: object
    symmetric: bool
    index: ColumnList | None
    columns: ColumnList | None
    totals: ColumnList | None
    keep: ColumnList | None
    count_by: ColumnList | None
    with_totals: bool


@overload
def round(
    x: NDArray[Any] | Sequence[Any] | float,
    step: StepLike = 1,
    seed: int | None = None,
    threads: int | None = None,
    draws: int | None = None,
    **keywords: Unpack[_Keywords],
) -> NDArray[Any]: ...
@overload
def round(  # type: ignore[overload-overlap]
    x: SameSparseKind,
    step: StepLike = 1,
    seed: int | None = None,
    threads: int | None = None,
    *,
    draws: int,
    **keywords: Unpack[_Keywords],
) -> list[SameSparseKind]: ...
@overload
def round(
    x: SameKind,
    step: StepLike = 1,
    seed: int | None = None,
    threads: int | None = None,
    draws: int | None = None,
    **keywords: Unpack[_Keywords],
) -> SameKind: ...
def round(
    x: object,
    step: StepLike = 1,
    seed: int | None = None,
    threads: int | None = None,
    draws: int | None = None,
    *,
    first_draw: int = 0,
    method: Method = "dependent",
    prefer: Preference = "sums",
    tolerance: float | None = None,
    dtype: DTypeLike | None = None,
    row_groups: object = None,
    col_groups: object = None,
    row_totals: object = None,
    col_totals: object = None,
    at_most: bool = False,
    margins: Sequence[Margin | int | str] | None = None,
    targets: object = None,
    balance: object = None,
    symmetric: bool = False,
    index: ColumnList | None = None,
    columns: ColumnList | None = None,
    totals: ColumnList | None = None,
    keep: ColumnList | None = None,
    count_by: ColumnList | None = None,
    with_totals: bool = False,
) -> object:
    """Round each entry up or down to a multiple of `step`, without bias, and keep every sum.

    Each row sum, each column sum, any other margin and the total goes to its own floor or ceiling.

    Parameters
    ----------
    x : array_like, SciPy sparse array, pandas or Polars frame or series, or xarray.DataArray
        Of any number of axes. A frame is read as a table in a file is: its label columns stay,
        and its totals are recomputed.
    step : int, float, str or Fraction, default 1
        Taken exactly, as in 5, 0.1 or "1/16".
    seed : int, optional
        The same seed gives the same result on any number of threads. By default a fresh one.
    threads : int, optional
        By default the CPUs that this process may use.
    draws : int, optional
        Make this many independent roundings.
    first_draw : int, default 0
        The number of the first. A draw depends only on the input, the seed and its number.
    method : {"dependent", "closest", "gandhi", "stochastic", "nearest"}, default "dependent"
        "closest" keeps the sums with the least change, and no chance. "gandhi" is the slow original
        algorithm. "stochastic" and "nearest" round each entry alone, and keep no sums.
    prefer : {"sums", "unbiased"}, default "sums"
        Where sums cross and the unbiased draw misses some: mend them, or leave them.
    tolerance : float, optional
        A sum this many steps from a whole number counts as that number. By default 1e-5, and
        wider for float32 and float16.
    dtype : data-type, optional
        By default int32 for whole steps (int64 where needed), else float64.
    row_groups, col_groups : array_like, series, frame, mapping or str, optional
        Keep subtotals too: a group for each row, or a column of them for each grouping. Groupings
        may nest or cross. Text names columns of a frame `x`, or a coordinate of a DataArray. Rows
        lie along the first axis, and columns along the last. Here and below, what has labels is
        matched by label if `x` has too.
    row_totals, col_totals : float, array_like, series, mapping or str, optional
        Scale to these sums first: one number, or one for each row or column.
    at_most : bool, default False
        Only ever scale down to the totals.
    margins : list of tuples, optional
        Keep only these margins and those under them, as in ``[(0, 1), ("age", "sex")]``.
    targets : list or mapping, optional
        Fit to these sums first. Each is a long frame, a series or a DataArray, whose labels are
        named like axes or groupings; or they are a mapping such as ``{(0, 1): array}``.
    balance : array_like, series, frame or str, optional
        Rows × numbers, such as the persons in each household. In each column of `x`, their
        weighted sums are kept as nearly as possible.
    symmetric : bool, default False
        `x` is an undirected graph, and the result is symmetric too.
    index, columns, totals, keep : str or list of str, optional
        Of a frame: the columns of labels, those of data, the rows and columns that are totals,
        and the columns to copy unrounded.
    count_by : str or list of str, optional
        The frame has a row for each person or thing. Tabulate it by these columns, adding up
        `columns` if that is given, and round the long table of every combination.
    with_totals : bool, default False
        A long frame gains a row for each kept margin, labelled "Total".

    Returns
    -------
    The same kind as `x`, with the same labels
        Several draws lie along a new first axis, in a column "draw" of a frame, or for sparse input
        in a list.

    Raises
    ------
    InputError
        A ValueError, for anything that cannot be rounded or could be read in several ways.

    Warns
    -----
    MissedSumsWarning
        If sums that cross could not all be kept.

    Examples
    --------
    >>> import drcli
    >>> shares = [[0.5, 0.25, 0.25], [0.5, 0.75, 0.75]]
    >>> rounded = drcli.round(shares, seed=1)
    >>> rounded.sum(axis=0), rounded.sum(axis=1)
    (array([1, 1, 1]), array([1, 2]))

    >>> import pandas as pd
    >>> trips = pd.DataFrame({"bus": [1.0, 3.0], "car": [1.0, 1.0]}, index=["a", "b"])
    >>> drcli.round(trips, row_totals=pd.Series({"b": 100, "a": 2}))
       bus  car
    a    1    1
    b   75   25
    """
    sums = (row_groups, col_groups, row_totals, col_totals, margins, targets, balance)
    others = (draws, index, columns, totals, keep, count_by)
    is_plain = not (first_draw or at_most or symmetric or with_totals) and prefer == "sums"
    if is_plain and type(x) is np.ndarray and x.ndim <= 2 and _none_given(*sums, *others):
        return round_values(
            x,
            step,
            seed=resolve_seed(seed),
            method=method,
            threads=None if threads is None else resolve_threads(threads),
            tolerance=tolerance,
            dtype=dtype,
        )

    settings = DrawSettings(resolve_seed(seed), method, dtype=parse_dtype(dtype), prefer=prefer)
    if draws is not None or first_draw:
        settings.require_chance()
    keywords = SumKeywords(
        (row_groups, col_groups),
        (row_totals, col_totals),
        at_most,
        margins,
        targets,
        balance,
        symmetric,
    )
    selection = _selection(step, index, columns, totals, keep, count_by)
    selection = replace(selection, keeps_sums=settings.keeps_sums, with_totals=with_totals)
    data = data_of(x, keywords.selection(selection))
    tensor, constraints = keywords.apply(data, data.tensor)
    data.prepare(tensor, constraints)
    problem = Problem(tensor, step, constraints, tolerance=tolerance, threads=threads)
    rounder = Rounder(problem, settings)
    if draws is None:
        result = data.restore(rounder.draw(first_draw))
    else:
        result = data.restore_draws(rounder.draws(first_draw, draws), first_draw)
    if problem.crosses and (warning := rounder.summary().warning):
        warnings.warn(warning, MissedSumsWarning, stacklevel=2)
    return result


def check(
    x: object,
    rounded: object,
    step: StepLike = 1,
    *,
    slack: int = 0,
    tolerance: float | None = None,
    threads: int | None = None,
    row_groups: object = None,
    col_groups: object = None,
    row_totals: object = None,
    col_totals: object = None,
    at_most: bool = False,
    margins: Sequence[Margin | int | str] | None = None,
    targets: object = None,
    balance: object = None,
    symmetric: bool = False,
    index: ColumnList | None = None,
    columns: ColumnList | None = None,
    totals: ColumnList | None = None,
    keep: ColumnList | None = None,
    count_by: ColumnList | None = None,
    with_totals: bool = False,
) -> CheckResult:
    """Verify that `rounded` is a rounding of `x` to multiples of `step` that keeps its sums.

    Each entry and each sum must be at its floor or its ceiling, and a sum within `tolerance` steps
    of a whole number at that number. The rounding may come from any tool.

    Parameters
    ----------
    x : array_like, SciPy sparse array, pandas or Polars frame or series, or xarray.DataArray
        The original.
    rounded : like `x`
        It is matched by label where both have labels. It may hold several draws, as `drcli.round`
        gives them, and every one is checked.
    step : int, float, str or Fraction, default 1
        As the rounding had it.
    slack : int, default 0
        Let sums that cross be this many steps further off.
    tolerance, threads, row_groups, col_groups, row_totals, col_totals, at_most : optional
        As for `drcli.round`.
    margins, targets, balance, symmetric : optional
        As for `drcli.round`. Balanced amounts have no bounds, and so are never wrong.
    index, columns, totals, keep, count_by, with_totals : optional
        As for `drcli.round`.

    Returns
    -------
    CheckResult
        `ok` is the verdict, and `violations` lists the worst few.

    Raises
    ------
    InputError
        If the two cannot be compared.

    Examples
    --------
    >>> import drcli
    >>> drcli.check([[0.5, 0.5]], [[0, 1]]).ok
    True
    >>> worst = drcli.check([[0.5, 0.5]], [[1, 1]]).violations[0]
    >>> worst.kind, worst.original, worst.rounded
    ('row', 1.0, 2.0)
    """
    keywords = SumKeywords(
        (row_groups, col_groups),
        (row_totals, col_totals),
        at_most,
        margins,
        targets,
        balance,
        symmetric,
    )
    selection = _selection(step, index, columns, totals, keep, count_by)
    data = data_of(x, keywords.selection(replace(selection, with_totals=with_totals)))
    data.prepare(*keywords.apply(data, data.tensor))
    checkers, results = dict[int, Checker](), []
    for copy in chain.from_iterable(map(data.copies, roundings_in(rounded))):
        original = copy.original or data.tensor
        if id(original) not in checkers:
            tensor, constraints = keywords.apply(data, original)
            problem = Problem(tensor, step, constraints, tolerance=tolerance, threads=threads)
            checkers[id(original)] = Checker(problem, slack=slack)
        result = checkers[id(original)].check(copy.values)
        count = result.violation_count + copy.wrong_total_count
        results.append(
            replace(result, violation_count=count, wrong_totals=tuple(copy.wrong_totals))
        )
    return combine(results)


def _none_given(*keywords: object) -> bool:
    return all(keyword is None for keyword in keywords)


def _selection(step: StepLike, *lists: ColumnList | None) -> Selection:
    index, columns, totals, keep, count_by = map(column_list, lists)
    return Selection(
        index=index,
        columns=columns,
        totals=totals,
        keep=keep,
        count_by=count_by,
        step=parse_step(step),
    )
