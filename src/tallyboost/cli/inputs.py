"""A table to train on or to score, held whole or gone through in batches."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tallyboost.cli import features
from tallyboost.matrix import DMatrix, QuantileDMatrix
from tallyboost.storage.budget import Budget
from tallyboost.tables import info
from tallyboost.tables.readers import Loaded, read_table, stream_table
from tallyboost.tables.readers.names import Names, find_columns
from tallyboost.tables.sources import DataIter


class _Batches(DataIter):
    """The features from the files, each time, with their part of the arrays `about_rows`."""

    def __init__(
        self,
        tables: Callable[[], Iterator[Any]],
        about_rows: dict[str, Any],
        folder: str | None,
    ) -> None:
        super().__init__(folder)
        self._start, self._about_rows = tables, about_rows
        self.reset()

    def reset(self) -> None:
        self._tables, self._row = self._start(), 0

    def next(self, input_data: Callable[..., None]) -> bool:
        if (table := next(self._tables, None)) is None:
            return False
        rows = slice(self._row, self._row + table.shape[0])
        input_data(data=table, **{name: values[rows] for name, values in self._about_rows.items()})
        self._row = rows.stop
        return True


class Input:
    """Streamed if it has a `budget`. Even then the columns `about_rows` are held whole."""

    def __init__(
        self,
        origin: str,
        budget: Budget | None,
        about_rows: list[str],
        categorical: Collection[str],
        columns: Collection[str] | None = None,
    ) -> None:
        self.origin, self._budget, self._about_rows = origin, budget, Names(about_rows)
        if budget is None:
            self.rows = read_table(origin, categorical=categorical, columns=columns)
            self.head = self.rows.table
        else:
            self._stream = stream_table(
                origin, budget.batch_bytes, categorical=categorical, columns=columns
            )
            first = next(iter(self._stream)).table
            self.head = first.schema.empty_table() if isinstance(first, pa.Table) else first[:0]

    @property
    def is_libsvm(self) -> bool:
        return not isinstance(self.head, pa.Table)

    @functools.cached_property
    def rows(self) -> Loaded:
        """All of the rows, though perhaps without their features."""
        names = [] if self.is_libsvm else self.head.column_names
        names = [name for name in names if name in self._about_rows]
        parts = [
            ([batch.table[name].chunks for name in names], *batch[1:])
            for batch in self._stream.narrowed(names)
        ]
        chunks, *own = zip(*parts, strict=True)
        table = {
            name: pa.chunked_array(list(itertools.chain(*column)), self.head[name].type)
            for name, column in zip(names, zip(*chunks, strict=True), strict=True)
        }
        return Loaded(table, *(None if part[0] is None else np.concatenate(part) for part in own))

    def column(self, name: str) -> tuple[pa.ChunkedArray, str]:
        """Also its name as the table spells it."""
        [name] = find_columns([name], self.head.column_names, self.origin)
        return self.rows.table[name], name

    def matrix(
        self,
        wanted: features.Features,
        about_rows: dict[str, Any],
        binning: dict[str, Any] | None,
    ) -> DMatrix:
        """Can be called once. A stream keeps only bins if it has `binning`'s arguments for them."""
        del self.rows
        if (budget := self._budget) is None:
            return DMatrix(features.select(self.head, wanted, self.origin), **about_rows)
        # Checked whole, so that a refusal counts rows from the top of the table.
        info.updated(info.Info(), about_rows, len(about_rows["label"]), wanted.width)
        stream, origin = self._stream, self.origin
        batches = _Batches(
            lambda: (features.select(batch.table, wanted, origin) for batch in stream),
            about_rows,
            None if budget.prefix is None else str(budget.prefix),
        )
        if binning is None:
            return DMatrix(batches, memory_limit=budget.limit)
        return QuantileDMatrix(batches, memory_limit=budget.limit, **binning)
