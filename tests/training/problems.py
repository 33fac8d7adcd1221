"""Awkward data sets, and optima found independently with SciPy."""

import numpy as np
from scipy import optimize, sparse, special

LOSSES = ("squared", "logistic", "hinge", "softmax")
KINDS = ("scaled", "correlated", "rare", "heavy", "sparse")


def make(kind, loss, *, count=400, features=8, seed=0):
    """The rows are always sorted by label."""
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


def loss_and_slopes(loss, scores, y, sharpness=np.inf):
    """With finite `sharpness`, the hinge is replaced by a smooth function above it."""
    if loss == "squared":
        return np.mean((scores[:, 0] - y) ** 2) / 2, scores - y[:, None]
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


class OnDisk:
    """An array that gives its rows only by slices, and counts those that it gave."""

    def __init__(self, array):
        self._array, self.shape, self.dtype = array, array.shape, array.dtype
        self.rows_read = 0

    def __getitem__(self, rows):
        found = self._array[rows].copy()
        self.rows_read += len(found)
        return found
