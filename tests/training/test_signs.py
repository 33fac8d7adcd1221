import json
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import drcli

UPDATES = ("sign", "stochastic-sign", "dependent-sign")


def classes(count=400, features=30):
    random = np.random.default_rng(0)
    x = random.uniform(0.5, 1.5, (count, features)) * (random.random((count, features)) < 0.5)
    scores = x @ random.normal(size=(features, 6)) + random.gumbel(size=(count, 6))
    return x, scores.argmax(1)


def one_step(update, seed=0):
    """The signs taken, and the gradient at zero. Sparse rows are neither centred nor scaled."""
    x, y = classes()
    settings = {"update": update, "rate": 0.25, "epochs": 1, "intercept": False, "seed": seed}
    model = drcli.sgd(sparse.csr_array(x / 50), y, l2=0, threads=1, **settings)
    return model.coef / -0.25, (1 / 6 - np.eye(6)[y]).T @ x


def test_sign_steps_against_the_gradient():
    signs, gradient = one_step("sign")
    np.testing.assert_array_equal(signs, np.sign(gradient))


@pytest.mark.parametrize("update", UPDATES[1:])
def test_rounded_signs_are_unbiased_and_only_dependent_ones_keep_sums(update):
    draws, gradients = zip(*(one_step(update, seed) for seed in range(150)), strict=True)
    scaled = np.clip(gradients[0] / np.sqrt(np.mean(gradients[0] ** 2)), -1, 1)
    assert np.isin(draws, (-1, 0, 1)).all()
    assert np.abs(np.mean(draws, axis=0) - scaled).max() < 0.17
    worst = max(np.abs((draws - scaled).sum(axis)).max() for axis in (1, 2))
    assert (worst < 1.001) == (update == "dependent-sign")


@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize("loss", ["softmax", "hinge", "squared"])
def test_ends_near_the_optimum_in_any_units(update, loss):
    x, y = classes(2000, 8)
    x, y = x * 10.0 ** np.arange(8) + 1e4, y * 1e3 if loss == "squared" else y
    best = drcli.sgd(x, y, loss=loss, seed=0).training.train_loss
    found = drcli.sgd(x, y, loss=loss, update=update, batch=64, seed=0, threads=3).training
    assert found.workers == 3
    assert found.train_loss < 1.05 * best


def test_momentum_helps_small_batches_and_a_seed_repeats_a_run():
    x, y = classes()
    settings = {"update": "sign", "batch": 2, "l2": 0.01, "seed": 0, "threads": 1}
    without, heavy, again = (drcli.sgd(x, y, momentum=m, **settings) for m in (0, 0.9, 0.9))
    assert heavy.training.train_loss < without.training.train_loss
    np.testing.assert_array_equal(heavy.coef, again.coef)


@pytest.mark.parametrize("update", UPDATES)
def test_a_nan_is_named(update):
    x, y = classes(3000)
    x[1234, 5] = np.nan
    with pytest.raises(drcli.InputError, match=r"\[1234, 5\]"):
        drcli.sgd(x, y, update=update)


@pytest.mark.parametrize("update", UPDATES)
def test_mnist_reaches_91_percent(cli, shared, update):
    data = shared / "data" / "mnist.npz"
    result = cli("sgd", data, "--update", update, "-o", "m.npz", "--report", "r.json", "--seed", 0)
    report = json.loads(Path("r.json").read_text())
    assert update in result.err and report["update"] == update
    assert report["test_accuracy"] >= 0.91


@pytest.mark.parametrize(
    "settings",
    [{"momentum": 0.9}, {"update": "sign", "momentum": 1}, {"update": "sign", "plain": True}],
)
def test_refusals(settings):
    with pytest.raises(drcli.InputError, match=r"--momentum|--plain"):
        drcli.sgd(*classes(), **settings)
