"""What the ranks of one training run tell each other. One process alone is a single rank.

All ranks take the same decisions, because each number that steers the run has been summed here.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from drcli.arrays import Array
from drcli.cluster import ALONE, World


@dataclass
class Traffic:
    """The large messages of one rank."""

    weight_sums: int = 0  # all-reduces of an array shaped like the weights
    sign_steps: int = 0
    curvature_numbers: int = 0


class Ranks:
    def __init__(self, world: World = ALONE) -> None:
        self.world, self.rank, self.size = world, world.rank, world.size
        self.traffic = Traffic()

    def own_part(self, count: int) -> int:
        """This rank's part of `count` things that are dealt to the ranks in turn."""
        return (count + self.size - 1 - self.rank) // self.size

    def totals(self, *numbers: float) -> tuple[float, ...]:
        if self.size == 1:
            return numbers
        array = np.array(numbers, np.float64)
        self.world.add_up(array)
        return tuple(array.tolist())

    def total(self, number: float) -> float:
        return number if self.size == 1 else self.totals(number)[0]

    def add_weights(self, weights: Array) -> None:
        if self.size > 1:
            self.traffic.weight_sums += 1
            self.world.add_up(weights)

    def add_curvature(self, array: Array) -> None:
        if self.size > 1:
            self.traffic.curvature_numbers += array.size
            self.world.add_up(array)

    def largest(self, array: Array) -> Array:
        """The largest of the ranks' entries at each place, counted as curvature."""
        if self.size == 1:
            return array
        self.traffic.curvature_numbers += array.size
        return np.asarray(np.maximum.reduce(self.world.gather_all(array)))

    def found_by_rank_0(self, find: Callable[[], Array], like: Array) -> Array:
        """One result for all ranks, since BLAS rounds differently on different processors."""
        if self.size == 1:
            return find()
        found = np.ascontiguousarray(find()) if self.rank == 0 else np.zeros_like(like)
        self.add_weights(found)
        return found

    def average(self, weights: Array) -> None:
        self.add_weights(weights)
        weights /= self.size

    def merge(self, weights: Array, origin: Array, gain: float) -> None:
        """Move from `origin` by `gain` times the ranks' mean change, keeping the zeros of L1."""
        self.average(weights)
        weights += (gain - 1) * (weights - origin) * (weights != 0)

    def add_signs(self, steps: Array, workers: int) -> Array:
        """Sum whole numbers from -`workers` to `workers`, sent as planes of packed bits."""
        self.traffic.sign_steps += 1
        levels = (steps.reshape(-1) + workers).astype(np.uint16)
        bits = np.arange((2 * workers).bit_length(), dtype=np.uint16)[:, None]
        planes = np.packbits(levels >> bits & 1, axis=1)
        total = np.full(steps.size, -workers * self.size)
        for sent in self.world.gather_all(planes.tobytes()):
            packed = np.frombuffer(sent, np.uint8).reshape(planes.shape)
            total += (np.unpackbits(packed, axis=1, count=steps.size) << bits).sum(0, dtype=int)
        return total.reshape(steps.shape)
