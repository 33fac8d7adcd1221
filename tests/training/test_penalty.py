"""The penalty that is chosen by validation."""

import threading

import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, RidgeCV
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from drcli.errors import InputError
from drcli.training import validation
from drcli.training.request import Hooks, Settings
from tests.training.problems import LOSSES, OnDisk, make, make_hard, train


def scores(x, weights):
    return x @ weights[:-1, 0] + weights[-1, 0]


@pytest.mark.filterwarnings("ignore")
def test_breast_cancer_is_level_with_a_tuned_pipeline():
    x, y = datasets.load_breast_cancer(return_X_y=True)
    ours = theirs = 0
    for fold in range(3):
        held = np.arange(len(y)) % 3 == fold
        weights = train(x[~held], y[~held], "logistic").weights
        ours += log_loss(y[held], 1 / (1 + np.exp(-scores(x[held], weights))))
        peer = make_pipeline(StandardScaler(), LogisticRegressionCV(scoring="neg_log_loss"))
        theirs += log_loss(y[held], peer.fit(x[~held], y[~held]).predict_proba(x[held]))
    assert ours < 1.03 * theirs


def test_more_features_than_samples_are_level_with_ridge():
    x, y = datasets.make_regression(600, 150, n_informative=150, noise=400, random_state=0)
    weights = train(x[:120], y[:120], "squared").weights
    peer = RidgeCV(np.logspace(-2, 4, 25)).fit(x[:120], y[:120])
    error = np.mean((scores(x[120:], weights) - y[120:]) ** 2)
    assert error < 1.03 * np.mean((peer.predict(x[120:]) - y[120:]) ** 2)


def test_the_model_is_the_optimum_for_the_best_penalty_tried():
    x, y = make("plain", "logistic", count=150)
    weights, training = train(x, y, "logistic")
    assert training.l2 == min(training.validation, key=lambda trial: trial.loss).penalty > 0
    assert training.standardized == ("l2",)
    peer = LogisticRegression(C=1 / (training.l2 * len(y)), tol=1e-10).fit(x / x.std(axis=0), y)
    np.testing.assert_allclose(weights[:-1, 0], peer.coef_[0] / x.std(axis=0), atol=5e-3)
    again = train(x, y, "logistic", l2=training.l2, standardized=("l2",)).training
    assert again.train_loss == pytest.approx(training.train_loss, rel=1e-5)


@pytest.mark.parametrize("name", ["l2", "l1"])
@pytest.mark.parametrize("loss", [*LOSSES, "poisson"])
def test_units_and_storage_do_not_change_the_choice(no_room, loss, name):
    x, y = make_hard("plain", loss, 0, count=300)
    expected = train(x, y, loss, **{name: "auto"}).training
    rescaled = (x + 50) * np.logspace(-4, 6, x.shape[1])
    for given in (sparse.csr_array(rescaled), OnDisk(rescaled)):
        training = train(given, y, loss, **{name: "auto"}).training
        assert training.outcome == "converged"
        assert training.train_loss == pytest.approx(expected.train_loss, rel=0.01)


def test_one_wild_cell_does_not_silence_its_column():
    x, y = make("plain", "logistic")
    clean = train(x, y, "logistic").weights[:-1, 0]
    strongest = np.abs(clean).argmax()
    x[np.flatnonzero(y == (clean[strongest] > 0))[0], strongest] = 999999
    assert train(x, y, "logistic").weights[strongest, 0] == pytest.approx(clean[strongest], rel=0.3)


@pytest.mark.parametrize("kind", ["plain", "correlated", "heavy"])
@pytest.mark.parametrize("count", [30, 3000])
def test_noise_free_data_is_fitted_exactly(kind, count):
    x = make(kind, "squared", count=count)[0].astype(float)
    y = x @ np.arange(1.0, 9) + 3
    weights, training = train(x, y, "squared")
    assert training.l2 == 0
    np.testing.assert_allclose(weights[:, 0], [*range(1, 9), 3], atol=1e-6)


def test_plentiful_data_needs_no_search():
    x, y = make("plain", "logistic", count=250_000)
    training = train(x, y, "logistic").training
    assert not training.validation and 0 < training.l2 < 1e-6
    rare = np.arange(len(y)) % 5000 == 0
    assert train(x, rare, "logistic").training.validation


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_l1_finds_the_few_features_that_matter(loss):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((400, 120))
    y = 2 * x[:, :4].sum(axis=1) + rng.standard_normal(400)
    weights, training = train(x, y if loss == "squared" else y > 0, loss, l1="auto")
    assert training.l2 == 0 < training.l1
    assert (weights[:4] > 1).all() and np.count_nonzero(weights[4:-1]) < 40


@pytest.mark.parametrize("options", [{"l1": 0}, {"plain": True}, {"target_loss": 0.6}], ids=str)
def test_options_that_leave_the_objective_unpenalised(options):
    training = train(*make("plain", "logistic"), "logistic", **options).training
    assert (training.l2, training.standardized, training.validation) == (0, (), [])


@pytest.mark.parametrize("options", [{"epochs": 15}, {"update": "sign"}], ids=str)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_stochastic_steps_alone_use_the_chosen_penalty(form, options):
    x, y = make("plain", "logistic", count=600, features=60)
    x *= np.logspace(0, 0.5, 60)
    whole, steps = (train(form(x), y, "logistic", **each).training for each in ({}, options))
    assert steps.l2 == whole.l2 > 1e-3
    assert steps.train_loss < 1.05 * whole.train_loss


def test_a_stop_during_the_search_keeps_the_model_so_far(monkeypatch):
    stop, real = threading.Event(), validation._follow_path
    monkeypatch.setattr(validation, "_follow_path", lambda *given: stop.set() or real(*given))
    training = train(*make("plain", "logistic"), "logistic", hooks=Hooks(stop=stop)).training
    assert training.outcome == "stopped" and training.train_loss < 0.6


def test_a_target_loss_needs_a_known_objective():
    with pytest.raises(InputError, match="give the penalty as a number"):
        Settings(l2="auto", target_loss=0.1)
