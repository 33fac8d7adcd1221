"""How well a model predicts samples that it was not trained on."""

from dataclasses import dataclass

import numpy as np

from drcli.arrays import Array
from drcli.training.labels import Targets
from drcli.training.losses import softmax

SCORECARD_BYTES = 96  # for each sample, while the scores are ranked


@dataclass(frozen=True)
class Metrics:
    """Weighted means over held-out samples. A measure that does not apply is None.

    Attributes
    ----------
    loss : float
        With no penalty: log loss, the hinge, half the squared error, or half the Poisson deviance.
    accuracy : float or None
        The share of samples whose class is predicted.
    auc : float or None
        The area under the ROC curve, for two classes.
    r2 : float or None
        The share of the variance that is explained; for counts, of the deviance.
    """

    loss: float
    accuracy: float | None = None
    auc: float | None = None
    r2: float | None = None


class Scorecard:
    """Takes the scores of a few samples at a time. A class that the model lacks is numbered -1."""

    def __init__(self, targets: Targets, weights: Array | None) -> None:
        self.targets, self.weights = targets, weights
        count = len(targets.values)
        self.losses = np.zeros(count)
        # The margin between two classes, or the best of several.
        self.decisions = np.zeros(count)

    def add(self, rows: slice | Array, scores: Array) -> None:
        self.losses[rows] = _losses(self.targets.loss, scores, self.targets.values[rows])
        if scores.shape[1] > 2:
            self.decisions[rows] = scores.argmax(axis=1)
        else:
            self.decisions[rows] = scores[:, 0] if scores.shape[1] == 1 else np.diff(scores)[:, 0]

    def metrics(self) -> Metrics:
        y, classes = self.targets.values, self.targets.classes
        weights = np.ones(len(y)) if self.weights is None else self.weights
        if classes is None:
            return _amount_metrics(self.targets.loss, self.losses, y, weights)
        known = weights * (y >= 0)
        loss = float(np.average(self.losses, weights=known)) if known.any() else np.nan
        predicted = self.decisions > 0 if len(classes) == 2 else self.decisions
        accuracy = float(np.average(predicted == y, weights=weights))
        auc = area_under_curve(self.decisions, y == 1, known) if len(classes) == 2 else None
        return Metrics(loss, accuracy, auc)


def assign_folds(targets: Targets, folds: int, seed: int) -> Array:
    """Each sample's fold. Every class is spread evenly over the folds."""
    order = np.random.default_rng(seed).permutation(len(targets.values))
    if targets.classes is not None:
        order = order[np.argsort(targets.values[order], kind="stable")]
    fold_of = np.empty(len(order), np.int32)
    fold_of[order] = np.arange(len(order)) % folds
    return fold_of


def probabilities(loss: str, scores: Array) -> Array:
    return softmax(_log_odds(loss, scores))


def _log_odds(loss: str, scores: Array) -> Array:
    """Samples × classes: the logarithm of each probability, but for a constant in each row."""
    if scores.shape[1] == 1:
        return np.hstack([np.zeros_like(scores), scores])
    odds: Array = -np.logaddexp(0, -scores) if loss == "logistic" else scores
    return odds


def area_under_curve(scores: Array, positive: Array, weights: Array) -> float | None:
    """The chance that a positive sample scores above a negative one; a tie counts half."""
    ranks = np.unique(scores, return_inverse=True)[1]
    above, below = np.bincount(ranks, weights * positive), np.bincount(ranks, weights * ~positive)
    pairs = above.sum() * below.sum()
    return float((above * (below.cumsum() - below / 2)).sum() / pairs) if pairs else None


def _losses(loss: str, scores: Array, y: Array) -> Array:
    if loss == "squared":
        found = (scores[:, 0] - y) ** 2 / 2
    elif loss == "poisson":
        found = np.exp(scores[:, 0]) - y + y * (np.log(np.where(y > 0, y, 1)) - scores[:, 0])
    elif loss == "hinge":
        own_classes = [1] if scores.shape[1] == 1 else np.arange(scores.shape[1])
        margins = np.where(y[:, None] == own_classes, scores, -scores)
        found = np.maximum(1 - margins, 0).sum(axis=1)
    else:
        odds = _log_odds(loss, scores)
        found = np.logaddexp.reduce(odds, axis=1) - odds[np.arange(len(y)), y.astype(np.intp)]
    return np.asarray(found)


def _amount_metrics(loss: str, losses: Array, y: Array, weights: Array) -> Metrics:
    mean = np.average(y, weights=weights)
    constant = np.log(max(mean, np.finfo(float).tiny)) if loss == "poisson" else mean
    spread = np.average(_losses(loss, np.full((1, 1), constant), y), weights=weights)
    left = float(np.average(losses, weights=weights))
    return Metrics(left, r2=1 - left / float(spread) if y.min() < y.max() and spread else None)
