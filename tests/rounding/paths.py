"""Reach every path of the library with small matrices, by overriding how it cuts up the work."""

import numpy as np

from drcli.arrays import Coordinates
from drcli.binding.rounding import SPARSE_METHODS
from drcli.rounding import Constraints, DrawSettings, Problem, Rounder
from drcli.rounding.groups import with_groups
from drcli.tensor import Tensor

DENSE_PLANS = {
    "dense": {},
    "small tiles": {"tile_rows": 64, "tile_cols": 64, "fan_in": 2},
    "low bands": {"band_rows": 2},
    "high bands": {"band_rows": 64},
}
SPARSE_PLANS = {
    "one block": {"sparse_method": SPARSE_METHODS["blocks"]},
    "many blocks": {"sparse_method": SPARSE_METHODS["blocks"], "block_entries": 3, "fan_in": 2},
    "bits": {"sparse_method": SPARSE_METHODS["bits"]},
    "shuffled bits": {"sparse_method": SPARSE_METHODS["bits"], "shuffles": True},
}
PATHS = [*DENSE_PLANS, *SPARSE_PLANS, "gandhi"]


def rounder_of(x, step=1, *, plan=None, row_groups=None, col_groups=None, **options):
    """The options are those of drcli.round and of DrawSettings."""
    chosen = {name: options.pop(name) for name in DrawSettings.__annotations__ if name in options}
    given = {name: options.pop(name) for name in ("tolerance", "threads") if name in options}
    tensor = with_groups(with_groups(Tensor(x), 0, row_groups), 1, col_groups)
    problem = Problem(tensor, step, Constraints(**options), **given)
    return Rounder(problem, DrawSettings(**{"seed": 0, **chosen}), plan=plan)


def measured(x, step=1, **options):
    """The first draw, and its summary."""
    rounder = rounder_of(x, step, measure=True, **options)
    return rounder.draw(), rounder.summary()


def draw_many(x, path, draws, seed=0, step=1, **options):
    """Round a dense matrix by the named path or method. Returns draws × rows × columns."""
    plan = {**DENSE_PLANS, **SPARSE_PLANS, "wide tiles": {"tile_cols": 4096}}.get(path)
    method = path if plan is None else "dependent"
    given, (rows, cols) = x, np.nonzero(x)
    if path in SPARSE_PLANS:
        given = Coordinates((rows, cols), x[rows, cols], x.shape)
    rounder = rounder_of(given, step, method=method, seed=seed, plan=plan, **options)
    drawn = rounder.entry_draws(0, draws)
    if path not in SPARSE_PLANS:
        return drawn
    results = np.zeros((draws, *x.shape), drawn.dtype)
    results[:, rows, cols] = drawn[:, 0]
    return results


def doubly_stochastic(rng, size, permutations):
    weights = rng.dirichlet(np.ones(permutations))
    return sum(weight * np.eye(size)[rng.permutation(size)] for weight in weights)
