"""Whether targets can be met at all, and which entries must then be zero: a maximum flow.

Flow runs from the source through the sets of rows, along the entries, and through the sets of
columns to the sink. An entry without flow that is on no cycle of the residual network is zero in
every solution, and likewise a full one. Proportional fitting only creeps towards such an end.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csgraph, csr_array

from drcli.arrays import Array, SparseArray
from drcli.binding.scaling import Weights
from drcli.errors import Lines, LinesError
from drcli.rounding.scaling_sums import Sums

_MAX_UNITS = 2**29  # SciPy counts flow in 32 bits
_DUST = 2**-50  # of the whole flow: what the targets' own rounding errors can add up to


@dataclass(frozen=True)
class _Network:
    """Node 0 is the source and 1 the sink. Set k of all families together is edge k, node k + 2."""

    tails: Array
    heads: Array
    capacities: Array
    nodes: int

    def graph(self, forward: Array, backward: Array) -> SparseArray:
        data = np.concatenate([forward, backward])
        kept = np.flatnonzero(data)
        tails = np.concatenate([self.tails, self.heads])[kept]
        heads = np.concatenate([self.heads, self.tails])[kept]
        return csr_array((data[kept], (tails, heads)), (self.nodes, self.nodes))


def forced_entries(weights: Weights, families: Sequence[Sums], cure: str) -> tuple[Array, Array]:
    """Flat indices of the entries that must vanish, and of those that must be at the cap.

    Raises LinesError if nothing would meet the targets.
    """
    entries, *lines = weights.nonzero()
    network, pair_of_entry = _network(weights, families, lines)
    wanted = max(math.fsum(sums.targets) for sums in families if sums.exact)
    dust = wanted * _DUST
    flow = _maximum_flow(network, wanted, dust)
    spare, used = network.capacities - flow > dust, flow > dust
    shortfall = wanted - math.fsum(flow[network.tails == 0])
    if shortfall > 4 * dust and (error := _blame(network, families, flow, dust, cure)):
        raise error
    _, parts = csgraph.connected_components(network.graph(spare, used), connection="strong")
    stuck = parts[network.tails] != parts[network.heads]
    return entries[(stuck & ~used)[pair_of_entry]], entries[(stuck & ~spare)[pair_of_entry]]


def _network(
    weights: Weights, families: Sequence[Sums], lines: Sequence[Array]
) -> tuple[_Network, Array]:
    """Also gives each entry's edge: entries between the same two sets share one."""
    inmost = [np.full(weights.shape[axis], axis) for axis in (0, 1)]
    tails, heads, nodes = [], [], 2
    for sums in families:
        own = np.arange(nodes, nodes + len(sums.targets))
        outer = np.full(len(own), sums.axis)
        outer[sums.spread(own) - nodes] = inmost[sums.axis]
        inmost[sums.axis] = sums.spread(own)
        tails.append(own if sums.axis else outer)
        heads.append(outer if sums.axis else own)
        nodes += len(own)
    codes = inmost[0][lines[0]] * nodes + inmost[1][lines[1]]
    pairs, pair_of_entry, counts = np.unique(codes, return_inverse=True, return_counts=True)
    ends = np.concatenate([*tails, pairs // nodes]), np.concatenate([*heads, pairs % nodes])
    capacities = np.concatenate([*(sums.targets for sums in families), counts * weights.cap])
    network = _Network(ends[0].astype(np.int32), ends[1].astype(np.int32), capacities, nodes)
    return network, pair_of_entry + nodes - 2


def _maximum_flow(network: _Network, wanted: float, dust: float) -> Array:
    """Real capacities, by whole flows in ever smaller units."""
    flow, room = np.zeros(len(network.tails)), wanted
    while room > dust:
        unit = math.ldexp(1, math.frexp(room / _MAX_UNITS)[1])
        spare = network.capacities - flow
        limits = (np.minimum(left / unit, _MAX_UNITS).astype(np.int32) for left in (spare, flow))
        found = csgraph.maximum_flow(network.graph(*limits), 0, 1).flow
        flow += unit * found[network.tails, network.heads]
        # Each edge across the cut has less than a unit left.
        spare = network.capacities - flow
        crumbs = spare[spare < unit].sum() + flow[flow < unit].sum()
        room = min(wanted - math.fsum(flow[network.tails == 0]), crumbs, room / 2)
    return flow


def _blame(
    network: _Network, families: Sequence[Sums], flow: Array, dust: float, cure: str
) -> LinesError | None:
    """The shortest story: the sets that compete with the one that lacks most, and what is full."""
    starts = np.cumsum([0, *(len(sums.targets) for sums in families)])
    spans = [slice(*starts[index : index + 2]) for index in range(len(families))]
    lack = network.capacities - flow
    stories = []
    for sums, span in zip(families, spans, strict=True):
        if not sums.exact or lack[span].max() <= dust:
            continue
        view = replace(network, tails=network.heads, heads=network.tails) if sums.axis else network
        inner = view.tails != sums.axis
        graph = view.graph((lack > dust) & inner, (flow > dust) & inner)
        reached = np.zeros(network.nodes, bool)
        start = 2 + span.start + lack[span].argmax()
        reached[csgraph.breadth_first_order(graph, start, return_predecessors=False)] = True
        full = reached[view.tails] & ~reached[view.heads]
        needy = np.flatnonzero(reached[view.heads[span]])
        limits: list[Lines | str] = []
        for other, other_span in zip(families, spans, strict=True):
            if full[other_span].any():
                limits += [" and by ", other.name(np.flatnonzero(full[other_span]))]
        if full[starts[-1] :].any():
            limits += [" and by ", "taking each entry at most once"]
        need, most = sums.targets[needy].sum(), network.capacities[full].sum()
        parts = (f"{need:,.15g} is asked of ", sums.name(needy))
        reason = f", but with zeros staying zero at most {most:,.15g} is allowed by "
        stories.append((len(needy), LinesError(*parts, reason, *limits[1:], f"; {cure}")))
    return min(stories, key=lambda story: story[0])[1] if stories else None
