"""A shelf's pages as one backend gets them, pass after pass."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.base import Backend
from tallyboost.formulas.bundles import Page
from tallyboost.formulas.layouts import to_planes
from tallyboost.formulas.primitives import Array
from tallyboost.pages.forms import afresh, words_of
from tallyboost.pages.shelf import DISK, FOR_ROUTING, Shelf

if TYPE_CHECKING:
    from tallyboost.backends.cuda.backend import CudaBackend

RING = 2  # pages on a GPU: one is copied while the other is used
Indexes = NDArray[np.int32]


class Feed:
    """Pages that the backend can read where they are. Each is good until the next is taken."""

    bytes_copied = 0
    holds_sample = False  # there is room for a round's sampled rows, though not for all

    def __init__(self, shelf: Shelf, backend: Backend) -> None:
        self.shelf, self.backend, self.is_resident = shelf, backend, shelf.place != DISK
        if self.is_resident:  # any copies last only as long as the feed
            self._pages = [Page(*map(backend.adopt, page)) for page in shelf.pages(())]

    def pages(self, routed_by: Indexes | None = None) -> Iterator[Page]:
        """Given the features that rows will be routed by, the pages need serve for nothing else."""
        if self.is_resident:
            return iter(self._pages)
        return self.shelf.pages(("planes", "wide", "starts", "cells") if routed_by is None else ())


class GpuFeed(Feed):
    """Keeps the first `n_kept` pages on the device. For the others only the columns cross the link,
    on a stream of their own, and the planes are made from them."""

    backend: "CudaBackend"

    def __init__(self, shelf: Shelf, backend: "CudaBackend", n_kept: int, *, pins: bool) -> None:
        self.shelf, self.backend, self.is_resident = shelf, backend, n_kept == len(shelf.sizes)
        self._shared, self._copier = shelf.form.shared_on(backend.adopt), backend.sibling()
        self._rest, self._pages = range(n_kept, len(shelf.sizes)), []
        for index, source in enumerate(shelf.pages(FOR_ROUTING, range(n_kept))):
            page = shelf.form.empty_page(*shelf.sizes[index], self._shared, afresh(backend))
            self._pages.append(self._fill(page, source, shelf.is_pinned(index), None))
        if pins:
            shelf.pin(self._rest, backend.pinned)
        self._released: list[Any] = [None] * RING
        self._turn, self.bytes_copied = 0, 0
        for slot in range(RING if self._rest else 0):  # at their largest, so that none is replaced
            self._buffer(slot, *np.max(shelf.sizes[n_kept:], axis=0).tolist())

    def _buffer(self, slot: int, n_rows: int, n_cells: int) -> Page:
        def allocate(name: str, shape: tuple[int, ...], dtype: Any) -> Array:
            return self._copier.scratch(f"{name} {slot * (name != 'planes')}", shape, dtype)

        return self.shelf.form.empty_page(n_rows, n_cells, self._shared, allocate)

    def _fill(self, page: Page, source: Page, is_pinned: bool, routed_by: Indexes | None) -> Page:
        copies = [(getattr(page, name), getattr(source, name)) for name in FOR_ROUTING]
        if routed_by is not None:
            places = np.unique(self.shelf.form.place[routed_by])
            runs = np.split(places := places[places >= 0], np.flatnonzero(np.diff(places) > 1) + 1)
            spans = [slice(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]
            copies[:1] = [(page.columns[span], source.columns[span]) for span in spans]
        for array, values in copies:
            if values.size > 0:
                (self._copier.write_pinned if is_pinned else self._copier.write)(array, values)
                self.bytes_copied += values.nbytes
        self.backend.wait_for(self._copier.mark())
        if routed_by is None:
            words, n_words = words_of(page)
            self.backend.each(to_planes, n_words, len(page.wide), page.columns, words)
        return page

    def pages(self, routed_by: Indexes | None = None) -> Iterator[Page]:
        yield from self._pages
        sources = self.shelf.pages(FOR_ROUTING if routed_by is None else (), self._rest)
        for index, source in zip(self._rest, sources, strict=True):
            slot, self._turn = self._turn % RING, self._turn + 1
            self._copier.wait_for(self._released[slot])
            page = self._buffer(slot, *self.shelf.sizes[index])
            try:
                yield self._fill(page, source, self.shelf.is_pinned(index), routed_by)
            finally:
                self._released[slot] = self.backend.mark()


def open_feed(
    shelf: Shelf, backend: Backend, reserve: int = 0, sample: float = 1, *, lasting: bool = True
) -> Feed:
    """`reserve` is the memory that will be needed besides, and `sample` the share of rows that each
    round grows from. For a single pass, a feed is not `lasting`."""
    budget, n_pages, n_bytes = shelf.budget, len(shelf.sizes), shelf.n_bytes
    if shelf.place not in ("cpu", DISK) or shelf.place == backend.device:
        return Feed(shelf, backend)
    gpu = cast("CudaBackend", backend)
    if backend.device != "cpu" and lasting and budget.keeps(n_bytes, backend, -reserve):
        return GpuFeed(shelf, gpu, n_pages, pins=False)
    room = budget.usable(backend, -reserve) // 2
    holds_sample = sample < 1 and sample * n_bytes <= room
    if backend.device == "cpu":
        feed = Feed(shelf, backend)
    else:
        room -= RING * n_bytes // n_pages + int(holds_sample * sample * n_bytes)
        share = min(max(room, 0) / max(n_bytes, 1), 1 - budget.host_ratio) * lasting
        feed = GpuFeed(shelf, gpu, int(share * n_pages), pins=lasting)
    feed.holds_sample = holds_sample
    return feed
