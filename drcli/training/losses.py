"""What the losses make of scores (samples × outputs). Their values and slopes are found in C."""

import numpy as np

from drcli.arrays import Array

REGRESSION_LOSSES = ("squared", "poisson")


def best_classes(scores: Array) -> Array:
    return (scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(axis=1)


def softmax(scores: Array) -> Array:
    shares: Array = np.exp(scores - scores.max(axis=1, keepdims=True))
    shares /= shares.sum(axis=1, keepdims=True)
    return shares
