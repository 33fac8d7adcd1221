"""`drcli.sample`."""

from typing import Any

from drcli.options import resolve_seed, resolve_threads
from drcli.rounding.entries import as_values
from drcli.rounding.groups import with_groups
from drcli.sampling import Design, Sampler
from drcli.tensor import Tensor


def sample(
    weights: Any,
    count: int | None = None,
    *,
    equal: bool = False,
    take_all: bool = False,
    ordered: bool = False,
    balance: Any = None,
    spread: Any = None,
    repeats: bool = False,
    row_groups: Any = None,
    col_groups: Any = None,
    draws: int | None = None,
    first_draw: int = 0,
    seed: int | None = None,
    threads: int | None = None,
    return_probabilities: bool = False,
    **quotas: Any,
) -> Any:
    given = {name: own for name, own in {"count": count, **quotas}.items() if own is not None}
    balance, spread = (
        None if x is None else Tensor(as_values(x).reshape(len(x), -1)) for x in (balance, spread)
    )
    design = Design(given, equal, repeats, take_all, ordered, balance, spread)
    tensor = with_groups(with_groups(Tensor(as_values(weights)), 0, row_groups), 1, col_groups)
    sampler = Sampler(tensor, design, seed=resolve_seed(seed), threads=resolve_threads(threads))
    drawn = sampler.draws(first_draw, 1)[0] if draws is None else sampler.draws(first_draw, draws)
    return (drawn, sampler.probabilities()) if return_probabilities else drawn
