"""Sums of arrays that stay on the GPUs, for ranks that each have one of their own."""

import contextlib
import platform
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallyboost.collective.communicator import Communicator

Check = Callable[[float, str | None], None]
_in_use = threading.Lock()  # two NCCL groups on the same GPUs can deadlock


class Nccl:
    """`check(seconds, fault)` is called while a sum is pending, and raises to give it up."""

    def __init__(self, ranks: Communicator, check: Check) -> None:
        import cupy
        from cupy.cuda import nccl

        name = ranks.allgather(nccl.get_unique_id() if ranks.rank == 0 else None)[0]
        self._group = nccl.NcclCommunicator(ranks.world_size, name, ranks.rank)
        self._nccl, self._stream, self._check = nccl, cupy.cuda.Stream(non_blocking=True), check

    def allreduce(self, sums: Any, rows: NDArray[np.int32]) -> None:
        """Some rows of a finished, contiguous int64 array, in place. Waits for the result."""
        nccl, rows, began = self._nccl, np.unique(rows), time.monotonic()
        nccl.groupStart()
        for run in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1):
            block = sums[int(run[0]) : int(run[-1]) + 1]
            place, stream = block.data.ptr, self._stream.ptr
            self._group.allReduce(place, place, block.size, nccl.NCCL_INT64, nccl.NCCL_SUM, stream)
        nccl.groupEnd()
        while not self._stream.done:
            waited, fault = time.monotonic() - began, None
            try:
                self._group.check_async_error()
            except nccl.NcclError as error:
                fault = str(error)
            self._check(waited, fault)
            time.sleep(0.001 if waited > 0.01 else 0)

    def close(self) -> None:
        self._group.abort()


def _own_gpu() -> tuple[str, str] | None:
    """The current GPU, if NCCL is there to use it."""
    try:
        import cupy
        from cupy.cuda import nccl

        return (platform.node(), cupy.cuda.Device().pci_bus_id) if nccl.available else None
    except ImportError:
        return None


@contextlib.contextmanager
def joined(ranks: Communicator, is_wanted: bool, check: Check) -> Iterator[None]:
    """Sets `ranks.on_gpus` if every rank wants it and has a GPU to itself. All must call this."""
    with contextlib.ExitStack() as stack:
        gpu = _own_gpu() if is_wanted else None
        if gpu is not None and _in_use.acquire(blocking=False):
            stack.callback(_in_use.release)
        else:
            gpu = None
        gpus = ranks.allgather(gpu)
        if None not in gpus and len(set(gpus)) == len(gpus):
            ranks.on_gpus = stack.enter_context(contextlib.closing(Nccl(ranks, check)))
            stack.callback(setattr, ranks, "on_gpus", None)
        yield
