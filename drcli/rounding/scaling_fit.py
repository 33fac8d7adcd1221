"""Proportional fitting: the nearest matrix in relative entropy whose sums meet their targets.

Each entry ends as its weight times one factor for each set that holds it, or as the cap if that is
less. A limit's factor is at most 1, and below 1 only if the limit is reached. Sweeps that meet one
family at a time (Deming and Stephan, 1940) solve most problems. Where they slow down, a maximum
flow finds what is impossible or must vanish, and damped Newton steps on the factors finish.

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
from drcli.rounding.footprint import hard_fit_bytes
from drcli.rounding.scaling_sums import Sums, refuse_empty

if TYPE_CHECKING:  # it loads SciPy, which most fits never need
    from drcli.rounding.scaling_band import Band

# A sum is met when its miss is within this share of its target plus this share of a step.
_RELATIVE_GOAL, _STEP_GOAL = 1e-15, 1e-12
_NOISE_FLOOR = 1e4  # in goals: a miss below this that has stopped falling is the doubles' own
_SWEEPS_TO_HALVE = 8
_MAX_LONE_SWEEPS = 2200  # each caps an entry or all but ends the fit, and doubles span 2^2100
_MAX_NEWTON_STEPS = 500
_MAX_FACTOR, _FAR_ABOVE_CAP = 1e100, 1e200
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
    _refuse_short_sets(weights, families, cure)
    with np.errstate(all="ignore"):
        state = _Fit(weights, families, step, progress)
        if not state.sweep_while_quick():
            _make_room_for_hard_fit(weights)
            if len(families) > 1 and any(sums.exact for sums in families):
                state.settle_forced_entries(cure)
            state.finish(cure)
    if weights.cap < math.inf:
        np.minimum(weights.values, weights.cap, out=weights.values)
    if state.misses.sum() > step / 10:
        raise InputError("the totals cannot be met to within a step; use a larger step")
    reached = state.targets[~state.is_limit | (state.headroom > 1)]
    return float(2 * state.misses.max(initial=0) + 2**-50 * reached.max(initial=0)) / step


def _make_room_for_hard_fit(weights: Weights) -> None:
    """Only the values tell that a fit is hard, so this is not counted at the start."""
    positive = int(np.count_nonzero(weights.values))
    size = hard_fit_bytes(weights.values.size, positive, sum(weights.shape))
    if size > MIB:
        require_memory(size + _SCIPY_BYTES, "meeting these totals, which are hard to fit,")
    import_library("scipy.sparse.csgraph")


def _refuse_short_sets(weights: Weights, families: Sequence[Sums], cure: str) -> None:
    exact = [sums for sums in families if sums.exact]
    if weights.cap < math.inf:
        weights = replace(weights, values=np.sign(weights.values))
    for sums in exact:
        found = sums.measure(weights)
        refuse_empty(sums, found, "ask for 0 there")
        if weights.cap < math.inf and len(short := np.flatnonzero(found < sums.targets)):
            first = f"{sums.targets[short[0]]:,.15g} asked of {found[short[0]]:,.0f}"
            detail = f" ({first}{', in the first' * (len(short) > 1)}); {cure}"
            raise LinesError("too few weights are above zero in ", sums.name(short), detail)


class _Fit:
    """Arrays with one number for each set run through all the families."""

    def __init__(
        self, weights: Weights, families: Sequence[Sums], step: float, progress: Progress | None
    ) -> None:
        self.weights, self.families, self.progress = weights, families, progress
        sizes = [len(sums.targets) for sums in families]
        ends = np.cumsum(sizes)
        self.spans = [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]
        self.targets = np.concatenate([sums.targets for sums in families])
        self.is_limit = np.repeat([not sums.exact for sums in families], sizes)
        self.goals = _RELATIVE_GOAL * self.targets + _STEP_GOAL * step
        self.headroom = np.where(self.is_limit, 1, np.inf)  # by how much each factor may yet grow
        self.misses = np.zeros(len(self.targets))
        for sums in families:
            if not sums.targets.all():
                weights.multiply(sums.axis, sums.spread(np.sign(sums.targets)))
        if not self.is_limit.all():
            # From below the cap, sweeps never overshoot it. A power of two changes no digit.
            exponent, positive = math.frexp(weights.values.max(initial=0))[1], weights.values > 0
            np.ldexp(weights.values, -exponent, out=weights.values)
            if np.count_nonzero(positive) > np.count_nonzero(weights.values > 0):
                np.maximum(weights.values, positive * sys.float_info.min, out=weights.values)

    def measure(self, weights: Weights, slopes: tuple[Array, Array] | None = None) -> Array:
        by_line = {axis: weights.sums(axis, slopes) for axis in {s.axis for s in self.families}}
        return np.concatenate([sums.gather(by_line[sums.axis]) for sums in self.families])

    def worst_miss(self) -> float:
        """In goals."""
        lack = self.targets - self.measure(self.weights)
        self.misses = np.abs(np.where(self.headroom > 1, lack, np.minimum(lack, 0)))
        self.misses[(self.targets == 0) & (lack == 0)] = 0
        worst = float((self.misses / self.goals).max(initial=0))
        if self.progress:
            self.progress(max(0, 1 - math.log10(max(worst, 1)) / 15))
        return worst

    def sweep(self) -> None:
        weights = self.weights
        for sums, span in zip(self.families, self.spans, strict=True):
            found = sums.measure(weights)
            factors = sums.targets / found
            if weights.cap < math.inf:
                unit_slopes = np.ones(weights.shape[0]), np.zeros(weights.shape[1])
                free = sums.measure(weights, unit_slopes)
                lack = sums.targets - found
                factors = np.where(lack > 0, 1 + lack / free, factors)
                # Weights far below the rest are lost in a sum: wait until there is room for them.
                factors[np.abs(lack) <= self.goals[span] / 4] = 1
                factors[(lack > 0) & (free == 0) & sums.exact] = 1
            factors = np.clip(np.nan_to_num(factors, nan=1), 1 / _MAX_FACTOR, _MAX_FACTOR)
            factors = np.minimum(factors, self.headroom[span])
            self.headroom[span] /= factors
            weights.multiply(sums.axis, sums.spread(factors))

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
        from drcli.rounding.scaling_flow import forced_entries

        weights = self.weights
        if (
            weights.lines
            or self.is_limit.any()
            or weights.cap < math.inf
            or not weights.values.all()
        ):
            empty, full = forced_entries(weights, self.families, cure)
            weights.values.ravel()[empty], weights.values.ravel()[full] = 0, _FAR_ABOVE_CAP

    def finish(self, cure: str) -> None:
        from drcli.rounding.scaling_band import Band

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
                name, miss = sums.name(np.array([index - span.start])), self.misses[index]
                raise LinesError("scaling does not settle: ", name, f" is {miss:.3g} off; {cure}")

    def slopes(self, moves: Array) -> tuple[Array, Array]:
        slopes = np.zeros(self.weights.shape[0]), np.zeros(self.weights.shape[1])
        for sums, span in zip(self.families, self.spans, strict=True):
            np.add(slopes[sums.axis], sums.spread(moves[span]), out=slopes[sums.axis])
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
        """For the logarithm of each factor. Limits that would pass 1 are held there."""
        weights, room = self.curvatures(), np.where(self.is_limit, _log(self.headroom), np.inf)
        free = self.measure(weights)
        extra = damping * self.targets
        held = (self.targets == 0) | ((lack > 0) & (room * (free + extra) <= lack))
        moves = np.zeros(len(lack))
        for _ in range(3):
            moves = np.where(held & (self.targets > 0), room, 0)
            rest = lack - self.measure(weights, self.slopes(moves))
            if band:
                moves += band.solve(weights, free + extra, held, rest)
            else:
                moves += _conjugate_gradients(
                    lambda x: self.measure(weights, self.slopes(x)) + extra * x,
                    rest,
                    np.where(held, 0, 1 / (free + extra)),
                )
            if not (moves > room).any():
                break
            held |= moves > room
        return np.minimum(moves, room)

    def newton_step(self, damping: float, band: "Band | None") -> bool:
        """Go uphill on the concave dual. Tells whether the whole step did."""
        weights = self.weights
        lack = self.targets - self.measure(weights)
        moves = self.newton_moves(lack, damping, band)
        first_incline = (moves * lack).sum()
        if not first_incline > 0:
            return False
        slopes = self.slopes(moves)
        logs = weights.spread(0, slopes[0]) + weights.spread(1, slopes[1])
        logs[weights.values == 0] = 0

        def attempt(length: float) -> tuple[Array, float]:
            values = weights.values * _exp(length * logs)
            found = self.measure(replace(weights, values=values))
            return values, float((moves * (self.targets - found)).sum())

        longest = min(1, _MAX_LOG_STEP / max(np.abs(logs).max(), 1))
        length, values = _line_search(attempt, longest, first_incline)
        if values is not None:
            weights.values[...] = values
            left = np.maximum(self.headroom / _exp(length * moves), 1)
            self.headroom[self.is_limit] = left[self.is_limit]
        return length == 1


def _line_search(
    attempt: Callable[[float], tuple[Array, float]], longest: float, first_incline: float
) -> tuple[float, Array | None]:
    """A length that gains, and gets past any entry's meeting with the cap that ends the gain."""
    values, last = attempt(longest)
    if last >= 0:
        return longest, values
    low, high, best = 0.0, longest, None
    for halvings in range(40):
        middle = (low + high) / 2
        found, incline = attempt(middle)
        # The incline only falls along the way, so these two bound the whole gain from below.
        if halvings == 0 and incline + last >= 0:
            return longest, values
        if not incline >= 0:
            high = middle
            continue
        low, best = middle, found
        if incline <= first_incline / 2:
            break
    return low, best


def _conjugate_gradients(apply: Callable[[Array], Array], wanted: Array, inverse: Array) -> Array:
    """Solve roughly, preconditioned by the diagonal's `inverse`. Where that is 0, nothing moves."""
    solution, rest, direction = np.zeros(len(wanted)), wanted.copy(), wanted * inverse
    first = size = (rest * direction).sum()
    for _ in range(20 + 2 * len(wanted)):
        image = apply(direction)
        curvature = (direction * image).sum()
        if not (size > 1e-4 * first and curvature > 0):
            break
        solution += size / curvature * direction
        rest -= size / curvature * image
        previous, size = size, (rest * rest * inverse).sum()
        direction = rest * inverse + size / previous * direction
    return solution


def _exp(x: Array) -> Array:
    twos = np.rint(x / _LN2)
    result: Array = np.ldexp(np.polyval(_EXP_SERIES, x - twos * _LN2), twos.astype(np.int32))
    return result


def _log(x: Array) -> Array:
    fraction, twos = np.frexp(x)
    ratio = (2 * fraction - 1) / (2 * fraction + 1)
    result: Array = (twos - 1) * _LN2 + ratio * np.polyval(_LOG_SERIES, ratio * ratio)
    return result
