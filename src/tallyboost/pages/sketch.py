"""Finds each column's cuts, the same however the rows are divided among ranks.

A sample of rows, chosen by global index, gives the quantiles. A column is *thin* if the sample
shows so few distinct values that each could have a bin: it is discrete, or nearly all missing, or
nearly constant. One more pass lists the *strays* of thin columns, the values that the sample never
saw. They are few, because any common value would have been sampled, and they make the column's set
of distinct values exact.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.base import Backend
from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.backends.cpu.loader import bind
from tallyboost.backends.devices import open_backend
from tallyboost.collective import Communicator
from tallyboost.errors import XGBoostError
from tallyboost.formulas.binning import note_stray
from tallyboost.formulas.bundles import Bins
from tallyboost.formulas.primitives import FLOAT_MAX
from tallyboost.pages import quantiles
from tallyboost.tables.dense import DenseTable, as_batch
from tallyboost.tables.info import Floats

MIN_SAMPLE, SAMPLE_PER_BIN = 1 << 16, 256
BLOCK_CELLS = 1 << 21


class Share(NamedTuple):
    """One rank's part of the whole table."""

    table: DenseTable
    weight: Floats | None
    first_row: int
    total_rows: int
    communicator: Communicator


class Summary(NamedTuple):
    values: Floats  # distinct and ascending
    weights: NDArray[np.float64]


def _summarize(
    block: Floats, missing: float, weight: Floats, host: CpuBackend, pool: ThreadPoolExecutor
) -> list[Summary]:
    keys = np.empty(block.shape[::-1], np.int64)
    host.each(quantiles.make_key, *keys.shape, as_batch(block, missing, 0, host), weight, keys)
    values, weights = np.empty(keys.shape, np.float32), np.empty(keys.shape)
    counts = np.empty(len(keys), np.int64)
    parts = np.array_split(keys, min(host.n_threads, 1 + keys.size // 65536))
    list((pool.map if len(parts) > 1 else map)(lambda part: part.sort(), parts))
    host.launch(quantiles.merge_equal, len(keys), keys, values, weights, counts)
    return [Summary(values[c, :n], weights[c, :n]) for c, n in enumerate(counts.tolist())]


def _cuts_of(summary: Summary, max_bin: int) -> Floats:
    """With the two entries that end every feature: its last bin's cut, and its missing cell."""
    cuts = summary.values[1:]
    if len(summary.values) > max_bin:
        # Giving up one bin of 256 leaves a byte room for the missing code.
        cuts = np.empty((255 if max_bin == 256 else max_bin) - 1, np.float32)
        bind(quantiles.choose_cuts, summary.values, summary.weights, cuts)()
        cuts = cuts[~np.isnan(cuts)]
    return np.concatenate([cuts, [FLOAT_MAX, FLOAT_MAX]])


def _join(columns: list[Floats]) -> Bins:
    offsets = np.cumsum([0, *map(len, columns)])
    if offsets[-1] >= 2**30:
        raise XGBoostError(f"The columns have {offsets[-1]} bins in all; lower max_bin.")
    return Bins(offsets.astype(np.int32), np.concatenate(columns))


def _find_strays(
    share: Share, thin: dict[int, Summary], backend: Backend
) -> tuple[NDArray[np.int64], Floats, Floats]:
    """Each stray's position in `thin`, value and weight."""
    columns = backend.adopt(np.array(list(thin), np.int32))
    known = _join([np.append(summary.values, np.float32("nan")) for summary in thin.values()])
    known = Bins(*map(backend.adopt, known))
    room = 1 << 16
    while True:
        strays, count = backend.empty((room, 3), np.int64), backend.zeros(1, np.int64)
        for batch in share.table.batches(backend, 0, share.table.n_rows):
            backend.each(note_stray, len(thin), batch.n_rows, batch, columns, known, strays, count)
        found = int(backend.to_host(count)[0])
        if found <= room:
            break
        room = found
    indexes, rows, bits = backend.to_host(strays)[:found].T
    weight = np.ones(found, np.float32) if share.weight is None else share.weight[rows]
    return indexes, bits.astype(np.int32).view(np.float32), weight


def find_bins(share: Share, max_bin: int, n_threads: int) -> Bins:
    table, gather, host = share.table, share.communicator.allgather, CpuBackend(n_threads)
    stride = 1
    while share.total_rows > stride * max(MIN_SAMPLE, SAMPLE_PER_BIN * max_bin):
        stride *= 2
    rows = quantiles.sample_rows(share.first_row, table.n_rows, stride, host)
    weight = np.ones(len(rows), np.float32) if share.weight is None else share.weight[rows]
    weight = np.concatenate(gather(weight))

    cuts: dict[int, Floats] = {}
    thin: dict[int, Summary] = {}
    with ThreadPoolExecutor(host.n_threads) as pool:
        step = max(BLOCK_CELLS // max(len(weight), 1), 1)
        for start in range(0, table.n_columns, step):
            blocks = gather(table.take(rows, slice(start, start + step)))
            block = blocks[0] if len(blocks) == 1 else np.ascontiguousarray(np.concatenate(blocks))
            for column, summary in enumerate(
                _summarize(block, table.missing, weight, host, pool), start
            ):
                if stride > 1 and len(summary.values) <= max_bin:
                    thin[column] = Summary(summary.values.copy(), summary.weights * stride)
                cuts[column] = _cuts_of(summary, max_bin)

        if thin:
            found = gather(_find_strays(share, thin, open_backend(table.device, n_threads)))
            indexes, values, weights = (np.concatenate(parts) for parts in zip(*found, strict=True))
            order, columns = np.argsort(indexes), list(thin)
            owners, starts = np.unique(indexes[order], return_index=True)
            for owner, own in zip(owners, np.split(order, starts)[1:], strict=True):
                sampled = thin[columns[owner]]
                block = np.concatenate([sampled.values, values[own]])[:, None]
                weight = np.concatenate([sampled.weights.clip(max=FLOAT_MAX), weights[own]])
                (summary,) = _summarize(block, np.nan, weight.astype(np.float32), host, pool)
                cuts[columns[owner]] = _cuts_of(summary, max_bin)
    return _join(list(cuts.values()))
