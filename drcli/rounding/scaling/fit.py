"""Proportional fitting: the nearest matrix in relative entropy whose sums meet their targets.

Each entry ends as its weight times one factor for each sum that holds it, or as the cap if that is
less. An upper bound's factor is at most 1 and a lower bound's at least 1, and they differ from 1
only where the bound is reached. Sweeps that meet one family at a time (Deming and Stephan, 1940)
solve most problems. Where they slow down, a maximum flow finds what is impossible or must vanish,
and damped Newton steps on the factors finish.

Weights can span more than doubles hold at one scale. Their fourth roots are then fitted first.
The squares of a fit are again the weights' powers times factors, and start the next.

The last bit of a value can change a draw. So nothing here uses BLAS, or NumPy's exp and log, whose
results depend on the processor.
"""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from drcli.arrays import Array
from drcli.binding.job import Progress
from drcli.binding.scaling import Weights
from drcli.errors import InputError, LinesError
from drcli.resources import MIB, import_library, require_memory
from drcli.rounding.conjugate_gradients import conjugate_gradients
from drcli.rounding.footprint import hard_fit_bytes
from drcli.rounding.scaling.bounds import (
    bounds_of,
    count_positive,
    gather,
    measure,
    named,
    refuse_empty,
    spread,
)
from drcli.sums import Sums

if TYPE_CHECKING:  # it loads SciPy, which most fits never need
    from drcli.rounding.scaling.band import Band

# A sum is met when its miss is within this share of its target plus this share of a step.
_RELATIVE_GOAL, _STEP_GOAL = 1e-15, 1e-12
_NOISE_FLOOR = 1e4  # in goals: a miss below this that has stopped falling is the doubles' own
_SWEEPS_TO_HALVE = 8
_MAX_LONE_SWEEPS = 2200  # each caps an entry or all but ends the fit, and doubles span 2^2100
_MAX_NEWTON_STEPS = 500
_MAX_FACTOR, _FAR_ABOVE_CAP = 1e100, 1e200
_LARGEST = 1e300
_WIDEST_SPAN, _ROOTS = 1e250, 2
_SCIPY_BYTES = 24 * MIB
_MAX_LOG_STEP = 30
_EXP_SERIES = [1 / math.factorial(power) for power in range(13, -1, -1)]
_LOG_SERIES = [2 / power for power in range(35, 0, -2)]
_LN2 = 0.6931471805599453


def fit(
    weights: Weights,
    families: Sequence[Sums],
    step: float,
    cure: str,
    progress: Progress | None = None,
) -> float:
    """Scale `weights` in place. `cure` ends an error's message.

    Returns a tolerance, in steps, with which rounding takes every whole target for whole.
    """
    _refuse_short_sums(weights, families)
    with np.errstate(all="ignore"):
        state = _Fit(weights, families, step, progress)
        roots = state.normalise()
        state.solve(cure)
        for _ in range(roots):
            state.square()
            state.solve(cure)
    if weights.cap < math.inf:
        np.minimum(weights.values, weights.cap, out=weights.values)
    if state.misses.sum() > step / 10:
        raise InputError("the totals cannot be met to within a step; use a larger step")
    reached = state.targets[state.max_growth > 1]
    return float(2 * state.misses.max(initial=0) + 2**-50 * reached.max(initial=0)) / step


def _make_room_for_hard_fit(weights: Weights) -> None:
    """Only the values tell that a fit is hard, so this is not counted at the start."""
    positive = int(np.count_nonzero(weights.values))
    size = hard_fit_bytes(weights.values.size, positive, sum(weights.shape))
    if size > MIB:
        require_memory(size + _SCIPY_BYTES, "meeting these totals, which are hard to fit,")
    import_library("scipy.sparse.csgraph")


def _refuse_short_sums(weights: Weights, families: Sequence[Sums]) -> None:
    find = count_positive if weights.cap < math.inf else measure
    for sums in (sums for sums in families if sums.upper is None):
        found, asked = find(sums, weights), bounds_of(sums)
        refuse_empty(sums, found, "ask for 0 there")
        if weights.cap < math.inf and len(short := np.flatnonzero(found < asked)):
            first = f"{asked[short[0]]:,.15g} asked of {found[short[0]]:,.0f}"
            first += ", in the first" if len(short) > 1 else ""
            detail = f" ({first}); ask for fewer, or take all that there are with --take-all"
            raise LinesError("too few weights are above zero in ", named(sums, short), detail)


