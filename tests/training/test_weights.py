"""Sample weights, offsets and counts, in every way of training."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import PoissonRegressor

from drcli.errors import InputError
from tests.training.problems import LOSSES, OnDisk, make_hard, train

FORMS = [np.asarray, sparse.csr_array, OnDisk]
STOCHASTIC = [{"epochs": 20}, {"plain": True, "epochs": 200}, {"update": "sign"}]


def skewed_weights(x, y):
    """Whole weights, zeros among them, that move the optimum far."""
    return np.where((x[:, 0] > 0) == (y > np.median(y)), 3, np.arange(len(y)) % 2)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("loss", [*LOSSES, "poisson"])
def test_a_weight_is_a_repeat(no_room, loss, form):
    x, y = make_hard("plain", loss, 0)
    repeats = skewed_weights(x, y)
    expected = train(np.repeat(x, repeats, axis=0), np.repeat(y, repeats), loss, l2=0.01)
    weights, training = train(form(x), y, loss, weights=repeats * 1e-3, l2=0.01)
    np.testing.assert_allclose(weights, expected.weights, atol=0.06 if loss == "hinge" else 5e-3)
    assert training.train_loss == pytest.approx(expected.training.train_loss, rel=1e-3)


@pytest.mark.parametrize("options", STOCHASTIC, ids=str)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("loss", ["squared", "logistic", "hinge", "poisson"])
def test_stochastic_steps_heed_weights_and_offsets(no_room, loss, form, options):
    x, y = make_hard("plain", loss, 0, count=1000)
    given = {"weights": skewed_weights(x, y), "offset": x[:, 1], "l2": 0.01}
    best = train(x, y, loss, **given).training.train_loss
    reached = train(form(x), y, loss, threads=1, **given, **options).training.train_loss
    assert 0.999 * best < reached < (1.25 if "plain" in options else 1.06) * best


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("typical", [0.05, 1e5])
def test_counts_with_an_exposure_match_scikit_learn(no_room, form, typical):
    rng = np.random.default_rng(0)
    x, exposure = rng.standard_normal((3000, 4)), rng.lognormal(size=3000)
    y = rng.poisson(typical * exposure * np.exp(x @ [0.8, -0.4, 0, 0.1]))
    peer = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-10)
    peer.fit(x, y / exposure, sample_weight=exposure)
    weights, training = train(form(x), y, "poisson", offset=np.log(exposure), l2=0)
    assert training.outcome == "converged"
    np.testing.assert_allclose(weights[:, 0], [*peer.coef_, peer.intercept_], atol=2e-3)


def test_samples_of_no_weight_do_not_steer_the_penalty():
    x, y = make_hard("plain", "logistic", 0, count=200)
    kept = np.arange(200) < 120
    first = train(x, y, "logistic", weights=kept)
    x[~kept], y[~kept] = 1000 * x[~kept], 1 - y[~kept]
    second = train(x, y, "logistic", weights=kept)
    assert first.training.l2 == second.training.l2
    np.testing.assert_allclose(first.weights, second.weights, atol=1e-3)


@pytest.mark.parametrize(
    ("loss", "y", "given", "message"),
    [
        ("squared", [1, 2, 3], {"weights": [1, -1, 1]}, "weight of sample 2 is -1"),
        ("squared", [1, 2, 3], {"weights": [0, 0, 0]}, "every weight is zero"),
        ("squared", [1, 2, 3], {"weights": [1, 1]}, "each of 3 samples"),
        ("squared", [1, 2, 3], {"offset": [0, 0, np.nan]}, "offset of sample 3 is nan"),
        ("softmax", [0, 1, 2], {"offset": [0, 0, 0]}, "one score"),
        ("poisson", [1, 2, 3], {"offset": [365, 30, 7]}, "logarithm"),
        ("poisson", [1, -2, 3], {}, "label of sample 2 is -2"),
        ("poisson", [0, 0, 0], {}, "every count is 0"),
    ],
)
def test_bad_input(loss, y, given, message):
    with pytest.raises(InputError, match=message):
        train(np.eye(3), np.array(y), loss, **given)
