"""The guarantee on sums and the rules on noise and mass, in exact arithmetic."""

import math
from fractions import Fraction

import numpy as np

# The library holds fractions on a grid, so a case this near a rule's threshold may go either way.
GRID_DOUBT = Fraction(1, 2**40)


def in_steps(matrix, step):
    """Each entry over the step. One that is its type's nearest value to a multiple is whole,
    in a narrow type only if it is within 1e-4 steps of it."""

    def convert(entry):
        steps = Fraction(entry.item()) / step
        nearest = math.ceil(steps - Fraction(1, 2))  # the lower of two
        if entry.dtype.kind == "f":
            with np.errstate(over="ignore"):
                gap = min(entry - np.nextafter(entry, -np.inf), np.nextafter(entry, np.inf) - entry)
                wide = np.nextafter(entry, np.inf if nearest > steps else -np.inf) - entry
            reach = abs(Fraction((wide if np.isfinite(wide) else gap).item())) / 2
            if entry.itemsize < 8:
                reach = min(reach, step / 10_000)
            if abs(nearest - steps) * step <= reach:
                return Fraction(nearest)
        return steps

    return [[convert(entry) for entry in row] for row in np.atleast_2d(matrix)]


def distance(value):
    return abs(value - round(value))


def lines_of(rows):
    """Every set of entries whose sum is kept: the rows, the columns, and all."""
    return [*rows, *map(list, zip(*rows, strict=True)), [entry for row in rows for entry in row]]


def allowed_range(line, tolerance, pins=True):
    total = sum(line)
    if pins and distance(total) <= tolerance < sum(map(distance, line)):
        return round(total), round(total)
    return math.floor(total), math.ceil(total)


def snap_noise(rows, tolerance):
    def is_quiet(line):
        return sum(d for d in map(distance, line) if d <= tolerance) <= tolerance

    quiet_cols = [is_quiet(col) for col in zip(*rows, strict=True)]
    return [
        [
            Fraction(round(entry))
            if quiet and quiet_col and distance(entry) <= tolerance
            else entry
            for entry, quiet_col in zip(row, quiet_cols, strict=True)
        ]
        for row, quiet in zip(rows, map(is_quiet, rows), strict=True)
    ]


def total_miss(rows, snapped, tolerance):
    """Φ: the distance of all sums from their allowed ranges."""
    ranges = [allowed_range(line, tolerance) for line in lines_of(rows)]
    sums = map(sum, lines_of(snapped))
    return sum(max(low - s, s - high, 0) for (low, high), s in zip(ranges, sums, strict=True))


def faults(matrix, rounded, step=1, tolerance=1e-5):
    """What is wrong with a rounding, as text."""
    step, tolerance = Fraction(str(step)), Fraction(tolerance)
    before, after = in_steps(matrix, step), in_steps(rounded, step)
    found = [
        f"entry {entry} became {result}"
        for entry, result in zip(lines_of(before)[-1], lines_of(after)[-1], strict=True)
        if result not in (math.floor(entry), math.ceil(entry))
    ]
    for line, results in zip(lines_of(before), lines_of(after), strict=True):
        low, high = allowed_range(line, tolerance, pins=False)
        if not low <= sum(results) <= high:
            found.append(f"sum {sum(line)} became {sum(results)}")
    doubts = (-GRID_DOUBT, 0, GRID_DOUBT)
    return found + min((_rule_faults(before, after, tolerance + d) for d in doubts), key=len)


def _rule_faults(before, after, tolerance):
    snapped = snap_noise(before, tolerance)
    miss = total_miss(before, snapped, tolerance)
    if miss >= 1:
        snapped, miss = before, total_miss(before, before, tolerance)
    found = [
        f"noise {entry} became {result}"
        for entry, kept, result in zip(
            *(lines_of(m)[-1] for m in (before, snapped, after)), strict=True
        )
        if kept != entry and result != kept
    ]
    missed = [
        f"pinned sum {sum(line)} became {sum(results)}"
        for line, results in zip(lines_of(before), lines_of(after), strict=True)
        for low, high in [allowed_range(line, tolerance)]
        if not low <= sum(results) <= high
    ]
    return found + (missed if len(missed) > miss + GRID_DOUBT else [])
