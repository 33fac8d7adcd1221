"""Table files as cells: where the table lies in them, and how it is written back."""
