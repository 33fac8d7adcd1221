"""The ranks of an MPI job."""

import pickle
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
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
PIECE_BYTES = 2**30  # before version 4, MPI counts in 32 bits


class MpiWorld(World):
    """`bytes_sent` counts each payload once, at the rank that hands it to MPI.

    That is the pickled message of `broadcast` at rank 0, each rank's own pickled message in
    `gather_all`, each pickled message to another rank in `exchange`, and each rank's array in
    `add_up`. Lengths, barriers and the copies that MPI relays within a collective do not count.
    """

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm = comm
        self.rank, self.size = comm.rank, comm.size
        self.bytes_sent = 0

    def broadcast(self, message: Message) -> Message:
        payload = self._pickled(message) if self.rank == 0 else b""
        length = np.array([len(payload)], np.int64)
        self._complete(lambda: self._comm.Ibcast(length))
        buffer = payload or bytearray(int(length[0]))
        for piece in _pieces(buffer):
            self._transfer(partial(self._comm.Ibcast, piece), len(piece))
        return message if self.rank == 0 else cast(Message, pickle.loads(buffer))

    def gather_all(self, message: Message) -> list[Message]:
        payload = self._pickled(message)
        length, lengths = np.array([len(payload)], np.int64), np.empty(self.size, np.int64)
        self._complete(lambda: self._comm.Iallgather(length, lengths))
        arrived: list[list[Any]] = [[] for _ in lengths]
        share = max(PIECE_BYTES // self.size, 1)
        for start in range(0, lengths.max(), share):
            counts = np.clip(lengths - start, 0, share)
            own = memoryview(payload)[start : start + share]
            joined = np.empty(counts.sum(), np.uint8)
            gather = partial(self._comm.Iallgatherv, [own, MPI.BYTE], [joined, counts, MPI.BYTE])
            self._transfer(gather, joined.size)
            for pieces, piece in zip(arrived, np.split(joined, counts.cumsum()[:-1]), strict=True):
                pieces.append(piece.data)
        return [_unpickled(pieces) for pieces in arrived]

    def exchange(self, messages: Mapping[int, Message]) -> dict[int, Message]:
        """Costs nothing for a pair of ranks without a message.

        A synchronous send ends when its receipt begins. A rank whose sends have ended enters a
        barrier, so once that is passed no message is still to come.
        """
        payloads = {
            to: self._pickled(message) for to, message in messages.items() if to != self.rank
        }
        self._complete(self._comm.Ibarrier)  # also keeps the messages of two exchanges apart
        with CALLING:
            sends = [
                self._comm.Issend(piece, to)
                for to, payload in payloads.items()
                for piece in _pieces(payload)
            ]
        arrived: dict[int, list[bytearray]] = defaultdict(list)  # in the order of their sending
        receipts: list[MPI.Request] = []
        barrier: list[MPI.Request] = []
        status = MPI.Status()

        def delivered() -> bool:
            while self._comm.Iprobe(status=status):
                arrived[status.source].append(piece := bytearray(status.Get_count()))
                receipts.append(self._comm.Irecv(piece, status.source))
            if not barrier and MPI.Request.Testall(sends):
                barrier.append(self._comm.Ibarrier())
            return bool(barrier) and MPI.Request.Testall(barrier + receipts)

        wait_until(delivered, TRANSFER_SECONDS)
        payloads.clear()
        received: dict[int, Any] = {rank: _unpickled(arrived.pop(rank)) for rank in [*arrived]}
        if self.rank in messages:
            received[self.rank] = messages[self.rank]
        return dict(sorted(received.items()))

    def add_up(self, array: Array) -> None:
        self.bytes_sent += array.nbytes
        flat, count = array.ravel("K"), PIECE_BYTES // array.itemsize
        for start in range(0, flat.size, count):
            piece = flat[start : start + count]
            self._transfer(partial(self._comm.Iallreduce, MPI.IN_PLACE, piece), piece.nbytes)

    def _pickled(self, message: object) -> bytes:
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


def _pieces(buffer: bytes | bytearray) -> list[memoryview]:
    view = memoryview(buffer)
    return [view[start : start + PIECE_BYTES] for start in range(0, len(view), PIECE_BYTES)]


def _unpickled(pieces: list[Any]) -> Any:
    return pickle.loads(pieces[0] if len(pieces) == 1 else b"".join(pieces))
