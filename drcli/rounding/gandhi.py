"""The original algorithm (Gandhi, Khuller, Parthasarathy and Srinivasan, 2006), in plain Python.

Walk along floating edges until a vertex repeats. Move the edges of that cycle alternately up and
down, by whichever of the two amounts makes one whole, with odds that keep every mean. The original
also takes maximal paths, which here are cycles through the slack row and column.
"""

import random
import time
from typing import Any

import numpy as np

from drcli.arrays import Array
from drcli.binding.job import Progress
from drcli.binding.rounding import ONE, SLACK_FREE, STAGES, SurveyedMatrix

Floating = list[dict[int, int]]  # for each vertex: edge -> the vertex at its other end


def round_problem(
    problem: SurveyedMatrix,
    output: Array,
    limits: tuple[float, float],
    key: tuple[int, int, int],
    progress: Progress | None,
) -> Any:
    """Stands in for SurveyedMatrix.round. C only lists the graph and writes the result."""
    start, edges = time.perf_counter(), problem.edges()
    seed, stream, first = key
    stored = edges["entry"] >= 0
    ups = np.zeros(problem.values.size, bool)
    for index in range(len(output)):
        generator = random.Random((seed << 128) | (stream << 64) | (first + index))
        ups[edges["entry"][stored] // 8] = _round_edges(edges, generator, progress)[stored]
        outcome = problem.round(output[index : index + 1], limits, "given", key, given=ups)
        if outcome.overflowed:
            break
    outcome.seconds[STAGES.index("cycles")] = time.perf_counter() - start
    pulled = edges[~stored & (edges["entry"] != SLACK_FREE)]
    outcome.miss = np.abs((pulled["entry"] > SLACK_FREE) - pulled["value"] / ONE).sum()
    return outcome


def _round_edges(edges: Array, generator: random.Random, progress: Progress | None) -> Array:
    """Return which edges go up, given a graph whose sums are all whole."""
    values = edges["value"].tolist()
    pulls = np.where(edges["entry"] < 0, edges["entry"] - SLACK_FREE, 0).tolist()
    ends = list(zip((2 * edges["row"]).tolist(), (2 * edges["col"] + 1).tolist(), strict=True))
    floating: Floating = [{} for _ in range(max(map(max, ends), default=0) + 1)]
    for edge, (row, col) in enumerate(ends):
        floating[row][edge], floating[col][edge] = col, row

    left = len(values)
    for start in range(len(floating)):
        while floating[start]:
            cycle = _find_cycle(floating, start)
            _step(cycle, values, pulls, generator)
            for edge in cycle:
                if values[edge] in (0, ONE):
                    del floating[ends[edge][0]][edge], floating[ends[edge][1]][edge]
                    left -= 1
        if progress:
            progress(1 - left / max(len(values), 1))
    return np.array([value == ONE for value in values], bool)


def _find_cycle(floating: Floating, vertex: int) -> list[int]:
    """A vertex with a whole sum never has just one floating edge, so the walk can always go on."""
    path: list[int] = []
    reached = {}
    while vertex not in reached:
        reached[vertex] = len(path)
        path.append(next(edge for edge in floating[vertex] if not path or edge != path[-1]))
        vertex = floating[vertex][path[-1]]
    return path[reached[vertex] :]


def _step(cycle: list[int], values: list[int], pulls: list[int], generator: random.Random) -> None:
    even, odd = cycle[::2], cycle[1::2]
    rise = min([ONE - values[edge] for edge in even] + [values[edge] for edge in odd])
    fall = min([values[edge] for edge in even] + [ONE - values[edge] for edge in odd])
    slope = sum(pulls[edge] for edge in even) - sum(pulls[edge] for edge in odd)
    rises = slope > 0 if slope else generator.randrange(rise + fall) < fall
    move = rise if rises else -fall
    for place, edge in enumerate(cycle):
        values[edge] += -move if place % 2 else move
