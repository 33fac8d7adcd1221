#!/bin/sh
# Draw 10 schools of each level in each region, by size and balanced on what is known of them all.
# Then estimate how many pupils are often absent. The data is made up. Writes to the current folder.
set -eu
here=$(dirname "$0")
frame="$here/../schools.csv"
set -- --per-group 10 --row-groups region,level --balance free_meals,teachers

drcli sample "$frame::pupils" "$@" --seed 1 -o sample.csv
drcli check "$frame::pupils" sample.csv "$@"
# absences.csv stands in for the fieldwork. Only the schools that were drawn are looked up in it.
python "$here/estimate.py" sample.csv "$here/absences.csv"
