"""A SciPy sparse matrix, as compressed rows. What it does not store is missing."""

import functools
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from tallyboost.backends.cpu.loader import bind
from tallyboost.errors import XGBoostError
from tallyboost.formulas.primitives import Array, Int, at
from tallyboost.tables.arrays import COARSE, as_numbers, compact, is_finer_than_float32
from tallyboost.tables.base import Rows, Table, check_shape

BATCH_ENTRIES = 1 << 22


def _checked(data: Any) -> Any:
    """Rebuilt around the same arrays, since its own flags may be stale."""
    if data.format == "coo":
        return type(data)((data.data, (data.row, data.col)), shape=data.shape)
    if data.format not in ("csr", "csc", "bsr"):
        data = data.tocsr()
    edges = np.asarray(data.indptr)
    # SciPy's own check of this overflows, and is skipped if the last is not positive.
    if edges.ndim != 1 or edges.dtype.kind not in "iu" or (edges[1:] < edges[:-1]).any():
        raise ValueError("indptr must list whole numbers that never decrease")
    data = type(data)((data.data, data.indices, edges), shape=data.shape)
    data.check_format()
    return data


def _canonical(data: Any) -> Any:
    """Checked, sorted and with duplicates summed. The user's matrix is never changed."""
    if not scipy.sparse.issparse(data) or data.ndim != 2:
        raise XGBoostError(f"data must be a SciPy matrix of rows by columns, not {data!r}.")
    check_shape(data.shape)
    try:
        data = _checked(data)
    except (ValueError, TypeError, OverflowError) as error:
        raise XGBoostError(f"data is not a sound {data.format} matrix: {error}") from None
    matrix = data.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    as_numbers(matrix.data, "data")
    return matrix


def _count_columns(_: Int, __: Int, indices: Array, counts: Array) -> None:
    for column in indices:
        counts[at(column)] += 1


class SparseTable(Table):
    is_sparse = True

    def __init__(self, data: Any, missing: float) -> None:
        self.matrix, self.missing = _canonical(data), missing
        self.n_rows, self.n_columns = self.matrix.shape

    def copy(self, rows: Rows = slice(None)) -> Self:
        whole = isinstance(rows, slice) and rows == slice(None)
        part = self.matrix if whole else self.matrix[rows]
        arrays = compact(part.data), part.indices.copy(), part.indptr.copy()
        return type(self)(scipy.sparse.csr_array(arrays, shape=part.shape), self.missing)

    def select(self, rows: Rows) -> Self:
        return type(self)(self.matrix[rows], self.missing)

    def widened(self, n_columns: int) -> Self:
        if n_columns == self.n_columns:
            return self
        arrays = self.matrix.data, self.matrix.indices, self.matrix.indptr
        return type(self)(scipy.sparse.csr_array(arrays, (self.n_rows, n_columns)), self.missing)

    @property
    def n_bytes(self) -> int:
        return 12 * self.n_stored

    @property
    def knots(self) -> NDArray[np.int64]:
        rows = np.linspace(0, self.n_rows, min(self.n_rows, 4096) + 1).astype(np.int64)
        return np.stack([rows, self.matrix.indptr[rows]])

    def contents(self) -> Iterator[Array]:
        return map(
            np.ascontiguousarray, (self.matrix.data, self.matrix.indices, self.matrix.indptr)
        )

    def column(self, index: int, rows: Rows = slice(None)) -> Array:
        part = (self.matrix if isinstance(rows, slice) else self.matrix[rows])[:, [index]].tocoo()
        values = np.full(part.shape[0], np.nan)
        values[part.row] = part.data
        return values[rows] if isinstance(rows, slice) else values

    def coarse_columns(self, rows: Rows) -> list[int]:
        if not is_finer_than_float32(self.matrix.dtype):
            return []
        part = self.matrix[rows]
        return np.unique(part.indices[abs(part.data.astype(np.float64)) >= COARSE]).tolist()

    @property
    def n_stored(self) -> int:
        return int(self.matrix.nnz)

    @functools.cached_property
    def counts(self) -> NDArray[np.int64]:  # type: ignore[override]
        counts = np.zeros(self.n_columns, np.int64)
        bind(_count_columns, np.ascontiguousarray(self.matrix.indices[: self.matrix.nnz]), counts)()
        return counts

    def runs(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Cuts a range of rows into runs that store a bounded number of values."""
        edges = self.matrix.indptr
        while start < stop:
            last = edges.dtype.type(min(int(edges[start]) + BATCH_ENTRIES, int(edges[-1])))
            end = int(np.searchsorted(edges, last, "right")) - 1  # another type would copy `edges`
            end = min(max(end, start + 1), start + BATCH_ENTRIES, stop)
            yield start, end
            start = end
