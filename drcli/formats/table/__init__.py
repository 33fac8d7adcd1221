"""CSV, TSV and xlsx tables: find the data among labels, titles and totals, and put it back."""
