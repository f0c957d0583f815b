"""A table seen as a model's features: float32 batches for the kernels."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.base import Backend
from tallyboost.formulas.bundles import Batch
from tallyboost.formulas.primitives import Array
from tallyboost.tables.arrays import as_float32, finish_work_on, library_of, on_device, to_numpy
from tallyboost.tables.base import BlockTable, Rows, Table
from tallyboost.tables.frames import FrameTable
from tallyboost.tables.recoding import Outline, Plan, Reading, make_recoders

if TYPE_CHECKING:
    from tallyboost.tables.sparse import SparseTable

HOST_BATCH_CELLS, GPU_BATCH_CELLS = 1 << 22, 1 << 26
MIN_FRAME_ROWS = 1 << 13  # a frame's every column costs some microseconds a batch


def dense_batch(block: Array, missing: float, start: int, backend: Backend) -> Batch:
    """A contiguous float32 block as a batch on the backend's device."""
    (n_rows, n_columns), by_row = block.shape, block.flags.c_contiguous
    values = backend.stage("values", (block if by_row else block.T).reshape(-1))
    starts, indices, absent = (
        backend.scratch("nothing", (0,), kind) for kind in ("i8", "i4", "f4")
    )
    row_step, column_step = (n_columns, 1) if by_row else (1, n_rows)
    return Batch(values, n_rows, row_step, column_step, missing, start, starts, indices, absent)


class Features(ABC):
    def __init__(self, table: Table, plan: Plan, reading: Reading) -> None:
        self.plan, self.schema, self.device = plan, reading.schema, table.device
        self.n_rows, self.n_columns = table.n_rows, self.schema.n_features
        self._recoders = make_recoders(table, plan, reading, not isinstance(table, BlockTable))

    @abstractmethod
    def batches(self, backend: Backend, start: int, stop: int) -> Iterator[Batch]:
        """Rows `start` to `stop` on the backend's device. Each batch may overwrite the last."""

    def contents(self, backend: Backend) -> Iterator[Array]:
        """Flat arrays on the backend's device, which change if any value does."""
        for batch in self.batches(backend, 0, self.n_rows):
            yield from (batch.values, batch.indices, batch.starts)


