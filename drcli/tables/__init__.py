"""What a table means: its labels, data, totals and shares. See docs/tables.md."""
