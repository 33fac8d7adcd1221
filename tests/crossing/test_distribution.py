"""Without mending every entry is unbiased, by a test that catches the likely faults."""

import numpy as np
import pytest

from drcli.arrays import Coordinates
from drcli.sums import Grouping, Sums
from tests.crossing.tables import axes_of, draw, fifths, impossible, solver
from tests.rounding.statistics import LIMIT, worst_bias


def bias_of(rounded, x):
    floors, chances = np.divmod(x.reshape(len(x), -1), 1)
    return worst_bias(rounded.reshape(len(rounded), *chances.shape) - floors, chances)


@pytest.mark.parametrize(
    ("x", "draws"),
    [
        (fifths((3, 4, 3)), 6000),
        (fifths((4, 3, 2, 3)), 1500),
        (np.random.default_rng(1).normal(0, 3, (5, 4, 6)), 3000),
        (np.random.default_rng(2).random((6, 5, 4)) ** 8, 3000),
        (np.full((2, 3, 4), 0.5), 6000),
        (np.random.default_rng(3).random((40, 30, 16)), 40),  # several blocks of the first move
    ],
)
def test_tables_are_unbiased(x, draws):
    assert bias_of(draw(solver(x), x.shape, draws, mend=False)[0], x) < LIMIT


def test_an_impossible_table_is_unbiased():
    x, sums = impossible()
    assert bias_of(draw(solver(x, sums, firm=((), ())), x.shape, 4000, mend=False)[0], x) < LIMIT


def test_coefficients_and_amounts_add_no_bias():
    rng = np.random.default_rng(4)
    x, everyone = rng.random((20, 3)), np.zeros(20, int)
    signed, amounts = (
        Sums((Grouping(0, "", 1, everyone, coefficients=own), axes_of(x.shape)[1]))
        for own in (rng.integers(-2, 3, 20), rng.lognormal(0, 1, 20))
    )
    crossing = solver(x, [signed], balance=[amounts])
    assert bias_of(draw(crossing, x.shape, 2000, mend=False)[0], x) < LIMIT


def test_a_symmetric_matrix_is_unbiased():
    weights = np.random.default_rng(5).random(21)
    crossing = solver(Coordinates(np.triu_indices(6), weights, (6, 6)), symmetric=True)
    assert bias_of(draw(crossing, (21,), 5000, mend=False)[0], weights) < LIMIT


def test_mass_far_below_the_grid_is_unbiased():
    """All depends on the first move here: a grid that dropped or evened out the mass would fail."""
    x = np.random.default_rng(6).random((20, 25, 20)) * np.linspace(0.1, 1, 20)
    x /= x.sum()
    rounded, _ = draw(solver(x), x.shape, 600, mend=False, dtype=np.int8)
    assert (rounded.sum((1, 2, 3)) == 1).all()
    assert bias_of(rounded.sum((1, 2)), x.sum((0, 1))) < LIMIT
    assert bias_of(rounded.sum((1, 2)), np.full(20, 1 / 20)) > LIMIT / 2


def halve(rng, x, draws, *, heads=0.5, first_move=None):
    """Halving in NumPy with one fixed choice of signs, which only the coin makes fair."""
    bits = 4
    noise = rng.random((draws, *x.shape)) if first_move is None else first_move
    grid = np.floor(x * 2**bits + noise + np.zeros((draws, 1))).astype(int)
    for bit in range(bits):
        active = grid >> bit & 1
        coins = np.where(rng.random((draws, 1)) < heads, 1, -1)
        grid += active * (-1) ** active.cumsum(1) * coins << bit
    return grid >> bits


@pytest.mark.parametrize("fault", [{"heads": 0.6}, {"first_move": 0}, {"first_move": 0.5}])
def test_planted_faults_are_caught(fault):
    """A loaded coin, and a first move that truncates or goes to the nearest grid point."""
    rng = np.random.default_rng(7)
    x = rng.random(36)
    assert bias_of(halve(rng, x, 6000), x) < LIMIT < bias_of(halve(rng, x, 6000, **fault), x)


def test_the_bias_of_mending_is_caught():
    x = fifths((6, 4, 2, 3))
    assert bias_of(draw(solver(x), x.shape, 600)[0], x) > LIMIT
