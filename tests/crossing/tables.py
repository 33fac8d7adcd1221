"""Tables with their sums, and misses counted by plain arithmetic."""

import itertools
from fractions import Fraction

import numpy as np

from drcli.crossing import CrossingSums
from drcli.sums import Grouping, Sums

NO_LIMITS = (-np.inf, np.inf)


def axes_of(shape):
    return [Grouping(axis, f"axis {axis}", length) for axis, length in enumerate(shape)]


def margins_of(shape):
    sizes = range(len(shape))
    return [Sums(by) for size in sizes for by in itertools.combinations(axes_of(shape), size)]


def solver(values, sums=None, *, step=1, tolerance=1e-5, **options):
    """By default with every margin, and with the last axis as the firm columns."""
    *rows, columns = axes_of(values.shape)
    options.setdefault("firm", ([Sums(tuple(rows))], [Sums((columns,))]))
    sums = margins_of(values.shape) if sums is None else sums
    return CrossingSums(values, sums, step=Fraction(step), tolerance=tolerance, **options)


def draw(crossing, shape, draws=1, *, method="dependent", mend=True, key=(1, 0, 0), dtype=np.int32):
    output = np.empty((draws, *shape), dtype)
    return output, crossing.round(output, NO_LIMITS, method, key, mend)


def is_missed(rounded, original):
    """Of sums in steps, whose whole ones may carry the error of floats."""
    return np.abs(rounded - original) > 1 - 1e-5


def margin_errors(x, draws):
    """For each margin, by the axes that it sums over: draws × its sums' errors."""
    return {
        over: (draws - x).sum(tuple(axis + 1 for axis in over)).reshape(len(draws), -1)
        for size in range(1, x.ndim + 1)
        for over in itertools.combinations(range(x.ndim), size)
    }


def missed_margins(x, draws):
    return sum(is_missed(errors, 0).sum(1) for errors in margin_errors(x, draws).values())


def fifths(shape, seed=0):
    """Counts at a step of 5, so that a fifth of all sums are whole."""
    return np.random.default_rng(seed).poisson(3, shape) / 5


def impossible():
    """Three halves, of which each two must add up to 1."""
    pairs = [np.array(codes) for codes in ([0, 0, -1], [0, -1, 0], [-1, 0, 0])]
    return np.full(3, 0.5), [Sums((Grouping(0, "pair", 1, codes),)) for codes in pairs]
