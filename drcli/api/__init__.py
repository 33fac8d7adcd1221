"""The public functions: they take arrays and labelled data, and give back the same kind."""
