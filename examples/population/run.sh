#!/bin/sh
# From a survey's household weights (made up) to a synthetic population: whole copies of each
# household in each zone, which meet the zone's controls. Writes to the current folder.
set -eu
here=$(dirname "$0")
set -- --row-groups "$here/households.csv::size,income,workers" \
  --balance "$here/households.csv::persons" \
  --targets "$here/by_size.csv" --targets "$here/by_income.csv" --targets "$here/by_workers.csv"

drcli round "$here/weights.csv" "$@" --seed 1 -o population.csv
drcli check "$here/weights.csv" population.csv "$@"
head -n 5 population.csv
