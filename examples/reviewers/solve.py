"""Solve a randomised reviewer assignment as a linear programme, on made-up scores.

Writes chances.csv (paper, reviewer, chance) and institutions.csv (reviewer, institution).
"""

import csv

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

PAPERS, REVIEWERS, INSTITUTIONS = 40, 30, 8
REVIEWS_PER_PAPER, MOST_PER_REVIEWER = 3, 5
# No one can make sure of reviewing a given paper, however they bid.
HIGHEST_CHANCE = 0.6

random = np.random.default_rng(0)
scores = random.random((PAPERS, REVIEWERS))
employer, authors = np.arange(REVIEWERS) % INSTITUTIONS, random.integers(INSTITUTIONS, size=PAPERS)
# A pair in conflict gets no variable, so its chance is 0, and zeros never move.
paper, reviewer = np.nonzero(authors[:, None] != employer)


def sums_by(keys: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(keys)), (keys, np.arange(len(keys)))))


loads, colleagues = sums_by(reviewer), sums_by(paper * INSTITUTIONS + employer[reviewer])
solution = linprog(
    -scores[paper, reviewer],
    A_ub=sparse.vstack([loads, colleagues]),
    b_ub=np.r_[np.full(loads.shape[0], MOST_PER_REVIEWER), np.ones(colleagues.shape[0])],
    A_eq=sums_by(paper),
    b_eq=np.full(PAPERS, REVIEWS_PER_PAPER),
    bounds=(0, HIGHEST_CHANCE),
)
if not solution.success:
    raise SystemExit(solution.message)

with open("chances.csv", "w", newline="") as file:
    pairs = zip(paper, reviewer, solution.x.tolist(), strict=True)
    csv.writer(file).writerows(
        [("paper", "reviewer", "chance"), *((f"P{p}", f"R{r}", x) for p, r, x in pairs if x > 0)]
    )
with open("institutions.csv", "w", newline="") as file:
    rows = ((f"R{r}", f"Institute {i}") for r, i in enumerate(employer))
    csv.writer(file).writerows([("reviewer", "institution"), *rows])
