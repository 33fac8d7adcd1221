"""Open and write CSV, TSV, workbooks and Parquet, as Tables and as Documents."""
