"""Awkward data sets, and optima found independently with SciPy."""

import numpy as np
from scipy import optimize, sparse, special

from drcli.training import fit, labels
from drcli.training.request import Data, Hooks, Settings

LOSSES = ("squared", "logistic", "hinge", "softmax")
KINDS = ("scaled", "correlated", "rare", "heavy", "sparse")
HARD_KINDS = ("outliers", "huge outlier", "log-normal", "offset")


def make(kind, loss, *, count=400, features=8, seed=0):
    """`kind` is one of KINDS, or "plain". The rows are always sorted by label."""
    rng = np.random.default_rng(seed)
    x = causes = rng.standard_normal((count, features))
    if kind == "scaled":
        x = (causes + 30 * rng.standard_normal(features)) * np.logspace(-3, 5, features)
        x[:, 1], x[:, 2], x[:, 3] = 0.1, 0, x[:, 4]
    elif kind == "correlated":
        rotation = np.linalg.qr(rng.standard_normal((features, features)))[0]
        x = (causes * np.logspace(1, -2.5, features) @ rotation).astype(np.float32)
    elif kind == "heavy":
        x = np.exp(2 * causes)
    elif kind == "sparse":
        causes = causes * (rng.random(causes.shape) < np.logspace(0, -1.3, features))
        x = causes * np.logspace(3, -1, features)
    scores = causes @ rng.standard_normal((features, 3)) * 2 / features**0.5
    scores[:, 0] -= 4 * (kind == "rare")
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    if loss == "squared":
        y = 100 + 10 * scores[:, 1] + rng.standard_normal(count)
    elif loss != "softmax":
        y = (y == 0).astype(int)
    order = np.argsort(y)
    return sparse.csr_array(x[order]) if kind == "sparse" else x[order], y[order]


def make_hard(kind, loss, seed, count=500, features=5):
    """Data on which a rough Hessian, or the Newton decrement alone, stops too soon."""
    rng = np.random.default_rng(seed)
    causes = rng.standard_normal((count, features))
    x = np.exp(4 * causes) if kind == "log-normal" else causes.copy()
    scores = causes @ rng.standard_normal((features, 3))
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    if loss == "squared":
        y = scores[:, 0] + rng.standard_normal(count)
    elif loss == "poisson":
        y = rng.poisson(np.exp(scores[:, 0] / 3)).astype(float)
    elif loss != "softmax":
        y = (y == 0).astype(int)
    if kind == "outliers":
        x[rng.integers(count, size=3), rng.integers(2, size=3)] = 999999
    elif kind == "huge outlier":
        x[rng.integers(count), 0] = 1e11
    elif kind == "offset":
        x[:, 0] += 1e12
        x[:, 1:] *= rng.random((count, features - 1)) < 0.3
    return x, y


def train(x, y, loss, *, weights=None, offset=None, hooks=None, **settings):
    """The optimiser alone, with no model around its weights."""
    targets = labels.encode(labels.SampleLabels(y), loss)
    data = Data(x, targets, weights, offset)
    return fit.fit(data, Settings(**{"seed": 1, **settings}), hooks=hooks or Hooks())


def loss_and_slopes(loss, scores, y, sharpness=np.inf):
    """With finite `sharpness`, the hinge is replaced by a smooth function above it."""
    if loss == "squared":
        return np.mean((scores[:, 0] - y) ** 2) / 2, scores - y[:, None]
    if loss == "poisson":
        means = np.exp(np.minimum(scores[:, 0], 200))
        halves = means - y + special.xlogy(y, y) - y * scores[:, 0]
        return np.mean(halves), (means - y)[:, None]
    chosen = y[:, None] == np.arange(scores.shape[1]) + (scores.shape[1] == 1)
    if loss == "softmax":
        value = np.mean(special.logsumexp(scores, axis=1) - scores[chosen])
        return value, special.softmax(scores, axis=1) - chosen
    sides = 2.0 * chosen - 1
    if loss == "hinge" and sharpness == np.inf:
        return np.maximum(1 - sides * scores, 0).sum(axis=1).mean(), -sides * (sides * scores < 1)
    offset, sharpness = (1, sharpness) if loss == "hinge" else (0, 1)
    exponents = sharpness * (offset - sides * scores)
    value = np.logaddexp(0, exponents).sum(axis=1).mean() / sharpness
    return value, -sides * special.expit(exponents)


def objective(x, y, loss, coef, intercept, l2=0.0, l1=0.0):
    value, _ = loss_and_slopes(loss, x.astype(float) @ coef.T + intercept, y)
    return value + l2 / 2 * np.sum(coef**2) + l1 * np.abs(coef).sum()


