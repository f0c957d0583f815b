"""A round's sampled rows, fetched from pages that are not resident into one page that is."""

import numpy as np
from numpy.typing import DTypeLike

from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.boosting.grower import Stock
from tallyboost.formulas.bundles import Work
from tallyboost.formulas.layouts import take_pair
from tallyboost.formulas.primitives import Array, Int, at
from tallyboost.pages import gathering
from tallyboost.pages.feed import Feed


def _list_kept(_: Int, __: Int, kept: Array, rows: Array) -> None:
    """Ends `rows` with their count. It has no branch for a random mask to mislead."""
    count = 0
    for row in range(len(kept)):
        rows[at(count)] = row
        count += kept[row]
    rows[-1] = count


class SampledPage:
    def __init__(self, feed: Feed, n_threads: int) -> None:
        self._feed, self._host = feed, CpuBackend(n_threads)
        self._shared = feed.shelf.form.shared_on(feed.backend.adopt)

    def fetch(self, works: list[Work]) -> Stock:
        feed, backend, form = self._feed, self._feed.backend, self._feed.shelf.form
        picks, count = [], 0
        for index, work in enumerate(works):
            listed = self._host.scratch("kept rows", (len(work.kept) + 2,), np.int32)
            self._host.launch(_list_kept, 1, backend.to_host(work.kept), listed)
            rows = listed[: listed[-1]].copy()
            picks.append(gathering.Pick(index, rows, count))
            count += len(rows)
        page = source = gathering.gather(feed.shelf, picks, self._host, self._host.scratch)
        if backend.device != "cpu":
            page = form.empty_page(count, len(source.cells), self._shared, self._allocate)
            for name in ("planes", "wide", "starts", "cells"):
                backend.write(getattr(page, name), getattr(source, name))
                feed.bytes_copied += getattr(source, name).nbytes
        gradient, node_of, kept = works[0]
        pairs = self._allocate("pairs", (len(gradient), 2 * count), np.float32)
        for pick, work in zip(picks, works, strict=True):
            rows = backend.stage("sampled rows", pick.rows)
            backend.each(take_pair, len(pairs), len(rows), rows, pick.first, work.gradient, pairs)
        node_of = self._allocate("nodes", (len(node_of), count), node_of.dtype)
        backend.clear(node_of)
        pages = [gathering.complete(page, form, backend)]
        return Stock(lambda: pages, [Work(pairs, node_of, kept[:0])], is_lasting=False)

    def _allocate(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return self._feed.backend.scratch(f"sampled {name}", shape, dtype)
