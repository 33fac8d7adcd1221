"""Rounding that keeps its sums as a network flow, by SciPy's and by OR-Tools' solvers.

A unit of flow from a row to a column rounds that entry up. Each line must carry the ceiling of its
sum; an extra row and column take the unit of each line that settles for its floor. The matrices
are dense or COO, and the results are flat.
"""

from typing import Any, NamedTuple

import numpy as np
from ortools.graph.python.max_flow import SimpleMaxFlow
from ortools.graph.python.min_cost_flow import SimpleMinCostFlow
from scipy import sparse
from scipy.sparse.csgraph import maximum_flow

TOLERANCE = 1e-9
COST_UNITS = 10**6


class Network(NamedTuple):
    """Its first arcs are the entries, in their order."""

    floors: Any
    fractions: Any
    tails: Any
    heads: Any
    capacities: Any
    source: int
    sink: int
    flow: int  # of a valid rounding


def network(x: Any) -> Network:
    height, width = x.shape
    if sparse.issparse(x):
        values, (rows, cols) = x.data, x.coords
    else:
        values, (rows, cols) = x.ravel(), np.indices(x.shape, np.int32).reshape(2, -1)
    floors = np.floor(values)
    fractions = values - floors
    row_tops, loose_rows = ceilings(np.bincount(rows, fractions, height))
    col_tops, loose_cols = ceilings(np.bincount(cols, fractions, width))
    top, loose = ceilings(fractions.sum(keepdims=True))
    least = top[0] - len(loose)
    extra_row, extra_col, source, sink = range(height + width, height + width + 4)
    arcs = (
        (rows, cols + height, fractions > 0),
        (loose_rows, extra_col, 1),
        (extra_row, loose_cols + height, 1),
        (source, np.arange(height), row_tops),
        (np.arange(width) + height, sink, col_tops),
        ([extra_row], extra_col, len(loose)),
        ([source], extra_row, col_tops.sum() - least),
        ([extra_col], sink, row_tops.sum() - least),
    )
    columns = zip(*(np.broadcast_arrays(*kind) for kind in arcs), strict=True)
    joined = (np.concatenate(column, dtype=np.int32) for column in columns)
    flow = int(row_tops.sum() + col_tops.sum() - least)
    return Network(floors, fractions, *joined, source, sink, flow)


def ceilings(sums: Any) -> tuple[Any, Any]:
    """Also where they differ from the floors."""
    tops = np.ceil(sums - TOLERANCE).astype(np.int64)
    return tops, np.flatnonzero(tops > sums + TOLERANCE)


def by_scipy(x: Any) -> Any:
    net = network(x)
    graph = sparse.csr_array((net.capacities, (net.tails, net.heads)), (net.sink + 1,) * 2)
    result = maximum_flow(graph, net.source, net.sink)
    assert result.flow_value == net.flow
    return net.floors + result.flow[net.tails[: x.size], net.heads[: x.size]]


def by_ortools(x: Any) -> Any:
    net, solver = network(x), SimpleMaxFlow()
    arcs = solver.add_arcs_with_capacity(net.tails, net.heads, net.capacities.astype(np.int64))
    solver.solve(net.source, net.sink)
    assert solver.optimal_flow() == net.flow
    return net.floors + solver.flows(arcs[: x.size])


def least_change(x: Any) -> Any:
    net, solver = network(x), SimpleMinCostFlow()
    costs = np.zeros(len(net.tails), np.int64)
    costs[: x.size] = np.rint((1 - 2 * net.fractions) * COST_UNITS)
    used = np.flatnonzero(net.capacities)
    arcs = solver.add_arcs_with_capacity_and_unit_cost(
        net.tails[used], net.heads[used], net.capacities[used].astype(np.int64), costs[used]
    )
    solver.set_node_supply(net.source, net.flow)
    solver.set_node_supply(net.sink, -net.flow)
    status = solver.solve()
    assert status == solver.OPTIMAL
    entries = used[used < x.size]
    net.floors[entries] += solver.flows(arcs[: len(entries)])
    return net.floors


MAX_FLOWS = (by_scipy, by_ortools)
