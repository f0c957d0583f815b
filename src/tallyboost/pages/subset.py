"""Some rows of a dataset, whose codes are copied from its pages and never found again."""

import dataclasses
import functools

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.base import Backend
from tallyboost.errors import XGBoostError
from tallyboost.formulas.binning import WORD
from tallyboost.formulas.bundles import Bins, Coded, Page
from tallyboost.formulas.primitives import Array, Int, at, compiled, u64
from tallyboost.model.forest import Forest
from tallyboost.pages.binned import BinnedTable, _fill_holders, page_ranges
from tallyboost.pages.dataset import Dataset, Pages, QuantileDataset
from tallyboost.tables import info
from tallyboost.tables.base import Table
from tallyboost.tables.features import Features
from tallyboost.tables.recoding import Plan, Reading


@compiled
def take_row(
    _: Int, row: Int, rows: Array, source: Page, source_words: Array, page: Page, words: Array
) -> None:
    """Copies the codes of `rows[row]`. The words are the planes seen as uint64."""
    old = rows[at(row)]
    for group in range(words.shape[0] * words.shape[2]):
        plane, slot = at(group >> 2), at(group & 3)  # only planes of four words repeat
        word = words[plane, at(row), slot] = source_words[plane, at(old), slot]
        for byte in range(min(WORD, page.columns.shape[0] - group * WORD)):
            page.columns[at(group * WORD + byte), at(row)] = (word >> u64(8 * byte)) & u64(255)
    for wide in range(page.wide.shape[1]):
        page.wide[at(row), at(wide)] = source.wide[at(old), at(wide)]
    if len(page.starts) > 0:
        first, old_first = page.starts[at(row)], source.starts[at(old)]
        for entry in range(page.starts[at(row + 1)] - first):
            page.cells[at(first + entry)] = source.cells[at(old_first + entry)]


def take_page(source: Page, rows: NDArray[np.int64], n_cells: int, backend: Backend) -> Page:
    starts = backend.to_host(source.starts)
    starts = np.append(0, np.diff(starts)[rows].cumsum()) if len(starts) else starts
    n_planes, _, width = source.planes.shape
    page = source._replace(
        planes=backend.empty((n_planes, len(rows), width), np.uint8),
        columns=backend.empty((len(source.columns), len(rows)), np.uint8),
        wide=backend.empty((len(rows), source.wide.shape[1]), np.int32),
        starts=backend.adopt(starts),
        cells=backend.empty(int(starts[-1:].sum()), np.int32),
        holders=backend.empty(0, np.int32),
        held=backend.empty(0, np.uint8),
        holder_starts=backend.empty(0, np.int64),
    )
    old_words, words = source.planes.view(np.uint64), page.planes.view(np.uint64)
    own_rows = backend.adopt(rows)
    backend.each(take_row, 1, len(rows), own_rows, source, old_words, page, words)
    backend.synchronize()
    if backend.device == "cpu" and len(starts):
        counts = np.add.reduceat(np.bincount(page.cells, minlength=n_cells), page.spans[:, 0])
        page = page._replace(
            holders=np.empty_like(page.cells),
            held=np.empty(len(page.cells), np.uint8),
            holder_starts=np.append(0, counts.cumsum()),
        )
        _fill_holders(page, n_cells)
    return page


class Subset(Dataset):
    """Shares the whole's categories and cuts. Raw values are copied only if something reads them.

    The rows of a table of several pages, whose layouts may differ, are binned from the raw values.
    """

    def __init__(self, whole: Dataset, rows: NDArray[np.int64]) -> None:
        self._whole, self._rows = whole, rows
        self.n_rows, self.n_columns, self.device = len(rows), whole.n_columns, whole.device
        self.info, self.n_threads = info.sliced(whole.info, rows, whole.n_columns), whole.n_threads
        self.communicator, self.max_bin = whole.communicator, whole.max_bin
        self._outline, self._lock, self._last = whole._outline, whole._lock, {}
        self._binned = lambda: None
        self._source: BinnedTable | None = None  # kept, so that the other subsets find it too
        self._taken: BinnedTable | None = None

    @functools.cached_property
    def table(self) -> Table | None:  # type: ignore[override]
        if isinstance(self._whole, QuantileDataset) or self._whole.table is None:
            return None
        return self._whole.table.copy(self._rows)

    def reading(self) -> Reading:
        return self._whole.reading()

    def plan(self, reading: Reading) -> Plan:
        return self._whole.plan(reading)

    def _features(self, reading: Reading) -> Features:
        if self.table is None:
            raise XGBoostError(
                "This needs the raw values of a fold, which a QuantileDMatrix does not keep; "
                "use a DMatrix."
            )
        return super()._features(reading)

    def bins(self, reading: Reading, max_bin: int) -> Bins:
        self.max_bin = max_bin
        return self._whole.bins(reading, max_bin)

    def binned(self, reading: Reading, bins: Bins, backend: Backend) -> BinnedTable | None:
        with self._lock:
            if self._taken is not None and self._taken.fits(self.plan(reading), bins):
                return self._taken
            whole, source = self._whole, None
            is_shared = bins is whole.bins(reading, whole.max_bin)
            if is_shared and len(page_ranges(max(self.n_rows, whole.n_rows))) == 1:
                source = whole.binned(reading, bins, backend)
            if source is None:
                return super().binned(reading, bins, backend)
            page = take_page(source.pages_on(backend)[0], self._rows, len(bins.cuts), backend)
            self._source, self._taken = source, dataclasses.replace(source, pages=[page])
            return self._taken

    def pages(self, reading: Reading, forest: Forest, backend: Backend) -> Pages:
        if isinstance(self._whole, QuantileDataset):
            own = self.binned(reading, self.bins(reading, self._whole.max_bin), backend)
            if own is not None and own.can_answer(forest):
                bins = Bins(*map(backend.adopt, own.bins))
                return ([Coded(page, bins)] for page in own.pages_on(backend))
        return super().pages(reading, forest, backend)
