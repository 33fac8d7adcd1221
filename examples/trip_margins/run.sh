#!/bin/sh
# Fit a small survey of trips to census margins, in whole trips. Writes to the current folder.
set -eu
here=$(dirname "$0")
set -- --row-totals "$here/census.csv::residents" --col-totals "$here/census.csv::jobs"

drcli round "$here/survey.csv" "$@" -o trips.csv
drcli check "$here/survey.csv" trips.csv "$@"
cat trips.csv
