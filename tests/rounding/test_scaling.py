"""Scaling to totals meets them, as plain fitting would, or says why it cannot."""

import math
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog

import drcli
from drcli.arrays import Coordinates
from drcli.errors import EntryError, InputError, LinesError
from drcli.rounding.entries import entries_of
from drcli.rounding.scaling import fit_totals


def fitted(x, rows=None, cols=None, at_most=False, step=1, threads=1):
    entries = entries_of(x)
    values = fit_totals(entries, Fraction(step), rows, cols, at_most, threads).values
    return entries.restore(values[0]) if entries.restore else values


def plain_fitting(x, rows, cols):
    x = x.astype(float)
    for _ in range(3000):
        x *= (rows / x.sum(1))[:, None]
        x *= cols / x.sum(0)
    return x


def is_feasible(x, rows, cols):
    i, j = np.nonzero(x)
    sums = np.vstack([np.arange(len(rows))[:, None] == i, np.arange(len(cols))[:, None] == j])
    return len(i) and linprog(np.zeros(len(i)), A_eq=sums, b_eq=np.r_[rows, cols]).status == 0


@pytest.mark.parametrize("kind", [np.asarray, np.asfortranarray, sp.csr_array, sp.coo_array])
def test_matches_plain_fitting(kind):
    rng = np.random.default_rng(0)
    x = rng.random((9, 13)) * (rng.random((9, 13)) < 0.7)
    truth = rng.integers(1, 50, x.shape) * (x > 0)
    result = sp.csr_array(fitted(kind(x), truth.sum(1), truth.sum(0))).toarray()
    np.testing.assert_allclose(result, plain_fitting(x, truth.sum(1), truth.sum(0)), rtol=1e-10)


def test_threads_and_memory_order_change_no_bit():
    x = np.random.default_rng(1).random((600, 1200))
    assert np.array_equal(fitted(x, 10, 5), fitted(np.asfortranarray(x), 10, 5, threads=3))


@pytest.mark.parametrize("scale", [1, 0.1, 1e9 / 7])
def test_random_patterns_are_fitted_or_refused_as_a_linear_program_says(scale):
    rng, outcomes = np.random.default_rng(2), set()
    for _ in range(60):
        shape = rng.integers(2, 8, 2)
        x = np.exp(rng.normal(0, 5, shape)) * (rng.random(shape) < 0.5)
        truth = rng.integers(0, 3, shape) * ((x > 0) | (rng.random(shape) < 0.1))
        rows, cols = truth.sum(1), truth.sum(0)
        if not truth.any():
            continue
        outcomes.add(feasible := bool(is_feasible(x, rows, cols)))
        if feasible:
            result = fitted(x, rows * scale, cols * scale) / scale
            np.testing.assert_allclose(np.r_[result.sum(1), result.sum(0)], np.r_[rows, cols], 1e-9)
            assert not result[x == 0].any()
        else:
            with pytest.raises(LinesError):
                fitted(x, rows * scale, cols * scale)
    assert outcomes == {True, False}


def test_entries_that_must_vanish_become_zero():
    np.testing.assert_allclose(fitted(np.triu(np.ones((200, 200))), 3, 3), 3 * np.eye(200), 1e-12)


def test_nearly_impossible_totals_are_met():
    result = fitted(np.array([[1.0, 1], [0, 1]]), [10**7 + 1, 10**7], [10**7, 10**7 + 1])
    np.testing.assert_allclose(result, [[1e7, 1], [0, 1e7]], atol=1e-6)


def test_a_long_band_is_fitted():
    rng = np.random.default_rng(3)
    x = sp.diags_array(
        [rng.random(5000) + 0.1 for _ in range(3)], offsets=[-1, 0, 1], shape=(5000, 5000)
    ).tocsr()
    result = drcli.round(fitted(x, 7, 7), seed=0)
    assert set(result.sum(0)) == set(result.sum(1)) == {7}


