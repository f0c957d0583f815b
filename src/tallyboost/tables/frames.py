"""A table of named columns, each of its own type."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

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

    def copy(self, rows: Rows = slice(None)) -> Self:
        copies = []
        with on_device(self._like):
            for column in self.columns:
                values = column.values[rows]
                copies.append(
                    column._replace(
                        values=compact(values) if column.dictionary is None else values.copy()
                    )
                )
        finish_work_on(self._like)
        return type(self)(dict(zip(self.names or (), copies, strict=True)), self.missing)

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
        n_rows = len(range(self.n_rows)[rows] if isinstance(rows, slice) else rows)
        library = library_of(self._like)
        block = library.empty((len(indexes), n_rows), np.float32)
        with np.errstate(over="ignore"):
            for place, index in enumerate(indexes):
                block[place] = self.column(index, rows)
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