class DenseFeatures(Features):
    def __init__(self, table: BlockTable, plan: Plan, reading: Reading) -> None:
        super().__init__(table, plan, reading)
        self._table, self._is_plain = table, not (self._recoders or plan.switched)
        self.missing = table.missing if self._is_plain else np.nan
        self._zero_is_missing = (
            np.isin(np.arange(self.n_columns), plan.switched) if plan.switched else None
        )

    def _block(self, rows: Rows, features: slice | list[int]) -> Array:
        table, order = self._table, self.plan.order or range(self.n_columns)
        listed = range(self.n_columns)[features] if isinstance(features, slice) else features
        with on_device(table.column(0, slice(0))):
            block = table.block(rows, [order[f] for f in listed] if self.plan.order else features)
            if not self._is_plain:
                library, zero_is_missing = library_of(block), self._zero_is_missing
                block = block if table.types else block.copy(order="K")  # a frame's is its own
                if not np.isnan(table.missing):
                    block[block == np.float32(table.missing)] = np.nan
                if zero_is_missing is not None:
                    block[(block == 0) & library.asarray(zero_is_missing[features])] = np.nan
                self._recode(block, rows, listed)
        finish_work_on(block)
        return block

    def _recode(self, block: Array, rows: Rows, features: Sequence[int]) -> None:
        for feature in self._recoders.keys() & features:
            index = self.plan.order[feature] if self.plan.order else feature
            raw, column = self._table.column(index, rows), block[:, features.index(feature)]
            with np.errstate(over="ignore"):
                column[...] = self._recoders[feature](raw)
            if feature in self.plan.switched and self._table.dictionary(index) is None:
                column[raw == 0] = np.nan

    def take(self, rows: NDArray[np.int64], features: slice) -> NDArray[np.float32]:
        """Some rows of a run of features, on the host."""
        return as_float32(
            to_numpy(self._block(slice(None) if len(rows) == self.n_rows else rows, features))
        )

    def contents(self, backend: Backend) -> Iterator[Array]:
        if isinstance(self._table, FrameTable):  # as it is stored, which spares converting it
            return (backend.stage("contents", part) for part in self._table.contents())
        return super().contents(backend)

    def batches_with(
        self, features: list[int], backend: Backend
    ) -> tuple[list[int], Iterator[Batch]]:
        """Batches of all rows that have at least these features, and at which columns."""
        if isinstance(self._table, FrameTable):
            return list(range(len(features))), self._batches(backend, 0, self.n_rows, features)
        return features, self.batches(backend, 0, self.n_rows)

    def batches(self, backend: Backend, start: int, stop: int) -> Iterator[Batch]:
        return self._batches(backend, start, stop, slice(None))

    def _batches(
        self, backend: Backend, start: int, stop: int, features: slice | list[int]
    ) -> Iterator[Batch]:
        cells = HOST_BATCH_CELLS if self.device == "cpu" else GPU_BATCH_CELLS
        step = max(cells // self.n_columns, MIN_FRAME_ROWS if self._table.types else 1)
        for first in range(start, stop, step):
            block = self._block(slice(first, min(first + step, stop)), features)
            yield dense_batch(block, self.missing, first - start, backend)
            if self.device != "cpu":
                backend.synchronize()  # CuPy's pool is free to reuse the block once it is dropped


class SparseFeatures(Features):
    """`absent` is each feature's value where nothing is stored: NaN, or else what zero becomes."""

    def __init__(self, table: "SparseTable", plan: Plan, reading: Reading) -> None:
        super().__init__(table, plan, reading)
        if plan.order:
            table = type(table)(table.matrix[:, list(plan.order)], table.missing)
        self.table, self.missing = table, np.nan if self._recoders else table.missing
        self.counts = np.pad(table.counts, (0, self.n_columns - table.n_columns))
        self.absent = np.full(self.n_columns, np.nan, np.float32)
        self.absent[list(plan.switched)] = np.nan if table.missing == 0 else 0
        for feature, origin in self.schema.origins.items():
            self.absent[feature] -= origin
        for feature, (_, seen) in self.schema.categories.items():
            if seen is not None and 0 not in seen[:1]:
                self.absent[feature] = np.nan

    def _values(self, raw: NDArray[Any], indices: NDArray[Any]) -> NDArray[np.float32]:
        values = as_float32(raw, copy=bool(self._recoders))
        if self._recoders:
            values[values == np.float32(self.table.missing)] = np.nan
            special = np.flatnonzero(np.isin(indices, list(self._recoders)))
            special = special[np.argsort(indices[special], kind="stable")]
            features, firsts = np.unique(indices[special], return_index=True)
            for feature, own in zip(features.tolist(), np.split(special, firsts)[1:], strict=True):
                values[own] = self._recoders[feature](raw[own])
        return values

    def batches(self, backend: Backend, start: int, stop: int) -> Iterator[Batch]:
        matrix, absent = self.table.matrix, backend.stage("absent", self.absent)
        for first, end in self.table.runs(start, stop):
            edges = matrix.indptr[first : end + 1].astype(np.int64)
            indices = np.ascontiguousarray(matrix.indices[edges[0] : edges[-1]], np.int32)
            values = backend.stage(
                "values", self._values(matrix.data[edges[0] : edges[-1]], indices)
            )
            stored = backend.stage("starts", edges - edges[0]), backend.stage("indices", indices)
            yield Batch(values, end - first, 0, 0, self.missing, first - start, *stored, absent)


def outline_of(table: Any) -> Outline:
    return Outline(
        table.n_columns, None if isinstance(table, BlockTable) else table.counts < table.n_rows
    )


def features_of(table: Any, plan: Plan, reading: Reading) -> Features:
    return (DenseFeatures if isinstance(table, BlockTable) else SparseFeatures)(
        table, plan, reading
    )
