"""Finds each column's cuts, the same however the rows are divided among ranks.

A sample of rows, chosen by global index, gives the quantiles. A column is *thin* if the sample
shows so few distinct values that each could have a bin: it is discrete, or nearly all missing, or
nearly constant. One more pass lists the *strays* of thin columns, the values that the sample never
saw. They are few, because any common value would have been sampled, and they make the column's set
of distinct values exact.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.base import Backend, divide_up
from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.backends.devices import open_backend
from tallyboost.collective import Communicator
from tallyboost.errors import XGBoostError
from tallyboost.formulas.binning import note_stray
from tallyboost.formulas.bundles import Batch, Bins
from tallyboost.formulas.primitives import FLOAT_MAX
from tallyboost.pages import quantiles
from tallyboost.pages.quantiles import GROUP_CELLS, Summary
from tallyboost.pages.sparse_sketch import sparse_cuts
from tallyboost.storage.budget import Budget
from tallyboost.tables import sample
from tallyboost.tables.features import Features, dense_batch
from tallyboost.tables.info import Floats

BLOCK_CELLS = 1 << 22


class Share(NamedTuple):
    """One rank's part of the whole table."""

    table: Features
    weight: Floats | None
    first_row: int
    total_rows: int
    communicator: Communicator
    budget: Budget


def _summarize(batch: Batch, columns: range, weight: Floats, max_bin: int) -> list[Summary]:
    solo, keys = CpuBackend(1), np.empty((len(columns), batch.n_rows), np.int64)
    batch = batch._replace(values=batch.values[columns.start * batch.column_step :])
    solo.each(quantiles.make_key, *keys.shape, batch, weight, keys)
    return quantiles.summarize(keys, max_bin)


def _sample_columns(
    share: Share, rows: NDArray[np.int64], weight: Floats, max_bin: int, host: CpuBackend
) -> Iterator[Summary]:
    """Threads work on one block of columns while the next is gathered."""
    table, gather, n_rows = share.table, share.communicator.allgather, max(len(weight), 1)
    step = max(min(BLOCK_CELLS, *gather((share.budget.limit or 2**62) // 128)) // n_rows, 1)
    group = divide_up(min(step, table.n_columns), host.n_threads)
    group = max(min(group, GROUP_CELLS // n_rows), GROUP_CELLS // 8 // n_rows, 1)
    pending: Iterable[list[Summary]] = ()
    with ThreadPoolExecutor(host.n_threads) as pool:
        for start in range(0, table.n_columns, step):
            blocks = gather(table.take(rows, slice(start, start + step)))
            block = blocks[0] if len(blocks) == 1 else np.ascontiguousarray(np.concatenate(blocks))
            batch, columns = dense_batch(block, table.missing, 0, host), range(block.shape[1])
            work = partial(_summarize, batch, weight=weight, max_bin=max_bin)
            groups = [columns[first : first + group] for first in columns[::group]]
            earlier, pending = pending, (pool.map if table.n_columns > group else map)(work, groups)
            yield from chain.from_iterable(earlier)
        yield from chain.from_iterable(pending)


def _join(columns: list[Floats], *endings: Floats) -> Bins:
    """Each column, followed by its own entry of each ending."""
    offsets = np.cumsum([0, *(len(column) + len(endings) for column in columns)])
    if offsets[-1] >= 2**30:
        raise XGBoostError(f"The columns have {offsets[-1]} bins in all; lower max_bin.")
    cuts, is_own = np.empty(offsets[-1], np.float32), np.ones(offsets[-1], bool)
    for from_end, ending in enumerate(reversed(endings), 1):
        cuts[offsets[1:] - from_end], is_own[offsets[1:] - from_end] = ending, False
    cuts[is_own] = np.concatenate(columns)
    return Bins(offsets.astype(np.int32), cuts, np.zeros(len(columns), np.uint8))


def _find_strays(
    share: Share, table: Features, thin: dict[int, Summary], backend: Backend
) -> tuple[NDArray[np.int64], Floats, Floats]:
    """Each stray's position in `thin`, value and weight."""
    known = _join([summary.values for summary in thin.values()], np.full(len(thin), np.nan, "f4"))
    weights = backend.adopt(np.empty(0, np.float32) if share.weight is None else share.weight)
    known = Bins(*map(backend.adopt, known))
    room = 1 << 16
    while True:
        strays, count = backend.empty((room, 3), np.int64), backend.zeros(1, np.int64)
        for batch, places in table.batches_with(list(thin), backend):
            columns = backend.stage("columns", np.array(places, np.int32))
            backend.each(
                note_stray, len(thin), batch.n_rows, batch, columns, known, weights, strays, count
            )
        found = int(backend.to_host(count)[0])
        if found <= room:
            break
        room = found
    indexes, rows, bits = backend.to_host(strays)[:found].T
    weight = np.ones(found, np.float32) if share.weight is None else share.weight[rows]
    return indexes, bits.astype(np.int32).view(np.float32), weight


def _dense_cuts(share: Share, table: Features, max_bin: int, host: CpuBackend) -> list[Floats]:
    gather = share.communicator.allgather
    stride = sample.stride_for(share.total_rows, sample.sketch_rows(max_bin))
    rows = sample.sample_rows(share.first_row, table.n_rows, stride, host)
    weight = np.ones(len(rows), np.float32) if share.weight is None else share.weight[rows]
    weight = np.concatenate(gather(weight))

    summaries = list(_sample_columns(share, rows, weight, max_bin, host))
    cuts = [summary.cuts for summary in summaries]
    thin = {
        column: summary
        for column, summary in enumerate(summaries if stride > 1 else ())
        if summary.values is not None and column not in table.schema.categories
    }
    if thin:
        found = gather(_find_strays(share, table, thin, open_backend(table.device, host.n_threads)))
        indexes, values, weights = (np.concatenate(parts) for parts in zip(*found, strict=True))
        order, columns = np.argsort(indexes), list(thin)
        owners, starts = np.unique(indexes[order], return_index=True)
        for owner, own in zip(owners, np.split(order, starts)[1:], strict=True):
            sampled = thin[columns[owner]]
            block = np.concatenate([sampled.values, values[own]])[:, None]
            weight = np.concatenate([(sampled.weights * stride).clip(max=FLOAT_MAX), weights[own]])
            batch = dense_batch(block, np.nan, 0, host)
            cuts[columns[owner]] = _summarize(batch, range(1), weight.astype("f4"), max_bin)[0].cuts
    return cuts


def find_bins(share: Share, max_bin: int, n_threads: int) -> Bins:
    table, host = share.table, CpuBackend(n_threads)
    if table.is_sparse:
        cuts = sparse_cuts(table, share.weight, max_bin, share.communicator, share.budget, host)
    else:
        cuts = _dense_cuts(share, table, max_bin, host)
    lowest = np.full(len(cuts), -np.inf, np.float32)
    for feature, (_, seen) in table.schema.categories.items():
        assert seen is not None
        cuts[feature], lowest[feature] = seen[1:].astype(np.float32), seen[:1].sum()
    bins = _join(cuts, np.full_like(lowest, FLOAT_MAX), lowest)
    bins.is_categorical[list(table.schema.categories)] = 1
    return bins
