"""A two-dimensional array of features, on the host or a GPU."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.base import Backend, divide_up
from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.errors import XGBoostError
from tallyboost.formulas.bundles import Batch
from tallyboost.formulas.primitives import Array, Int, at, compiled, float_bits, u64
from tallyboost.tables.arrays import as_float32, as_numbers, device_of, to_numpy

HOST_BATCH_CELLS, GPU_BATCH_CELLS = 1 << 22, 1 << 26
PRINT_CELLS = 1 << 16


class DenseTable:
    """Shares the caller's memory. Other types and layouts are converted a batch at a time."""

    def __init__(self, data: Any, missing: float | None) -> None:
        if hasattr(data, "columns") or hasattr(data, "tocsr") or hasattr(data, "__fspath__"):
            raise XGBoostError(f"data is a {type(data).__name__}; only arrays are supported yet.")
        array = as_numbers(data, "data")
        if array.ndim != 2 or array.shape[1] == 0:
            raise XGBoostError(f"data must be rows by columns, but its shape is {array.shape}.")
        self.array: Array = array
        self.n_rows, self.n_columns = self.array.shape
        self.device = device_of(array)
        try:
            self.missing = np.nan if missing is None else float(missing)
        except (TypeError, ValueError):
            raise XGBoostError(f"missing must be a number, not {missing!r}.") from None

    def copy(self) -> "DenseTable":
        return DenseTable(as_float32(self.array, copy=True), self.missing)

    def take(self, rows: NDArray[np.int64], columns: slice) -> NDArray[np.float32]:
        """Some rows of a run of columns, on the host."""
        with contextlib.nullcontext() if self.device == "cpu" else self.array.device:
            part = self.array[:, columns]
            return as_float32(to_numpy(part if len(rows) == self.n_rows else part[rows]))

    def batches(self, backend: Backend, start: int, stop: int) -> Iterator[Batch]:
        """Rows `start` to `stop` on the backend's device. Each batch may overwrite the last."""
        cells = HOST_BATCH_CELLS if self.device == "cpu" else GPU_BATCH_CELLS
        step = max(cells // self.n_columns, 1)
        for first in range(start, stop, step):
            block = as_float32(self.array[first : min(first + step, stop)])
            yield as_batch(block, self.missing, first - start, backend)
            if self.device != "cpu":
                backend.synchronize()  # CuPy's pool is free to reuse the block once it is dropped

    def fingerprint(self, host: CpuBackend) -> bytes:
        """Changes if a value of a host table changes or moves. Runs at the speed of memory."""
        prints = []
        for batch in self.batches(host, 0, self.n_rows):
            prints.append(np.empty(divide_up(len(batch.values), PRINT_CELLS), np.uint64))
            host.each(_fingerprint, len(prints[-1]), 1, batch.values, prints[-1])
        return b"".join(part.tobytes() for part in prints)


def as_batch(block: Array, missing: float, start: int, backend: Backend) -> Batch:
    """A contiguous float32 block as a batch on the backend's device."""
    n_rows, n_columns = block.shape
    if block.flags.c_contiguous:
        return Batch(backend.stage(block.reshape(-1)), n_rows, n_columns, 1, missing, start)
    return Batch(backend.stage(block.T.reshape(-1)), n_rows, 1, n_rows, missing, start)


@compiled
def _fingerprint(part: Int, _: Int, values: Array, prints: Array) -> None:
    total = u64(0)
    for index in range(part * PRINT_CELLS, min((part + 1) * PRINT_CELLS, len(values))):
        bits = u64(float_bits(values[at(index)]) & 0xFFFFFFFF)
        total += bits * u64((index * 0x9E3779B1 | 1) & 0xFFFFFFFF)
    prints[part] = total
