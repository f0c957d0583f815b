"""The rows that stand for a table when its schema and cuts are found, by global index alone."""

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.formulas.primitives import Array, Int, compiled, i64, u64
from tallyboost.formulas.sampling import mix

SURVEY_ROWS = 4096


def sketch_rows(max_bin: int) -> int:
    return max(1 << 16, 256 * max_bin)


@compiled
def _pick_row(_: Int, index: Int, first_block: Int, stride: Int, rows: Array) -> None:
    row, size = (first_block + index) * stride, stride
    while size > 1:
        row += (size >> 1) * i64(mix(size, row) >> u64(63))
        size >>= 1
    rows[index] = row


def stride_for(total_rows: int, most: int) -> int:
    stride = 1
    while total_rows > stride * most:
        stride *= 2
    return stride


def sample_rows(first_row: int, n_rows: int, stride: int, host: CpuBackend) -> NDArray[np.int64]:
    """One row of every `stride` (a power of two) global rows, as indexes into this run of rows.

    A block's row is that of one of its halves, by a hash, so doubling the stride only drops rows:
    a stream of unknown length can keep a sample as it goes.
    """
    first_block = first_row // stride
    rows = np.empty(-(-(first_row + n_rows) // stride) - first_block, np.int64)
    host.each(_pick_row, 1, len(rows), first_block, stride, rows)
    return rows[(rows >= first_row) & (rows < first_row + n_rows)] - first_row
