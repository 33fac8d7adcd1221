"""The thesis's Algorithms 2 to 5 in plain Python, on one thread, to count and time their stages.

The spanning forest is held as parent pointers, not as an Euler tour; the cycles are the same.
Vertices are numbered rows first, and an edge is the pair of its ends, the row first.
"""

import itertools
import random
import time
from collections import defaultdict

import numpy as np

ONE = 2**40


class Graph:
    def __init__(self, matrix, seed):
        """`matrix` holds values from 0 to 1."""
        self.rows = len(matrix)
        self.values = np.rint(matrix * ONE).astype(np.int64).tolist()
        self.floating = [{j for j, value in enumerate(row) if value % ONE} for row in self.values]
        self.random = random.Random(seed)

    def edges(self):
        return [(i, self.rows + j) for i, columns in enumerate(self.floating) for j in columns]

    def floats(self, a, b):
        return max(a, b) - self.rows in self.floating[min(a, b)]

    def step(self, cells):
        """Move the cells of a path or cycle alternately up and down, until one is whole."""
        values = self.values
        room = [values[i][j] if k % 2 else ONE - values[i][j] for k, (i, j) in enumerate(cells)]
        rise, fall = min(room), ONE - max(room)
        move = rise if self.random.random() * (rise + fall) < fall else -fall
        for i, j in cells:
            values[i][j] += move
            move = -move
            if not values[i][j] % ONE:
                self.floating[i].remove(j)

    def step_along(self, vertices):
        self.step([(min(pair), max(pair) - self.rows) for pair in itertools.pairwise(vertices)])


def serial_pairs(rows):
    return itertools.combinations(range(rows), 2)


def round_robin_pairs(rows):
    seats = list(range(rows + rows % 2))
    for _ in seats[1:]:
        pairs = zip(seats[: len(seats) // 2], reversed(seats), strict=False)
        yield from (pair for pair in pairs if rows not in pair)
        seats.insert(1, seats.pop())


def round_butterflies(graph, pairs):
    for a, b in pairs(graph.rows):
        first, second, held = graph.floating[a], graph.floating[b], None
        for j in sorted(first & second):
            if held is not None:
                graph.step([(a, held), (b, held), (b, j), (a, j)])
            held = next((k for k in (held, j) if k in first and k in second), None)


def round_cycles(graph):
    parent = {}

    def to_root(vertex):
        path = [vertex]
        while path[-1] in parent and graph.floats(path[-1], parent[path[-1]]):
            path.append(parent[path[-1]])
        return path

    for a, b in graph.edges():
        left, right = to_root(a), to_root(b)
        if left[-1] == right[-1]:
            while min(len(left), len(right)) > 1 and left[-2] == right[-2]:
                del left[-1], right[-1]
            graph.step_along([*left, *right[-2::-1], a])
        if graph.floats(a, b):  # make b the root of its tree, and hang that from a
            path = to_root(b)
            parent.update(zip(path, [a, *path], strict=False))


def round_forest(graph):
    neighbours = defaultdict(set)
    for a, b in graph.edges():
        neighbours[a].add(b)
        neighbours[b].add(a)
    leaves = [vertex for vertex, others in neighbours.items() if len(others) == 1]
    while leaves:
        path = [leaves.pop()]
        while len(neighbours[path[-1]]) > (len(path) > 1):
            path.append(next(vertex for vertex in neighbours[path[-1]] if vertex not in path[-2:]))
        if len(path) > 1:
            graph.step_along(path)
        for a, b in itertools.pairwise(path):
            if not graph.floats(a, b):
                neighbours[a].remove(b)
                neighbours[b].remove(a)
        leaves += [vertex for vertex in path if len(neighbours[vertex]) == 1]


def round_matrix(matrix, pairs, seed):
    """The rounding, and for each stage its seconds and the floating edges that it left."""
    graph, stages = Graph(matrix, seed), {}
    for name, stage in (
        ("butterflies", lambda graph: round_butterflies(graph, pairs)),
        ("cycles", round_cycles),
        ("forest", round_forest),
    ):
        start = time.perf_counter()
        stage(graph)
        stages[name] = (time.perf_counter() - start, sum(map(len, graph.floating)))
    return np.array(graph.values) / ONE, stages
