"""Ranks as threads of one process, so that many splits can be tried quickly."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

from drcli.cluster import World


class ThreadWorld(World):
    def __init__(self, rank, table, barrier):
        self.rank, self.size = rank, len(table)
        self._table, self._barrier = table, barrier

    def gather_all(self, message):
        self._table[self.rank] = pickle.dumps(message)
        self._barrier.wait()
        messages = [pickle.loads(own) for own in self._table]
        self._barrier.wait()
        return messages

    def broadcast(self, message):
        return self.gather_all(message)[0]

    def exchange(self, messages):
        sent = enumerate(self.gather_all(dict(messages)))
        return {rank: own[self.rank] for rank, own in sent if self.rank in own}

    def add_up(self, array):
        array[...] = sum(self.gather_all(array))


def on_ranks(count, work):
    """Returns what `work(world)` gives at rank 0."""
    table, barrier = [None] * count, threading.Barrier(count)

    def run(rank):
        try:
            return work(ThreadWorld(rank, table, barrier))
        except threading.BrokenBarrierError:
            return None
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(count) as pool:
        results = list(pool.map(run, range(count)))  # so that any rank's error is raised
    return results[0]
