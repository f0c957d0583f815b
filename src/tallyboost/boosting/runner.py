"""Repeats steps cheaply, and sums their results over the ranks."""

from collections.abc import Callable, Hashable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.base import Backend
from tallyboost.collective import Communicator
from tallyboost.formulas.primitives import Array


class Runner:
    def __init__(self, backend: Backend, communicator: Communicator) -> None:
        self.backend, self.communicator = backend, communicator
        self._recordings: dict[Hashable, Callable[[], None]] = {}

    def repeat(self, key: Hashable, steps: Callable[[], None], is_same: bool = True) -> None:
        """Runs steps from a recording, if they are the same each time."""
        if is_same and key not in self._recordings:
            self._recordings[key] = self.backend.record(steps)
        (self._recordings[key] if is_same else steps)()

    def forget(self, key: Hashable) -> None:
        self._recordings.pop(key, None)

    def allreduce(self, sums: Array, rows: NDArray[np.int32]) -> None:
        """Replaces some rows of an array by their sums over the ranks. Negative rows are none."""
        if self.communicator.world_size > 1 or self.communicator.on_gpus is not None:
            self.backend.on_host(partial(_sum_rows, self.backend, self.communicator, sums, rows))


def _sum_rows(backend: Backend, ranks: Communicator, sums: Array, rows: NDArray[np.int32]) -> None:
    rows = rows[rows >= 0]
    if isinstance(sums, np.ndarray):
        ranks.sum_rows(sums, rows)
    elif ranks.on_gpus is not None:
        backend.synchronize()
        ranks.on_gpus.allreduce(sums, rows)
    else:
        span = sums[int(rows.min()) : int(rows.max()) + 1]
        ranks.sum_rows(block := backend.to_host(span), rows - rows.min())
        backend.write(span, block)
