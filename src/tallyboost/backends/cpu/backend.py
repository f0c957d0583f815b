"""The CPU backend: sizes the tasks of each step and hands them to a team of threads."""

from collections.abc import Callable, MutableSequence
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tallyboost.backends.base import (
    PER_ROW,
    Backend,
    Formula,
    Layouts,
    Shape,
    count_bytes,
    divide_up,
    expected_rows,
)
from tallyboost.backends.cpu import histogram, listing, loops, predicting, search
from tallyboost.backends.cpu.loader import Call, bind
from tallyboost.backends.cpu.memory import free_host_bytes
from tallyboost.backends.cpu.team import Replay, alone, borrow_team, count_threads
from tallyboost.backends.kernels import Kernel, address_of
from tallyboost.formulas.binning import WORD
from tallyboost.formulas.bundles import (
    MAX_JOBS,
    Batch,
    Growth,
    Level,
    Page,
    Round,
    Rows,
    Walk,
    Work,
)
from tallyboost.formulas.fixed_point import EXPONENTS, LIMBS
from tallyboost.formulas.primitives import Array

MIN_TILE, MAX_TILE = 1024, 32768  # rows
BAND = 512  # rows; with 100 classes, their margins and predictions fit the second-level cache
TASKS_PER_THREAD = 4
MIN_PIECE = 1536  # rows; fewer cost less than merging a spare histogram does
MIN_RUN = 512  # cells that one search task is worth
MAX_SPARE = 16 << 20  # bytes


def _tape_of(launches: list[tuple[Call, int]]) -> NDArray[np.int64]:
    steps = [(call.code, call.words, n_tasks) for call, n_tasks in launches]
    return np.array(steps, np.int64).reshape(-1, 3)


