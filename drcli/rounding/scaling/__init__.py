"""Scale a matrix so that the sums of its rows, columns or groups meet targets or bounds."""

from drcli.rounding.scaling.totals import fit_totals

__all__ = ["fit_totals"]
