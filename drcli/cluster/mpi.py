"""The ranks of an MPI job."""

import pickle
from collections.abc import Callable, Mapping
from typing import Any, cast

import mpi4py
import numpy as np

from drcli.arrays import Array
from drcli.cluster.waiting import CALLING, EAGER_SECONDS, wait_until
from drcli.cluster.world import Message, World

mpi4py.rc.initialize = False
mpi4py.rc.finalize = False  # at exit it would wait for ever for ranks that wait for this one

from mpi4py import MPI  # noqa: E402

__all__ = ["MPI", "MpiWorld"]

# A long message moves only while both ends poll. So the ranks first meet, at their ease, and
# then poll eagerly for this long.
TRANSFER_SECONDS = 2.0
SHORT_MESSAGE_BYTES = 2**16


class MpiWorld(World):
    """`bytes_sent` counts each payload once, at the rank that hands it to MPI.

    That is the pickled message of `broadcast` at rank 0, each rank's own pickled message in
    `gather_all`, each pickled letter to another rank in `exchange`, and each rank's array in
    `add_up`. Lengths, barriers and the copies that MPI relays within a collective do not count.
    """

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm = comm
        self.rank, self.size = comm.rank, comm.size
        self.bytes_sent = 0

    def broadcast(self, message: Message) -> Message:
        payload = self._pack(message) if self.rank == 0 else b""
        length = np.array([len(payload)], np.int64)
        self._complete(lambda: self._comm.Ibcast(length))
        buffer = payload or bytearray(int(length[0]))
        self._transfer(lambda: self._comm.Ibcast(buffer), len(buffer))
        return message if self.rank == 0 else cast(Message, pickle.loads(buffer))

    def gather_all(self, message: Message) -> list[Message]:
        payload = self._pack(message)
        length, lengths = np.array([len(payload)], np.int64), np.empty(self.size, np.int64)
        self._complete(lambda: self._comm.Iallgather(length, lengths))
        joined = np.empty(lengths.sum(), np.uint8)
        self._transfer(
            lambda: self._comm.Iallgatherv([payload, MPI.BYTE], [joined, lengths, MPI.BYTE]),
            joined.size,
        )
        return [pickle.loads(part.data) for part in np.split(joined, lengths.cumsum()[:-1])]

    def exchange(self, letters: Mapping[int, Message]) -> dict[int, Message]:
        """Costs nothing for a pair of ranks without a letter.

        A synchronous send ends when its receipt begins. A rank whose sends have ended enters a
        barrier, so once that is passed no letter is still to come.
        """
        payloads = {to: self._pack(letter) for to, letter in letters.items() if to != self.rank}
        self._complete(self._comm.Ibarrier)  # also keeps the letters of two exchanges apart
        with CALLING:
            sends = [self._comm.Issend(payload, to) for to, payload in payloads.items()]
        arrived: dict[int, bytearray] = {}
        receipts: list[MPI.Request] = []
        barrier: list[MPI.Request] = []
        status = MPI.Status()

        def delivered() -> bool:
            while self._comm.Iprobe(status=status):
                arrived[status.source] = bytearray(status.Get_count())
                receipts.append(self._comm.Irecv(arrived[status.source], status.source))
            if not barrier and MPI.Request.Testall(sends):
                barrier.append(self._comm.Ibarrier())
            return bool(barrier) and MPI.Request.Testall(barrier + receipts)

        wait_until(delivered, TRANSFER_SECONDS)
        payloads.clear()
        received: dict[int, Any] = {rank: pickle.loads(arrived.pop(rank)) for rank in [*arrived]}
        if self.rank in letters:
            received[self.rank] = letters[self.rank]
        return dict(sorted(received.items()))

    def add_up(self, array: Array) -> None:
        self.bytes_sent += array.nbytes
        self._transfer(lambda: self._comm.Iallreduce(MPI.IN_PLACE, array), array.nbytes)

    def _pack(self, message: object) -> bytes:
        payload = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self.bytes_sent += len(payload)
        return payload

    def _transfer(self, start: Callable[[], MPI.Request], size: int) -> None:
        """Complete a collective of `size` bytes, which is the same number at every rank."""
        if size <= SHORT_MESSAGE_BYTES:
            self._complete(start)
        else:
            self._complete(self._comm.Ibarrier)
            self._complete(start, TRANSFER_SECONDS)

    def _complete(self, start: Callable[[], MPI.Request], eager: float = EAGER_SECONDS) -> None:
        with CALLING:
            request = start()
        wait_until(request.Test, eager)
