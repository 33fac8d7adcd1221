"""Keep a share of a network's weights, and set the rest to zero."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from drcli import rounding
from drcli.arrays import Array
from drcli.errors import InputError
from drcli.networks import budget as budgets
from drcli.networks import layers, tensors
from drcli.networks.layers import Layer, OutputAxis, Patterns
from drcli.options import resolve_seed, resolve_threads
from drcli.rounding.entries import entries_of
from drcli.sampling import Design, inclusion_probabilities

METHODS = ("magnitude", "dependent", "independent")
BUDGETS = ("global", "layer")
_MOST_WEIGHING_BYTES = 96 * 2**20  # the budget is shared out in pieces, so its memory levels off

Reader = Callable[[Layer], Array]


class Pruned(NamedTuple):
    values: Array
    mask: Array  # of the weights that are kept; a weight of zero never is
    dead_outputs: int
    dead_inputs: int


class _Candidates(NamedTuple):
    """As outputs × inputs × positions."""

    filters: Array
    reserved: Array  # kept, whatever the method
    magnitudes: Array  # of the others


@dataclass(frozen=True)
class Pruner:
    """Settings to apply to one tensor at a time, once the budget is shared out."""

    keep: float
    method: str
    budget: str
    rescale: bool
    keep_units: bool

    def __post_init__(self) -> None:
        if not (isinstance(self.keep, Real) and 0 < self.keep <= 1):
            raise InputError(
                f"--keep must be above 0 and at most 1, such as 0.1, not {self.keep!r}"
            )
        if self.method not in METHODS:
            raise InputError(f"unknown method {self.method!r}; use one of {', '.join(METHODS)}")
        if self.budget not in BUDGETS:
            raise InputError(f"unknown budget {self.budget!r}; use one of {', '.join(BUDGETS)}")
        if self.rescale and self.method == "magnitude":
            raise InputError("--rescale divides by a probability; add --method dependent")

    def shares(self, chosen: Mapping[str, Layer], read: Reader, seed: int) -> dict[str, int]:
        """How many weights each layer keeps, beyond those reserved for its units."""
        names = sorted(chosen)  # so that the order in a file decides no tie and no draw
        if self.budget == "global":
            groups = [("the network", [chosen[name] for name in names])]
        else:
            groups = [(name, [chosen[name]]) for name in names]
        shares = [self._share(name, group, read, seed).tolist() for name, group in groups]
        return dict(zip(names, (share for group in shares for share in group), strict=True))

    def apply(self, layer: Layer, tensor: Array, share: int, seed: int, threads: int) -> Pruned:
        filters, reserved, magnitudes = self._candidates(layer, tensor)
        matrix, seed = magnitudes.reshape(len(filters), -1), tensors.seed_for(seed, layer.name)
        if not share or share >= np.count_nonzero(matrix):
            kept = (matrix > 0) & bool(share)
        elif self.method == "magnitude":
            kept = _largest(matrix, share)
        else:
            kept, chances = _sample(matrix, share, self.method, seed, threads)
            if self.rescale:
                filters = filters / np.where(kept, chances, 1).reshape(filters.shape)
        mask = kept.reshape(filters.shape) | reserved
        return Pruned(
            tensors.narrowed(layer, np.where(mask, filters, 0), tensor.dtype),
            np.ascontiguousarray(layer.from_filters(mask)),
            int((~mask.any((1, 2))).sum()),
            int((~mask.any((0, 2))).sum()),
        )

    def peak_bytes(self, layer: Layer, itemsize: int) -> int:
        """The memory for one tensor, the tensor included. Measured, and rounded up."""
        copies = layer.size * (30 if itemsize > 4 else 18)
        applying = layer.size * (20 if self.rescale else 4)
        if self.method != "magnitude":
            outputs = layer.filters_shape[0]
            applying += 8 * layer.size + 16 * outputs  # the probabilities
        return copies + max(min(24 * layer.size, _MOST_WEIGHING_BYTES), applying)

    def _share(self, name: str, group: list[Layer], read: Reader, seed: int) -> Array:
        size = sum(layer.size for layer in group)
        histograms, reserved = [], 0
        for layer in group:
            found = self._candidates(layer, read(layer))
            histograms.append(budgets.histogram(found.magnitudes))
            reserved += int(np.count_nonzero(found.reserved))
        count = round(self.keep * size) - reserved
        if count < 0:
            raise InputError(
                f"--keep-units needs {reserved:,} of the {size:,} weights of {name}; "
                f"raise --keep to {reserved / size * 1.005:.3g} or more"
            )
        available = np.array([histogram.counts.sum() for histogram in histograms])
        if count == 0 or count >= available.sum() or len(group) == 1:
            return np.asarray(np.minimum(available, count))
        if self.method == "magnitude":
            cut = budgets.cut_bin(histograms, count)
            again = (self._candidates(layer, read(layer)).magnitudes for layer in group)
            at_cut = [budgets.values_in_bin(magnitudes, cut) for magnitudes in again]
            return budgets.shares_of_largest(histograms, count, cut, at_cut)
        shares = budgets.proportional_shares(histograms, count)
        return np.asarray(rounding.round_values(shares, seed=seed, threads=1, tolerance=1e-3))

    def _candidates(self, layer: Layer, tensor: Array) -> _Candidates:
        filters = tensors.filters_of(layer, tensor)
        magnitudes, reserved = np.abs(filters, order="C"), np.zeros(filters.shape, bool)
        if self.keep_units:
            _reserve_for_units(magnitudes, reserved)
            magnitudes[reserved] = 0
        return _Candidates(filters, reserved, magnitudes)


def _reserve_for_units(magnitudes: Array, reserved: Array) -> None:
    """The largest weight of each output, then of each input that has none yet."""
    for axis in (0, 1):
        by_unit, taken = np.moveaxis(magnitudes, axis, 0), np.moveaxis(reserved, axis, 0)
        units = np.flatnonzero(~taken.any((1, 2)) & by_unit.any((1, 2)))
        best = by_unit.reshape(len(by_unit), -1).argmax(1)[units]
        taken[units, *np.divmod(best, by_unit.shape[2])] = True


def _largest(matrix: Array, count: int) -> Array:
    flat = matrix.ravel()
    least = np.partition(flat, -count)[-count]
    kept, ties = flat > least, np.flatnonzero(flat == least)
    # Spread evenly, or a layer of few distinct values would lose its last outputs whole.
    wanted = count - np.count_nonzero(kept)
    kept[ties[np.linspace(0, len(ties), wanted, endpoint=False).astype(np.intp)]] = True
    return np.asarray(kept.reshape(matrix.shape))


def _sample(matrix: Array, count: int, method: str, seed: int, threads: int) -> tuple[Array, Array]:
    """Which entries are drawn, and the probability of each."""
    found = inclusion_probabilities(entries_of(matrix), Design({"count": count}), threads=threads)
    if method == "independent":
        kept = rounding.round_values(found.values, method="stochastic", seed=seed, threads=threads)
    else:
        tolerance = found.tolerance
        kept = rounding.round_values(found.values, seed=seed, threads=threads, tolerance=tolerance)
    return np.asarray(kept) > 0, found.values


def prune(
    weights: Mapping[str, ArrayLike] | ArrayLike,
    keep: float,
    *,
    method: str = "magnitude",
    budget: str = "global",
    rescale: bool = False,
    keep_units: bool = False,
    include: Patterns = None,
    exclude: Patterns = None,
    output_axis: OutputAxis = None,
    masks: bool = False,
    seed: int | None = None,
    threads: int | None = None,
) -> dict[str, Array] | Array:
    """Keep the share `keep` of a network's weights, and set the rest to zero.

    Parameters
    ----------
    weights : mapping of names to arrays, or array
        A checkpoint's tensors, or one layer's.
    keep : float
        Above 0 and at most 1.
    method : {"magnitude", "dependent", "independent"}
        Keep the largest, or draw in proportion to magnitude: in exact numbers, or one by one.
    budget : {"global", "layer"}
        Whether the layers compete, or each keeps that share.
    rescale : bool
        Divide each drawn weight by its probability, which keeps its mean.
    keep_units : bool
        Leave every output and every input at least one weight.
    include, exclude, output_axis, seed, threads
        As in `quantize`.
    masks : bool
        Return a boolean array for each pruned tensor instead, true where a weight is kept.

    Returns
    -------
    dict of arrays, or array
        A copy in the form, shapes and types of `weights`.

    Examples
    --------
    >>> import drcli
    >>> drcli.prune([[0.1, -2.0], [3.0, 0.4]], keep=0.5).tolist()
    [[0.0, -2.0], [3.0, 0.0]]
    """
    pruner = Pruner(keep, method, budget, rescale, keep_units)
    seed, threads = resolve_seed(seed), resolve_threads(threads)
    named = tensors.named(weights)
    chosen = layers.choose(tensors.float_shapes(named), include, exclude, output_axis).layers
    shares = pruner.shares(chosen, lambda layer: named[layer.name], seed)
    new = {}
    for name, layer in chosen.items():
        pruned = pruner.apply(layer, named[name], shares[name], seed, threads)
        new[name] = pruned.mask if masks else pruned.values
    if not isinstance(weights, Mapping):
        return new[tensors.LONE_NAME]
    return new if masks else tensors.replaced(named, new)
