"""Some rows of a dataset, whose codes are copied from its pages."""

import copy
import functools

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.base import Backend
from tallyboost.errors import XGBoostError
from tallyboost.formulas.bundles import Bins
from tallyboost.pages.binned import BinnedTable, page_ranges
from tallyboost.pages.dataset import Dataset, QuantileDataset
from tallyboost.storage.budget import ROW_BYTES
from tallyboost.tables import info
from tallyboost.tables.base import Table
from tallyboost.tables.features import Features
from tallyboost.tables.recoding import Plan, Reading

Indexes = NDArray[np.int64]


class Subset(Dataset):
    """Shares the whole's categories and cuts. Raw values are copied only if they are read."""

    def __init__(self, whole: Dataset, rows: Indexes) -> None:
        vars(self).update({name: own for name, own in vars(whole).items() if name != "table"})
        self._whole, self._rows, self._last, self._binned = whole, rows, {}, lambda: None
        self.n_rows, self.ranges = len(rows), page_ranges(len(rows))
        self.info = info.sliced(whole.info, rows, whole.n_columns)
        self._knots = np.array(
            [[0, len(rows)], [0, whole.n_stored * len(rows) // whole.n_rows if whole.n_rows else 0]]
        )
        self._source: BinnedTable | None = None  # kept, so that the other subsets find it too
        self.budget = copy.copy(whole.budget)
        if self.budget.limit is not None:  # the limit is for all folds, so none can stay
            self.budget.on_host = False

    @functools.cached_property
    def table(self) -> Table | None:  # type: ignore[override]
        return None if self._whole.table is None else self._whole.table.copy(self._rows)

    def reading(self) -> Reading:
        return self._whole.reading()

    def plan(self, reading: Reading) -> Plan:
        return self._whole.plan(reading)

    def bins(self, reading: Reading, max_bin: int) -> Bins:
        self.max_bin = max_bin
        return self._whole.bins(reading, max_bin)

    def _take(self, source: BinnedTable) -> BinnedTable:
        reserve = self.n_rows * ROW_BYTES
        taken = source.take(self._rows, self.ranges, self.budget, self.n_threads, reserve)
        self._source, self._binned = source, lambda: taken
        return taken

    def binned(self, reading: Reading, bins: Bins, backend: Backend) -> BinnedTable | None:
        with self.lock:
            if held := self._held(reading, bins):
                return held
            if bins is self._whole.bins(reading, self._whole.max_bin):
                self._whole.make_room(backend, 0)
                if source := self._whole.binned(reading, bins, backend):
                    return self._take(source)
            return super().binned(reading, bins, backend)


class QuantileSubset(Subset, QuantileDataset):
    _whole: QuantileDataset
    table = None
    binned = QuantileDataset.binned

    def own_pages(self, backend: Backend) -> BinnedTable:
        with self.lock:
            return self._binned() or self._take(self._whole.own_pages(backend))

    def _recover(self, reading: Reading) -> Features:
        raise XGBoostError(
            "This needs the raw values of a fold, which a QuantileDMatrix does not keep; "
            "use a DMatrix."
        )


def subset(whole: Dataset, rows: Indexes) -> Subset:
    return (QuantileSubset if isinstance(whole, QuantileDataset) else Subset)(whole, rows)
