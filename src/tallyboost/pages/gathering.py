"""Pages made of some rows of a shelf, whose codes are copied and never found again."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.base import Backend
from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.formulas import layouts
from tallyboost.formulas.bundles import Page
from tallyboost.pages.forms import Allocate, Form, words_of
from tallyboost.pages.shelf import Shelf

NOWHERE = np.empty(0, np.int32)


class Pick(NamedTuple):
    """Rows of one page, which go to `places`, or else one after another from `first`."""

    page: int
    rows: NDArray[np.int32]
    first: int
    places: NDArray[np.int32] = NOWHERE


def picks_for(shelf: Shelf, rows: NDArray[np.int64]) -> list[Pick]:
    """From row numbers in the whole table, in any order."""
    order = None if (rows[1:] >= rows[:-1]).all() else np.argsort(rows).astype(np.int32)
    starts = np.cumsum([0, *(size for size, _ in shelf.sizes)])
    rows = rows if order is None else rows[order]
    edges = rows.searchsorted(starts).tolist()
    return [
        Pick(
            page,
            (rows[a:b] - starts[page]).astype(np.int32),
            a,
            NOWHERE if order is None else order[a:b],
        )
        for page, (a, b) in enumerate(pairwise(edges))
        if a < b
    ]


def _sources(shelf: Shelf, picks: list[Pick], *soon: str) -> Iterator[tuple[Pick, Page]]:
    return zip(picks, shelf.pages(soon, [pick.page for pick in picks]), strict=True)


def gather(shelf: Shelf, picks: list[Pick], backend: Backend, allocate: Allocate) -> Page:
    """On the backend that can read the shelf. The page still lacks its columns; see `complete`."""
    n_rows, form = sum(len(pick.rows) for pick in picks), shelf.form
    starts = np.zeros(n_rows + 1 if len(form.spans) else 0, np.int64)
    for pick, source in _sources(shelf, picks, "starts") if len(starts) else ():
        places = pick.places if len(pick.places) else pick.first + np.arange(len(pick.rows))
        starts[places + 1] = np.diff(backend.to_host(source.starts))[pick.rows]
    np.cumsum(starts, out=starts)
    page = form.empty_page(n_rows, int(starts[-1:].sum()), form.shared_on(backend.adopt), allocate)
    backend.write(page.starts, starts)
    for pick, source in _sources(shelf, picks, "planes", "wide", "cells"):
        where = backend.adopt(pick.rows), pick.first, backend.adopt(pick.places)
        planes, count = (words_of(source)[0], words_of(page)[0]), len(pick.rows)
        backend.each(layouts.take_words, len(page.planes), count, *where, *planes)
        if form.n_wide > 0 or len(starts) > 0:
            backend.each(layouts.take_rest, 1, count, *where, source, page)
        backend.synchronize()
    return page


def complete(page: Page, form: Form, backend: Backend) -> Page:
    """Makes the other layouts of a gathered page."""
    words, n_words = words_of(page)
    backend.each(layouts.to_columns, n_words, len(page.wide), words, page.columns)
    return form.with_holders(page, backend) if isinstance(backend, CpuBackend) else page
