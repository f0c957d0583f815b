"""An iterator over a table that is in memory, and budgets small enough for a test."""

import contextlib
from unittest import mock

import numpy as np

import tallyboost as tb
from tallyboost.storage import budget


class Batches(tb.DataIter):
    """Cuts `data` and the arguments by row at `edges`. Like many, it reuses its buffer."""

    def __init__(self, data, edges, folder=None, on_host=True, **by_row):
        super().__init__(cache_prefix=folder and str(folder / "cache"), on_host=on_host)
        self.data, self.by_row, self.edges = data, by_row, [0, *edges, data.shape[0]]
        self.turn = self.passes = 0
        self._buffer = None

    def reset(self):
        self.turn = 0

    def next(self, input_data):
        if isinstance(self._buffer, np.ndarray):
            self._buffer[...] = 77
        if self.turn == len(self.edges) - 1:
            return False
        self.passes += self.turn == 0
        rows = slice(*self.edges[self.turn : self.turn + 2])
        self._buffer = self.batch(rows)
        input_data(data=self._buffer, **{name: own[rows] for name, own in self.by_row.items()})
        self.turn += 1
        return True

    def batch(self, rows):
        part = self.data[rows]
        return part.copy() if isinstance(part, np.ndarray) else part


@contextlib.contextmanager
def any_limit():
    with mock.patch.object(budget, "LEAST_LIMIT", 1):
        yield
