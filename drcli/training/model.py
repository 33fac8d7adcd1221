"""A trained linear model, and the record of the run that made it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from drcli.arrays import Array
from drcli.binding import training as native
from drcli.errors import InputError
from drcli.options import resolve_threads
from drcli.training.ranks import Traffic
from drcli.training.rows import Rows


class Outcome(StrEnum):
    """Why training ended."""

    CONVERGED = "converged"
    SEPARATED = "separated"  # no penalty and no training error, so no optimum exists
    NOISE_FLOOR = "noise-floor"  # no penalty, and what is left to gain is overfitting
    TARGET = "target"
    EPOCH_LIMIT = "epoch-limit"
    STOPPED = "stopped"


class Checkpoint(NamedTuple):
    samples: int
    seconds: float
    loss: float


@dataclass(frozen=True)
class Training:
    outcome: Outcome
    train_loss: float
    test_accuracy: float | None
    test_loss: float | None
    history: list[Checkpoint]
    hogwild_samples: int  # the rest of the history is whole passes
    seed: int
    workers: int
    rate: float
    compute_seconds: float
    score_seconds: float
    partition_seconds: float
    read_seconds: float  # loading rows from disk, if they were then held in memory
    block_rows: int | None  # if they were not
    groups: int
    correlation: tuple[float | None, float | None]  # within and between groups, if measured
    traffic: Traffic


@dataclass(frozen=True, eq=False)
class Model:
    """Scores are `x @ coef.T + intercept`. With two classes and one output, > 0 is `classes[1]`."""

    coef: Array  # outputs × features
    intercept: Array
    loss: str
    classes: Array | None = None
    training: Training | None = field(default=None, repr=False)

    @property
    def weights(self) -> Array:
        """(features + 1) × outputs, the intercept last."""
        return np.ascontiguousarray(np.vstack([self.coef.T, self.intercept]), np.float64)

    def require_width(self, features: int) -> None:
        if features != self.coef.shape[1]:
            raise InputError(
                f"the model takes {self.coef.shape[1]:,} features, but the data has {features:,}; "
                "give it the columns that it was trained on"
            )

    def scores(self, x: Any, *, threads: int | None = None) -> Array:
        """samples × outputs."""
        found = list(self.score_blocks(x, threads=threads, width=0))
        return found[0] if len(found) == 1 else np.concatenate(found)

    def score_blocks(self, x: Any, *, threads: int | None, width: int) -> Iterator[Array]:
        """The scores of a few rows at a time; see `Rows.blocks`."""
        rows, weights = Rows.of(x), self.weights
        self.require_width(rows.features)
        for _, block in rows.blocks(width):
            scores = native.scores(block, weights, resolve_threads(threads))
            if not np.isfinite(scores).all():
                rows.require_finite()
            yield scores

    def predict(self, x: Any, *, threads: int | None = None) -> Array:
        """Each sample's value, or its label in the form that training was given."""
        return self.labels_for(self.scores(x, threads=threads))

    def labels_for(self, scores: Array) -> Array:
        return scores[:, 0] if self.classes is None else self.classes[best_classes(scores)]

    def require_probabilities(self) -> None:
        if self.loss not in ("logistic", "softmax"):
            raise InputError(
                f"a model with {self.loss} loss gives no probabilities; "
                "train one with --loss logistic or --loss softmax"
            )

    def predict_proba(self, x: Any, *, threads: int | None = None) -> Array:
        """samples × classes, in the order of `classes`."""
        self.require_probabilities()
        return self.probabilities_for(self.scores(x, threads=threads))

    def probabilities_for(self, scores: Array) -> Array:
        if scores.shape[1] == 1:
            return softmax(np.hstack([np.zeros_like(scores), scores]))
        return softmax(scores if self.loss == "softmax" else -np.logaddexp(0, -scores))


def best_classes(scores: Array) -> Array:
    return (scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(axis=1)


def softmax(scores: Array) -> Array:
    shares: Array = np.exp(scores - scores.max(axis=1, keepdims=True))
    shares /= shares.sum(axis=1, keepdims=True)
    return shares
