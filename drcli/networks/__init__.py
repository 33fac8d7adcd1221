"""Quantise and prune the weights of a network. This package knows no file format."""

from drcli.networks.pruning import prune
from drcli.networks.quantizing import quantize

__all__ = ["prune", "quantize"]
