"""A rank's share of a table: an equal run of its rows, read from whichever workers hold them.

Runs in order of rank are what make the model that of one machine. They take no notice of where
partitions end or lie, which also spreads skewed data and aligns the features with the labels.
"""

import asyncio
import re
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from distributed.protocol import to_serialize
from numpy.typing import NDArray

from tallyboost.backends.cpu.memory import free_host_bytes
from tallyboost.backends.devices import count_gpus
from tallyboost.dask.wire import Wire
from tallyboost.errors import XGBoostError
from tallyboost.matrix import DMatrix, QuantileDMatrix
from tallyboost.params import Params
from tallyboost.storage.budget import LEAST_LIMIT
from tallyboost.tables.arrays import is_on_gpu, to_numpy
from tallyboost.tables.sources import DataIter

FETCH = "tallyboost_fetch"
LIMIT_SHARE = 0.6  # of a worker's memory limit; Dask starts to spill at 0.7
FETCHES_AT_ONCE = 8
Piece = tuple[int, int, int]  # a partition's number, a start and a stop


class Column(NamedTuple):
    """The partitions of one argument of a matrix."""

    keys: list[Any]
    holders: list[list[str]]
    lengths: list[int]
    sizes: list[int]  # in bytes

    def in_order(self, workers: list[str]) -> list[str]:
        """By the mean place of the rows that they hold, so that few rows have to move."""
        held, places = dict.fromkeys(workers, 0), dict.fromkeys(workers, 0.0)
        for own, length, end in zip(
            self.holders, self.lengths, accumulate(self.lengths), strict=True
        ):
            for worker in held.keys() & own:
                held[worker] += length
                places[worker] += length * (end - length / 2)
        return sorted(workers, key=lambda worker: (places[worker] / max(held[worker], 1), worker))

    def pieces(self, rows: range) -> list[Piece]:
        """For no rows, an empty piece shows their form."""
        edges = accumulate(self.lengths, initial=0)
        spans = [
            (number, max(rows.start - first, 0), min(rows.stop - first, length))
            for number, (first, length) in enumerate(zip(edges, self.lengths, strict=False))
        ]
        longest = int(np.argmax(self.lengths))
        return [span for span in spans if span[1] < span[2]] or [(longest, 0, 0)]


class Source(NamedTuple):
    """A Dask matrix as the workers know it. `ref` is a place in the list of a fit's sources."""

    columns: dict[str, Column]
    options: dict[str, Any]
    memory_limit: int | None
    is_quantile: bool = False
    max_bin: int | None = None
    ref: int | None = None


def _cut(worker: Any, key: Any, start: int, stop: int) -> Any:
    """None if the worker no longer has it."""
    if (part := worker.data.get(key)) is None or (start, stop) == (0, part.shape[0]):
        return part
    return getattr(part, "iloc", part)[start:stop]


async def serve(worker: Any, key: Any, start: int, stop: int) -> dict[str, Any]:
    return {"rows": to_serialize(_cut(worker, key, start, stop))}


async def _fetch(worker: Any, column: Column, number: int, start: int, stop: int) -> Any:
    key = column.keys[number]
    rows = _cut(worker, key, start, stop)
    for holder in column.holders[number]:
        if rows is None:
            reply = await getattr(worker.rpc(holder), FETCH)(key=key, start=start, stop=stop)
            rows = reply["rows"]
    if rows is None:
        await asyncio.sleep(0.5)  # for the scheduler to learn where it went
        raise ConnectionError(f"the partition {key} has left its worker")
    return rows


async def _fetch_all(worker: Any, column: Column, pieces: list[Piece]) -> list[Any]:
    turns = asyncio.Semaphore(FETCHES_AT_ONCE)

    async def fetch(piece: Piece) -> Any:
        async with turns:
            return await _fetch(worker, column, *piece)

    return await asyncio.gather(*map(fetch, pieces))


def on_host(values: Any) -> NDArray[Any]:
    values = values.to_pandas() if hasattr(values, "to_pandas") else values
    if hasattr(values, "toarray"):
        values = values.toarray()
    return to_numpy(values) if is_on_gpu(values) else np.asarray(values)