class _Fit:
    """Arrays with one number for each sum run through all the families."""

    def __init__(
        self, weights: Weights, families: Sequence[Sums], step: float, progress: Progress | None
    ) -> None:
        self.weights, self.families, self.progress = weights, families, progress
        sizes = [sums.shape[0] for sums in families]
        ends = np.cumsum(sizes)
        self.spans = [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]
        self.targets = np.concatenate([bounds_of(sums) for sums in families])
        self.is_upper = np.repeat([sums.upper is not None for sums in families], sizes)
        self.is_lower = np.repeat([sums.lower is not None for sums in families], sizes)
        self.goals = _RELATIVE_GOAL * self.targets + _STEP_GOAL * step
        # By how much each factor may yet grow, and shrink.
        self.max_growth = np.where(self.is_upper, 1, np.inf)
        self.max_shrink = np.where(self.is_lower, 1, np.inf)
        self.misses = np.zeros(len(self.targets))
        for sums in families:
            if sums.lower is None and not bounds_of(sums).all():
                weights.multiply(sums.by[0].axis, spread(sums, np.sign(bounds_of(sums))))

    def normalise(self) -> int:
        """Bring the weights below the cap, from where sweeps never overshoot it.

        Returns how many square roots it took for them all to stay above zero.
        """
        values = self.weights.values
        if self.is_upper.all():
            return 0
        largest, least = values.max(initial=0), values.min(initial=np.inf, where=values > 0)
        roots = _ROOTS if largest / least > _WIDEST_SPAN else 0
        for _ in range(roots):
            largest = math.sqrt(largest)
            np.sqrt(values, out=values)
        power = -math.frexp(largest)[1]  # of two, which changes no digit
        while power:
            part = min(power, sys.float_info.max_exp - 1)
            self.weights.multiply(0, np.full(self.weights.shape[0], math.ldexp(1, part)))
            power -= part
        return roots

    def square(self) -> None:
        values = self.weights.values
        np.clip(values * values, sys.float_info.min, _LARGEST, out=values, where=values > 0)
        self.max_growth **= 2
        self.max_shrink **= 2

    def solve(self, cure: str) -> None:
        if not self.sweep_while_quick():
            _make_room_for_hard_fit(self.weights)
            if len(self.families) > 1 and not self.is_upper.all():
                self.settle_forced_entries(cure)
            self.finish(cure)

    def measure(self, weights: Weights, slopes: tuple[Array, Array] | None = None) -> Array:
        axes = {sums.by[0].axis for sums in self.families}
        by_line = {axis: weights.sums(axis, slopes) for axis in axes}
        return np.concatenate([gather(sums, by_line[sums.by[0].axis]) for sums in self.families])

    def worst_miss(self) -> float:
        """In goals."""
        lack = self.targets - self.measure(self.weights)
        self.misses = np.where(
            np.where(lack > 0, self.max_growth, self.max_shrink) > 1, np.abs(lack), 0
        )
        worst = float((self.misses / self.goals).max(initial=0))
        if self.progress:
            self.progress(max(0, 1 - math.log10(max(worst, 1)) / 15))
        return worst

    def sweep(self) -> None:
        weights = self.weights
        for sums, span in zip(self.families, self.spans, strict=True):
            found = measure(sums, weights)
            factors = self.targets[span] / found
            if weights.cap < math.inf:
                unit_slopes = np.ones(weights.shape[0]), np.zeros(weights.shape[1])
                free = measure(sums, weights, unit_slopes)
                lack = self.targets[span] - found
                factors = np.where(lack > 0, 1 + lack / free, factors)
                # Weights far below the rest are lost in a sum: wait until there is room for them.
                factors[np.abs(lack) <= self.goals[span] / 4] = 1
                factors[(lack > 0) & (free == 0) & (sums.upper is None)] = 1
            factors = np.clip(np.nan_to_num(factors, nan=1), 1 / _MAX_FACTOR, _MAX_FACTOR)
            factors = np.clip(factors, 1 / self.max_shrink[span], self.max_growth[span])
            self.max_growth[span] /= factors
            self.max_shrink[span] = np.maximum(self.max_shrink[span] * factors, 1)
            weights.multiply(sums.by[0].axis, spread(sums, factors))

    def sweep_while_quick(self) -> bool:
        """Whether that met every target."""
        alone, history = len(self.families) == 1, []
        for _ in range(_MAX_LONE_SWEEPS):
            self.sweep()
            history.append(self.worst_miss())
            if history[-1] <= 1:
                return True
            if len(history) > _SWEEPS_TO_HALVE and history[-1] > history[-1 - _SWEEPS_TO_HALVE] / 2:
                if history[-1] < _NOISE_FLOOR:
                    return True
                if not alone:
                    break
        return False

    def settle_forced_entries(self, cure: str) -> None:
        """Only zeros, upper bounds or a cap can force an entry to vanish or to be at the cap."""
        from drcli.rounding.scaling.flow import forced_entries

        weights = self.weights
        has_limits = self.is_upper.any() or weights.cap < math.inf
        if weights.lines or has_limits or not weights.values.all():
            empty, full = forced_entries(weights, self.families, cure)
            weights.values.ravel()[empty], weights.values.ravel()[full] = 0, _FAR_ABOVE_CAP

    def finish(self, cure: str) -> None:
        from drcli.rounding.scaling.band import Band

        band = Band.of(self.weights, self.families)
        damping, best, idle = 1e-3, math.inf, 0
        for _ in range(_MAX_NEWTON_STEPS):
            self.sweep()
            worst = self.worst_miss()
            best, idle = (worst, 0) if worst < best / 2 else (best, idle + 1)
            if worst <= 1 or (idle > 2 and worst < _NOISE_FLOOR):
                return
            damping = min(max(damping * (0.1 if self.newton_step(damping, band) else 4), 1e-14), 1)
        index = int((self.misses / self.goals).argmax())
        for sums, span in zip(self.families, self.spans, strict=True):
            if span.start <= index < span.stop:
                name, miss = named(sums, np.array([index - span.start])), self.misses[index]
                raise LinesError("scaling does not settle: ", name, f" is {miss:.3g} off; {cure}")

    def slopes(self, moves: Array) -> tuple[Array, Array]:
        slopes = np.zeros(self.weights.shape[0]), np.zeros(self.weights.shape[1])
        for sums, span in zip(self.families, self.spans, strict=True):
            slopes[sums.by[0].axis][:] += spread(sums, moves[span])
        return slopes

    def curvatures(self) -> Weights:
        """A capped entry has none, but one that is barely capped keeps some, or steps zigzag."""
        weights, near = self.weights, float(self.misses.max())
        if weights.cap == math.inf:
            return weights
        excess = weights.values - weights.cap
        values = np.where(excess < 0, weights.values, weights.cap * near / (near + excess))
        return replace(weights, values=values, cap=math.inf)

    def newton_moves(self, lack: Array, damping: float, band: "Band | None") -> Array:
        """For the logarithm of each factor. Those of bounds that would pass 1 are held there."""
        weights = self.curvatures()
        up = np.where(self.is_upper, _log(np.minimum(self.max_growth, _LARGEST)), np.inf)
        down = np.where(self.is_lower, -_log(np.minimum(self.max_shrink, _LARGEST)), -np.inf)
        room = np.where(self.is_upper, up, down)
        free = self.measure(weights)
        extra = damping * self.targets
        held = (self.targets == 0) | ((lack > 0) & (up * (free + extra) <= lack))
        held |= (lack < 0) & (down * (free + extra) >= lack)
        moves = np.zeros(len(lack))
        for _ in range(3):
            moves = np.where(held & (self.targets > 0), room, 0)
            rest = lack - self.measure(weights, self.slopes(moves))
            if band:
                moves += band.solve(weights, free + extra, held, rest)
            else:
                moves += conjugate_gradients(
                    lambda x: self.measure(weights, self.slopes(x)) + extra * x,
                    rest,
                    np.where(held, 0, 1 / (free + extra)),
                    share=1e-4,
                    steps=20 + 2 * len(rest),
                )
            if not (beyond := (moves > up) | (moves < down)).any():
                break
            held |= beyond
        return np.clip(moves, down, up)

    def newton_step(self, damping: float, band: "Band | None") -> bool:
        """Go uphill on the concave dual. Tells whether the whole step did."""
        weights = self.weights
        lack = self.targets - self.measure(weights)
        moves = self.newton_moves(lack, damping, band)
        first_derivative = (moves * lack).sum()
        if not first_derivative > 0:
            return False
        slopes = self.slopes(moves)
        logs = weights.spread(0, slopes[0]) + weights.spread(1, slopes[1])
        logs[weights.values == 0] = 0

        def attempt(length: float) -> tuple[Array, float]:
            values = weights.values * _exp(length * logs)
            found = self.measure(replace(weights, values=values))
            return values, float((moves * (self.targets - found)).sum())

        longest = min(1, _MAX_LOG_STEP / max(np.abs(logs).max(), 1))
        length, values = _line_search(attempt, longest, first_derivative)
        if values is not None:
            weights.values[...] = values
            factors = _exp(length * moves)
            np.maximum(self.max_growth / factors, 1, out=self.max_growth, where=self.is_upper)
            np.maximum(self.max_shrink * factors, 1, out=self.max_shrink, where=self.is_lower)
        return length == 1


