"""MAT-files of version 5, which MATLAB writes by default and calls -v6 or -v7.

`scipy.io` is not used: it cannot copy the variables that it does not understand, and some damaged
files crash it.
"""
