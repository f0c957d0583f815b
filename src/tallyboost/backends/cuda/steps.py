"""Sizes the grid of each GPU step. Needs no GPU, so that the tests can compile every kernel."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from tallyboost.backends.base import (
    PER_ROW,
    Backend,
    Formula,
    Layouts,
    divide_up,
    expected_rows,
    kept_in,
)
from tallyboost.backends.cpu.climbing import make_ladder
from tallyboost.backends.cuda import histogram, listing, loops, predicting, search
from tallyboost.backends.cuda.routing import routing_for
from tallyboost.backends.kernels import Kernel
from tallyboost.formulas.binning import WORD
from tallyboost.formulas.bundles import (
    MAX_JOBS,
    Batch,
    Bins,
    Growth,
    Level,
    Page,
    Round,
    Rows,
    Walk,
    Work,
)
from tallyboost.formulas.fixed_point import EXPONENTS
from tallyboost.formulas.ladder import Ladder
from tallyboost.formulas.primitives import Array
from tallyboost.formulas.routing import walk_values


class Grid(NamedTuple):
    blocks: tuple[int, ...]
    threads: int = loops.THREADS
    shared_bytes: int = 0
    resident: int = 4  # blocks that must fit on a multiprocessor, which caps the registers


class CudaSteps(Backend):
    shares_tallies = True

    def __init__(self, n_processors: int, shared_bytes: int) -> None:
        super().__init__()
        self.n_processors, self.shared_bytes = n_processors, shared_bytes
        self.n_teams = 32 * n_processors
        self._tallies: Array = None
        self._groups: dict[int, tuple[Array, Array]] = {}  # kept with the array that keys it

    @abstractmethod
    def launch(self, kernel: Kernel, grid: Grid, *arguments: Any) -> None: ...

    def _strided(self, n_outer: int, n_rows: int, tile: int, shared_bytes: int = 0) -> Grid:
        """Enough blocks to fill the device, for a kernel that loops over the rest."""
        tiles = min(divide_up(n_rows, tile), max(8 * self.n_processors // n_outer, 1))
        return Grid((n_outer * tiles,), shared_bytes=shared_bytes)

    def each(self, formula: Formula, n_outer: int, n_rows: int, *arguments: Any) -> None:
        grid = Grid((n_outer * divide_up(n_rows, loops.THREADS),))
        self.launch(loops.each(formula), grid, n_outer, n_rows, arguments)

    def each_team(self, formula: Formula, n_items: int, *arguments: Any) -> None:
        self.launch(loops.each_team(formula), Grid((n_items,), 32), arguments)

    def add_terms(self, term: Formula, rows: Rows, options: Array, limbs: Array) -> None:
        grid = self._strided(len(limbs), rows.label.shape[1], 4 * loops.THREADS)
        self.launch(loops.add_terms(term), grid, rows, options, limbs)

    def differentiate(
        self, loss: Formula, rows: Rows, pairs: Array, options: Array, kept: Array, round_: Round
    ) -> None:
        grid = self._strided(len(rows.margin), rows.margin.shape[1], loops.THREADS, 8 * EXPONENTS)
        self.launch(
            loops.differentiate(loss), grid._replace(resident=8), rows, pairs, options, kept, round_
        )

    def accumulate(
        self,
        page: Page,
        work: Work,
        level: Level,
        fan: Level,
        growth: Growth,
        *,
        roots: bool,
        first: bool,
    ) -> None:
        n_rows, n_trees = work.node_of.shape[1], level.n_trees
        if self._tallies is None or self._tallies.shape[1] <= len(fan.jobs):
            self._tallies = self.zeros((3, max(MAX_JOBS, len(fan.jobs)) + 1), np.int64)
        # Lighter children seldom hold more than half the rows. A vector's pairs are not listed.
        n_pairs = n_trees * n_rows // 2 if fan is level else 0
        n_jobs, nodes, capacity = len(level.jobs), growth.nodes, growth.trees.capacity
        by_rows = self._strided(n_trees, n_rows, listing.TILE, 4 * (n_jobs + 1))
        lists = listing.Lists(
            rows=self.scratch(PER_ROW, (n_trees * n_rows,), np.int32),
            pairs=self.scratch("listed pairs", (2 * n_pairs,), np.float32),
            reserved=self.scratch("reserved", (by_rows.blocks[0], n_jobs), np.int32),
            counts=self._tallies[0],
            starts=self._tallies[1],
            marks=self._tallies[2],
            all_rows=roots and len(work.kept) == 0,
            width=growth.rules.width,
        )
        if not lists.all_rows:
            self.launch(
                routing_for(page, growth.rules).route,
                by_rows,
                page,
                work,
                level,
                nodes,
                growth.trees,
                not roots,
                lists,
            )
        chunks = divide_up(growth.pool.shape[1] // 2, loops.THREADS * listing.CLEAR_CELLS)
        by_cells = Grid((chunks * len(fan.jobs) if first else 1,))
        self.launch(listing.prepare, by_cells, fan, growth.pool, lists, n_rows, chunks * first)
        if not lists.all_rows:
            by_rows = by_rows._replace(shared_bytes=4 * listing.fill_words(n_jobs))
            self.launch(listing.fill, by_rows, work, level, nodes, capacity, lists)

        shared = min(self.shared_bytes, histogram.STRIP_BYTES)
        blocks = (self.n_processors * histogram.BLOCKS,)
        grid = Grid(blocks, histogram.THREADS, shared, histogram.BLOCKS)
        rest = fan, growth.bins, growth.round, growth.pool, lists
        by_strip = len(page.columns) if shared == histogram.STRIP_BYTES else 0
        if by_strip > 0:
            few = (
                expected_rows(fan, n_rows, roots) * len(page.planes)
                < blocks[0] * histogram.FEW_ROWS
            )
            strip = WORD if few else page.planes.shape[2]
            halves, gradient = page.planes.reshape(-1).view(np.int32), work.gradient.reshape(-1)
            self.launch(histogram.add_strips, grid, page, halves, strip, gradient, *rest)
        if by_strip < len(page.columns) + page.wide.shape[1]:
            groups = self._group_features(page, growth.bins, by_strip, shared // 8)
            self.launch(histogram.add_groups, grid, page, groups, shared // 8, work, *rest)

        if growth.rules.sparse:
            grid = Grid((self.n_processors * 4,), histogram.THREADS, resident=3)
            shift = 5 if len(page.cells) > histogram.LONG_ROW * n_rows else 3
            self.launch(
                histogram.add_sparse, grid, page, work, fan, growth.round, growth.pool, lists, shift
            )

    def _group_features(self, page: Page, bins: Bins, start: int, room: int) -> Array:
        """Cuts the dense `page.features` from `start` into runs that fit in shared memory."""
        if id(page.features) not in self._groups:
            self._groups = dict(list(self._groups.items())[-8:])  # `approx` bins every round
            sizes = np.diff(self.to_host(bins.offsets))[self.to_host(page.features)]
            sizes = sizes[: len(sizes) - len(page.spans)]
            edges, used = [], room
            for member in range(start, len(sizes)):
                used += int(sizes[member])
                if used > room:
                    edges.append(member)
                    used = int(sizes[member])
            self._groups[id(page.features)] = (
                page.features,
                self.adopt(np.array([*edges, len(sizes)], np.int32)),
            )
        return self._groups[id(page.features)][1]

    def search(self, level: Level, growth: Growth) -> None:
        blocks = divide_up(2 * (len(growth.bins.offsets) - 1), search.WARPS), len(level.jobs)
        self.launch(search.search, Grid(blocks, 32 * search.WARPS, resident=5), level, growth)

    def add_trees(self, page: Page, growth: Growth, node_of: Array, margin: Array) -> None:
        grid = Grid((len(margin) * divide_up(margin.shape[1], listing.TILE),))
        self.launch(
            routing_for(page, growth.rules).add_trees,
            grid._replace(resident=3),
            page,
            growth.trees,
            growth.nodes,
            node_of,
            margin,
        )

    def _adopt_ladder(self, walk: Walk) -> Ladder | None:
        ladder = make_ladder(Walk(*map(self.to_host, walk)))
        return ladder and Ladder(*self.share(ladder))

    def predict(self, walk: Walk, batch: Batch, margin: Array, layouts: Layouts = None) -> None:
        name, n_targets = f"ladder on {self.device}", len(margin)
        ladder = None if layouts is None else kept_in(layouts, name, self._adopt_ladder, walk)
        if ladder is None or predicting.shared_bytes(ladder, n_targets, 1) > self.shared_bytes:
            return self.each(walk_values, n_targets, batch.n_rows, walk, batch, batch.start, margin)
        n_groups, wanted = predicting.WARPS, divide_up(batch.n_rows, predicting.ROWS)
        while n_groups > 1 and (
            predicting.shared_bytes(ladder, n_targets, n_groups) > self.shared_bytes // 2 - 1024
            or n_groups * self.n_processors > wanted
        ):
            n_groups //= 2
        size = predicting.shared_bytes(ladder, n_targets, n_groups)
        grid = Grid((divide_up(wanted, n_groups),), 32 * predicting.WARPS, size, resident=2)
        seat_bits = (predicting.WARPS // n_groups).bit_length() - 1
        step = predicting.step_with_sets if len(ladder.sets) else predicting.step_in_order
        self.launch(predicting.predict(step), grid, ladder, batch, seat_bits, margin)
