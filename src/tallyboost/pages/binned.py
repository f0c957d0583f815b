"""A table binned into pages."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.base import Backend, divide_up
from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.formulas.binning import MISSING, TOO_WIDE, WORD, ZERO, encode
from tallyboost.formulas.bundles import Batch, Bins, Page
from tallyboost.formulas.primitives import Array, Int, at
from tallyboost.formulas.sparse import encode_sparse
from tallyboost.model.forest import Forest
from tallyboost.model.schema import Blanks
from tallyboost.tables.features import Features, SparseFeatures
from tallyboost.tables.recoding import Plan

PAGE_ROWS = 1 << 30  # row numbers within a page are int32
PLANE = 32
NARROW, WIDE, SPARSE = range(3)
DENSE_ONE_IN = 6  # a column of a sparse table that stores more than this share is kept dense


def page_ranges(n_rows: int) -> list[range]:
    """A table without rows still has one page, so that its rank takes part in every pass."""
    starts = range(0, max(n_rows, 1), PAGE_ROWS)
    return [range(start, min(start + PAGE_ROWS, n_rows)) for start in starts]


def _count_sparse(
    _: Int, __: Int, batch: Batch, sparse_of: Array, by_row: Array, by_feature: Array
) -> None:
    for row in range(batch.n_rows):
        count = 0
        for entry in range(batch.starts[row], batch.starts[row + 1]):
            sparse = sparse_of[at(batch.indices[at(entry)])]
            if sparse >= 0:
                by_feature[at(sparse)], count = by_feature[at(sparse)] + 1, count + 1
        by_row[batch.start + row] = count


def _list_holders(_: Int, __: Int, page: Page, sparse_of_cell: Array, cursors: Array) -> None:
    for row in range(len(page.starts) - 1):
        for entry in range(page.starts[row], page.starts[row + 1]):
            cell = page.cells[at(entry)]
            sparse = sparse_of_cell[at(cell)]
            cursor = cursors[at(sparse)]
            page.holders[at(cursor)], cursors[at(sparse)] = row, cursor + 1
            page.held[at(cursor)] = min(cell - page.spans[at(sparse), 0], 255)


def _index_sparse(table: Features, rows: range, sparse_of: NDArray[np.int32]) -> list[Array]:
    """A page's `starts` and `holder_starts`."""
    n_sparse, host = int(sparse_of.max(initial=-1)) + 1, CpuBackend(1)
    if not n_sparse:
        return [np.empty(0, np.int64)] * 2
    by_row, by_feature = np.zeros(len(rows) + 1, np.int64), np.zeros(n_sparse + 1, np.int64)
    for batch in table.batches(host, rows.start, rows.stop):
        host.launch(_count_sparse, 1, batch, sparse_of, by_row[1:], by_feature[1:])
    return [np.cumsum(by_row), np.cumsum(by_feature)]


def fill_holders(page: Page, n_cells: int) -> None:
    lengths = np.diff(page.spans[1:, 0], prepend=0, append=n_cells)
    sparse_of_cell = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    CpuBackend(1).launch(_list_holders, 1, page, sparse_of_cell, page.holder_starts.copy())


def _empty_page(
    table: Features, rows: range, bins: Bins, kinds: NDArray[np.int64], backend: Backend
) -> Page:
    features, (n_narrow, n_wide, _) = (
        np.argsort(kinds, kind="stable").astype(np.int32),
        np.bincount(kinds, minlength=3).tolist(),
    )
    place, sparse = np.empty_like(features), features[n_narrow + n_wide :]
    place[features] = np.concatenate([np.arange(n_narrow), ~np.arange(len(kinds) - n_narrow)])
    width = next((width for width in (WORD, 2 * WORD) if n_narrow <= width), PLANE)
    starts, holder_starts = _index_sparse(table, rows, ~place - n_wide)
    holder_starts = holder_starts[: None if backend.device == "cpu" else 0]
    return Page(
        planes=backend.empty((divide_up(n_narrow, width), len(rows), width), np.uint8),
        columns=backend.empty((n_narrow, len(rows)), np.uint8),
        wide=backend.empty((len(rows), n_wide), np.int32),
        place=backend.adopt(place),
        features=backend.adopt(features),
        starts=backend.adopt(starts),
        cells=backend.empty(int(starts[-1:].sum()), np.int32),
        spans=backend.adopt(
            np.stack([bins.offsets[sparse], np.diff(bins.offsets)[sparse] - 1], axis=1)
        ),
        holders=backend.empty(int(holder_starts[-1:].sum()), np.int32),
        held=backend.empty(int(holder_starts[-1:].sum()), np.uint8),
        holder_starts=backend.adopt(holder_starts),
    )


def _bin_page(
    table: Features, rows: range, host_bins: Bins, backend: Backend
) -> tuple[Page, NDArray[np.bool_]]:
    """Also the marks of `encode`. A feature of 256 bins is narrow unless some value is missing."""
    kinds, bins = (
        np.where(np.diff(host_bins.offsets) - 1 > 256, WIDE, NARROW),
        Bins(*map(backend.adopt, host_bins)),
    )
    if isinstance(table, SparseFeatures):
        kinds[(table.counts * DENSE_ONE_IN < table.n_rows) & np.isnan(table.absent)] = SPARSE
    while True:
        page, marks = (
            _empty_page(table, rows, host_bins, kinds, backend),
            backend.zeros((len(kinds), 4), np.uint8),
        )
        words = page.planes.view(np.uint64)
        n_groups = len(words) * words.shape[2] + page.wide.shape[1]
        for batch in table.batches(backend, rows.start, rows.stop):
            backend.each(encode, n_groups, batch.n_rows, batch, bins, page, words, marks)
            if len(page.spans):
                backend.each(encode_sparse, 1, batch.n_rows, batch, bins, page, marks)
        marks = backend.to_host(marks) > 0
        if not marks[:, TOO_WIDE].any():
            marks[kinds == SPARSE, MISSING] = True
            if len(page.holders):
                fill_holders(page, len(host_bins.cuts))
            return page, marks
        kinds[marks[:, TOO_WIDE]] = WIDE
        del page, words


@dataclasses.dataclass(frozen=True)
class BinnedTable:
    bins: Bins  # on the host
    plan: Plan
    blanks: Blanks  # of this rank's rows
    pages: list[Page]

    @staticmethod
    def build(table: Features, bins: Bins, backend: Backend) -> "BinnedTable":
        built = [_bin_page(table, rows, bins, backend) for rows in page_ranges(table.n_rows)]
        marks = np.any([marks for _, marks in built], axis=0)
        marks[list(table.schema.origins), ZERO] = False  # that zero was the origin
        blanks = Blanks(isinstance(table, SparseFeatures), marks[:, ZERO], marks[:, MISSING])
        return BinnedTable(bins, table.plan, blanks, [page for page, _ in built])

    def pages_on(self, backend: Backend) -> list[Page]:
        """Copies last only as long as the caller keeps them."""
        return [Page(*map(backend.adopt, page)) for page in self.pages]

    def fits(self, plan: Plan, bins: Bins) -> bool:
        return plan == self.plan and (
            bins is self.bins or all(map(np.array_equal, bins, self.bins))
        )

    def can_answer(self, forest: Forest) -> bool:
        """Whether every threshold is one of these cuts, so that codes decide every split."""
        splits = forest.nodes[forest.has_threshold]
        offsets, cuts = self.bins.offsets, self.bins.cuts
        return all(
            np.isin(
                splits["value"][splits["feature"] == f], cuts[offsets[f] : offsets[f + 1]]
            ).all()
            for f in np.unique(splits["feature"]).tolist()
        )
