"""A training set on the host, column by column."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.base import divide_up
from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.boosting.ledger import Ledger
from tallyboost.boosting.values import kept_pages
from tallyboost.formulas.binning import stored_value, value_at
from tallyboost.formulas.bundles import Batch
from tallyboost.formulas.linear import finite
from tallyboost.formulas.primitives import Array, Int, Real, at, compiled, f32
from tallyboost.model.forest import EMPTY
from tallyboost.storage.cache import working_array

FEATURES_AT_ONCE, ROWS_AT_ONCE = 8, 512
COUNT, KEEP_ALL, KEEP_NONZERO, PAD = range(4)
"""What to do with a column's values. A padded column has one for every row, zero if missing."""


class Columns(NamedTuple):
    starts: Array  # int64 [feature + 1]
    rows: Array  # int32, ascending within a column; not written for padded ones
    values: Array  # float32, finite


class Batches:
    """Can be gone through many times. Each starts at its row in the whole table."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger

    def __iter__(self) -> Iterator[Batch]:
        for rows, batches in zip(self.ledger.ranges, kept_pages(self.ledger, EMPTY), strict=True):
            for batch in batches:
                assert isinstance(batch, Batch)
                yield batch._replace(start=rows.start + batch.start)


@compiled
def _note(feature: Int, row: Int, value: Real, mode: Int, counts: Array, columns: Columns) -> None:
    if value != value or (mode == KEEP_NONZERO and value == f32(0)):
        return
    place = columns.starts[at(feature)] + (row if mode == PAD else counts[at(feature), 0])
    counts[at(feature), 0] += 1
    counts[at(feature), 1] += value == f32(0)
    if mode != COUNT:
        columns.values[at(place)] = finite(value) + f32(0)  # which leaves no negative zero
        if mode != PAD:
            columns.rows[at(place)] = row


def _read(
    task: Int, _: Int, batch: Batch, whole: Array, modes: Array, counts: Array, columns: Columns
) -> None:
    """Each task reads some `whole` features in every row, and the last one what else is stored."""
    first = task * FEATURES_AT_ONCE
    if first < len(whole):
        for start in range(0, batch.n_rows, ROWS_AT_ONCE):
            for index in range(first, min(first + FEATURES_AT_ONCE, len(whole))):
                feature = whole[index]
                for row in range(start, min(start + ROWS_AT_ONCE, batch.n_rows)):
                    value = value_at(batch, row, feature)
                    _note(feature, batch.start + row, value, modes[feature], counts, columns)
        return
    for row in range(len(batch.starts) - 1):
        for entry in range(batch.starts[row], batch.starts[row + 1]):
            feature, value = batch.indices[at(entry)], stored_value(batch, entry)
            if batch.absent[at(feature)] != batch.absent[at(feature)]:
                _note(feature, batch.start + row, value, modes[at(feature)], counts, columns)


def _pass(
    batches: Batches, modes: NDArray[np.int64], columns: Columns, backend: CpuBackend
) -> NDArray[np.int64]:
    counts = backend.zeros((len(modes), 2), np.int64)
    for batch in batches:
        is_sparse = len(batch.starts) > 0
        whole = np.flatnonzero(~np.isnan(batch.absent)) if is_sparse else np.arange(len(modes))
        n_tasks = divide_up(len(whole), FEATURES_AT_ONCE) + 1
        backend.launch(_read, n_tasks, batch, whole, modes, counts, columns)
    return counts


def _empty(sizes: NDArray[np.int64], zeros: Callable[..., Array] = np.zeros) -> Columns:
    starts = np.append(0, np.cumsum(sizes))
    return Columns(starts, zeros(starts[-1], np.int32), zeros(starts[-1], np.float32))


def count_values(batches: Batches, n_features: int, backend: CpuBackend) -> NDArray[np.int64]:
    """[2, feature]: the values that are not missing, and the zeros among them."""
    modes = np.full(n_features, COUNT)
    return _pass(batches, modes, _empty(np.zeros_like(modes)), backend).T


def gather(
    batches: Batches, sizes: NDArray[np.int64], modes: NDArray[np.int64], backend: CpuBackend
) -> Columns:
    """There may be more `sizes` than `modes`, for columns that the caller fills."""
    dataset = batches.ledger.dataset
    on_disk = dataset.is_streamed and not dataset.budget.keeps(8 * int(sizes.sum()), backend)
    zeros = functools.partial(working_array, dataset.budget) if on_disk else np.zeros
    _pass(batches, modes, columns := _empty(sizes, zeros), backend)
    return columns
