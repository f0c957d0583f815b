import numpy as np
import pytest

from tallyboost.collective import Communicator, current, nccl
from tallyboost.collective.threads import run_ranks


def test_one_rank_sums_its_rows_in_place(gpu):
    cupy, ranks = pytest.importorskip("cupy"), Communicator()
    if nccl._own_gpu() is None:
        pytest.skip("needs NCCL")
    sums = cupy.arange(60, dtype=np.int64).reshape(6, 10)
    cupy.cuda.Device().synchronize()
    with nccl.joined(ranks, True, lambda waited, fault: None):
        ranks.on_gpus.allreduce(sums, np.array([4, 0, 1], np.int32))
    assert ranks.on_gpus is None
    np.testing.assert_array_equal(sums.get().ravel(), np.arange(60))


def test_ranks_that_share_a_gpu_go_through_the_host(monkeypatch):
    monkeypatch.setattr(nccl, "_own_gpu", lambda: ("host", "0"))

    def work(rank):
        with nccl.joined(current(), True, None):
            return current().on_gpus

    assert run_ranks(2, work) == [None, None]
