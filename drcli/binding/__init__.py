"""The only package that touches cffi: one module for each part of the C library."""
