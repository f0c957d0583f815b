"""Sizes the grid of each GPU step. Needs no GPU, so that the tests can compile every kernel."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from tallyboost.backends.base import PER_ROW, Backend, Formula, Growth, divide_up
from tallyboost.backends.cuda import histogram, listing, loops, search
from tallyboost.backends.kernels import Kernel
from tallyboost.formulas.bundles import MAX_JOBS, Batch, Bins, Level, Page, Round, Rows, Walk, Work
from tallyboost.formulas.fixed_point import EXPONENTS
from tallyboost.formulas.primitives import Array


class Grid(NamedTuple):
    blocks: tuple[int, ...]
    threads: int = loops.THREADS
    shared_bytes: int = 0
    resident: int = 4  # blocks that must fit on a multiprocessor, which caps the registers


class CudaSteps(Backend):
    def __init__(self, n_processors: int, shared_bytes: int) -> None:
        super().__init__()
        self.n_processors, self.shared_bytes = n_processors, shared_bytes
        self._tallies: Array = None
        self._groups: dict[int, tuple[Page, Array]] = {}

    @abstractmethod
    def launch(self, kernel: Kernel, grid: Grid, *arguments: Any) -> None: ...

    def _strided(self, n_outer: int, n_rows: int, tile: int, shared_bytes: int = 0) -> Grid:
        """Enough blocks to fill the device, for a kernel that loops over the rest."""
        tiles = min(divide_up(n_rows, tile), divide_up(8 * self.n_processors, n_outer))
        return Grid((n_outer * tiles,), shared_bytes=shared_bytes)

    def each(self, formula: Formula, n_outer: int, n_rows: int, *arguments: Any) -> None:
        grid = Grid((n_outer * divide_up(n_rows, loops.THREADS),))
        self.launch(loops.each(formula), grid, n_outer, n_rows, arguments)

    def each_team(self, formula: Formula, n_items: int, *arguments: Any) -> None:
        self.launch(loops.each_team(formula), Grid((n_items,), 32), arguments)

    def add_terms(self, term: Formula, rows: Rows, options: Array, limbs: Array) -> None:
        grid = self._strided(len(limbs), rows.label.shape[1], 4 * loops.THREADS)
        self.launch(loops.add_terms(term), grid, rows, options, limbs)

    def differentiate(self, loss: Formula, rows: Rows, work: Work, round_: Round) -> None:
        grid = self._strided(len(rows.margin), rows.margin.shape[1], loops.THREADS, 8 * EXPONENTS)
        self.launch(loops.differentiate(loss), grid, rows, work, round_)

    def accumulate(
        self, page: Page, work: Work, level: Level, growth: Growth, *, roots: bool, first: bool
    ) -> None:
        n_rows, n_trees, sampled = work.node_of.shape[1], level.n_trees, growth.round.subsample < 1
        if self._tallies is None:
            self._tallies = self.zeros((4, MAX_JOBS + 1), np.int64)
        counts, starts, cursors, marks = (self._tallies[k] for k in range(4))
        listed = self.scratch(PER_ROW, (n_trees * n_rows,), np.int32)
        lists = listing.Lists(
            listed, counts, starts, cursors, marks, roots and not sampled, sampled
        )
        nodes, capacity = growth.nodes, growth.trees.capacity
        if not lists.all_rows:
            grid = self._strided(n_trees, n_rows, loops.THREADS * listing.ROWS, 4 * len(level.jobs))
            self.launch(listing.route, grid, page, work, level, nodes, capacity, not roots, lists)
        chunks = divide_up(len(growth.bins.cuts), loops.THREADS * listing.CLEAR_CELLS)
        grid = Grid((chunks, len(level.jobs)) if first else (1, 1))
        self.launch(listing.prepare, grid, level, growth.pool, lists, n_rows, first)
        if not lists.all_rows:
            tiles = divide_up(n_rows, loops.THREADS * listing.ROWS)
            grid = Grid((n_trees * tiles,), shared_bytes=4 * len(level.jobs))
            self.launch(listing.fill, grid, work, level, nodes, capacity, lists)

        shared = min(self.shared_bytes, histogram.PLANE_BYTES)
        blocks = (self.n_processors * histogram.BLOCKS,)
        grid = Grid(blocks, histogram.THREADS, shared, histogram.BLOCKS)
        rest = level, growth.bins, growth.round, growth.pool, lists
        by_plane = len(page.columns) if shared == histogram.PLANE_BYTES else 0
        if by_plane > 0:
            halves = page.planes.reshape(-1).view(np.int32)
            self.launch(histogram.add_planes, grid, page, halves, work.gradient.reshape(-1), *rest)
        if by_plane < len(page.features):
            groups = self._group_features(page, growth.bins, by_plane, shared // 8)
            self.launch(histogram.add_groups, grid, page, groups, shared // 8, work, *rest)

    def _group_features(self, page: Page, bins: Bins, start: int, room: int) -> Array:
        """Cuts `page.features[start:]` into runs whose cells fit in shared memory."""
        if id(page) not in self._groups:
            sizes = np.diff(self.to_host(bins.offsets))[self.to_host(page.features)]
            edges, used = [], room
            for member in range(start, len(sizes)):
                used += int(sizes[member])
                if used > room:
                    edges.append(member)
                    used = int(sizes[member])
            self._groups[id(page)] = page, self.adopt(np.array([*edges, len(sizes)], np.int32))
        return self._groups[id(page)][1]

    def search(self, level: Level, growth: Growth) -> None:
        blocks = divide_up(2 * (len(growth.bins.offsets) - 1), search.WARPS), len(level.jobs)
        self.launch(search.search, Grid(blocks, 32 * search.WARPS, resident=5), level, growth)

    def predict(self, walk: Walk, batch: Batch, margin: Array) -> None:
        self.each(loops.predict, len(margin), batch.n_rows, walk, batch, margin)
