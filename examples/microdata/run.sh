#!/bin/sh
# From a row for each person (made up) to linked tables in multiples of 5, which all agree.
# Writes to the current folder.
set -eu
here=$(dirname "$0")
set -- --count-by area,age,sex --with-totals --step 5

drcli round "$here/people.csv" "$@" -o tables.csv
drcli check "$here/people.csv" tables.csv "$@"
echo "The table of area by sex:"
grep '^[^,]*,Total,' tables.csv