class CpuBackend(Backend):
    device = "cpu"

    def __init__(self, n_threads: int = 0) -> None:
        super().__init__()
        self.n_threads = count_threads(n_threads)
        self.n_teams = 2 * TASKS_PER_THREAD * self.n_threads

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        """Starts on a cache line, so that no row of a plane and no cell straddles two."""
        size = count_bytes(shape, dtype)
        raw = np.empty(size + 64, np.uint8)
        start = -address_of(raw) % 64
        return raw[start : start + size].view(dtype).reshape(shape)

    def clear(self, array: Array) -> None:
        array.fill(0)

    def write(self, array: Array, source: Array) -> None:
        if array.nbytes < 1 << 20:
            array[...] = source.reshape(array.shape)
        else:
            target, source = array.reshape(-1).view(np.uint8), source.reshape(-1).view(np.uint8)
            self.launch(loops.copy_bytes, divide_up(target.size, 1 << 18), 1 << 18, target, source)

    def adopt(self, array: Array) -> Array:
        return array if isinstance(array, np.ndarray) else array.get()

    def to_host(self, array: Array) -> NDArray[Any]:
        return array

    def synchronize(self) -> None:
        """Every step has finished by the time its call returns."""

    def free_bytes(self) -> int:
        return free_host_bytes()

    def pool_bytes(self) -> tuple[int, int]:
        return 16 << 20, 512 << 20

    def launch(self, kernel: Kernel, n_tasks: int, *arguments: Any) -> None:
        """Calls `kernel(task, worker, *arguments)` for each task."""
        if n_tasks == 0:
            return
        call = bind(kernel, *arguments, seen=self._seen)
        if self._recording is not None:
            self._recording.append((call, n_tasks))
        elif n_tasks == 1:
            call()
        else:
            with borrow_team(self.n_threads) as team:
                team.run(np.array([(call.code, call.words, n_tasks)]))

    def _replayer(self, launches: list[tuple[Call, int]]) -> Callable[[], None]:
        return Replay(_tape_of(launches), launches, self.n_threads).__call__

    def _words_of(self, launch: tuple[Call, int]) -> MutableSequence[int]:
        return cast(MutableSequence[int], launch[0].owned[0])

    def hand_over(self, array: Array) -> Array:
        return array.copy()

    def _tiles(self, n_outer: int, n_rows: int) -> tuple[int, int]:
        """The number of tasks for a grid, and the rows in each."""
        wanted = divide_up(TASKS_PER_THREAD * self.n_threads, max(n_outer, 1))
        tile = min(max(divide_up(n_rows, 64 * wanted) * 64, MIN_TILE), MAX_TILE)
        return n_outer * divide_up(n_rows, tile), tile

    def private(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """Scratch for each worker, with the last axis rounded up to keep cache lines apart."""
        return self.scratch(
            name, (self.n_threads, *shape[:-1], divide_up(shape[-1], 32) * 32), dtype
        )

    def each(self, formula: Formula, n_outer: int, n_rows: int, *arguments: Any) -> None:
        n_tasks, tile = self._tiles(n_outer, n_rows)
        self.launch(loops.each(formula), n_tasks, n_outer, n_rows, tile, arguments)

    def each_band(self, formula: Formula, n_rows: int, *arguments: Any) -> None:
        self.each(formula, divide_up(n_rows, BAND), 1, BAND, *arguments)

    def each_team(self, formula: Formula, n_items: int, *arguments: Any) -> None:
        self.launch(loops.each_team(formula), n_items, arguments)

    def add_terms(self, term: Formula, rows: Rows, options: Array, limbs: Array) -> None:
        n_tasks, tile = self._tiles(len(limbs), rows.label.shape[1])
        terms = self.private("terms", (tile,), np.float32)
        partial = self.private("limbs", (LIMBS,), np.int64)
        self.launch(loops.add_terms(term), n_tasks, tile, rows, options, limbs, terms, partial)

    def differentiate(
        self, loss: Formula, rows: Rows, pairs: Array, options: Array, kept: Array, round_: Round
    ) -> None:
        n_tasks, tile = self._tiles(*rows.margin.shape)
        counters = self.private("exponents", (2 * EXPONENTS * loops.COUNTERS,), np.int32)
        self.launch(
            loops.differentiate(loss), n_tasks, tile, rows, pairs, options, kept, round_, counters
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
        n_rows, n_jobs = work.node_of.shape[1], len(level.jobs)
        n_tasks, tile = self._tiles(level.n_trees, n_rows)
        lists = listing.Lists(
            self.scratch(PER_ROW, (level.n_trees * n_rows + listing.SLACK * n_tasks,), np.int32),
            self.scratch("spans", (divide_up(n_rows, tile), n_jobs, 2), np.int64),
            tile,
            all_rows=roots and len(work.kept) == 0,
            width=growth.rules.width,
        )
        if not lists.all_rows:
            picks = self.private("picks", (tile,), np.int64)
            counters = self.private("counters", (MAX_JOBS + 1,), np.int64)
            self.launch(
                listing.route_and_list, n_tasks, page, work, level, growth, not roots, lists, picks,
                counters, self.private("rests", (growth.trees.capacity,), np.int32),
            )  # fmt: skip
        self._add_listed(page, work, fan, growth, lists, expected_rows(fan, n_rows, roots), first)

    def _add_listed(
        self, page: Page, work: Work, level: Level, growth: Growth, lists: listing.Lists,
        n_expected: int, first: bool,
    ) -> None:  # fmt: skip
        n_rows, n_jobs = work.node_of.shape[1], len(level.jobs)
        # Whole planes gather each row once. With few rows to go round, strips of one word give the
        # threads more to share than pieces would, and leave less to merge.
        n_tasks = TASKS_PER_THREAD * self.n_threads if self.n_threads > 1 else 1
        most_pieces = max(n_expected // MIN_PIECE, 1)
        few = max(most_pieces // 4, n_jobs) * max(len(page.planes), 1) < n_tasks // 2
        strip = WORD if few else page.planes.shape[2]
        # A spare of a very large histogram would cost more than the rows do, so threads then
        # share the sparse features instead of the rows.
        is_large = growth.pool[0].nbytes > MAX_SPARE
        n_sparse = (self.n_threads if is_large else 1) if growth.rules.sparse else 0
        n_wide = divide_up(page.wide.shape[1], histogram.WIDE_UNIT)
        n_wide -= n_wide == 1 and len(page.columns) > 0  # a few share the last narrow unit's gather
        units = histogram.Units(strip, divide_up(len(page.columns), strip), n_wide, n_sparse)
        n_units = sum(units[1:])
        n_pieces = 1 if is_large else min(divide_up(n_tasks, n_units), most_pieces)
        pieces = histogram.Pieces(
            self.scratch("pieces", (n_jobs + n_pieces - 1, 4), np.int64),
            self.scratch("spares", (n_pieces - 1, growth.pool.shape[1]), np.int64),
        )
        buffers = histogram.Buffers(
            self.private("chunk rows", (histogram.CHUNK + histogram.AHEAD,), np.int32),
            self.private("chunk words", (4, histogram.CHUNK + 8), np.uint64),
            self.private("chunk pairs", (2 * histogram.CHUNK,), np.int64),
        )
        planes = page.planes.reshape(-1).view(np.uint64)
        sizes = self.scratch("sizes", (n_jobs,), np.int64)
        self.launch(histogram.cut_pieces, 1, level, lists, n_rows, pieces, sizes)
        self.launch(
            histogram.accumulate, len(pieces.table) * n_units, page, planes, units,
            work, level, growth.bins, growth.round, growth.pool, lists, pieces, buffers, first,
        )  # fmt: skip
        if n_pieces > 1:
            self.launch(histogram.merge, self.n_threads, self.n_threads, level, growth.pool, pieces)

    def search(self, level: Level, growth: Growth) -> None:
        n_cells, n_features = len(growth.bins.cuts), len(growth.bins.offsets) - 1
        wanted = divide_up(self.n_teams, len(level.jobs))
        # A run's cells should still be cached when the second node of the job reads them.
        n_runs = min(max(min(wanted, n_cells // MIN_RUN), divide_up(n_cells, 8192)), n_features)
        widest = int(np.diff(growth.bins.offsets).max())
        running = self.private("running sums", (2, widest), np.int64)
        gains = self.private("gains", (widest,), np.int32)
        self.launch(search.search, len(level.jobs) * n_runs, n_runs, level, growth, running, gains)

    def add_trees(self, page: Page, growth: Growth, node_of: Array, margin: Array) -> None:
        n_tasks, tile = self._tiles(*margin.shape)
        places = self.private("places", (tile,), np.int32)
        rests = self.private("rests", (growth.trees.capacity,), np.int32)
        self.launch(
            listing.add_trees,
            n_tasks,
            tile,
            page,
            growth,
            node_of,
            margin,
            places,
            self.private("small places", (tile,), np.uint8),
            rests,
        )

    def predict(self, walk: Walk, batch: Batch, margin: Array, layouts: Layouts = None) -> None:
        predicting.predict(self, walk, batch, margin, layouts)


class SoloBackend(CpuBackend):
    """One thread, for steps so brief that a replay is a single call."""

    def __init__(self) -> None:
        super().__init__(1)

    def _replayer(self, launches: list[tuple[Call, int]]) -> Callable[[], None]:
        return alone(_tape_of(launches), launches).__call__
