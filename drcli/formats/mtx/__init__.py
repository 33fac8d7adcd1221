"""Matrix Market, read strictly where a guess could change a value and leniently elsewhere."""
