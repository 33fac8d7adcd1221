"""A network's tensors on disk, read and written one at a time."""
