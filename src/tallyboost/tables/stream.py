"""A table that is never in memory whole, but can be gone through piece by piece.

The first pass learns all that a table is asked without its values: shape, categories, labels, and a
sample for the cuts. So a matrix needs one more pass, or two if some columns have few values.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.errors import XGBoostError
from tallyboost.formulas.primitives import Array
from tallyboost.storage.budget import Budget
from tallyboost.tables import info
from tallyboost.tables.arrays import to_numpy
from tallyboost.tables.base import Rows, Table
from tallyboost.tables.census import Census
from tallyboost.tables.sample import SURVEY_ROWS, sample_rows, stride_for

Source = Callable[[], Iterable[tuple[Table, dict[str, Any]]]]
"""Starts a pass over batches, each with its arguments of `DMatrix`. One may overwrite the last."""
Indexes = NDArray[np.int64]


def _mark_of(table: Table, own: info.Info, n_threads: int) -> list[int]:
    given = [value for name, value in info.as_arguments(own).items() if name in info.FLOAT_FIELDS]
    sums = [zlib.crc32(np.ascontiguousarray(values).data) for values in given]
    return [table.n_rows, table.n_columns, *table.fingerprint(n_threads), *sums]


class StreamTable(Table):
    """`given` are arguments for the whole table. `n_sampled` rows are kept if they fit."""

    opened: Table | None = None  # keeps alive a table that the source holds only weakly
    span = 0, 0  # for a rank's share, the global index of its first row, and the rows of all ranks

    def __init__(
        self, source: Source, budget: Budget, given: dict[str, Any], n_sampled: int, n_threads: int
    ) -> None:
        self._source, self.budget, self._n_sampled = source, budget, n_sampled
        self._n_threads = n_threads
        self._marks: list[list[int]] = []
        self._sample: list[tuple[Indexes, Table]] = []
        self._stride, self._census = 1, Census(given.get("feature_types"))
        self.pieces: Callable[[], Iterable[Table]] = self._reread

    def _batches(self) -> Iterator[tuple[Table, info.Info]]:
        for number, (table, given) in enumerate(self._source(), 1):
            try:
                own = info.updated(info.Info(), given, table.n_rows, table.n_columns)
            except XGBoostError as error:
                raise XGBoostError(f"In batch {number}: {error}") from None
            yield table, own

    def scan(self, *, marks: bool) -> Iterator[Table]:
        """The first pass, after which the table is ready. `marks` are needed to make another."""
        census, infos = self._census, []
        for table, own in self._batches():
            self._marks += [_mark_of(table, own, self._n_threads)] if marks else []
            census.meet(table, own.feature_types)
            infos.append((own, table.n_rows))
            for piece in table.split(self.budget.batch_bytes):
                census.count(piece)
                self._keep_sample(piece, census.n_rows - piece.n_rows)
                yield piece
        if not infos:
            raise XGBoostError("The iterator gave no batches.")
        self.n_rows, self.n_columns, self.names = census.n_rows, census.n_columns, census.names
        self.types, self.is_sparse = census.types, census.is_sparse
        self.device, self.missing, self.counts = census.device, census.missing, census.counts
        self.arguments = info.join([own for own, n in infos if n] or [infos[0][0]])

    def _keep_sample(self, piece: Table, first_row: int) -> None:
        most = min(self._n_sampled, SURVEY_ROWS) if piece.is_sparse else self._n_sampled
        if most == 0:
            return
        host, n_rows = CpuBackend(1), first_row + piece.n_rows
        if min(n_rows, most) * piece.n_bytes // piece.n_rows > self.budget.host_bytes // 2:
            most = self._n_sampled = SURVEY_ROWS  # the cuts will take passes of their own
        if (stride := stride_for(max(n_rows, self.span[1]), most)) > self._stride:
            wanted, self._stride = sample_rows(self.span[0], first_row, stride, host), stride
            for place, (rows, table) in enumerate(self._sample):
                own = wanted[slice(*wanted.searchsorted([rows[0], rows[-1] + 1]))]
                self._sample[place] = own, table.select(rows.searchsorted(own))
            self._sample = [part for part in self._sample if len(part[0])]
        if len(rows := sample_rows(self.span[0] + first_row, piece.n_rows, stride, host)):
            self._sample.append((first_row + rows, piece.select(rows)))

    def drop_sample(self) -> None:
        self._sample = []

    def _reread(self) -> Iterator[Table]:
        count = 0
        for count, (table, own) in enumerate(self._batches(), 1):
            if self._marks[count - 1 : count] != [_mark_of(table, own, self._n_threads)]:
                raise self._changed(f"batch {count} is not what it was")
            yield from table.split(self.budget.batch_bytes)
        if count < len(self._marks):
            raise self._changed(f"it has {count} batches instead of {len(self._marks)}")

    def _changed(self, how: str) -> XGBoostError:
        return XGBoostError(
            f"The data changed between two passes: {how}. It must give the same batches in the "
            "same order each time; check `reset`, and fix the seed of any shuffling."
        )

    def parts(self) -> Iterator[tuple[int, Table]]:
        """A pass: each piece's first row, and the piece."""
        first_row = 0
        for piece in self.pieces():
            yield first_row, piece.widened(self.n_columns)
            first_row += piece.n_rows

    def has_kept(self, rows: Indexes) -> bool:
        kept = np.concatenate([rows[:0], *(own for own, _ in self._sample)])
        return bool(np.isin(rows, kept, assume_unique=True).all())

    def holding(self, rows: Indexes) -> Iterator[tuple[Table, Indexes]]:
        """The pieces that hold some ascending rows, each with its own numbers for them."""
        parts: Iterable[tuple[Indexes, Table]] = self._sample
        if not self.has_kept(rows):
            parts = ((first + np.arange(piece.n_rows), piece) for first, piece in self.parts())
        for numbers, piece in parts:
            own = rows[slice(*rows.searchsorted([numbers[0], numbers[-1] + 1]))]
            if len(own):
                yield piece.widened(self.n_columns), numbers.searchsorted(own)

    def _surveyed(self, rows: Rows) -> Iterator[tuple[Table, Indexes]]:
        """A survey asks about its few rows many times."""
        assert not isinstance(rows, slice)
        if not self.has_kept(rows):
            pieces = [piece.select(own) for piece, own in self.holding(rows)]
            edges = np.cumsum([piece.n_rows for piece in pieces])
            self._sample = list(zip(np.split(rows, edges), pieces, strict=False))
        return self.holding(rows)

    def column(self, index: int, rows: Rows = slice(None)) -> Array:
        parts = [to_numpy(piece.column(index, own)) for piece, own in self._surveyed(rows)]
        return np.concatenate([np.empty(0), *parts])

    def coarse_columns(self, rows: Rows) -> list[int]:
        return sorted({i for piece, own in self._surveyed(rows) for i in piece.coarse_columns(own)})

    def distinct(self, index: int) -> NDArray[Any]:
        return self._census.distinct(index, self.pieces)

    def dictionary(self, index: int) -> NDArray[Any] | None:
        return self._census.dictionary(index, self.pieces)[0]

    def used_codes(self, index: int) -> Indexes:
        return self._census.dictionary(index, self.pieces)[1]

    def is_declared(self, index: int) -> bool:
        return self._census.declared.get(index) is not None

    @property
    def knots(self) -> Indexes:
        return np.array(self._census.knots).T

    def contents(self) -> Iterator[Array]:
        """Nothing, since each pass checks itself."""
        return iter(())

    def select(self, rows: Rows) -> Self:
        raise XGBoostError(
            "This needs the table in memory, but it is read in batches: it came from an iterator, "
            "has a memory_limit, or is too large."
        )

    def copy(self, rows: Rows = slice(None)) -> Self:
        return self.select(rows)