def _line_search(
    attempt: Callable[[float], tuple[Array, float]], longest: float, first_derivative: float
) -> tuple[float, Array | None]:
    """A length that gains, and gets past any entry's meeting with the cap that ends the gain."""
    values, last = attempt(longest)
    if last >= 0:
        return longest, values
    low, high, best = 0.0, longest, None
    for halvings in range(40):
        middle = (low + high) / 2
        found, derivative = attempt(middle)
        # The derivative only falls along the way, so these two bound the whole gain from below.
        if halvings == 0 and derivative + last >= 0:
            return longest, values
        if not derivative >= 0:
            high = middle
            continue
        low, best = middle, found
        if derivative <= first_derivative / 2:
            break
    return low, best


def _exp(x: Array) -> Array:
    """By a series, like `_log`, so that every processor gives the same bits."""
    twos = np.rint(x / _LN2)
    result: Array = np.ldexp(np.polyval(_EXP_SERIES, x - twos * _LN2), twos.astype(np.int32))
    return result


def _log(x: Array) -> Array:
    fraction, twos = np.frexp(x)
    ratio = (2 * fraction - 1) / (2 * fraction + 1)
    result: Array = (twos - 1) * _LN2 + ratio * np.polyval(_LOG_SERIES, ratio * ratio)
    return result
