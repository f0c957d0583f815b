"""What a matrix holds: raw values or pages, with the labels and weights."""

import threading
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from tallyboost import collective
from tallyboost.backends.base import Backend
from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.backends.devices import open_backend
from tallyboost.errors import XGBoostError
from tallyboost.formulas.bundles import Batch, Bins
from tallyboost.model.forest import Forest
from tallyboost.pages.binned import BinnedTable, page_ranges
from tallyboost.pages.sketch import Share, find_bins
from tallyboost.tables.arrays import to_numpy
from tallyboost.tables.dense import DenseTable
from tallyboost.tables.info import Floats, Info


class Dataset:
    """Raw values, which can be binned any number of ways. The last way is kept."""

    def __init__(self, table: DenseTable, n_threads: int) -> None:
        self.n_rows, self.n_columns, self.device = table.n_rows, table.n_columns, table.device
        self.info, self.n_threads = Info(), n_threads
        self.communicator = collective.current()
        self._table: DenseTable | None = table
        self._binned: BinnedTable | None = None
        self._sketched: tuple[int, Floats | None, Bins] | None = None
        self._lock = threading.RLock()

    def locate(self) -> tuple[int, int]:
        """The global index of this rank's first row, and the rows of all ranks."""
        shapes = self.communicator.allgather((self.n_rows, self.n_columns))
        rows, columns = zip(*shapes, strict=True)
        if len(set(columns)) > 1:
            raise XGBoostError(f"The ranks' tables differ in their numbers of columns: {columns}.")
        return sum(rows[: self.communicator.rank]), sum(rows)

    def bins(self, max_bin: int) -> Bins:
        """The cuts that training on this dataset uses."""
        assert self._table is not None
        with self._lock:
            weight, known = self.info.weight, self._sketched
            if known is None or known[0] != max_bin or known[1] is not weight:
                share = Share(self._table, weight, *self.locate(), self.communicator)
                known = self._sketched = max_bin, weight, find_bins(share, max_bin, self.n_threads)
            return known[2]

    def binned(self, bins: Bins, backend: Backend) -> BinnedTable | None:
        """Pages for these cuts, if the values to make them from are still to be had."""
        assert self._table is not None
        with self._lock:
            if self._binned is None or not self._binned.has_bins(bins):
                self._binned = None  # frees the old pages first
                self._binned = BinnedTable.build(self._table, bins, backend)
            return self._binned

    def batches(self, backend: Backend, forest: Forest) -> Iterator[Iterator[Batch]]:
        """For each page, values that `forest` routes as it would the original ones."""
        assert self._table is not None
        return table_batches(self._table, backend)


def table_batches(table: DenseTable, backend: Backend) -> Iterator[Iterator[Batch]]:
    return (table.batches(backend, rows.start, rows.stop) for rows in page_ranges(table.n_rows))


class QuantileDataset(Dataset):
    """Binned once, after which it lets go of the raw values.

    Binning may wait for the first use, which says on which device to do it. The caller's array is
    not copied meanwhile, so a fingerprint makes sure that it has not changed.
    """

    def __init__(self, table: DenseTable, n_threads: int, max_bin: int, data: Any) -> None:
        super().__init__(table, n_threads)
        self.max_bin, self._missing = max_bin, table.missing
        self._fingerprint: bytes | None = None
        try:
            self._source: Any = weakref.ref(data)
        except TypeError:
            self._source = lambda: None

    def quantize(self, ref: Dataset | None, backend: Backend | None) -> None:
        """Fixes the cuts, and bins now if there is a backend."""
        assert self._table is not None
        self._bins = super().bins(self.max_bin) if ref is None else ref.bins(self.max_bin)
        if backend is None:
            self._fingerprint = self._table.fingerprint(CpuBackend(self.n_threads))
        else:
            self._own_pages(backend)

    def bins(self, max_bin: int) -> Bins:
        if max_bin != self.max_bin:
            raise XGBoostError(
                f"max_bin is {max_bin}, but the QuantileDMatrix was built with {self.max_bin}."
            )
        return self._bins

    def _own_pages(self, backend: Backend) -> BinnedTable:
        with self._lock:
            if self._table is not None:
                before = self._fingerprint
                if before and before != self._table.fingerprint(CpuBackend(self.n_threads)):
                    raise XGBoostError(
                        "The array given to QuantileDMatrix changed before its first use. "
                        "Give QuantileDMatrix a `device`, and it bins the array at once."
                    )
                self._binned = BinnedTable.build(self._table, self._bins, backend)
                self._table, self.device = None, backend.device
        assert self._binned is not None
        return self._binned

    def _recover_table(self, binned: BinnedTable) -> DenseTable | None:
        """The caller's array, if it is still alive and still bins to these pages."""
        data = self._source()
        table = None if data is None else DenseTable(data, self._missing)
        if table is None or table.array.shape != (self.n_rows, self.n_columns):
            return None
        again = BinnedTable.build(table, binned.bins, open_backend(self.device))
        for old, new in zip(binned.pages, again.pages, strict=True):
            for before, after in ((old.columns, new.columns), (old.wide, new.wide)):
                if not np.array_equal(to_numpy(before), to_numpy(after)):
                    return None
        return table

    def binned(self, bins: Bins, backend: Backend) -> BinnedTable | None:
        own = self._own_pages(backend)
        if own.has_bins(bins):
            return own
        table = self._recover_table(own)
        return None if table is None else BinnedTable.build(table, bins, backend)

    def batches(self, backend: Backend, forest: Forest) -> Iterator[Iterator[Batch]]:
        binned = self._own_pages(backend)
        if binned.can_answer(forest):
            return (binned.batches(backend, index) for index in range(len(binned.pages)))
        table = self._recover_table(binned)
        if table is None:
            raise XGBoostError(
                "This QuantileDMatrix has other cuts than the model was trained with, and its "
                "array is gone or changed, so predictions would be inexact. Build it with "
                "ref=<the training matrix>, or use a DMatrix."
            )
        return table_batches(table, backend)
