"""How each feature is stored in a table's pages, all of which have one form."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.base import Backend, divide_up
from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.formulas.binning import WORD
from tallyboost.formulas.bundles import Bins, Page
from tallyboost.formulas.primitives import Array, Int, at

PLANE = 32
NARROW, WIDE, SPARSE = range(3)
SHARED = "place", "features", "spans"  # the same arrays serve every page
Allocate = Callable[[str, tuple[int, ...], Any], Array]
"""Takes a field's name, shape and type, as `Backend.scratch` does."""


def afresh(backend: Backend) -> Allocate:
    return lambda _, shape, dtype: backend.empty(shape, dtype)


def _list_holders(task: Int, _: Int, page: Page, sparse_of_cell: Array, cursors: Array) -> None:
    """Lists a run of rows from the task's own cursors on. Without room, only advances them."""
    own, n_rows = cursors[task], len(page.starts) - 1
    for row in range(task * n_rows // len(cursors), (task + 1) * n_rows // len(cursors)):
        for entry in range(page.starts[row], page.starts[row + 1]):
            cell = page.cells[at(entry)]
            sparse = sparse_of_cell[at(cell)]
            cursor = own[at(sparse)]
            own[at(sparse)] = cursor + 1
            if len(page.holders) > 0:
                page.holders[at(cursor)] = row
                page.held[at(cursor)] = min(cell - page.spans[at(sparse), 0], 255)


class Form:
    """`kinds` has NARROW, WIDE or SPARSE for each feature. The arrays are those of `Page`."""

    def __init__(self, bins: Bins, kinds: NDArray[np.int64]) -> None:
        self._n_cells, self.features = len(bins.cuts), np.argsort(kinds, kind="stable").astype("i4")
        self.n_narrow, self.n_wide, _ = np.bincount(kinds, minlength=3).tolist()
        self.place = np.empty_like(self.features)
        sparse = self.features[self.n_narrow + self.n_wide :]
        self.place[self.features] = np.append(
            np.arange(self.n_narrow), ~np.arange(len(kinds) - self.n_narrow)
        )
        self.spans = np.stack([bins.offsets[sparse], np.diff(bins.offsets)[sparse] - 1], axis=1)
        self._width = next((width for width in (WORD, 2 * WORD) if self.n_narrow <= width), PLANE)
        self._n_planes = divide_up(self.n_narrow, self._width)

    def count_bytes(self, n_rows: int, n_cells: int, *, holders: bool) -> int:
        """Of so many rows, with so many values of sparse features."""
        row = self._n_planes * self._width + self.n_narrow + 4 * self.n_wide + 8 * (n_cells > 0)
        return n_rows * row + n_cells * (9 if holders else 4)

    def shared_on(self, adopt: Callable[[Array], Array]) -> dict[str, Array]:
        return {name: adopt(getattr(self, name)) for name in SHARED}

    def empty_page(
        self, n_rows: int, n_cells: int, shared: dict[str, Array], allocate: Allocate
    ) -> Page:
        """Without holders."""
        fields = {
            "planes": ((self._n_planes, n_rows, self._width), np.uint8),
            "columns": ((self.n_narrow, n_rows), np.uint8),
            "wide": ((n_rows, self.n_wide), np.int32),
            "starts": ((n_rows + 1 if len(self.spans) else 0,), np.int64),
            "cells": ((n_cells,), np.int32),
            "holders": ((0,), np.int32),
            "held": ((0,), np.uint8),
            "holder_starts": ((0,), np.int64),
        }
        return Page(**{name: allocate(name, *own) for name, own in fields.items()}, **shared)

    def with_holders(self, page: Page, host: CpuBackend) -> Page:
        """For a page on the host that has none."""
        if len(self.spans) == 0:
            return page
        lengths = np.diff(self.spans[1:, 0], prepend=0, append=self._n_cells)
        sparse_of_cell = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
        n_tasks = min(host.n_threads, len(page.cells) // (16 * len(self.spans) + 4096) + 1)
        counts = np.zeros((n_tasks, len(self.spans)), np.int64)
        host.launch(_list_holders, n_tasks, page, sparse_of_cell, counts)
        starts = np.append(0, counts.sum(axis=0).cumsum())
        page = page._replace(
            holders=np.empty_like(page.cells),
            held=np.empty(len(page.cells), np.uint8),
            holder_starts=starts,
        )
        cursors = starts[:-1] + counts.cumsum(axis=0) - counts
        host.launch(_list_holders, n_tasks, page, sparse_of_cell, cursors)
        return page


def words_of(page: Page) -> tuple[Array, int]:
    """Its planes as uint64, and how many of those a row has."""
    words = page.planes.view(np.uint64)
    return words, words.shape[0] * words.shape[2]
