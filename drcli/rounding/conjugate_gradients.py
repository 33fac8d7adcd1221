"""Conjugate gradients (Hestenes and Stiefel, 1952) for the Newton steps of scaling and raking.

The last bit of a result can change a draw, so this avoids BLAS, whose sums depend on the processor.
"""

from collections.abc import Callable

import numpy as np

from drcli.arrays import Array


def conjugate_gradients(
    apply: Callable[[Array], Array], wanted: Array, inverse: Array, *, share: float, steps: int
) -> Array:
    """Solve `apply(x) = wanted` until the squared residual has fallen to `share` of the first.

    The diagonal's `inverse` preconditions. Where that is 0, nothing moves.
    """
    solution, residual, direction = np.zeros(len(wanted)), wanted.copy(), wanted * inverse
    first = size = float((residual * direction).sum())
    for _ in range(steps):
        image = apply(direction)
        if size <= share * first or not (curvature := float((direction * image).sum())) > 0:
            break
        solution += size / curvature * direction
        residual -= size / curvature * image
        previous, size = size, float((residual * residual * inverse).sum())
        direction = residual * inverse + size / previous * direction
    return solution
