"""Cuts for sparse columns, from all their stored values: time and memory follow the non-zeros."""

import contextlib
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.backends.cpu.loops import first_above
from tallyboost.collective import Communicator
from tallyboost.formulas.binning import stored_value
from tallyboost.formulas.bundles import Batch
from tallyboost.formulas.primitives import Array, Int, at, compiled, f32
from tallyboost.model.forest import in_runs
from tallyboost.pages.quantiles import ABSENT, GROUP_CELLS, Summary, key_of, summarize
from tallyboost.storage.budget import Budget
from tallyboost.storage.cache import Cache
from tallyboost.tables.features import Features, StreamFeatures
from tallyboost.tables.info import Floats

MIN_BLOCK, MAX_BLOCKS = 1 << 25, 4  # values in a block of columns, each of which takes a pass


def _collect_keys(
    task: Int, _: Int, batch: Batch, weight: Array, low: Int, cursors: Array, keys: Array
) -> None:
    """Lists a run of rows from the task's own cursors on. Without `keys`, only advances them."""
    own, n_tasks = cursors[task], len(cursors)
    for row in range(task * batch.n_rows // n_tasks, (task + 1) * batch.n_rows // n_tasks):
        start, stop = batch.starts[row], batch.starts[row + 1]
        row_weight = weight[batch.start + row] if len(weight) > 0 else f32(1)
        if low > 0:
            start = first_above(batch.indices, start, stop, low - 1)
        for entry in range(start, stop):
            column = batch.indices[at(entry)] - low
            if column >= len(own):
                break
            if len(keys) > 0:
                keys[at(own[at(column)])] = key_of(stored_value(batch, entry), row_weight)
            own[at(column)] += 1


def _keys_by_column(
    table: Features, low: int, high: int, weight: Floats, host: CpuBackend
) -> Array:
    sizes = table.counts[low:high]
    keys, cursors = np.empty(sizes.sum(), np.int64), np.cumsum(sizes) - sizes
    for batch in table.batches(host, 0, table.n_rows):
        n_tasks = min(host.n_threads, len(batch.values) // (4 * len(sizes)) + 1)
        counts = np.zeros((n_tasks, len(sizes)), np.int64)
        host.launch(_collect_keys, n_tasks, batch, weight, low, counts, keys[:0])
        ends = cursors + np.cumsum(counts, axis=0)
        host.launch(_collect_keys, n_tasks, batch, weight, low, ends - counts, keys)
        cursors = ends[-1]
    return keys


@compiled
def _absent_key(_: Int, index: Int, values: Array, counts: Array, keys: Array) -> None:
    keys[index] = key_of(values[index], f32(counts[index]))


def _regroup(parts: Iterable[tuple[Array, Array]], sizes: Array) -> Array:
    """Joins sets of (keys by column, their counts), whose counts add up to `sizes`."""
    joined, cursors = np.empty(sizes.sum(), np.int64), np.cumsum(sizes) - sizes
    for keys, counts in parts:
        joined[in_runs(cursors, counts)] = keys
        cursors += counts
    return joined


def _blocks_of_keys(
    table: Features, edges: list[int], weight: Floats, budget: Budget, host: CpuBackend
) -> Generator[Array, None, None]:
    """A stream is read only once for all blocks, with its keys left on disk meanwhile."""
    if not isinstance(table, StreamFeatures) or len(edges) == 2:
        for low, high in pairwise(edges):
            yield _keys_by_column(table, low, high, weight, host)
        return
    with Cache(budget, host.n_threads) as cache:
        for first, piece in table.parts():
            keys = _keys_by_column(piece, 0, piece.n_columns, weight[first:], host)
            cache.add([keys, np.append(0, piece.counts.cumsum())])
    with contextlib.closing(cache):
        for low, high in pairwise(edges):
            records = map(cache.read, range(len(cache.records)))
            parts = (
                (keys[ends[low] : ends[high]], np.diff(ends[low : high + 1]))
                for keys, ends in records
            )
            yield _regroup(parts, table.counts[low:high])


def _pad(index: Int, _: Int, keys: Array, starts: Array, sizes: Array, padded: Array) -> None:
    row, start = padded[index], starts[index]
    for place in range(sizes[index]):
        row[at(place)] = keys[at(start + place)]
    for place in range(sizes[index], len(row)):
        row[at(place)] = ABSENT


def _cuts_of_keys(keys: Array, sizes: Array, max_bin: int, host: CpuBackend) -> list[Floats]:
    """Columns of about one size are padded alike, so that one call sorts many without the GIL."""
    starts, order = np.cumsum(sizes) - sizes, np.argsort(sizes)
    classes = np.frexp(sizes[order] | 63)[1] + np.cumsum(sizes[order]) // GROUP_CELLS
    groups = np.split(order, np.flatnonzero(np.diff(classes)) + 1)

    def summarize_group(columns: NDArray[np.int64]) -> list[Summary]:
        solo, padded = CpuBackend(1), np.empty((len(columns), sizes[columns[-1]]), np.int64)
        solo.launch(_pad, len(columns), keys, starts[columns], sizes[columns], padded)
        return summarize(padded, max_bin)

    with ThreadPoolExecutor(host.n_threads) as pool:
        found = (pool.map if len(keys) > GROUP_CELLS else map)(summarize_group, groups)
        cuts = [summary.cuts for group in found for summary in group]
    return [cuts[place] for place in np.argsort(order).tolist()]


def sparse_cuts(
    table: Features, weight: Floats | None, max_bin: int, communicator: Communicator,
    budget: Budget, host: CpuBackend,
) -> list[Floats]:  # fmt: skip
    weight = np.empty(0, np.float32) if weight is None else weight
    stored = communicator.allreduce(table.counts)
    n_absent = sum(communicator.allgather(table.n_rows)) - stored
    size = max(MIN_BLOCK, int(stored.sum()) // MAX_BLOCKS + 1)
    size = min(
        communicator.allgather(
            min(size, budget.host_bytes // 64) if isinstance(table, StreamFeatures) else size
        )
    )
    lows = np.unique((np.cumsum(stored) - stored) // size, return_index=True)[1].tolist()
    cuts, edges = [], [*lows, table.n_columns]
    blocks = _blocks_of_keys(table, edges, weight, budget, host)
    with contextlib.closing(blocks):
        for (low, high), keys in zip(pairwise(edges), blocks, strict=True):
            parts = communicator.allgather((keys, table.counts[low:high]))
            if (is_filled := ~np.isnan(table.absent[low:high])).any():
                values, counts = table.absent[low:high][is_filled], n_absent[low:high][is_filled]
                parts.append((np.empty(len(values), np.int64), is_filled.astype(np.int64)))
                host.each(_absent_key, 1, len(values), values, counts, parts[-1][0])
            sizes = stored[low:high] + is_filled
            cuts += _cuts_of_keys(
                _regroup(parts, sizes) if len(parts) > 1 else keys, sizes, max_bin, host
            )
    return cuts
