"""Any number of axes, groups that cross, targets and symmetry, checked by NumPy's own sums."""

import warnings
from itertools import combinations

import numpy as np
import pytest
from scipy import sparse

import drcli
from drcli.arrays import Coordinates
from tests.rounding.paths import rounder_of


def gamma(*shape, seed=0):
    return np.random.default_rng(seed).gamma(2, 3, shape)


def worst(change, *margins):
    """The largest error of a margin, by default of any."""
    axes = range(change.ndim)
    margins = margins or [kept for size in axes for kept in combinations(axes, size)]
    return max(abs(change.sum(tuple(set(axes) - set(kept)))).max() for kept in margins)


def by_group(change, groups):
    return np.array([change[groups == group].sum(0) for group in np.unique(groups)])


@pytest.mark.parametrize("method", ["dependent", "closest"])
@pytest.mark.parametrize("shape", [(9, 7, 5), (8, 5, 2, 3), (6, 1, 4), (1, 1, 1), (0, 2, 3)])
def test_every_margin_is_kept(shape, method):
    x = gamma(*shape)
    rounded = drcli.round(x, 5, seed=1, method=method)
    assert rounded.shape == shape and rounded.dtype == np.int32 and not (rounded % 5).any()
    assert not x.size or (abs(rounded - x).max() < 5 and worst(rounded - x) < 5)
    assert drcli.check(x, rounded, 5).ok


def test_draws_of_three_axes_depend_on_their_number_alone():
    x = gamma(5, 4, 3)
    draws = drcli.round(x, seed=1, draws=4, threads=3)
    assert (draws[2] == drcli.round(x, seed=1, first_draw=2, threads=1)).all()
    assert (draws[0] != draws[1]).any() and drcli.check(x, draws).ok


def test_check_names_the_margin_and_slack_forgives_only_sums_that_cross():
    x = np.full((2, 2, 2), 0.5)
    rounded = np.array([[[1, 0], [1, 0]], [[0, 1], [0, 1]]])
    result = drcli.check(x, rounded)
    assert (result.missed_sums, result.kept_sums, result.worst_sum_error) == (4, 19, 1)
    assert result.violations[0].group == "axis 0 at 0, axis 2 at 0"
    assert (result.violations[0].rounded, result.violations[0].allowed) == (2, (1,))
    assert drcli.check(x, rounded, slack=1).ok
    assert drcli.check(x, rounded, margins=[(0, 1), (1, 2)]).ok
    assert not drcli.check(x, rounded.transpose(0, 2, 1), slack=1).ok


@pytest.mark.parametrize("margins", [[(0,), (2,)], [(1,)], [(0, 1)], [0, 2], []])
def test_margins_that_nest_go_to_the_exact_method(margins):
    x = gamma(6, 5, 4)
    named = [np.atleast_1d(margin).tolist() for margin in margins]
    assert not rounder_of(x, margins=named).problem.crosses
    for rounded in drcli.round(x, seed=1, draws=20, margins=margins):
        assert worst(rounded - x, (), *named) < 1
        assert drcli.check(x, rounded, margins=margins).ok


def test_groups_give_an_axis_a_hierarchy():
    x, regions = gamma(12, 4, 3), np.arange(12) % 3
    change = drcli.round(x, seed=1, row_groups=regions) - x
    assert worst(change) < 1 and abs(by_group(change, regions)).max() < 1
    assert worst(by_group(change, regions)) < 1


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_groups_that_cross(kind):
    x, classes = gamma(200, 6) / 10, np.random.default_rng(1).integers(0, 4, (200, 3))
    rounded = drcli.round(kind(x), seed=1, row_groups=classes)
    change = sparse.coo_array(rounded).toarray() - x
    assert worst(change) < 1 and all(abs(by_group(change, own)).max() < 1 for own in classes.T)
    assert drcli.check(kind(x), rounded, row_groups=classes).ok
    assert not drcli.check(kind(x), drcli.round(kind(x), seed=1), row_groups=classes).ok


def test_amounts_are_balanced():
    x, persons = gamma(400, 5) / 10, np.random.default_rng(1).integers(1, 9, (400, 2))
    plain, balanced = (drcli.round(x, seed=1, balance=own) - x for own in (None, persons))
    assert worst(balanced) < 1
    assert abs(persons.T @ balanced).max() < abs(persons.T @ plain).max() / 5


def test_cost_follows_the_cells_that_are_present():
    coords = tuple(np.random.default_rng(0).integers(0, 10**6, (4, 300)))
    x = Coordinates(coords, gamma(300), (10**6,) * 4)
    rounded = drcli.round(x, seed=1)
    assert abs(rounded.data - x.data).max() < 1 and abs(rounded.data.sum() - x.data.sum()) < 1
    order = np.arange(300)[::-1]
    shuffled = Coordinates(tuple(axis[order] for axis in coords), rounded.data[order], x.shape)
    assert drcli.check(x, shuffled).ok


