"""Whether the bounds can be met at all, and which entries must then be zero: a maximum flow.

Flow circulates through the sums of rows, along the entries, and through the sums of columns. What
a sum must carry at least is taken off its edge, supplied at its head and demanded at its tail. An
entry without flow that is on no cycle of the residual network is zero in every solution, and
likewise a full one. Proportional fitting only creeps towards such an end.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csgraph, csr_array

from drcli.arrays import Array, SparseArray
from drcli.binding.scaling import Weights
from drcli.errors import Lines, LinesError
from drcli.rounding.scaling.bounds import add_by, bounds_of, named, spread
from drcli.sums import Sums

_MAX_UNITS = 2**29  # SciPy counts flow in 32 bits
_ROUNDOFF = 2**-50  # of the whole flow: what the targets' own rounding errors can add up to
_SOURCE, _SINK, _ALL_ROWS, _ALL_COLUMNS, _FIRST_SUM = range(5)


@dataclass(frozen=True)
class _Network:
    """The edges of the sums come first, family by family, and then those of the entries."""

    tails: Array
    heads: Array
    least: Array
    capacities: Array  # above the least
    nodes: int

    def graph(self, forward: Array, backward: Array) -> SparseArray:
        data = np.concatenate([forward, backward])
        kept = np.flatnonzero(data)
        tails = np.concatenate([self.tails, self.heads])[kept]
        heads = np.concatenate([self.heads, self.tails])[kept]
        return csr_array((data[kept], (tails, heads)), (self.nodes, self.nodes))


def forced_entries(weights: Weights, families: Sequence[Sums], cure: str) -> tuple[Array, Array]:
    """Flat indices of the entries that must vanish, and of those that must be at the cap.

    Raises LinesError if nothing would meet the bounds.
    """
    entries, *lines = weights.nonzero()
    network, edge_of_entry = _network(weights, families, lines)
    supplies = network.tails == _SOURCE
    wanted = math.fsum(network.capacities[supplies])
    roundoff = _ROUNDOFF * max(
        math.fsum(sums.targets) for sums in families if sums.targets is not None
    )
    flow = _maximum_flow(network, wanted, roundoff)
    spare, used = network.capacities - flow > roundoff, flow > roundoff
    shortfall = math.fsum((network.capacities - flow)[supplies])
    if shortfall > 4 * roundoff and (error := _blame(network, families, flow, roundoff, cure)):
        raise error
    _, parts = csgraph.connected_components(network.graph(spare, used), connection="strong")
    stuck = parts[network.tails] != parts[network.heads]
    return entries[(stuck & ~used)[edge_of_entry]], entries[(stuck & ~spare)[edge_of_entry]]


def _network(
    weights: Weights, families: Sequence[Sums], lines: Sequence[Array]
) -> tuple[_Network, Array]:
    """Also gives each entry's edge: entries between the same two sums share one."""
    inmost = [np.full(weights.shape[axis], _ALL_ROWS + axis) for axis in (0, 1)]
    blocks: list[Sequence[ArrayLike]] = []  # tails, heads, least and most for some edges
    nodes = _FIRST_SUM
    for sums in families:
        axis, bounds = sums.by[0].axis, bounds_of(sums)
        own = np.arange(nodes, nodes + len(bounds))
        outer = np.full(len(own), _ALL_ROWS + axis)
        outer[spread(sums, own) - nodes] = inmost[axis]
        inmost[axis] = spread(sums, own)
        least = bounds if sums.upper is None else 0
        most = bounds if sums.lower is None else np.inf
        blocks.append((own, outer, least, most) if axis else (outer, own, least, most))
        nodes += len(own)
    tails, heads, least, _ = _joined(blocks)
    supply = add_by(np.r_[heads, tails], np.r_[least, -least], nodes)
    givers, takers = np.flatnonzero(supply > 0), np.flatnonzero(supply < 0)
    codes = inmost[0][lines[0]] * nodes + inmost[1][lines[1]]
    pairs, pair_of_entry, counts = np.unique(codes, return_inverse=True, return_counts=True)
    blocks += [
        (pairs // nodes, pairs % nodes, 0, counts * weights.cap),
        ([_ALL_COLUMNS], _ALL_ROWS, 0, np.inf),
        (_SOURCE, givers, 0, supply[givers]),
        (takers, _SINK, 0, -supply[takers]),
    ]
    tails, heads, least, most = _joined(blocks)
    network = _Network(tails.astype(np.int32), heads.astype(np.int32), least, most - least, nodes)
    return network, pair_of_entry + nodes - _FIRST_SUM


def _joined(blocks: Sequence[Sequence[ArrayLike]]) -> list[Array]:
    columns = zip(*(np.broadcast_arrays(*block) for block in blocks), strict=True)
    return [np.concatenate(column) for column in columns]


def _maximum_flow(network: _Network, wanted: float, roundoff: float) -> Array:
    """Real capacities, by whole flows in ever smaller units."""
    flow, room, supplies = np.zeros(len(network.tails)), wanted, network.tails == _SOURCE
    while room > roundoff:
        unit = math.ldexp(1, math.frexp(room / _MAX_UNITS)[1])
        spare = network.capacities - flow
        limits = (np.minimum(left / unit, _MAX_UNITS).astype(np.int32) for left in (spare, flow))
        found = csgraph.maximum_flow(network.graph(*limits), _SOURCE, _SINK).flow
        flow += unit * found[network.tails, network.heads]
        # Each edge across the cut has less than a unit left.
        spare = network.capacities - flow
        across_cut = spare[spare < unit].sum() + flow[flow < unit].sum()
        room = min(math.fsum(spare[supplies]), across_cut, room / 2)
    return flow


def _blame(
    network: _Network, families: Sequence[Sums], flow: Array, roundoff: float, cure: str
) -> LinesError | None:
    """The sums that compete with the one that lacks most, and what is full.

    Of the explanations from the source and from the sink, the one that names fewer is given.
    """
    lack, errors = network.capacities - flow, []
    inner = (network.tails != _SOURCE) & (network.heads != _SINK)
    backwards = replace(network, tails=network.heads, heads=network.tails)
    for view, end in ((network, _SOURCE), (backwards, _SINK)):
        unmet = np.where(view.tails == end, lack, 0)
        if unmet.max() <= roundoff:
            continue
        graph = view.graph((lack > roundoff) & inner, (flow > roundoff) & inner)
        reached, start = np.zeros(network.nodes, bool), view.heads[unmet.argmax()]
        reached[csgraph.breadth_first_order(graph, start, return_predecessors=False)] = True
        needy = reached[view.heads] & ~reached[view.tails] & (network.least > 0)
        full = reached[view.tails] & ~reached[view.heads] & inner
        limits = _names(families, full, " and by ")
        if full[network.nodes - _FIRST_SUM :].any():
            limits += [" and by ", "taking each entry at most once"]
        need, most = network.least[needy].sum(), (network.least + network.capacities)[full].sum()
        asked = [f"{need:,.15g} is asked of ", *_names(families, needy, " and of ")[1:]]
        reason = f", but with zeros staying zero at most {most:,.15g} is allowed by "
        errors.append((needy.sum(), LinesError(*asked, reason, *limits[1:], f"; {cure}")))
    return min(errors, key=lambda error: error[0])[1] if errors else None


def _names(families: Sequence[Sums], edges: Array, link: str) -> list[Lines | str]:
    """The sums among the marked edges, each family after a `link`."""
    parts, first = list[Lines | str](), 0
    for sums in families:
        if len(some := np.flatnonzero(edges[first : first + sums.shape[0]])):
            parts += [link, named(sums, some)]
        first += sums.shape[0]
    return parts
