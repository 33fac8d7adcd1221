"""Training reaches the optimum of a given objective."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets
from sklearn.linear_model import Lasso, LogisticRegression

import drcli
from drcli.training import hogwild
from tests.training.problems import KINDS, LOSSES, make, objective, optimum

PENALTIES = [{"l2": 0}, {"l2": 1e-3}, {"l1": 3e-3}, {"l2": 0.1, "l1": 0.01}]


def assert_optimal(x, y, loss, penalties, **options):
    model = drcli.sgd(x, y, loss=loss, seed=1, **penalties, **options)
    reached = objective(x, y, loss, model.coef, model.intercept, **penalties)
    assert reached == pytest.approx(optimum(x, y, loss, **penalties), rel=0.01)
    assert model.training.train_loss == pytest.approx(reached, rel=1e-4)
    assert model.training.outcome == "converged"
    return model


@pytest.fixture
def every_thread_works(monkeypatch):
    monkeypatch.setattr(hogwild, "EPOCH_WORK_PER_WORKER", 1)
    monkeypatch.setattr(hogwild, "CACHED_WEIGHTS", 0)


@pytest.mark.parametrize("penalties", PENALTIES, ids=str)
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("kind", KINDS)
def test_awkward_data(kind, loss, penalties):
    assert_optimal(*make(kind, loss), loss, penalties)


@pytest.mark.parametrize("partition", ["random", "correlation", "none"])
@pytest.mark.parametrize("threads", [1, 2, 8])
@pytest.mark.parametrize("kind, loss", [("scaled", "softmax"), ("sparse", "logistic")])
def test_threads_and_partitions(every_thread_works, kind, loss, threads, partition):
    x, y = make(kind, loss, count=2000, seed=2)
    model = assert_optimal(x, y, loss, {"l2": 1e-3}, threads=threads, partition=partition)
    assert model.training.workers == threads


@pytest.mark.parametrize("partition", ["random", "correlation", "none"])
@pytest.mark.parametrize("threads", [1, 8])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("loss", LOSSES)
def test_hogwild_alone_comes_close(every_thread_works, loss, form, threads, partition):
    x, y = make("plain", loss, count=4000, seed=3)
    penalties = {"l2": 1e-3, "l1": 1e-3}
    options = {"threads": threads, "partition": partition, "epochs": 15, "seed": 0}
    training = drcli.sgd(form(x), y, loss=loss, **penalties, **options).training
    assert training.hogwild_samples == training.history[-1].samples == 15 * 4000
    assert training.train_loss < 1.03 * drcli.sgd(x, y, loss=loss, **penalties).training.train_loss


@pytest.mark.parametrize("loss", LOSSES[1:])
@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer"])
def test_real_classification(name, loss):
    assert_optimal(*getattr(datasets, f"load_{name}")(return_X_y=True), loss, {"l2": 1e-2})


def test_digits_against_scikit_learn():
    x, y = datasets.load_digits(return_X_y=True)
    peer = LogisticRegression(C=1 / (0.1 * len(y)), solver="newton-cg", tol=1e-6).fit(x, y)
    best = objective(x, y, "softmax", peer.coef_, peer.intercept_, l2=0.1)
    model = drcli.sgd(x.astype(np.uint8), y, l2=0.1, seed=0)
    assert model.training.train_loss == pytest.approx(best, rel=0.01)


def test_lasso_has_the_same_zeros_as_scikit_learn():
    x, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    peer = Lasso(alpha=20, tol=1e-12, max_iter=100_000).fit(x, y)
    model = drcli.sgd(x, y, loss="squared", l1=20, seed=0)
    assert 0 < np.count_nonzero(peer.coef_) < x.shape[1]
    np.testing.assert_allclose(model.coef[0], peer.coef_, rtol=0.02)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_feature_that_the_measured_rows_miss(loss):
    x, y = make("correlated", loss, count=30_000)
    x[:, 0] = 0
    x[-40:-5, 0] = 1e4
    assert_optimal(x, y + (x[:, 0] > 0) * 300 * (loss == "squared"), loss, {"l2": 1e-6})


def test_without_an_intercept():
    x, y = make("scaled", "squared")
    x = x[:, [0, 4, 5, 6, 7]]
    model = drcli.sgd(x, y, l2=0, intercept=False, seed=0)
    assert model.intercept.tolist() == [0]
    best = np.linalg.lstsq(x / x.std(axis=0), y)[1][0] / (2 * len(y))
    assert model.training.train_loss == pytest.approx(best, rel=1e-4)


def test_least_squares_to_the_posters_ratio_within_three_epochs():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((5000, 200))
    y = x @ rng.standard_normal(200)
    model = drcli.sgd(x, y, target_loss=1e-20 * np.mean(y**2) / 2, seed=0)
    assert np.sum((model.predict(x) - y) ** 2) <= 1e-20 * np.sum(y**2)
    assert model.training.history[-1].samples <= 3 * 5000


@pytest.mark.parametrize("loss", LOSSES[1:])
def test_separable_data_stops_at_a_useful_model(loss):
    x = np.random.default_rng(0).standard_normal((600, 5))
    y = x[:, 0] + x[:, 1] > 0.5
    model = drcli.sgd(x[:400], y[:400], loss=loss, l2=0, seed=0)
    assert model.training.outcome in ("separated", "converged")
    assert (model.predict(x[:400]) == y[:400]).all()
    assert np.mean(model.predict(x[400:]) == y[400:]) > 0.96


@pytest.mark.parametrize("partition", ["random", "correlation"])
@pytest.mark.parametrize("threads", [1, 2, 4, 8])
def test_mnist(mnist, threads, partition):
    held_out = {"test": mnist["X_test"], "test_labels": mnist["y_test"]}
    options = {"threads": threads, "partition": partition, "seed": 0}
    training = drcli.sgd(mnist["X_train"], mnist["y_train"], **held_out, **options).training
    assert training.test_accuracy >= 0.92 and not training.validation
    assert training.history[-1].samples <= 20 * 60_000


@pytest.mark.parametrize("plain_signal", [0, 3])
def test_a_large_classifier_goes_on_while_correlation_hides_signal(plain_signal):
    rng = np.random.default_rng(0)
    own, common = rng.standard_normal((15_000, 500), "f4"), rng.standard_normal((15_000, 5), "f4")
    x = 0.05 * own + common @ rng.standard_normal((5, 500), "f4")
    scores = own @ rng.standard_normal((500, 10)) / 5
    scores[:, :5] += plain_signal * common
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    held_out = {"test": x[13_000:], "test_labels": y[13_000:]}
    training = drcli.sgd(x[:13_000], y[:13_000], l2=0, seed=0, **held_out).training
    assert training.outcome == "converged"
    assert training.test_accuracy > 0.65


@pytest.mark.parametrize(("offset", "spread"), [(20240100, 28), (1.7e9, 3600)])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_sparse_feature_far_from_zero_is_used(loss, offset, spread):
    rng = np.random.default_rng(1)
    x = rng.random((2000, 3))
    y = 8 * x[:, 0] + rng.logistic(size=len(x)) - 4
    y = y if loss == "squared" else (y > 0).astype(int)
    least = optimum(x, y, loss)
    x[:, 0] = offset + spread * x[:, 0]
    model = drcli.sgd(sparse.csr_array(x), y, loss=loss, l2=0, seed=1)
    assert objective(x, y, loss, model.coef, model.intercept) == pytest.approx(least, rel=0.01)


@pytest.mark.parametrize(("difference", "l2"), [(0.1, "auto"), (0.001, 0)])
def test_wide_data_does_not_hide_a_correlated_pair(difference, l2):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((17_000, 1700), np.float32)
    y = 3 * x[:, 1] + 2 * x[:, 2] + rng.logistic(size=len(x)) > 0
    x[:, 1] = x[:, 0] + difference * x[:, 1]
    model = drcli.sgd(x[:15_000], y[:15_000], l2=l2, seed=1)
    assert np.mean(model.predict(x[15_000:]) == y[15_000:]) > 0.8


@pytest.mark.parametrize("loss", LOSSES[1:])
def test_many_classes(loss):
    rng = np.random.default_rng(0)
    y = rng.integers(40, size=4000)
    x = rng.standard_normal((40, 10))[y] + rng.standard_normal((4000, 10))
    steps, whole = (drcli.sgd(x, y, loss=loss, l2=1e-2, seed=0, epochs=e) for e in (10, None))
    assert whole.training.outcome == "converged"
    assert steps.training.train_loss < 1.03 * whole.training.train_loss
