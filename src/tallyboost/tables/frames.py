"""A table of named columns, each of its own type."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.cpu.team import count_threads
from tallyboost.errors import XGBoostError
from tallyboost.formulas.primitives import Array
from tallyboost.tables.arrays import (
    COARSE,
    compact,
    contiguous,
    device_of,
    finish_work_on,
    is_finer_than_float32,
    library_of,
    on_device,
    to_numpy,
)
from tallyboost.tables.base import BlockTable, Rows

RUN_ROWS = 1 << 17
LONG_ROWS, MANY_CELLS = 1 << 15, 1 << 23


class Column(NamedTuple):
    values: Any  # a NumPy or CuPy array, or a stand-in that converts the rows it is indexed with
    kind: str  # XGBoost's feature type: float, int, i (boolean) or c (categorical)
    dictionary: NDArray[Any] | None = None
    is_declared: bool = False


class FrameTable(BlockTable):
    def __init__(self, columns: dict[str, Column], missing: float) -> None:
        if not columns:
            raise XGBoostError("data has no feature columns.")
        self.columns, self.missing = list(columns.values()), missing
        self.names, self.types = list(columns), [column.kind for column in self.columns]
        self.n_rows, self.n_columns = len(self.columns[0].values), len(columns)
        self._used: dict[int, NDArray[np.int64]] = {}
        self._like = self.columns[0].values[:0]
        self.device = device_of(self._like)
        for name, (values, *_) in columns.items():
            if len(values) != self.n_rows:
                raise XGBoostError(f"Column {name!r} has {len(values)} rows, not {self.n_rows}.")
            if (device_of(values) if hasattr(values, "device") else "cpu") != self.device:
                raise XGBoostError(f"Column {name!r} is not on {self.device}, as the first is.")

    def _map(self, function: Callable[[Any], Any], items: Sequence[Any], n_rows: int) -> list[Any]:
        """On several threads, if the columns are long enough to outlast handing over the GIL."""
        if self.device != "cpu" or n_rows < LONG_ROWS or n_rows * len(items) < MANY_CELLS:
            return list(map(function, items))
        with ThreadPoolExecutor(min(count_threads(self.n_threads), 8)) as pool:
            return list(pool.map(function, items))

    def copy(self, rows: Rows = slice(None)) -> Self:
        def copied(column: Column) -> Column:
            values = column.values[rows]
            return column._replace(
                values=compact(values) if column.dictionary is None else values.copy()
            )

        with on_device(self._like):
            copies = self._map(copied, self.columns, self._count(rows))
        finish_work_on(self._like)
        copy = type(self)(dict(zip(self.names or (), copies, strict=True)), self.missing)
        copy.n_threads = self.n_threads
        return copy

    def _count(self, rows: Rows) -> int:
        return len(range(self.n_rows)[rows] if isinstance(rows, slice) else rows)

    def select(self, rows: Rows) -> Self:
        with on_device(self._like):
            parts = [column._replace(values=column.values[rows]) for column in self.columns]
        finish_work_on(self._like)
        return type(self)(dict(zip(self.names or (), parts, strict=True)), self.missing)

    @property
    def n_bytes(self) -> int:
        return self.n_rows * sum(max(column.values.dtype.itemsize, 4) for column in self.columns)

    def column(self, index: int, rows: Rows = slice(None)) -> Array:
        return self.columns[index].values[rows]

    def dictionary(self, index: int) -> NDArray[Any] | None:
        return self.columns[index].dictionary

    def used_codes(self, index: int) -> NDArray[np.int64]:
        if index not in self._used:
            codes, _, dictionary, _ = self.columns[index]
            assert dictionary is not None
            with on_device(codes):
                occurs = library_of(codes).zeros(len(dictionary) + 1, bool)  # the last is code -1's
                for start in range(0, self.n_rows, RUN_ROWS):
                    occurs[codes[start : start + RUN_ROWS]] = True
                    if start == 0 and occurs[:-1].all():
                        break
            self._used[index] = np.flatnonzero(to_numpy(occurs)[:-1])
        return self._used[index]

    def contents(self) -> Iterator[Array]:
        for values, _, dictionary, _ in self.columns:
            for start in range(0, self.n_rows, 16 * RUN_ROWS):
                yield contiguous(values[start : start + 16 * RUN_ROWS])
            if dictionary is not None:
                yield np.frombuffer(bytearray(ascii(dictionary.tolist()), "ascii"), np.int8)

    def is_declared(self, index: int) -> bool:
        return self.columns[index].is_declared

    def block(self, rows: Rows, columns: slice | list[int]) -> Array:
        indexes = range(self.n_columns)[columns] if isinstance(columns, slice) else columns
        block = library_of(self._like).empty((len(indexes), self._count(rows)), np.float32)

        def fill(place: int) -> None:
            with np.errstate(over="ignore"):
                block[place] = self.column(indexes[place], rows)

        self._map(fill, range(len(indexes)), block.shape[1])
        return block.T

    def coarse_columns(self, rows: Rows) -> list[int]:
        with on_device(self._like):
            return [
                index
                for index, column in enumerate(self.columns)
                if column.dictionary is None
                and is_finer_than_float32(column.values.dtype)
                and (abs(column.values[rows].astype(np.float64)) >= COARSE).any()
            ]