def test_scipy_arrays_of_three_axes_come_back_sparse():
    x = gamma(5, 4, 3) * (gamma(5, 4, 3, seed=1) > 5)
    rounded = drcli.round(sparse.coo_array(x), seed=1)
    assert worst(rounded.toarray() - x) < 1 and drcli.check(x, rounded).ok


def test_long_integers_stay_exact():
    x = 2**60 + np.arange(24).reshape(2, 3, 4) * 7
    rounded = drcli.round(x, 5, seed=1)
    assert not (rounded % 5).any() and worst(rounded - x) < 5 and drcli.check(x, rounded, 5).ok


def test_a_miss_is_a_warning():
    triangle = (1 - np.eye(3)) / 2
    with pytest.warns(drcli.MissedSumsWarning, match="1 of the 4 sums"):
        rounded = drcli.round(triangle, seed=1, symmetric=True)
    assert (rounded == rounded.T).all() and rounded.sum() in (2, 4)
    assert not drcli.check(triangle, rounded, symmetric=True).ok
    assert drcli.check(triangle, rounded, symmetric=True, slack=1).ok


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_a_symmetric_matrix_stays_so(kind):
    x = gamma(30, 30) * (gamma(30, 30, seed=1) > 6) / 10
    x += x.T
    rounded = sparse.coo_array(drcli.round(kind(x), seed=1, symmetric=True)).toarray()
    assert (rounded == rounded.T).all() and abs((rounded - x).sum(0)).max() < 1
    assert drcli.check(kind(x), rounded, symmetric=True).ok
    directed = drcli.check(kind(x), drcli.round(kind(x), seed=1), symmetric=True)
    assert directed.violations[0].kind == "mirror"
    with pytest.raises(drcli.InputError, match="unlike its mirror image"):
        drcli.round(kind(np.triu(x)), symmetric=True)


def test_whole_targets_are_met():
    truth = np.random.default_rng(1).poisson(4, (7, 6, 5))
    targets = {(0, 1): truth.sum(2), (1, 2): truth.sum(0), (0, 2): truth.sum(1)}
    x = gamma(7, 6, 5)
    rounded = drcli.round(x, seed=1, targets=targets)
    assert worst(rounded - truth) == 0
    assert drcli.check(x, rounded, targets=targets).ok and not drcli.check(x, rounded).ok


def test_targets_that_need_entries_to_vanish():
    x = np.triu(np.ones((6, 6)))[:, :, None] * [1, 1]
    rounded = drcli.round(x, seed=1, targets={0: 10, 1: 10, 2: 30})
    assert (rounded == 5 * np.eye(6)[:, :, None]).all()


def test_totals_of_three_axes_are_for_the_first_and_the_last():
    rounded = drcli.round(gamma(4, 3, 2), seed=1, row_totals=10, col_totals=[15, 25])
    assert rounded.sum((1, 2)).tolist() == [10] * 4 and rounded.sum((0, 1)).tolist() == [15, 25]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"targets": {0: [1, 2], 1: [2, 2]}},
            r"in all, targets\[0\] adds up to 3 and targets\[1\]",
        ),
        (
            {"targets": {(0, 1): [[1, 1], [2, 2]], (0, 2): [[2, 2], [1, 1]]}},
            "for axis 0 at 0, .* adds up to 2 and .* to 4",
        ),
        (
            {"targets": {(0, 1): np.eye(2), (0, 2): np.eye(2), (1, 2): 1 - np.eye(2)}},
            "cannot all be met",
        ),
        ({"targets": {0: [1, 2, 3]}}, r"shape \(2,\)"),
        ({"targets": [np.ones(2)]}, "has no labels"),
        ({"margins": [("age",)]}, "no axis or grouping 'age'"),
        ({"method": "gandhi"}, "gandhi cannot"),
        ({"symmetric": True}, "only a plain matrix"),
        ({"balance": [1, np.nan]}, "missing for row 1"),
        ({"prefer": "both"}, "cannot prefer"),
    ],
)
def test_what_cannot_be_done_is_named(options, message):
    with pytest.raises(drcli.InputError, match=message), warnings.catch_warnings(action="error"):
        drcli.round(np.ones((2, 2, 2)), **options)


def test_an_entry_at_fault_is_named_on_every_axis():
    x = np.ones((2, 3, 4))
    x[1, 2, 0] = np.nan
    with pytest.raises(drcli.InputError, match=r"entry \[1, 2, 0\] is NaN"):
        drcli.round(x)


def test_too_many_margins_are_refused_at_once():
    with pytest.raises(drcli.InputError, match="--margins"):
        drcli.round(np.ones((2,) * 14))
