"""Linear models trained by lock-free SGD, and the partition of samples among its workers."""

from drcli.training.fit import sgd
from drcli.training.groups import partition
from drcli.training.model import Model

__all__ = ["Model", "partition", "sgd"]
