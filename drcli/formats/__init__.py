"""Files to matrices and back, one module a format. This package knows no algorithm."""
