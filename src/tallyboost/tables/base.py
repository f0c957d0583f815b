"""What every kind of table offers."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tallyboost.formulas.primitives import Array

Rows = slice | NDArray[np.int64]
COARSE = 2.0**24  # from here on, float32 merges neighbouring whole numbers


class Table(ABC):
    """Raw values as the user gave them, in the user's own memory unless it is a `copy`."""

    n_rows: int
    n_columns: int
    device = "cpu"
    missing = np.nan
    names: list[str] | None = None
    types: list[str] | None = None

    @abstractmethod
    def copy(self, rows: Rows = slice(None)) -> Self:
        """Owns its memory, in float32 wherever that merges no whole numbers."""

    @abstractmethod
    def column(self, index: int, rows: Rows = slice(None)) -> Array:
        """One column in its own type. With a dictionary these are codes, negative if missing."""

    @abstractmethod
    def coarse_columns(self, rows: Rows) -> list[int]:
        """The columns that reach COARSE in these rows and are stored more finely than float32."""

    @property
    def n_stored(self) -> int:
        return self.n_rows * self.n_columns

    def dictionary(self, index: int) -> NDArray[Any] | None:
        """The values that a column's codes stand for, if the table knows them."""
        return None

    def used_codes(self, index: int) -> NDArray[np.int64]:
        """Those of a dictionary's codes that occur, ascending."""
        return np.empty(0, np.int64)

    def is_declared(self, index: int) -> bool:
        """Whether the order of a dictionary is the user's own."""
        return False

    def name_of(self, index: int) -> str:
        return repr(self.names[index]) if self.names else str(index)


class BlockTable(Table):
    """A table with a value in every cell."""

    @abstractmethod
    def block(self, rows: Rows, columns: slice | list[int]) -> Array:
        """Contiguous float32, [row, column]. It may be the table's own memory."""


def is_finer_than_float32(dtype: np.dtype[Any]) -> bool:
    return not np.can_cast(dtype, np.float32)
