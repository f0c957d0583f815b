"""The collective algorithms, over queues in one process."""

import queue
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tallyboost import XGBoostError
from tallyboost.collective import Config
from tallyboost.collective.mesh import Mesh


class QueueMesh(Mesh):
    def __init__(self, rank, queues):
        self.rank, self.world_size, self._queues = rank, len(queues), queues

    async def send(self, peer, call, message):
        self._queues[peer][self.rank].put((call, [part.view(np.uint8) for part in message]))

    async def receive(self, peer, room):
        return self._queues[self.rank][peer].get(timeout=20)

    def carry(self, steps):
        try:
            steps.send(None)
        except StopIteration as end:
            return end.value


def on_ranks(count, work):
    queues = [[queue.SimpleQueue() for _ in range(count)] for _ in range(count)]
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, [QueueMesh(rank, queues) for rank in range(count)]))


@pytest.mark.parametrize("count", [1, 2, 3, 4, 7, 8, 13])
@pytest.mark.parametrize("shape", [(0,), (3, 2), (7, 1001)])
def test_sums_and_gathers_reach_every_rank(count, shape):
    parts = np.random.default_rng(0).integers(-(2**50), 2**50, (count, *shape))
    for total, items in on_ranks(
        count, lambda m: (m.allreduce(parts[m.rank]), m.allgather(m.rank))
    ):
        np.testing.assert_array_equal(total, parts.sum(axis=0))
        assert items == list(range(count))


@pytest.mark.parametrize(("count", "most"), [(2, 1), (8, 2), (64, 2), (3, 3), (48, 3)])
def test_what_a_rank_sends_does_not_grow_with_the_cluster(count, most):
    sums = np.ones(1 << 14, np.int64)
    sent = on_ranks(count, lambda mesh: (mesh.allreduce(sums), mesh.bytes_sent)[1])
    assert sums.nbytes <= max(sent) <= most * sums.nbytes


def test_ranks_that_make_different_calls_are_told():
    with pytest.raises(XGBoostError, match="same collective calls"):
        on_ranks(2, lambda m: m.allgather(0) if m.rank else m.allreduce(np.zeros(2, np.int64)))


@pytest.mark.parametrize("bad", [{"tracker_port": 9091}, {"retry": -1}, {"timeout": 0}])
def test_settings_that_cannot_hold_are_refused(bad):
    with pytest.raises(XGBoostError, match=next(iter(bad))):
        Config(**bad)
