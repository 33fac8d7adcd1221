"""`drcli.sgd`: inputs, labels, stopping and errors."""

import threading
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import drcli
from drcli.binding.job import SUPPORTED_ISAS
from drcli.training import hogwild
from tests.training.hooked import sgd_with_hooks
from tests.training.problems import LOSSES, make, objective

X, Y = make("plain", "logistic")


@pytest.mark.parametrize(
    "names",
    [[0, 1], [-1, 1], [False, True], [7, 10**12], [-1.0, 1.0], ["NA", "007"], np.int8([-128, 127])],
    ids=str,
)
def test_labels_come_back_as_given(names):
    labels = np.array(names)[Y]
    model, usual = drcli.sgd(X, labels, seed=0), drcli.sgd(X, Y, seed=0)
    assert model.loss == "logistic"
    assert model.predict(X).dtype == labels.dtype
    assert model.predict(X).tolist() == np.array(names)[usual.predict(X)].tolist()


def test_the_loss_follows_the_labels():
    steps = np.arange(len(X))
    assert drcli.sgd(X, steps % 20).loss == "softmax"
    assert drcli.sgd(X, steps / 7).loss == "squared"
    assert drcli.sgd(X, (steps % 30).astype(str)).loss == "softmax"
    with pytest.raises(drcli.InputError, match=r"21 distinct.*loss=.squared"):
        drcli.sgd(X, steps % 21)


def test_more_classes_than_a_byte_holds():
    y = np.arange(900) % 300
    model = drcli.sgd(sparse.csr_array(np.eye(300)[y]), y, loss="softmax", seed=0, epochs=5)
    assert model.predict(np.eye(300)).tolist() == list(range(300))


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda x: x.astype(">f8"),
        lambda x: x.astype(np.float16),
        lambda x: x.astype(np.int64),
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x.reshape(-1, 2, 4),
        lambda x: x.tolist(),
        sparse.csc_matrix,
        sparse.coo_array,
    ],
)
def test_any_form_of_the_same_numbers(form):
    x = np.rint(X * 8)
    expected = drcli.sgd(x, Y, seed=0)
    model = drcli.sgd(form(x), Y, seed=0)
    np.testing.assert_allclose(model.coef, expected.coef, atol=1e-3)
    np.testing.assert_allclose(model.scores(form(x)), x @ model.coef.T + model.intercept, atol=1e-9)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_the_data_is_neither_copied_nor_changed(dtype):
    x = np.random.default_rng(0).integers(0, 256, (100_000, 100), np.uint8).astype(dtype)
    y = x[:, 0] > 100
    x.flags.writeable = False
    tracemalloc.start()
    drcli.sgd(x, y, l2=0, epochs=1).predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.size / 2


@pytest.mark.parametrize("isa", SUPPORTED_ISAS)
@pytest.mark.parametrize("options", [{"l2": 0}, {"epochs": 2}, {"plain": True}], ids=str)
def test_a_seed_reproduces_one_thread(monkeypatch, isa, options):
    monkeypatch.setenv("DRCLI_ISA", isa)
    x, y = make("correlated", "softmax")
    first, again, other = (drcli.sgd(x, y, seed=s, threads=1, **options) for s in (4, 4, 5))
    assert np.array_equal(first.coef, again.coef)
    assert not np.array_equal(first.coef, other.coef)


def test_test_data_does_not_steer():
    alone = drcli.sgd(X, Y, seed=0, threads=1)
    scored = drcli.sgd(X, Y, seed=0, threads=1, test=X[::3], test_labels=1 - Y[::3])
    assert np.array_equal(alone.coef, scored.coef)
    assert scored.training.test_accuracy == np.mean(alone.predict(X[::3]) != Y[::3])


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
@pytest.mark.parametrize("labels", ["logistic", "softmax"])
def test_probabilities(loss, labels):
    x, y = make("plain", labels)
    model = drcli.sgd(x, y, loss=loss, seed=0)
    chances = model.predict_proba(x)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    np.testing.assert_allclose(chances.mean(axis=0), np.bincount(y) / len(y), atol=0.02)
    assert np.array_equal(chances.argmax(axis=1), model.predict(x))


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_given_rate_that_diverges_is_an_error(loss, plain):
    with pytest.raises(drcli.InputError, match="diverged at --rate 1000"):
        drcli.sgd(*make("scaled", loss), loss=loss, rate=1000, plain=plain, seed=0)


def test_a_default_rate_that_diverges_is_lowered(monkeypatch):
    x, y = make("plain", "squared")
    best = drcli.sgd(x, y, seed=0).training
    monkeypatch.setattr(hogwild, "_boldness", lambda problem: (40, 40))
    training = drcli.sgd(x, y, seed=0, epochs=20).training
    assert training.rate <= 40 / 4 * best.rate
    assert training.train_loss < 1.5 * best.train_loss


