"""Repeats steps cheaply on one rank, and sums their results over several."""

from collections.abc import Callable, Hashable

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
        """Runs steps that are the same each time, from a recording unless ranks talk in between."""
        if self.communicator.world_size > 1 or not is_same:
            steps()
            return
        if key not in self._recordings:
            self._recordings[key] = self.backend.record(steps)
        self._recordings[key]()

    def forget(self, key: Hashable) -> None:
        self._recordings.pop(key, None)

    def allreduce(self, sums: Array, rows: NDArray[np.int32]) -> None:
        """Replaces some rows of an array by their sums over the ranks."""
        if self.communicator.on_gpus is not None and not isinstance(sums, np.ndarray):
            self.backend.synchronize()
            self.communicator.on_gpus.allreduce(sums, rows)
        elif self.communicator.world_size > 1:
            span, rows = sums[int(rows.min()) : int(rows.max()) + 1], rows - rows.min()
            block = self.backend.to_host(span)
            block[rows] = self.communicator.allreduce(block[rows])
            self.backend.write(span, block)
