"""What "converged" promises, on problems built to fool it; and which optimum of many is given."""

import numpy as np
import pytest
from scipy import sparse

from drcli.binding.training import Samples
from drcli.training import hessian
from tests.training.problems import HARD_KINDS, LOSSES, exact_optimum, make_hard, train

OBJECTIVES = [(loss, {"l2": 0}) for loss in (*LOSSES, "poisson")]
OBJECTIVES += [("logistic", {"l2": 1e-4}), ("logistic", {"l1": 1e-3})]


@pytest.mark.parametrize(("loss", "penalty"), OBJECTIVES, ids=str)
@pytest.mark.parametrize("kind", HARD_KINDS)
def test_hard_problems_end_at_the_optimum(kind, loss, penalty):
    for seed, form in enumerate([np.asarray, sparse.csr_array]):
        x, y = make_hard(kind, loss, seed)
        training = train(form(x), y, loss, **penalty).training
        assert training.outcome == "converged"
        best = exact_optimum(x, y, loss, **penalty)
        assert training.train_loss == pytest.approx(best, rel=3e-3 if loss == "hinge" else 1e-4)


@pytest.mark.parametrize("l2", [0, 1e-4])
@pytest.mark.parametrize("kind", HARD_KINDS)
def test_hard_problems_too_wide_for_a_matrix_end_at_the_optimum(monkeypatch, kind, l2):
    monkeypatch.setattr(hessian, "LARGEST_MATRIX_ENTRIES", 0)
    for seed, form in enumerate([np.asarray, sparse.csr_array]):
        x, y = make_hard(kind, "logistic", seed)
        training = train(form(x), y, "logistic", l2=l2).training
        assert training.train_loss == pytest.approx(exact_optimum(x, y, "logistic", l2), rel=3e-3)


def one_hot_table(count, seed=0):
    """A number, its double, a constant, and every level of two categories."""
    rng = np.random.default_rng(seed)
    number = rng.standard_normal(count)
    codes = np.column_stack([3 + rng.integers(4, size=count), 7 + rng.integers(30, size=count)])
    numbers = np.column_stack([number, 2 * number, np.full(count, 0.3)])
    x = np.hstack([numbers, np.eye(37)[codes].sum(axis=1)[:, 3:]])
    scores = x @ rng.standard_normal(37) / 2
    return x, Samples(numbers, 37, codes=codes.astype(np.int32)), scores + rng.logistic(size=count)


@pytest.mark.parametrize("count", [2000, 60_000])
@pytest.mark.parametrize("form", ["float64", "float32", "sparse", "coded"])
def test_of_many_optima_the_smallest_is_given(form, count):
    x, coded, y = one_hot_table(count)
    given = {"float64": x, "float32": x.astype("f4"), "sparse": sparse.csr_array(x), "coded": coded}
    centred = x - x.mean(axis=0)
    smallest = np.linalg.lstsq(centred, y - y.mean(), rcond=1e-8)[0]
    weights = train(given[form], y, "squared", l2=0).weights
    np.testing.assert_allclose(weights[:-1, 0], smallest, atol=1e-4)
    assert weights[-1, 0] == pytest.approx(y.mean() - x.mean(axis=0) @ smallest, abs=1e-4)
    onto_row_space = np.linalg.pinv(centred[:2000] - centred[:2000].mean(0), 1e-8) @ centred[:2000]
    for loss, classes in [("logistic", y > 0), ("softmax", np.digitize(y, [-1, 1]))]:
        coefficients = train(given[form], classes, loss, l2=0).weights[:-1]
        np.testing.assert_allclose(onto_row_space @ coefficients, coefficients, atol=1e-4)


def test_a_level_of_one_class_does_not_run_away():
    x, _, y = one_hot_table(2000)
    weights, training = train(x, (y > 0) | (x[:, 9] > 0), "logistic", l2=0)
    assert training.outcome == "converged"
    assert 5 < np.abs(weights).max() < 25


def assert_truthful(training, best):
    assert training.outcome == "stalled" or training.train_loss < 1.0004 * best


@pytest.mark.parametrize(("seed", "wild", "l2"), [(8, 1e12, 0), (11, 1e16, 1e-3), (32, 1e12, 0)])
def test_wild_cells_that_tie_classes_together_are_not_called_converged(seed, wild, l2):
    x, y = make_hard("outliers", "softmax", seed, count=300)
    best = exact_optimum(np.where(x == 999999, 1e7, x), y, "softmax", l2)
    x[x == 999999] = wild
    assert_truthful(train(x, y, "softmax", l2=l2, threads=1).training, best)


@pytest.mark.parametrize("entries", [0, 1 << 24])
@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
def test_one_wild_code_in_several_columns_is_not_called_converged(monkeypatch, loss, entries):
    monkeypatch.setattr(hessian, "LARGEST_MATRIX_ENTRIES", entries)
    x, y = make_hard("plain", loss, 1, count=300)
    x[:4, :3] = 1e5
    best = exact_optimum(x, y, loss, 1e-3)
    x[:4, :3] = 9_999_999_999
    assert_truthful(train(x, y, loss, l2=1e-3, threads=1).training, best)
