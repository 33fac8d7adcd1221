"""The C passes and the plain trainer against NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import drcli
from drcli.binding import training as native
from drcli.binding.job import SUPPORTED_ISAS
from drcli.training.cholesky import Cholesky
from drcli.training.hessian import Detail, Hessian
from drcli.training.problem import FitProblem, run_pass
from drcli.training.rows import SampleRows
from drcli.training.samples import as_samples, dense_rows
from drcli.training.scaling import precondition
from tests.training.problems import LOSSES, loss_and_slopes


def coded(x):
    """The last columns must hold only 0 and 1."""
    stored = x.shape[1] // 2
    codes = np.where(x[:, stored:], np.arange(stored, x.shape[1]), -1).astype(np.int32)
    return native.Samples(x[:, :stored].astype(np.float64), x.shape[1], codes=codes)


FORMS = {
    "coded": coded,
    "uint8": lambda x: x.astype(np.uint8),
    "float32": lambda x: x.astype(np.float32),
    "float64": lambda x: x.astype(np.float64),
    "sparse": lambda x: sparse.csr_array(x.astype(np.float32)),
}


def random_problem(loss, form, features, outputs, count=75):
    rng = np.random.default_rng(features)
    outputs = 1 if loss in ("squared", "poisson") else max(outputs, 2 * (loss == "softmax"))
    x = rng.integers(0, 9, (count, features)) * (rng.random((count, features)) < 0.7)
    x[:, features // 2 :] = x[:, features // 2 :] > 6
    y = rng.integers(0, max(outputs, 2), count).astype(np.uint8)
    rows = SampleRows.of(FORMS[form](x))
    problem, _ = precondition(FitProblem(samples=rows, targets=y, loss=loss, outputs=outputs), rows)
    return x, y, problem, rng.standard_normal((features + 1, outputs)) / (4 * features**0.5)


@pytest.mark.parametrize("isa", SUPPORTED_ISAS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("loss", [*LOSSES, "poisson"])
def test_pass_matches_numpy(monkeypatch, loss, form, isa):
    monkeypatch.setenv("DRCLI_ISA", isa)
    for features, outputs in [(1, 1), (7, 3), (31, 4), (32, 5), (70, 40), (1700, 5)]:
        x, y, problem, weights = random_problem(loss, form, features, outputs)
        scores = x @ weights[:-1] + weights[-1]
        value, slopes = loss_and_slopes(loss, scores, y)
        gradient = np.vstack([x.T @ slopes, slopes.sum(axis=0)]) / len(x)
        np.testing.assert_allclose(
            native.scores(problem.samples.source, weights, 1), scores, atol=1e-12
        )
        for precise, error in [(True, 1e-10), (False, 1e-4)]:
            found = run_pass(
                replace(problem, precise=precise), weights, 1, curvature=np.empty(len(y))
            )
            assert found.loss == pytest.approx(value, rel=error)
            np.testing.assert_allclose(found.gradient, gradient, atol=error)


@pytest.mark.parametrize("form", ["float64", "sparse"])
@pytest.mark.parametrize("loss", [*LOSSES, "poisson"])
def test_gradient_agrees_with_finite_differences(loss, form):
    _, y, problem, weights = random_problem(loss, form, 5, 3)
    multipliers = np.random.default_rng(0).random((len(y), problem.outputs))
    problem = replace(problem, smoothing=0.5, multipliers=multipliers)
    gradient = run_pass(problem, weights, 1, curvature=np.empty(len(y))).gradient
    for index in np.ndindex(weights.shape):
        nudge = np.zeros_like(weights)
        nudge[index] = 1e-5
        up, down = (run_pass(problem, weights + s * nudge, 1).smoothed for s in (1, -1))
        assert (up - down) / 2e-5 == pytest.approx(gradient[index], abs=1e-5)


@pytest.mark.parametrize("isa", SUPPORTED_ISAS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("loss", "features"), [("softmax", 9), ("logistic", 21), ("poisson", 40)])
def test_the_exact_hessian_inverts_a_change_of_the_gradient(monkeypatch, loss, features, form, isa):
    monkeypatch.setenv("DRCLI_ISA", isa)
    monkeypatch.setattr(native, "WORK_PER_THREAD", 1)
    x, y, problem, weights = random_problem(loss, form, features, 3, count=1500)
    np.testing.assert_array_equal(dense_rows(problem.samples.source, np.arange(5)), x[:5])
    problem = replace(problem, sample_weights=np.arange(len(y)) % 3 / 1.0)
    step = np.random.default_rng(0).standard_normal(weights.shape) * 1e-5
    step -= step.mean(axis=1, keepdims=True) * (loss == "softmax")
    curvature = np.empty(len(y))
    after, before, _ = (run_pass(problem, weights + s * step, 1, curvature) for s in (1, -1, 0))
    hessian = Hessian(problem, weights, curvature, Detail.EXACT, threads=3)
    found = hessian.solve((after.gradient - before.gradient) / 2)
    np.testing.assert_allclose(found, step, atol=2e-9)


def test_a_gram_matrix_of_unsorted_and_repeated_entries():
    x = sparse.csr_array(([1.0, 2, 3, 4, 5, 6], [2, 0, 2, 1, 0, 0], [0, 3, 6]), (2, 3))
    grams = native.Grams(np.array([3, 0, 1, 2]), np.array([0.5, 0, 0]), dense_slots=2, count=1)
    grams.add(0, as_samples(x), np.array([2.0, -1]), threads=1)
    rows = np.array([[1, 1.5, 0, 4], [1, 10.5, 4, 0]])
    assert np.array_equal(np.tril(grams.sums[0, :4, :4]), np.tril(rows.T * [2, -1] @ rows))


@pytest.mark.parametrize("form", FORMS)
def test_threads_share_a_pass_without_changing_it(monkeypatch, form):
    monkeypatch.setattr(native, "WORK_PER_THREAD", 1)
    _, y, problem, weights = random_problem("softmax", form, 20, 3, count=5000)
    alone, shared = (run_pass(problem, weights, n, curvature=np.empty(len(y))) for n in (1, 4))
    assert shared.loss == pytest.approx(alone.loss)
    np.testing.assert_allclose(shared.gradient, alone.gradient, atol=1e-12)


@pytest.mark.parametrize("form", FORMS)
def test_plain_takes_exactly_the_posters_steps(form):
    """With identical samples the draws do not matter, so NumPy can repeat the run."""
    row, target, rate, l2, l1 = np.array([3.0, 0, 1]), 2.5, 0.01, 0.3, 0.05
    coef, intercept = np.zeros(3), 0.0
    for _ in range(20):
        error = row @ coef + intercept - target
        coef = coef - rate * (error * row + l2 * coef + l1 * np.sign(coef))
        intercept -= rate * error
    x, y = FORMS[form](np.tile(row, (10, 1))), np.full(10, target)
    model = drcli.sgd(x, y, plain=True, rate=rate, l2=l2, l1=l1, epochs=2, threads=1)
    np.testing.assert_allclose([*model.coef[0], *model.intercept], [*coef, intercept], rtol=1e-12)


def visits(**options):
    """Row i has only feature i, so that a tiny step adds the same to its weight at each visit."""
    x, y = sparse.eye_array(3001, format="csr"), np.ones(3001)
    fit = {"loss": "squared", "intercept": False, "rate": 1e-9, "seed": 5}
    return np.rint(drcli.sgd(x, y, **fit, **options).coef[0] / 1e-9)


def test_plain_draws_uniformly_with_replacement():
    counts = visits(plain=True, epochs=4, threads=1)
    assert counts.sum() == 4 * 3001
    assert counts.var() == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize("groups", [1, 3, 8])
def test_an_epoch_visits_each_sample_once(groups):
    count = 1001
    problem = native.BlockProblem(
        native.Terms(intercept_scale=0),
        as_samples(sparse.eye_array(count, format="csr")),
        np.ones(count),
    )
    weights, average = np.zeros((2, count + 1, 1))
    pace = native.Pace(1, np.inf, 0, 1, batch=1, turn=7, sweep=100)
    for first, size in [(0, 500), (500, 1000), (1500, 502)]:
        span = native.Round(first, size, 1e-9, 1e-9)
        native.train(pace, weights, average, problem, native.Split(groups, 3), span)
    assert np.rint(weights[:-1, 0] / 1e-9).tolist() == [2] * count


@pytest.mark.parametrize("isa", SUPPORTED_ISAS)
@pytest.mark.parametrize("outputs", [12, 40])
def test_thinned_steps_are_unbiased(monkeypatch, outputs, isa):
    monkeypatch.setenv("DRCLI_ISA", isa)
    _, y, problem, weights = random_problem("softmax", "float64", 5, outputs)
    problem = replace(problem, centre=np.zeros(5), scale=np.ones(5), intercept_scale=1.0)
    block = problem.on(slice(None), problem.samples.source)
    moved, samples = weights.copy(), 2000 * len(y)
    pace = native.Pace(1, np.inf, 0, 1, batch=7, turn=21, sweep=100)
    span = native.Round(0, samples, 1e-12, 1e-12)
    native.train(pace, moved, weights.copy(), block, native.Split(1, 0), span)
    gradient = run_pass(problem, weights, 1, np.empty(len(y))).gradient
    np.testing.assert_allclose((weights - moved) / (1e-12 * samples), gradient, atol=3e-3)


@pytest.mark.parametrize("side", [1, 95, 300])
def test_cholesky_by_panels_solves(side):
    rng = np.random.default_rng(side)
    rows, wanted = rng.standard_normal((2 * side, side)), rng.standard_normal((side, 3))
    gram, extra = rows.T @ rows, np.arange(side)
    factor = Cholesky(np.tril(gram), extra, np.ones(side, bool), 1e-14)
    np.testing.assert_allclose(factor.solve((gram + np.diag(extra)) @ wanted), wanted, atol=1e-9)
    assert not factor.null_space(4).size
