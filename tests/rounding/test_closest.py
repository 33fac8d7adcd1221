"""`closest` changes the matrix no more than the optimum of the linear programme does."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import LinearConstraint, milp

import drcli
from tests.rounding.paths import doubly_stochastic
from tests.rounding.test_groups import kept_sums, nested


def least_change(x, row_groups=None, col_groups=None):
    """The constraints are those of a flow, so the relaxation has a whole optimum."""
    fractions = (x % 1).ravel()
    sums = kept_sums(np.eye(x.size).reshape(-1, *x.shape), row_groups, col_groups).T
    targets = (sums @ fractions).round(7)
    keep = LinearConstraint(sparse.csr_array(sums), np.floor(targets), np.ceil(targets))
    return milp(1 - 2 * fractions, constraints=keep).fun + fractions.sum()


MATRICES = {
    "uniform": lambda rng, shape: rng.normal(0, 9, shape),
    "small": lambda rng, shape: rng.random(shape) * 0.3,
    "fifths": lambda rng, shape: rng.poisson(2, shape) / 5,
    "halves": lambda rng, shape: rng.integers(0, 3, shape) / 2,
    "sparse": lambda rng, shape: rng.random(shape) * (rng.random(shape) < 0.15),
    "assignment": lambda rng, shape: doubly_stochastic(rng, shape[0], 5),
    "near ties": lambda rng, shape: 0.45 + rng.random(shape) * 1e-4,
}


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize("shape", [(1, 9), (5, 4), (36, 30)])
@pytest.mark.parametrize("grouped", [False, True])
def test_the_change_is_least(name, shape, grouped):
    rng = np.random.default_rng(1)
    x, groups = MATRICES[name](rng, shape), {}
    if grouped:
        groups = {
            "row_groups": nested(rng, len(x), [6, 3]),
            "col_groups": nested(rng, len(x.T), [4]),
        }
    least = least_change(x, **groups)
    for given in (x, sparse.csr_array(x)):
        rounded = drcli.round(given, method="closest", **groups)
        assert drcli.check(x, rounded, **groups).ok
        assert abs(rounded - given).sum() == pytest.approx(least, abs=1e-7)


def test_the_seed_plays_no_part():
    x = np.random.default_rng(2).integers(0, 9, (40, 50))
    results = [drcli.round(x, 5, seed, method="closest") for seed in (1, 2)]
    assert np.array_equal(*results)