def test_distant_zones_are_fitted():
    rng = np.random.default_rng(5)
    places, totals = rng.random((150, 2)), rng.integers(100, 1000, 150)
    x = np.exp(-200 * np.hypot(*(places[:, None] - places).T))
    result = fitted(x, totals, totals[::-1])
    np.testing.assert_allclose([result.sum(1), result.sum(0)], [totals, totals[::-1]], 1e-11)
    # Scaling rows and columns leaves the cross ratios as they were.
    assert np.abs(np.diff(np.diff(np.log(result / x), axis=0), axis=1)).max() < 1e-9


@pytest.mark.parametrize(("step", "total"), [(1, 3 * 10**11), ("0.01", 10**9), (5, 35)])
def test_whole_totals_are_met_in_every_draw(step, total):
    x = np.random.default_rng(6).random((20, 20))
    draws = drcli.round(x, step, seed=0, draws=200, row_totals=total, col_totals=total)
    steps = np.rint(draws / float(step)).astype(np.int64)
    assert {*steps.sum(1).flat, *steps.sum(2).flat} == {total / Fraction(step)}


def test_misses_of_many_lines_add_up_to_far_less_than_a_step():
    x = np.random.default_rng(4).random((200_000, 3))
    result = fitted(x, 30, [10**6, 2 * 10**6, 3 * 10**6])
    assert np.abs(result.sum(1) - 30).sum() < 1e-5
    assert [math.fsum(column) for column in result.T] == pytest.approx([1e6, 2e6, 3e6], abs=1e-7)


def test_at_most_leaves_short_lines_alone():
    x = np.array([[6, 2], [1, 1], [0, 0]])
    assert fitted(x, 4, at_most=True).tolist() == [[3, 1], [1, 1], [0, 0]]
    assert fit_totals(entries_of(x), Fraction(1), [4, 4, 0], None, False, 1).scaled_up == 1
    both = fitted(x, 4, 3, at_most=True)
    assert (
        both[:, 0].sum() == pytest.approx(3) and both[1, 1] == 1 and both.sum(1).max() <= 4 + 1e-9
    )


def test_printed_decimals_may_disagree_slightly():
    assert fitted(np.ones((3, 1)), [0.333333] * 3, 1).sum() == pytest.approx(1, abs=1e-12)


def test_totals_follow_lines_of_a_mostly_empty_matrix():
    x = Coordinates((np.array([5, 900_000]), np.array([1, 0])), np.array([1.0, 3.0]), (10**6, 2))
    totals = np.zeros(10**6)
    totals[[5, 900_000]] = 7, 9
    assert fitted(x, totals).data.tolist() == [7, 9]
    with pytest.raises(LinesError, match="rows 0, 1, 2, 3, 4 and 999,993 more"):
        fitted(x, 1)


@pytest.mark.parametrize(
    ("x", "rows", "cols", "error", "message"),
    [
        ([[1, 1], [0, 0]], 1, None, LinesError, "only zeros in row 1"),
        ([[1, 1], [1, 1]], [1, 2], [2, 2], InputError, "add up to 3 but the column totals to 4"),
        (
            [[1, 0, 0], [1, 1, 1], [1, 1, 1]],
            [5, 1, 1],
            [2, 2, 3],
            LinesError,
            "5 .*row 0.*column 0",
        ),
        ([[1, -1]], 1, None, EntryError, r"\[0, 1\] is negative"),
        ([[1, np.nan]], 1, None, EntryError, "NaN"),
        ([[1, 1]], None, [1, -1], LinesError, "0 or more, for column 1"),
        ([[1, 1]], None, [1, 2, 3], InputError, "3 given for 2 columns"),
        ([[1, 1]], "many", None, InputError, "must be a number"),
        ([[1, 1]], 1e20, None, InputError, "larger step"),
    ],
)
def test_errors_name_the_cause(x, rows, cols, error, message):
    with pytest.raises(error, match=message):
        fitted(np.array(x), rows, cols)
