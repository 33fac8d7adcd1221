"""Dependent sampling: turn weights into inclusion probabilities, and round those."""

from drcli.sampling.design import Design
from drcli.sampling.probabilities import inclusion_probabilities
from drcli.sampling.sampler import Sampler

__all__ = ["Design", "Sampler", "inclusion_probabilities"]
