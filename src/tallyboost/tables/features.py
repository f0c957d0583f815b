"""A table seen as a model's features: float32 batches for the kernels."""

import bisect
import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.base import Backend
from tallyboost.formulas.bundles import Batch
from tallyboost.formulas.primitives import Array
from tallyboost.tables.arrays import as_float32, finish_work_on, library_of, on_device, to_numpy
from tallyboost.tables.base import BlockTable, Rows, Table
from tallyboost.tables.frames import FrameTable
from tallyboost.tables.recoding import Outline, Plan, Reading, absent_values, make_recoders
from tallyboost.tables.stream import StreamTable

if TYPE_CHECKING:
    from tallyboost.tables.sparse import SparseTable

HOST_BATCH_CELLS, GPU_BATCH_CELLS = 1 << 22, 1 << 26
MIN_FRAME_ROWS = 1 << 13  # a frame's every column costs some microseconds a batch


def flat_batch(
    values: Array, shape: tuple[int, int], by_row: bool, missing: float, backend: Backend
) -> Batch:
    """Dense values that are on the backend's device already."""
    starts, indices, absent = (
        backend.scratch("nothing", (0,), kind) for kind in ("i8", "i4", "f4")
    )
    row_step, column_step = (shape[1], 1) if by_row else (1, shape[0])
    return Batch(values, shape[0], row_step, column_step, missing, 0, starts, indices, absent)


def dense_batch(block: Array, missing: float, start: int, backend: Backend) -> Batch:
    """A contiguous float32 block as a batch on the backend's device."""
    by_row = block.flags.c_contiguous
    values = backend.stage("values", (block if by_row else block.T).reshape(-1))
    return flat_batch(values, block.shape, by_row, missing, backend)._replace(start=start)


def staged(batch: Batch, backend: Backend) -> Batch:
    """On the backend's device, until the next batch is."""
    names = "values", "starts", "indices", "absent"
    return batch._replace(**{name: backend.stage(name, getattr(batch, name)) for name in names})


class Features(ABC):
    """For a sparse table, `counts` are each feature's stored values, and `absent` its value where
    nothing is stored."""

    missing = np.nan  # stands for NaN in what `take` returns

    def __init__(self, table: Table, plan: Plan, reading: Reading) -> None:
        self.plan, self.schema, self.device = plan, reading.schema, table.device
        self.n_rows, self.n_columns = table.n_rows, self.schema.n_features
        self.is_sparse, self.knots = table.is_sparse, table.knots
        if table.is_sparse:
            self._counts = table.counts[list(plan.order)] if plan.order else table.counts
            self.absent = absent_values(plan, self.schema, table.missing)

    @functools.cached_property
    def counts(self) -> NDArray[np.int64]:
        return np.pad(self._counts, (0, self.n_columns - len(self._counts)))

    @abstractmethod
    def batches(self, backend: Backend, start: int, stop: int) -> Iterator[Batch]:
        """Rows `start` to `stop` on the backend's device. Each batch may overwrite the last."""

    def by_page(self, backend: Backend, ranges: list[range]) -> Iterator[Iterable[Batch]]:
        """One pass, whose pages must be read in turn."""
        return (self.batches(backend, rows.start, rows.stop) for rows in ranges)

    def take(self, rows: NDArray[np.int64], features: slice) -> NDArray[np.float32]:
        """Some ascending rows of a run of dense features, on the host."""
        raise NotImplementedError

    def batches_with(
        self, features: list[int], backend: Backend
    ) -> Iterator[tuple[Batch, list[int]]]:
        """Batches of all rows that have at least these features, and at which columns."""
        return ((batch, features) for batch in self.batches(backend, 0, self.n_rows))


