"""A table binned into pages."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.base import Backend, divide_up
from tallyboost.formulas.binning import WORD, decode, encode
from tallyboost.formulas.bundles import Batch, Bins, Page
from tallyboost.model.forest import Forest
from tallyboost.tables.dense import HOST_BATCH_CELLS, DenseTable

PAGE_ROWS = 1 << 30  # row numbers within a page are int32
PLANE = 32


def page_ranges(n_rows: int) -> list[range]:
    """A table without rows still has one page, so that its rank takes part in every pass."""
    starts = range(0, max(n_rows, 1), PAGE_ROWS)
    return [range(start, min(start + PAGE_ROWS, n_rows)) for start in starts]


def _empty_page(n_rows: int, is_wide: NDArray[np.bool_], backend: Backend) -> Page:
    features = np.argsort(is_wide, kind="stable").astype(np.int32)
    n_wide = int(is_wide.sum())
    n_narrow, place = len(features) - n_wide, np.empty_like(features)
    place[features] = np.concatenate([np.arange(n_narrow), ~np.arange(n_wide)])
    width = next((width for width in (WORD, 2 * WORD) if n_narrow <= width), PLANE)
    return Page(
        planes=backend.empty((divide_up(n_narrow, width), n_rows, width), np.uint8),
        columns=backend.empty((n_narrow, n_rows), np.uint8),
        wide=backend.empty((n_rows, n_wide), np.int32),
        place=backend.adopt(place),
        features=backend.adopt(features),
    )


def _bin_page(table: DenseTable, rows: range, host_bins: Bins, backend: Backend) -> Page:
    """A feature with exactly 256 bins is narrow unless it turns out to have missing values."""
    is_wide, bins = np.diff(host_bins.offsets) - 1 > 256, Bins(*map(backend.adopt, host_bins))
    while True:
        page, too_wide = _empty_page(len(rows), is_wide, backend), backend.zeros(len(is_wide), "u1")
        words = page.planes.view(np.uint64)
        n_groups = len(words) * words.shape[2] + page.wide.shape[1]
        for batch in table.batches(backend, rows.start, rows.stop):
            backend.each(encode, n_groups, batch.n_rows, batch, bins, page, words, too_wide)
        outgrown = backend.to_host(too_wide) > 0
        if not outgrown.any():
            return page
        is_wide |= outgrown
        del page, words


@dataclasses.dataclass(frozen=True)
class BinnedTable:
    bins: Bins  # on the host
    pages: list[Page]

    @staticmethod
    def build(table: DenseTable, bins: Bins, backend: Backend) -> "BinnedTable":
        pages = [_bin_page(table, rows, bins, backend) for rows in page_ranges(table.n_rows)]
        return BinnedTable(bins, pages)

    def pages_on(self, backend: Backend) -> list[Page]:
        """Copies last only as long as the caller keeps them."""
        return [Page(*map(backend.adopt, page)) for page in self.pages]

    def has_bins(self, bins: Bins) -> bool:
        return bins is self.bins or all(map(np.array_equal, bins, self.bins))

    def can_answer(self, forest: Forest) -> bool:
        """Whether every threshold is one of these cuts, so that codes decide every split."""
        splits = forest.nodes[(forest.nodes["left"] >= 0) & (forest.nodes["value"] > -np.inf)]
        owners = np.repeat(np.arange(len(self.bins.offsets) - 1), np.diff(self.bins.offsets))
        cuts = (owners << 32) + self.bins.cuts.view(np.uint32)
        wanted = (splits["feature"].astype(np.int64) << 32) + splits["value"].view(np.uint32)
        return bool(np.isin(wanted, cuts).all())

    def batches(self, backend: Backend, index: int) -> Iterator[Batch]:
        """One page as raw values, each the lowest of its bin."""
        page = Page(*map(backend.adopt, self.pages[index]))
        bins, n_features, n_rows = (
            Bins(*map(backend.adopt, self.bins)),
            len(page.place),
            len(page.wide),
        )
        step = max(HOST_BATCH_CELLS // n_features, 1)
        for start in range(0, n_rows, step):
            count = min(step, n_rows - start)
            values = backend.scratch("decoded", (n_features, count), np.float32)
            backend.each(decode, n_features, count, page, bins, start, values)
            yield Batch(values.reshape(-1), count, 1, count, np.nan, start)
