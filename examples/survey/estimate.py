"""Estimate a total from a stratified, balanced sample, with a 95% interval.

Usage: python estimate.py SAMPLE ANSWERS
"""

import csv
import sys

import numpy as np
from numpy.typing import NDArray
from scipy import stats

STRATA, BALANCED, OUTCOME = ("region", "level"), ("free_meals", "teachers"), "often_absent"

Numbers = NDArray[np.float64]


def estimate(
    outcomes: Numbers, weights: Numbers, strata: NDArray[np.str_], balanced: Numbers
) -> tuple[float, float]:
    """Horvitz and Thompson's total, and half the width of its interval.

    Whatever the strata and the balanced columns explain does not vary from draw to draw. So the
    variance is that of the residuals of a regression on them (Deville and Tillé, 2005).
    """
    known = np.column_stack([strata[:, None] == np.unique(strata), balanced * weights[:, None]])
    roots = np.sqrt(1 - 1 / weights)  # a unit that is certain adds no variance
    known, parts = known * roots[:, None], outcomes * weights * roots
    fit, _, rank, _ = np.linalg.lstsq(known, parts)
    units = np.count_nonzero(roots)
    variance = ((parts - known @ fit) ** 2).sum() * units / (units - rank)
    return float(outcomes @ weights), stats.t.ppf(0.975, units - rank) * np.sqrt(variance)


def main(sample_file: str, answers_file: str) -> None:
    with open(sample_file, newline="") as file:
        drawn = [row for row in csv.DictReader(file) if row["selected"] == "1"]
    with open(answers_file, newline="") as file:
        answers = {row["school"]: row[OUTCOME] for row in csv.DictReader(file)}
    total, margin = estimate(
        np.array([answers[row["school"]] for row in drawn], float),
        np.array([row["sampling_weight"] for row in drawn], float),
        np.array([",".join(row[name] for name in STRATA) for row in drawn]),
        np.array([[row[name] for name in BALANCED] for row in drawn], float),
    )
    print(f"{OUTCOME}: {total:.0f}, 95% interval {total - margin:.0f} to {total + margin:.0f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
