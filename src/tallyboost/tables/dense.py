"""A two-dimensional array of features, on the host or a GPU."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from tallyboost.formulas.primitives import Array
from tallyboost.tables.arrays import (
    COARSE,
    as_float32,
    as_numbers,
    compact,
    contiguous,
    device_of,
    is_finer_than_float32,
    on_device,
    to_numpy,
)
from tallyboost.tables.base import RUN_BYTES, BlockTable, Rows, check_shape


class DenseTable(BlockTable):
    def __init__(self, data: Any, missing: float) -> None:
        array = as_numbers(data, "data")
        check_shape(array.shape)
        self.array, self.missing, self.device = array, missing, device_of(array)
        self.n_rows, self.n_columns = array.shape

    def copy(self, rows: Rows = slice(None)) -> Self:
        with on_device(self.array):
            return type(self)(compact(self.array[rows]), self.missing)

    def select(self, rows: Rows) -> Self:
        with on_device(self.array):
            return type(self)(self.array[rows], self.missing)

    @property
    def n_bytes(self) -> int:
        return int(self.array.size * max(self.array.itemsize, 4))

    def contents(self) -> Iterator[Array]:
        if self.array.flags.c_contiguous or self.array.flags.f_contiguous:
            return iter([self.array if self.array.flags.c_contiguous else self.array.T])
        return (contiguous(piece.array) for piece in self.split(RUN_BYTES))

    def column(self, index: int, rows: Rows = slice(None)) -> Array:
        return self.array[:, index][rows]

    def block(self, rows: Rows, columns: slice | list[int]) -> Array:
        by_slice = isinstance(columns, slice)
        return as_float32(
            self.array[:, columns][rows] if by_slice else self.array[rows][:, columns]
        )

    def coarse_columns(self, rows: Rows) -> list[int]:
        if not is_finer_than_float32(self.array.dtype):
            return []
        with on_device(self.array):
            reaches = to_numpy((abs(self.block(rows, slice(None))) >= COARSE).any(axis=0))
        return np.flatnonzero(reaches).tolist()
