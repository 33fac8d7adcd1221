"""`drcli.check` accepts exactly the valid roundings, and says what is wrong with the others."""

import itertools

import numpy as np
import pytest
from scipy import sparse

import drcli
from drcli.arrays import Coordinates
from drcli.rounding import Violation
from tests.rounding.oracle import faults

KINDS = [np.asarray, np.asfortranarray, sparse.csr_array, sparse.csc_array]


@pytest.mark.parametrize("seed", range(6))
def test_agrees_with_the_oracle_on_every_way_to_round(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(-9, 9, (2, 3) if seed % 2 else (3, 2)) / 4 + rng.choice([1e-7, -2e-7, 0.1], 1)
    x += 0.05 * (np.abs(x - np.rint(x)) < 0.01)
    verdicts = set()
    for ups in itertools.product([0, 1], repeat=x.size):
        rounded = np.floor(x) + np.reshape(ups, x.shape)
        verdicts.add(valid := faults(x, rounded) == [])
        assert drcli.check(x, rounded).ok == valid
    assert verdicts == {True, False}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rounded_kind", KINDS)
@pytest.mark.parametrize("shape", [(40, 700), (700, 40)])
def test_a_wrong_entry_is_found_with_its_lines(kind, rounded_kind, shape):
    x = np.random.default_rng(1).integers(0, 9, shape) * 1.0
    x[33, 21] = 0
    rounded = drcli.round(x, 5, seed=1)
    assert drcli.check(kind(x), rounded_kind(rounded), 5).ok
    rounded[33, 21] = 15
    result = drcli.check(kind(x), rounded_kind(rounded), 5)
    found = {violation.kind: violation for violation in result.violations}
    assert result.violation_count == 4 and not result.ok
    assert found["entry"] == Violation("entry", (33, 21), 0, 15, (0,))
    assert (found["row"].index, found["row"].original) == ((33,), x[33].sum())
    assert (found["column"].index, found["column"].rounded) == ((21,), rounded[:, 21].sum())
    assert result.total_error == pytest.approx(abs(rounded.sum() - x.sum()))


def test_the_worst_violations_come_first():
    rounded = np.diag(np.arange(30)) - np.roll(np.diag(np.arange(30)), 1, 1)
    result = drcli.check(np.zeros((30, 30)), rounded)
    assert [abs(violation.rounded) for violation in result.violations[:4]] == [29, 29, 29, 28]


def test_a_pinned_sum_must_be_met():
    x = [0.333333, 0.333333, 0.333333]
    assert drcli.check(x, [0, 0, 0]).violations[0].allowed == (1,)
    assert drcli.check(x, [0, 0, 0], tolerance=0).ok


def test_small_entries_count_beside_huge_ones():
    x = np.array([[1e17, 0.25, 0.75, -1e17]])
    assert drcli.check(x, [[1e17, 0, 1, -1e17]]).ok
    assert not drcli.check(x, [[1e17, 1, 1, -1e17]]).ok


def test_long_integers_are_compared_exactly():
    x = np.int64([5 * 2**60 + 2, 3])
    assert drcli.check(x, np.int64([5 * 2**60, 5]), 5).ok
    assert not drcli.check(x, np.int64([5 * 2**60 + 1, 5]), 5).ok
    assert not drcli.check(x, np.int64([5 * 2**60 + 5, 5]), 5).ok


@pytest.mark.parametrize("result", [0.25, 0.4, np.nan, np.inf])
def test_a_result_must_be_a_neighbouring_multiple(result):
    assert drcli.check([0.25], [3 * 0.1], 0.1).ok
    assert drcli.check([0.25], [result], 0.1).violations[0].allowed == (0.2, 0.3)


def test_repeated_pairs_are_matched_in_order():
    x = Coordinates((np.array([0, 1, 0]), np.array([0, 1, 0])), np.array([0.5, 2, 7.5]), (2, 2))
    reordered = (np.array([1, 0, 0]), np.array([1, 0, 0]))
    assert drcli.check(x, Coordinates(tuple(reordered), np.array([2, 1, 7]), (2, 2))).ok
    assert not drcli.check(x, Coordinates(tuple(reordered), np.array([2, 7, 1]), (2, 2))).ok
    with pytest.raises(drcli.InputError, match="repeated"):
        drcli.check(x, [[8, 0], [0, 2]])


def test_shapes_must_match():
    assert drcli.check([0.5, 0.5], [[0], [1]]).ok
    with pytest.raises(drcli.InputError, match="2 × 3 but the rounding is 3 × 2"):
        drcli.check(np.zeros((2, 3)), np.zeros((3, 2)))
