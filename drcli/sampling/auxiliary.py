"""The numbers that a list of units is balanced on or spread by."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from drcli.arrays import Array
from drcli.binding.sampling import largest_in_columns
from drcli.errors import InputError
from drcli.resources import MIB, require_memory
from drcli.tensor import Tensor

MAX_COLUMNS = 1000  # whitening takes the square of this for each unit
# Columns whose deviations differ by more than this factor cannot be lengths in one unit.
_SAME_UNIT = 25


class BalanceError(NamedTuple):
    """How far one column's Horvitz-Thompson estimate is from its total."""

    name: str
    total: float
    error: float
    unbalanced: float  # the standard error without balancing, by Hájek's approximation


def validated(numbers: Tensor, what: str, units: int, threads: int) -> tuple[Array, Array]:
    """The numbers as float64, and the largest magnitude in each column."""
    if len(numbers.shape) != 2 or numbers.shape[0] != units or not numbers.shape[1]:
        size = " × ".join(f"{side:,}" for side in numbers.shape)
        raise InputError(f"{what} is {size}; give a row of numbers for each of the {units:,} units")
    if numbers.shape[1] > MAX_COLUMNS:
        raise InputError(f"{what} has {numbers.shape[1]:,} columns; give at most {MAX_COLUMNS:,}")
    values = np.require(numbers.values, np.float64, "A")
    largest = largest_in_columns(values, threads)
    if len(bad := np.flatnonzero(~np.isfinite(largest))):
        unit = int(np.isfinite(values[:, bad[0]]).argmin())
        problem = "missing" if np.isnan(values[unit, bad[0]]) else "infinite"
        raise InputError(
            f"{what}: the value of unit {numbers.positions(0).label(unit)} in "
            f"{_name(numbers, bad[0])} is {problem}; fill it in, or leave that column out"
        )
    return values, largest


def require_room(units: int, balance: Tensor | None, spread: Tensor | None) -> None:
    """Only the columns tell how much they need, so this is not counted at the start."""
    balanced = 0 if balance is None else 96 + 4 * balance.shape[-1]
    spreading = 0 if spread is None else 64 + 24 * spread.shape[-1]
    if (needed := units * (balanced + spreading)) > 16 * MIB:
        require_memory(needed, "balancing or spreading by these columns")


def scaled(numbers: Tensor, factors: Array) -> Tensor:
    """Each unit's numbers times its factor. A wrong shape is left for `validated` to refuse."""
    if numbers.shape[:1] != factors.shape:
        return numbers
    return replace(numbers, values=numbers.values * factors[:, None])


def coordinates(numbers: Tensor, units: int, threads: int) -> Array:
    """Columns of like deviations keep their distances. Others are brought to one deviation."""
    values, largest = validated(numbers, "spread", units, threads)
    largest = np.maximum(largest, 1e-300)
    points = np.divide(values, largest, order="F")
    deviations = np.array([column.std() for column in points.T])
    deviations[deviations < 1e-14] = 0
    varying = (deviations * largest)[deviations > 0]
    if not len(varying) or varying.max() / _SAME_UNIT <= varying.min():
        points *= np.divide(largest, varying.max(initial=0), where=deviations > 0, out=deviations)
    else:
        points *= np.divide(1, deviations, where=deviations > 0, out=deviations)
    return np.ascontiguousarray(points)


def balance_errors(
    numbers: Tensor, drawn: Array, probabilities: Array, strata: Array | None
) -> list[BalanceError]:
    """Units that are never drawn count in no total."""
    weights = (probabilities > 0) / np.maximum(probabilities, 1e-150)
    codes = np.zeros(len(drawn), np.intp) if strata is None else strata
    variances = probabilities % 1 * (1 - probabilities % 1)
    masses = np.maximum(np.bincount(codes, variances), 1e-300)
    changes, errors = drawn - probabilities, []
    for at, own in enumerate(np.asarray(numbers.values).T):
        scale = max(float(np.abs(own).max()), 1e-300)
        ratios = own / scale * weights
        means = np.bincount(codes, variances * ratios) / masses
        unbalanced = np.sqrt((variances * (ratios - means[codes]) ** 2).sum())
        figures = np.array([(ratios * probabilities).sum(), (changes * ratios).sum(), unbalanced])
        rounding_error = 1e-12 * np.abs(ratios * probabilities).sum()
        figures[np.abs(figures) < rounding_error] = 0
        errors.append(BalanceError(_name(numbers, at), *(float(x) * scale for x in figures)))
    return errors


def _name(numbers: Tensor, column: int) -> str:
    labels = numbers.labels[1]
    return f"column {column}" if labels is None else labels[column]
