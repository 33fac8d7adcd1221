"""What a training run gives back."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from drcli.arrays import Array
from drcli.training.ranks import Traffic


class FitOutcome(StrEnum):
    """Why training ended."""

    CONVERGED = "converged"
    STALLED = "stalled"  # the steps gain next to nothing, but the optimum is not confirmed
    SEPARATED = "separated"  # no penalty and no training error, so no optimum exists
    NOISE_FLOOR = "noise-floor"  # no penalty, and what is left to gain is overfitting
    TARGET = "target"
    EPOCH_LIMIT = "epoch-limit"
    STOPPED = "stopped"


class HistoryEntry(NamedTuple):
    samples: int
    seconds: float
    loss: float


class Trial(NamedTuple):
    """A penalty that was tried, and the mean loss of the samples that were held out."""

    name: str  # "l2" or "l1"
    penalty: float
    loss: float


@dataclass(frozen=True)
class Training:
    outcome: FitOutcome
    train_loss: float
    l2: float
    l1: float
    standardized: tuple[str, ...]  # the penalties that apply to standardized features
    validation: list[Trial]  # empty if there was no search
    test_accuracy: float | None
    test_loss: float | None
    history: list[HistoryEntry]
    hogwild_samples: int  # the rest of the history is whole passes
    seed: int
    workers: int
    rate: float
    compute_seconds: float
    partition_seconds: float
    block_rows: int | None  # if the rows stayed on disk
    groups: int
    correlation: tuple[float | None, float | None]  # within and between groups, if measured
    traffic: Traffic


class Fit(NamedTuple):
    weights: Array  # (features + 1) × outputs in the features' own units, the intercept last
    training: Training
