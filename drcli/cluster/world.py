"""What an algorithm may ask of its ranks. `World` is a job of one rank; mpi.py has several."""

from collections.abc import Mapping
from typing import TypeVar

from drcli.arrays import Array

Message = TypeVar("Message")


class World:
    """Every rank makes the same calls in the same order, from its main thread."""

    rank = 0
    size = 1
    bytes_sent = 0  # by this rank: what it has handed to the network

    def broadcast(self, message: Message) -> Message:
        """Rank 0's message."""
        return message

    def gather_all(self, message: Message) -> list[Message]:
        """Each rank's message, in the ranks' order."""
        return [message]

    def exchange(self, messages: Mapping[int, Message]) -> dict[int, Message]:
        """Send each message to its rank. Returns those for this rank, by their senders."""
        return dict(messages)

    def add_up(self, array: Array) -> None:
        """Replace a contiguous array by its sum over the ranks."""


ALONE = World()
