"""What every kind of table offers."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.base import divide_up
from tallyboost.backends.devices import open_backend
from tallyboost.errors import XGBoostError
from tallyboost.formulas.primitives import Array
from tallyboost.model.checks import MAX_FEATURES
from tallyboost.storage.checksum import checksum
from tallyboost.tables.arrays import on_device, to_numpy

Rows = slice | NDArray[np.int64]
QUICK_BYTES = 1 << 15  # are hashed in the time that launching a kernel takes
RUN_BYTES = 16 << 20
MAX_ROWS = 2**32  # up to which sums are exact


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or shape[1] == 0:
        raise XGBoostError(f"data must be rows by columns, but its shape is {shape}.")
    if shape[0] > MAX_ROWS or shape[1] > MAX_FEATURES:
        raise XGBoostError(f"data has shape {shape}; the limits are 2^32 rows and 2^28 columns.")


def cut_rows(knots: NDArray[np.int64], most: float) -> list[range]:
    """Runs of rows that each store about `most` values at most; see `Table.knots`."""
    (rows, stored), n_rows = knots, int(knots[0, -1])
    count = min(divide_up(int(stored[-1]), max(int(most), 1)), n_rows)
    inner = np.interp(np.arange(1, count) * (stored[-1] / max(count, 1)), stored, rows)
    edges = sorted({0, *inner.astype(np.int64).tolist(), n_rows})
    return [range(*pair) for pair in pairwise(edges)] or [range(0)]


class Table(ABC):
    """Raw values as the user gave them, in the user's own memory unless it is a `copy`."""

    n_threads = 1  # that it may use to copy
    n_rows: int
    n_columns: int
    device = "cpu"
    missing = np.nan
    names: list[str] | None = None
    types: list[str] | None = None
    is_sparse = False
    counts: NDArray[np.int64]  # if it is sparse, how many values each column stores

    @abstractmethod
    def copy(self, rows: Rows = slice(None)) -> Self:
        """Owns its memory, in float32 wherever that merges no whole numbers."""

    @abstractmethod
    def select(self, rows: Rows) -> Self:
        """With the values in their own types. Listed rows are copied, and a slice need not be."""

    @abstractmethod
    def contents(self) -> Iterator[Array]:
        """Contiguous arrays, which together hold all that the table does."""

    @abstractmethod
    def column(self, index: int, rows: Rows = slice(None)) -> Array:
        """One column in its own type. With a dictionary these are codes, negative if missing."""

    @abstractmethod
    def coarse_columns(self, rows: Rows) -> list[int]:
        """The columns that reach COARSE in these rows and are stored more finely than float32."""

    @property
    def n_stored(self) -> int:
        return self.n_rows * self.n_columns

    @property
    def n_bytes(self) -> int:
        """About what its values take as arrays."""
        return 8 * self.n_stored

    @property
    def knots(self) -> NDArray[np.int64]:
        """[2, knot]: some rows from the first to the end, and how many values lie before each."""
        return np.array([[0, self.n_rows], [0, self.n_stored]])

    def split(self, n_bytes: int) -> Iterator[Self]:
        """Into runs of rows of about that size at most; none is empty."""
        for rows in cut_rows(self.knots, n_bytes * self.n_stored // max(self.n_bytes, 1)):
            if len(rows):
                yield (
                    self if len(rows) == self.n_rows else self.select(slice(rows.start, rows.stop))
                )

    def widened(self, n_columns: int) -> Self:
        """Only a sparse table can be narrower than it should be."""
        return self

    def fingerprint(self, n_threads: int) -> list[int]:
        """Changes if a value does."""
        backend = open_backend(self.device, n_threads)
        return [
            zlib.crc32(part.reshape(-1).view(np.uint8).data)
            if isinstance(part, np.ndarray) and part.nbytes <= QUICK_BYTES
            else checksum(backend.stage("contents", part), backend)
            for part in self.contents()
        ]

    def distinct(self, index: int) -> NDArray[Any]:
        """The values present in a column without a dictionary, ascending."""
        values = self.column(index)
        with on_device(values):
            values = to_numpy(np.unique(values))
        return values[(values == values) & (values != self.missing)]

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
