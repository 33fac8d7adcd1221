#!/bin/sh
# Publish a table in multiples of 5, so that its regional subtotals and its totals still add up and
# are each within 5 of the truth. Writes to the current folder.
set -eu
table=$(dirname "$0")/../households.csv

# The table's own subtotal lines define the regions. Keep the seed private, and publish one draw.
drcli round "$table" --step 5 -o published.csv
drcli check "$table" published.csv --step 5
cat published.csv
