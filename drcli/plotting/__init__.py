"""Draw the JSON reports of other commands. matplotlib is an optional extra."""

from drcli.plotting.figure import KINDS, plot

__all__ = ["KINDS", "plot"]