def optimum(x, y, loss, l2=0.0, l1=0.0):
    """BFGS on whitened features, with the corners rounded less and less."""
    x = (x.toarray() if sparse.issparse(x) else x).astype(float)
    outputs = y.max() + 1 if loss == "softmax" or (loss != "squared" and y.max() > 1) else 1
    mean = x.mean(axis=0)
    spread = np.sqrt(x.var(axis=0) + l2 + l1**2) + (np.ptp(x, axis=0) == 0)
    covariance = np.cov((x - mean) / spread, rowvar=False) + np.diag((l2 + l1**2) / spread**2)
    values, vectors = np.linalg.eigh(covariance)
    basis = vectors[:, values > 1e-12] / np.sqrt(values[values > 1e-12]) / spread[:, None]
    white = np.column_stack([(x - mean) @ basis, np.ones(len(x))])

    def smooth(flat, sharpness):
        inner = flat.reshape(-1, outputs)
        value, slopes = loss_and_slopes(loss, white @ inner, y, sharpness)
        gradient, coef = white.T @ slopes / len(x), basis @ inner[:-1]
        sizes = np.hypot(coef, 1 / (sharpness * spread[:, None]))
        gradient[:-1] += basis.T @ (l2 * coef + l1 * coef / sizes)
        return value + l2 / 2 * np.sum(coef**2) + l1 * sizes.sum(), gradient.ravel()

    flat = np.zeros(white.shape[1] * outputs)
    for sharpness in (10, 300, 10_000) if l1 or loss == "hinge" else (1,):
        flat = optimize.minimize(smooth, flat, sharpness, "BFGS", jac=True).x
    inner = flat.reshape(-1, outputs)
    coef = (basis @ inner[:-1]).T
    return objective(x, y, loss, coef, inner[-1] - coef @ mean, l2, l1)


def _second_derivatives(loss, scores):
    """samples × outputs × outputs."""
    if loss != "softmax":
        logistic = special.expit(scores) * special.expit(-scores)
        each = {
            "squared": scores**0,
            "poisson": np.exp(np.minimum(scores, 200)),
            "logistic": logistic,
        }
        return each[loss][:, :, None]
    chances = special.softmax(scores, axis=1)
    found = -chances[:, :, None] * chances[:, None, :]
    for k in range(scores.shape[1]):
        found[:, k, k] = chances[:, k] * np.delete(chances, k, axis=1).sum(axis=1)
    return found


def exact_optimum(x, y, loss, l2=0.0, l1=0.0):
    """Damped Newton steps with no test for convergence, or a linear programme for the hinge."""
    rows = np.column_stack([x - np.median(x, axis=0), np.ones(len(x))])
    penalised = np.append(np.ones(x.shape[1]), 0)[:, None]
    if loss == "hinge":
        return _least_hinge(rows, y)
    outputs = 3 if loss == "softmax" else 1

    def measure(weights, corner):
        value, slopes = loss_and_slopes(loss, rows @ weights, y)
        sizes = np.hypot(weights, corner)
        value += np.sum(penalised * (l2 * weights**2 / 2 + l1 * sizes))
        gradient = rows.T @ slopes / len(x) + penalised * (l2 + l1 / sizes) * weights
        return value, gradient, penalised * (l2 + l1 * corner**2 / sizes**3)

    weights = np.zeros((rows.shape[1], outputs))
    for corner in np.logspace(-1, -7, 70):
        value, gradient, diagonal = measure(weights, corner)
        second = _second_derivatives(loss, rows @ weights) / len(x)
        blocks = [[rows.T * second[:, k, m] @ rows for m in range(outputs)] for k in range(outputs)]
        hessian = np.block(blocks) + np.diag(diagonal.T.ravel())
        scale = np.diag(hessian) ** -0.5
        scaled = hessian * scale * scale[:, None] + 1e-14 * np.eye(len(scale))
        step = (scale * np.linalg.solve(scaled, scale * gradient.T.ravel())).reshape(outputs, -1).T
        while not measure(weights - step, corner)[0] <= value * (1 + 1e-14):
            step /= 2
        weights -= step
    return measure(weights, 1e-30)[0]


def _least_hinge(rows, y):
    signed = rows * (2 * y - 1)[:, None] / np.median(np.abs(rows), axis=0).clip(1)
    costs = np.append(np.zeros(rows.shape[1]), np.full(len(y), 1 / len(y)))
    bounds = [(None, None)] * rows.shape[1] + [(0, None)] * len(y)
    shortfalls = -sparse.hstack([sparse.csr_array(signed), sparse.eye_array(len(y))])
    return optimize.linprog(costs, shortfalls, -np.ones(len(y)), bounds=bounds).fun


class OnDisk:
    """An array that gives its rows only by slices, and counts those that it gave."""

    def __init__(self, array):
        self._array, self.shape, self.dtype = array, array.shape, array.dtype
        self.rows_read = 0

    def __getitem__(self, rows):
        found = self._array[rows].copy()
        self.rows_read += len(found)
        return found
