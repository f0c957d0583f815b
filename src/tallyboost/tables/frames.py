"""A table of named columns, each of its own type."""

import sys
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tallyboost.errors import XGBoostError
from tallyboost.formulas.primitives import Array
from tallyboost.tables.arrays import compact, device_of, finish_work_on, on_device
from tallyboost.tables.base import COARSE, BlockTable, Rows, is_finer_than_float32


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

    def column(self, index: int, rows: Rows = slice(None)) -> Array:
        return self.columns[index].values[rows]

    def dictionary(self, index: int) -> NDArray[Any] | None:
        return self.columns[index].dictionary

    def is_declared(self, index: int) -> bool:
        return self.columns[index].is_declared

    def block(self, rows: Rows, columns: slice | list[int]) -> Array:
        indexes = range(self.n_columns)[columns] if isinstance(columns, slice) else columns
        n_rows = len(range(self.n_rows)[rows] if isinstance(rows, slice) else rows)
        library = np if self.device == "cpu" else sys.modules["cupy"]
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