class Share(DataIter):
    """`info` holds the labels and the like whole. The features come a partition at a time."""

    def __init__(self, wire: Wire, source: Source) -> None:
        super().__init__()
        self.source, self._wire = source, wire
        n_rows = sum(source.columns["data"].lengths)
        edges = [n_rows * rank // wire.world_size for rank in range(wire.world_size + 1)]
        if "qid" in source.columns:
            edges = self._between_queries(edges)
        self._rows = range(*edges[wire.rank : wire.rank + 2])
        self._span = self._rows.start, n_rows  # so that the first pass keeps the right sample
        self.info = {n: self._read(n, self._rows) for n in source.columns if n != "data"}
        self._kept: dict[Piece, Any] = {}
        self.reset()

    def _get(self, name: str, pieces: list[Piece]) -> list[Any]:
        return self._wire.run(_fetch_all(self._wire.worker, self.source.columns[name], pieces))

    def _read(self, name: str, rows: range) -> NDArray[Any]:
        parts = self._get(name, self.source.columns[name].pieces(rows))
        return np.concatenate([on_host(part) for part in parts])

    def _between_queries(self, edges: list[int]) -> list[int]:
        """Moves each edge on to the next change of qid."""
        start, stop = edges[self._wire.rank : self._wire.rank + 2]
        qid = self._read("qid", range(max(start - 1, 0), stop)).ravel()
        qid = qid.astype(str) if qid.dtype == object else qid  # pandas' NA cannot be compared
        changes = np.flatnonzero(qid[1:] != qid[:-1])
        first = 0 if start == 0 else start + int(changes[0]) if len(changes) else edges[-1]
        return np.minimum.accumulate([*self._wire.allgather(first), edges[-1]][::-1])[::-1].tolist()

    def _batches(self) -> Iterator[dict[str, Any]]:
        first = 0
        for piece in self.source.columns["data"].pieces(self._rows):
            data = self._kept[piece] if piece in self._kept else self._get("data", [piece])[0]
            self._batch_start = self._rows.start + first
            rows = slice(first, first := first + piece[2] - piece[1])
            yield {"data": data} | {name: values[rows] for name, values in self.info.items()}

    def _keep(self, room: float) -> None:
        """Fetches other workers' partitions once for all passes, as far as there is room."""
        column, wanted = self.source.columns["data"], []
        for number, start, stop in column.pieces(self._rows):
            size = column.sizes[number] * (stop - start) / max(column.lengths[number], 1)
            if self._wire.worker.address not in column.holders[number] and size <= room:
                wanted.append((number, start, stop))
                room -= size
        self._kept = dict(zip(wanted, self._get("data", wanted), strict=True))

    def reset(self) -> None:
        self._remaining = self._batches()

    def next(self, input_data: Callable[..., None]) -> bool:
        if (batch := next(self._remaining, None)) is not None:
            input_data(**batch)
        return batch is not None

    def build(self, params: Params, binned: bool, **binning: Any) -> DMatrix:
        """Batches are no concern of the user's, so an error in one names the table's row."""
        worker, on_gpu = self._wire.worker, params.wanted_device != "cpu" and count_gpus() > 0
        limit, own = self.source.memory_limit, worker.memory_manager.memory_limit
        if limit is None and own and not on_gpu:
            limit = max(int(own * LIMIT_SHARE), LEAST_LIMIT)
        limit = min(filter(None, self._wire.allgather(limit)), default=None)  # it paces the sketch
        options: Any = dict(self.source.options, nthread=params.nthread, memory_limit=limit)
        options["cache_prefix"] = worker.local_directory
        self._keep(min(limit or own or 2**62, free_host_bytes()) // 4)
        try:
            if not binned:
                return DMatrix(self, **options)
            device = params.wanted_device if on_gpu else "cpu"
            return QuantileDMatrix(self, device=device, **binning, **options)
        except XGBoostError as error:
            text, is_of_batch = re.subn(r"^In batch \d+: ", "", str(error))
            if is_of_batch:
                start = self._batch_start
                error.args = (
                    re.sub(r"(?<=\brow )\d+", lambda row: str(start + int(row[0])), text),
                )
            raise
        finally:
            self._kept = {}
