"""`drcli.round` and `drcli.check`."""

from typing import Any

import numpy as np

from drcli.options import resolve_seed
from drcli.rounding import (
    Checker,
    CheckResult,
    Constraints,
    DrawSettings,
    Problem,
    Rounder,
    StepLike,
)
from drcli.rounding.entries import as_values
from drcli.rounding.findings import combine
from drcli.rounding.groups import with_groups
from drcli.rounding.output_type import parse_dtype
from drcli.tensor import Tensor


def round(
    x: Any,
    step: StepLike = 1,
    seed: int | None = None,
    threads: int | None = None,
    draws: int | None = None,
    *,
    first_draw: int = 0,
    method: str = "dependent",
    tolerance: float | None = None,
    dtype: Any = None,
    row_groups: Any = None,
    col_groups: Any = None,
    row_totals: Any = None,
    col_totals: Any = None,
    at_most: bool = False,
) -> Any:
    settings = DrawSettings(resolve_seed(seed), method, dtype=parse_dtype(dtype))
    if draws is not None or first_draw:
        settings.require_chance()
    tensor = with_groups(with_groups(Tensor(as_values(x)), 0, row_groups), 1, col_groups)
    constraints = Constraints(row_totals=row_totals, col_totals=col_totals, at_most=at_most)
    rounder = Rounder(
        Problem(tensor, step, constraints, tolerance=tolerance, threads=threads), settings
    )
    return rounder.draw(first_draw) if draws is None else rounder.draws(first_draw, draws)


def check(
    x: Any,
    rounded: Any,
    step: StepLike = 1,
    *,
    tolerance: float | None = None,
    threads: int | None = None,
    row_groups: Any = None,
    col_groups: Any = None,
    row_totals: Any = None,
    col_totals: Any = None,
    at_most: bool = False,
) -> CheckResult:
    tensor = with_groups(with_groups(Tensor(as_values(x)), 0, row_groups), 1, col_groups)
    constraints = Constraints(row_totals=row_totals, col_totals=col_totals, at_most=at_most)
    checker = Checker(Problem(tensor, step, constraints, tolerance=tolerance, threads=threads))
    if isinstance(rounded, list):
        many = len(rounded) > 0 and getattr(rounded[0], "shape", ()) == tensor.shape != ()
    else:
        many = (
            type(rounded) is np.ndarray
            and rounded.shape[1:] == tensor.shape
            and rounded.shape[:1] > (0,)
        )
    return combine([checker.check(draw) for draw in (rounded if many else [rounded])])
