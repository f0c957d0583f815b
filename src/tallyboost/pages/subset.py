"""Some rows of a dataset, whose codes are copied from its pages and never found again."""

import dataclasses
import functools

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.base import Backend
from tallyboost.errors import XGBoostError
from tallyboost.formulas.binning import WORD
from tallyboost.formulas.bundles import Bins, Page
from tallyboost.formulas.primitives import Array, Int, at, compiled, u64
from tallyboost.pages.binned import BinnedTable, fill_holders, page_ranges
from tallyboost.pages.dataset import Dataset, QuantileDataset
from tallyboost.tables import info
from tallyboost.tables.base import Table
from tallyboost.tables.features import Features
from tallyboost.tables.recoding import Plan, Reading

Indexes = NDArray[np.int64]


@compiled
def take_row(
    _: Int, row: Int, rows: Array, first_row: Int, source: Page, source_words: Array, page: Page,
    words: Array,
) -> None:  # fmt: skip
    """Copies the codes of `rows[row]`, if `source` has it. Words are planes seen as uint64."""
    old = rows[at(row)] - first_row
    if old < 0 or old >= source.wide.shape[0]:
        return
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


def _take_page(sources: list[Page], rows: Indexes, n_cells: int, backend: Backend) -> Page:
    source, starts = sources[0], np.empty(0, np.int64)
    if len(source.starts):
        lengths = np.concatenate([np.diff(backend.to_host(each.starts)) for each in sources])
        starts = np.append(0, lengths[rows].cumsum())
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
    own_rows, words, first = backend.adopt(rows), page.planes.view(np.uint64), 0
    for source in sources:
        old_words = source.planes.view(np.uint64)
        backend.each(take_row, 1, len(rows), own_rows, first, source, old_words, page, words)
        first += len(source.wide)
    backend.synchronize()
    if backend.device == "cpu" and len(starts):
        counts = np.add.reduceat(np.bincount(page.cells, minlength=n_cells), page.spans[:, 0])
        page = page._replace(
            holders=np.empty_like(page.cells),
            held=np.empty(len(page.cells), np.uint8),
            holder_starts=np.append(0, counts.cumsum()),
        )
        fill_holders(page, n_cells)
    return page


def _take(table: BinnedTable, rows: Indexes, backend: Backend) -> BinnedTable | None:
    """None in the rare case that a feature is narrow in one page and wide in another."""
    sources, n_cells = table.pages_on(backend), len(table.bins.cuts)
    if len({backend.to_host(source.place).tobytes() for source in sources}) > 1:
        return None
    runs = [rows[run.start : run.stop] for run in page_ranges(len(rows))]
    return dataclasses.replace(
        table, pages=[_take_page(sources, run, n_cells, backend) for run in runs]
    )


class Subset(Dataset):
    """Shares the whole's categories and cuts. Raw values are copied only if they are read."""

    def __init__(self, whole: Dataset, rows: Indexes) -> None:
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
        return None if self._whole.table is None else self._whole.table.copy(self._rows)

    def reading(self) -> Reading:
        return self._whole.reading()

    def plan(self, reading: Reading) -> Plan:
        return self._whole.plan(reading)

    def bins(self, reading: Reading, max_bin: int) -> Bins:
        self.max_bin = max_bin
        return self._whole.bins(reading, max_bin)

    def binned(self, reading: Reading, bins: Bins, backend: Backend) -> BinnedTable | None:
        with self._lock:
            if self._taken is not None and self._taken.fits(self.plan(reading), bins):
                return self._taken
            if bins is self._whole.bins(reading, self._whole.max_bin):
                self._source = self._whole.binned(reading, bins, backend)
                self._taken = self._source and _take(self._source, self._rows, backend)
                if self._taken is not None:
                    return self._taken
            return super().binned(reading, bins, backend)


class QuantileSubset(Subset, QuantileDataset):
    _whole: QuantileDataset
    table = None
    binned = QuantileDataset.binned

    def own_pages(self, backend: Backend) -> BinnedTable:
        with self._lock:
            self._taken = self._taken or _take(self._whole.own_pages(backend), self._rows, backend)
        if self._taken is None:
            raise XGBoostError(
                "The pages of this QuantileDMatrix differ in layout, so its rows cannot be "
                "divided. Give it a max_bin below 256, or use a DMatrix."
            )
        return self._taken

    def _recover(self, reading: Reading) -> Features:
        raise XGBoostError(
            "This needs the raw values of a fold, which a QuantileDMatrix does not keep; "
            "use a DMatrix."
        )


def subset(whole: Dataset, rows: Indexes) -> Subset:
    return (QuantileSubset if isinstance(whole, QuantileDataset) else Subset)(whole, rows)