class DenseFeatures(Features):
    def __init__(self, table: BlockTable, plan: Plan, reading: Reading, warned: set[int]) -> None:
        super().__init__(table, plan, reading)
        self._recoders = make_recoders(table, plan, reading, warned)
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
        return as_float32(
            to_numpy(self._block(slice(None) if len(rows) == self.n_rows else rows, features))
        )

    def batches_with(
        self, features: list[int], backend: Backend
    ) -> Iterator[tuple[Batch, list[int]]]:
        if not isinstance(self._table, FrameTable):
            return super().batches_with(features, backend)
        places = list(range(len(features)))
        return ((batch, places) for batch in self._batches(backend, 0, self.n_rows, features))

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
    def __init__(
        self, table: "SparseTable", plan: Plan, reading: Reading, warned: set[int]
    ) -> None:
        super().__init__(table, plan, reading)
        self._recoders = make_recoders(table, plan, reading, warned)
        if plan.order:
            table = type(table)(table.matrix[:, list(plan.order)], table.missing)
        self.table, self.missing = table, np.nan if self._recoders else table.missing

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
        matrix = self.table.matrix
        for first, end in self.table.runs(start, stop):
            edges = matrix.indptr[first : end + 1].astype(np.int64)
            indices = np.ascontiguousarray(matrix.indices[edges[0] : edges[-1]], np.int32)
            values = self._values(matrix.data[edges[0] : edges[-1]], indices)
            stored = edges - edges[0], indices, self.absent
            yield staged(
                Batch(values, end - first, 0, 0, self.missing, first - start, *stored), backend
            )


class StreamFeatures(Features):
    def __init__(self, table: StreamTable, plan: Plan, reading: Reading, warned: set[int]) -> None:
        super().__init__(table, plan, reading)
        self.table = table
        self._of = functools.partial(features_of, plan=plan, reading=reading, warned=warned)
        self._window: tuple[Any, range, Any] = None, range(0), None

    def parts(self) -> Iterator[tuple[int, Features]]:
        """A pass: each piece's first row, and its features."""
        return ((first, self._of(piece)) for first, piece in self.table.parts())

    def _in_pages(self, backend: Backend, ranges: list[range]) -> Iterator[tuple[int, Batch]]:
        starts = [rows.start for rows in ranges]
        for first, piece in self.parts():
            end = first + piece.n_rows
            for page in range(
                max(bisect.bisect(starts, first) - 1, 0), bisect.bisect_left(starts, end)
            ):
                start, stop = max(starts[page], first), min(ranges[page].stop, end)
                for batch in piece.batches(backend, start - first, stop - first):
                    yield page, batch._replace(start=batch.start + start - starts[page])

    def batches(self, backend: Backend, start: int, stop: int) -> Iterator[Batch]:
        return (batch for _, batch in self._in_pages(backend, [range(start, stop)]))

    def by_page(self, backend: Backend, ranges: list[range]) -> Iterator[Iterable[Batch]]:
        if self.n_rows == 0:
            return iter([()])
        pages = itertools.groupby(self._in_pages(backend, ranges), lambda pair: pair[0])
        return ((batch for _, batch in page) for _, page in pages)

    def batches_with(
        self, features: list[int], backend: Backend
    ) -> Iterator[tuple[Batch, list[int]]]:
        for first, piece in self.parts():
            for batch, places in piece.batches_with(features, backend):
                yield batch._replace(start=first + batch.start), places

    def take(self, rows: NDArray[np.int64], features: slice) -> NDArray[np.float32]:
        """If that takes a pass, it also gathers as many later features as there is room for."""
        wanted, (held, window, block) = range(self.n_columns)[features], self._window
        if held is not rows or wanted[0] not in window or wanted[-1] not in window:
            room = 0 if self.table.has_kept(rows) else self.table.budget.host_bytes // 2
            width = max(len(wanted), room // (4 * len(rows) + 1))
            window = range(self.n_columns)[wanted[0] :][:width]
            self._window = (None, range(0), None)
            block, done = np.empty((len(rows), len(window)), np.float32), 0
            for piece, own in self.table.holding(rows):
                part = self._of(piece)
                values = part.take(own, slice(window.start, window.stop))
                block[done : done + len(own)] = np.where(
                    values == np.float32(part.missing), np.nan, values
                )
                done += len(own)
        self._window = (rows, window, block) if wanted[-1] < window[-1] else (None, range(0), None)
        return np.ascontiguousarray(
            block[:, wanted.start - window.start : wanted.stop - window.start]
        )


def outline_of(table: Table) -> Outline:
    return Outline(table.n_columns, table.counts < table.n_rows if table.is_sparse else None)


def features_of(
    table: Any, plan: Plan, reading: Reading, warned: set[int] | None = None
) -> Features:
    kind = SparseFeatures if table.is_sparse else DenseFeatures
    warned = set() if warned is None else warned
    return (StreamFeatures if isinstance(table, StreamTable) else kind)(
        table, plan, reading, warned
    )