def test_stopping_and_going_on():
    x, y = make("correlated", "softmax")
    stop = threading.Event()
    partial = sgd_with_hooks(x, y, seed=0, stop=stop, progress=lambda checkpoint: stop.set())
    assert partial.training.outcome == "stopped"
    before = partial.coef.copy()
    whole = drcli.sgd(x, y, seed=0, init=partial)
    assert np.array_equal(partial.coef, before)
    assert whole.training.train_loss < 0.9 * partial.training.train_loss
    once_more = drcli.sgd(x, y, seed=0, init=whole, epochs=1).training
    assert once_more.train_loss <= whole.training.train_loss * (1 + 1e-6)


@pytest.mark.parametrize("epochs", [0.5, 3, 22])
def test_the_epoch_limit(epochs):
    training = drcli.sgd(*make("correlated", "hinge"), loss="hinge", epochs=epochs).training
    assert training.outcome == "epoch-limit"
    assert training.history[-1].samples == epochs * 400


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "options", [{}, {"epochs": 0.001}, {"plain": True}, {"partition": "correlation"}], ids=str
)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_one_bad_entry_among_many_is_named(bad, options, form):
    x, y = make("plain", "hinge", count=20_000)
    x[12_345, 6] = bad
    with pytest.raises(drcli.InputError, match=r"entry \[12345, 6\]"):
        drcli.sgd(form(x), y, loss="hinge", seed=0, threads=2, **options)


@pytest.mark.parametrize(
    "x, y, options, message",
    [
        (X, Y[1:], {}, "399 labels for 400 samples"),
        (X, np.ones(400), {}, "at least two classes"),
        (X, np.eye(2)[Y], {}, "one label for each sample"),
        (X, np.where(Y, np.nan, 1), {}, "NaN"),
        (X, np.array([None, *Y[1:]]), {}, "sample 1 is missing"),
        (X, np.array(["a", "b"])[Y], {"loss": "squared"}, "needs numbers"),
        (X, X[:, 0], {"loss": "logistic"}, "400 distinct labels"),
        ([[1, "red"], [2, "blue"]], [0, 1], {}, r"\[0, 1\] is 'red'"),
        (X + 1j, Y, {}, "real numbers"),
        (X[:0], Y[:0], {}, "0 samples"),
        (X * 1e200, Y, {}, "must lie within"),
        (X, Y, {"l2": -1}, "--l2"),
        (X, Y, {"rate": np.nan}, "--rate"),
        (X, Y, {"batch": 0}, "--batch"),
        (X, Y, {"loss": "huber"}, "--loss must be one of"),
        (X, Y, {"target_accuracy": 0.9}, "needs a classifier, and test data"),
        (X, Y, {"test": X[:, 1:], "test_labels": Y}, "7 features, but 8"),
        (X, Y, {"test": X, "test_labels": 2 * Y - 1}, "-1 is not among the training labels"),
    ],
)
def test_bad_input(x, y, options, message):
    with pytest.raises(drcli.InputError, match=message):
        drcli.sgd(x, y, **options)


def test_a_model_of_another_width():
    model = drcli.sgd(X, Y)
    for use in (model.predict, lambda x: drcli.sgd(x, Y, init=model)):
        with pytest.raises(drcli.InputError, match="takes 8 features, but the data has 7"):
            use(X[:, 1:])


@settings(max_examples=150)
@given(st.data(), st.sampled_from(LOSSES), st.integers(2, 9), st.integers(1, 4))
def test_tiny_odd_problems_give_a_sound_model(data, loss, count, features):
    entries = st.sampled_from([0, 0, 1, -1, 0.1, 1e-9, 1e9])
    drawn = data.draw(st.lists(entries, min_size=36, max_size=36))
    x = np.reshape(drawn, (9, 4))[:count, :features]
    y = np.arange(count) % 2
    form = data.draw(st.sampled_from([np.float32, np.float64, sparse.csr_array]))
    penalties = data.draw(st.sampled_from([{}, {"l2": 0.1}, {"l1": 0.1}]))
    options = {"intercept": data.draw(st.booleans()), "threads": 3, "seed": 0}
    options["partition"] = data.draw(st.sampled_from(["random", "correlation"]))
    model = drcli.sgd(form(x.astype(float)), y, loss=loss, **penalties, **options)
    at_zero = objective(x, y, loss, 0 * model.coef, 0)
    assert np.isfinite(model.weights).all()
    assert model.training.outcome != "epoch-limit"
    assert model.training.train_loss <= at_zero * (1 + 1e-6)
