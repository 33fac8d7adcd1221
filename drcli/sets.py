"""Arrays as sets, in rising order.

NumPy's own functions hash their input since version 2.3. For a million different values that takes
eighty times as long as sorting, which it still does where it has to count.
"""

import numpy as np
from numpy.typing import ArrayLike

from drcli.arrays import Array


def distinct(*arrays: ArrayLike) -> Array:
    """What any of them holds."""
    found: Array = np.unique(np.concatenate(arrays, axis=None), return_counts=True)[0]
    return found


def without(values: ArrayLike, others: ArrayLike) -> Array:
    return np.setdiff1d(distinct(values), distinct(others), assume_unique=True)


def in_both(values: ArrayLike, others: ArrayLike) -> Array:
    return np.intersect1d(distinct(values), distinct(others), assume_unique=True)
