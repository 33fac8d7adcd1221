"""Files to arrays and back. Start at reading.py and writing.py; registry.py lists the formats."""
