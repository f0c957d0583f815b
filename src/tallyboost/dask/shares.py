"""A rank's share of a table: an equal run of its rows, read from whichever workers hold them.

Runs in order of rank are what make the model that of one machine. They take no notice of where
partitions end or lie, which also spreads skewed data and aligns the features with the labels.
"""

import asyncio
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from dask.sizeof import sizeof
from distributed.protocol import to_serialize
from numpy.typing import NDArray

from tallyboost.backends.cpu.memory import free_host_bytes
from tallyboost.backends.devices import count_gpus
from tallyboost.dask.wire import Wire
from tallyboost.matrix import DMatrix, QuantileDMatrix
from tallyboost.params import Params
from tallyboost.storage.budget import LEAST_LIMIT
from tallyboost.tables.arrays import is_on_gpu, to_numpy
from tallyboost.tables.sources import DataIter

FETCH = "tallyboost_fetch"
LIMIT_SHARE = 0.6  # of a worker's memory limit; Dask starts to spill at 0.7


class Column(NamedTuple):
    """The partitions of one argument of a matrix."""

    keys: list[Any]
    holders: list[list[str]]
    lengths: list[int]

    def pieces(self, rows: range) -> list[tuple[int, int, int]]:
        """Partitions, each with a start and a stop. For no rows, an empty one shows their form."""
        edges = np.cumsum([0, *self.lengths]).tolist()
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
        self.info = {n: self._read(n, self._rows) for n in source.columns if n != "data"}
        self._kept: dict[int, Any] = {}
        self._room = 0
        self.reset()

    def _read(self, name: str, rows: range) -> NDArray[Any]:
        column, wire = self.source.columns[name], self._wire
        parts = (wire.run(_fetch(wire.worker, column, *piece)) for piece in column.pieces(rows))
        return np.concatenate([on_host(part) for part in parts])

    def _between_queries(self, edges: list[int]) -> list[int]:
        """Moves each edge on to the next change of qid."""
        start, stop = edges[self._wire.rank : self._wire.rank + 2]
        qid = self._read("qid", range(max(start - 1, 0), stop)).astype(str).ravel()
        changes = np.flatnonzero(qid[1:] != qid[:-1])
        first = 0 if start == 0 else start + int(changes[0]) if len(changes) else edges[-1]
        return np.minimum.accumulate([*self._wire.allgather(first), edges[-1]][::-1])[::-1].tolist()

    def _batches(self) -> Iterator[dict[str, Any]]:
        column, wire, first = self.source.columns["data"], self._wire, 0
        for number, start, stop in column.pieces(self._rows):
            if (data := self._kept.get(number)) is None:
                data = wire.run(_fetch(wire.worker, column, number, start, stop))
                is_remote = wire.worker.address not in column.holders[number]
                if is_remote and (size := sizeof(data)) <= self._room:
                    self._kept[number], self._room = data, self._room - size
            rows = slice(first, first := first + stop - start)
            yield {"data": data} | {name: values[rows] for name, values in self.info.items()}

    def reset(self) -> None:
        self._remaining = self._batches()

    def next(self, input_data: Callable[..., None]) -> bool:
        if (batch := next(self._remaining, None)) is not None:
            input_data(**batch)
        return batch is not None

    def build(self, params: Params, binned: bool, **binning: Any) -> DMatrix:
        """Other workers' partitions are kept between its passes, as far as there is room."""
        worker, on_gpu = self._wire.worker, params.wanted_device != "cpu" and count_gpus() > 0
        limit, own = self.source.memory_limit, worker.memory_manager.memory_limit
        if limit is None and own and not on_gpu:
            limit = max(int(own * LIMIT_SHARE), LEAST_LIMIT)
        limit = min(filter(None, self._wire.allgather(limit)), default=None)  # it paces the sketch
        options: Any = dict(self.source.options, nthread=params.nthread, memory_limit=limit)
        options["cache_prefix"] = worker.local_directory
        self._room = min(limit or own or 2**62, free_host_bytes()) // 4
        try:
            if not binned:
                return DMatrix(self, **options)
            device = params.wanted_device if on_gpu else "cpu"
            return QuantileDMatrix(self, device=device, **binning, **options)
        finally:
            self._kept, self._room = {}, 0
