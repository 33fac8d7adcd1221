"""The ranks of one job, and what they say to each other."""

from drcli.cluster.world import ALONE, World

__all__ = ["ALONE", "World"]
