#!/bin/sh
# Assign 3 reviewers to each paper at random, with no conflicts, at most 5 papers for a reviewer,
# and at most one reviewer from an institution on a paper. Writes to the current folder.
set -eu
here=$(dirname "$0")

python "$here/solve.py"
# The chances meet every cap, and so does any rounding that keeps their sums and subtotals.
drcli round chances.csv --col-groups institutions.csv -o assignment.csv
drcli check chances.csv assignment.csv --col-groups institutions.csv
