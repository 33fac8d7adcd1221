"""How to draw: the method, the random stream and the result's type."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from drcli.errors import InputError
from drcli.rounding.output_type import DType

Method: TypeAlias = Literal["dependent", "closest", "gandhi", "stochastic", "nearest"]
Preference: TypeAlias = Literal["sums", "unbiased"]

METHODS, PREFERENCES = get_args(Method), get_args(Preference)
METHODS_WITHOUT_CHANCE = ("closest", "nearest")
METHODS_WITHOUT_SUMS = ("stochastic", "nearest")


@dataclass(frozen=True)
class DrawSettings:
    seed: int
    method: str = "dependent"
    stream: int = 0  # tensors that share a seed get independent draws if this differs
    dtype: DType | None = None
    prefer: str = "sums"
    measure: bool = False  # the results' errors, for a summary

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"unknown method {self.method!r}; use one of {', '.join(METHODS)}")
        if self.prefer not in PREFERENCES:
            raise InputError(f"cannot prefer {self.prefer!r}; use {' or '.join(PREFERENCES)}")
        if self.prefer == "unbiased" and not self.is_random:
            raise InputError(f"{self.method} has no chance, so cannot be unbiased; use dependent")

    @property
    def is_random(self) -> bool:
        return self.method not in METHODS_WITHOUT_CHANCE

    @property
    def keeps_sums(self) -> bool:
        return self.method not in METHODS_WITHOUT_SUMS

    def require_chance(self) -> None:
        if not self.is_random:
            raise InputError(
                f"every draw by {self.method} is the same; leave out the draws, or use dependent"
            )
