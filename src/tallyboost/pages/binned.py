"""A table binned into pages."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.base import Backend
from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.backends.devices import open_backend
from tallyboost.formulas.binning import MISSING, TOO_WIDE, ZERO, encode
from tallyboost.formulas.bundles import Batch, Bins, Page
from tallyboost.formulas.primitives import Array, Int, at
from tallyboost.formulas.sparse import encode_sparse
from tallyboost.model.forest import Forest
from tallyboost.model.schema import Blanks
from tallyboost.pages import gathering
from tallyboost.pages.forms import NARROW, SPARSE, WIDE, Form, afresh, words_of
from tallyboost.pages.shelf import DISK, Shelf
from tallyboost.storage.budget import ROW_BYTES, Budget
from tallyboost.tables.features import Features, staged
from tallyboost.tables.recoding import Plan

PAGE_ROWS = 1 << 30  # row numbers within a page are int32
DENSE_ONE_IN = 6  # a column of a sparse table that stores more than this share is kept dense


def page_ranges(n_rows: int) -> list[range]:
    """A table without rows still has one page, so that its rank takes part in every pass."""
    starts = range(0, max(n_rows, 1), PAGE_ROWS)
    return [range(start, min(start + PAGE_ROWS, n_rows)) for start in starts]


def _count_sparse(_: Int, __: Int, batch: Batch, place: Array, n_wide: Int, ends: Array) -> None:
    """Carries on from `ends[0]` with where each row's values of sparse features end."""
    for row in range(batch.n_rows):
        count = 0
        for entry in range(batch.starts[row], batch.starts[row + 1]):
            count += place[at(batch.indices[at(entry)])] < -n_wide
        ends[row + 1] = ends[row] + count


class _Binner:
    """Bins a table in one form. `marks` are those of `encode`."""

    def __init__(
        self, table: Features, bins: Bins, kinds: NDArray[np.int64], backend: Backend
    ) -> None:
        self.form, self._table, self._backend = Form(bins, kinds), table, backend
        self.n_cells = int(table.counts[kinds == SPARSE].sum()) if table.is_sparse else 0
        self._bins = Bins(*map(backend.adopt, bins))
        self._shared = self.form.shared_on(backend.adopt)
        self.marks = backend.zeros((len(kinds), 4), np.uint8)

    def pages(self, ranges: list[range]) -> Iterator[Page]:
        reader = CpuBackend(1) if self._table.is_sparse else self._backend
        for rows, batches in zip(ranges, self._table.by_page(reader, ranges), strict=True):
            yield self._page(rows, batches)

    def _page(self, rows: range, batches: Iterable[Batch]) -> Page:
        backend, form, (knots, stored) = self._backend, self.form, self._table.knots
        most = (
            stored[knots.searchsorted(rows.stop)]
            - stored[knots.searchsorted(rows.start, "right") - 1]
        )
        page = form.empty_page(
            len(rows), min(int(most), self.n_cells), self._shared, afresh(backend)
        )
        backend.clear(page.starts[:1])
        (words, n_words), n_cells = words_of(page), 0
        for batch in batches:
            if len(form.spans):
                ends = np.full(batch.n_rows + 1, n_cells)
                CpuBackend(1).launch(_count_sparse, 1, batch, form.place, form.n_wide, ends)
                backend.write(page.starts[batch.start : batch.start + len(ends)], ends)
                n_cells = int(ends[-1])
            batch = staged(batch, backend)
            arguments = batch.n_rows, batch, self._bins, page
            backend.each(encode, n_words + form.n_wide, *arguments, words, self.marks)
            if len(form.spans):
                backend.each(encode_sparse, 1, *arguments, self.marks)
        page = page._replace(cells=page.cells[:n_cells])
        return form.with_holders(page, backend) if isinstance(backend, CpuBackend) else page


@dataclasses.dataclass(frozen=True)
class BinnedTable:
    bins: Bins  # on the host
    plan: Plan
    blanks: Blanks  # of this rank's rows
    ranges: list[range]
    shelf: Shelf

    @staticmethod
    def build(
        table: Features, bins: Bins, ranges: list[range], backend: Backend, budget: Budget
    ) -> "BinnedTable":
        """A feature of 256 bins is narrow unless some value is missing, which takes a new start."""
        kinds = np.where(np.diff(bins.offsets) - 1 > 256, WIDE, NARROW)
        if table.is_sparse:
            kinds[(table.counts * DENSE_ONE_IN < table.n_rows) & np.isnan(table.absent)] = SPARSE
        while True:
            binner, on_cpu = _Binner(table, bins, kinds, backend), backend.device == "cpu"
            form, reserve = binner.form, table.n_rows * ROW_BYTES
            n_bytes = form.count_bytes(table.n_rows, binner.n_cells, holders=on_cpu)
            shelf = Shelf(binner.pages(ranges), form, n_bytes, backend, budget, reserve)
            marks = backend.to_host(binner.marks) > 0
            if not marks[:, TOO_WIDE].any():
                break
            kinds[marks[:, TOO_WIDE]] = WIDE
            del shelf
        marks[kinds == SPARSE, MISSING] = True
        marks[list(table.schema.origins), ZERO] = False  # that zero was the origin
        blanks = Blanks(table.is_sparse, marks[:, ZERO], marks[:, MISSING])
        return BinnedTable(bins, table.plan, blanks, ranges, shelf)

    def take(
        self, rows: NDArray[np.int64] | None, ranges: list[range], budget: Budget, n_threads: int,
        reserve: int = 0,
    ) -> "BinnedTable":  # fmt: skip
        """Some rows, or else all, in new pages. They stay on a GPU if there is room for them."""
        shelf, n_rows = self.shelf, ranges[-1].stop
        backend = open_backend("cpu" if shelf.place == DISK else shelf.place, n_threads)

        def pages() -> Iterator[Page]:
            for own in ranges:
                chosen = (
                    np.arange(own.start, own.stop) if rows is None else rows[own.start : own.stop]
                )
                picks = gathering.picks_for(shelf, chosen)
                page = gathering.gather(shelf, picks, backend, afresh(backend))
                yield gathering.complete(page, shelf.form, backend)

        n_bytes = shelf.n_bytes * n_rows // max(self.ranges[-1].stop, 1)
        taken = Shelf(pages(), shelf.form, n_bytes, backend, budget, reserve)
        backend.synchronize()
        return dataclasses.replace(self, ranges=ranges, shelf=taken)

    def fits(self, plan: Plan, bins: Bins) -> bool:
        return plan == self.plan and (
            bins is self.bins or all(map(np.array_equal, bins, self.bins))
        )

    def can_answer(self, forest: Forest) -> bool:
        """Whether every threshold is one of these cuts, so that codes decide every split."""
        splits = forest.nodes[forest.has_threshold]
        splits, (offsets, cuts, _) = splits[np.argsort(splits["feature"])], self.bins
        features, starts = np.unique(splits["feature"], return_index=True)
        return all(
            np.isin(values, cuts[offsets[f] : offsets[f + 1]]).all()
            for f, values in zip(
                features.tolist(), np.split(splits["value"], starts)[1:], strict=True
            )
        )
