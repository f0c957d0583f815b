"""The communicator's protocol, its solo case, and the one in force on this thread."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Item = TypeVar("Item")


class Communicator:
    """As it stands, a world of one. Every rank must make the same calls in the same order."""

    rank = 0
    world_size = 1
    on_gpus: Any = None  # an `Nccl`, where sums need not leave the GPUs

    def allgather(self, item: Item) -> list[Item]:
        """Every rank's item, in order of rank."""
        return [item]

    def allreduce(self, sums: NDArray[np.int64]) -> NDArray[np.int64]:
        """The element-wise sum over ranks."""
        return np.sum(self.allgather(sums.copy()), axis=0)

    def sum_rows(self, sums: NDArray[np.int64], rows: NDArray[np.int32]) -> None:
        """Replaces some rows of an array by their sums over ranks."""
        sums[rows] = self.allreduce(sums[rows])

    def show(self, text: str) -> None:
        """Prints where the user will see it."""
        print(text, end="", flush=True)


SOLO = Communicator()
_current: ContextVar[Communicator] = ContextVar("communicator", default=SOLO)


def current() -> Communicator:
    return _current.get()


@contextlib.contextmanager
def using(communicator: Communicator) -> Iterator[None]:
    """Matrices built inside are this rank's share of one table, whose rows follow rank order."""
    token = _current.set(communicator)
    try:
        yield
    finally:
        _current.reset(token)
