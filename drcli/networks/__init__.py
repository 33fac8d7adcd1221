"""Quantise and prune the weights of a network. This package knows no file format."""
