"""Grows one round's trees from gradients: the same steps on any backend, pages and ranks."""

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.base import Backend
from tallyboost.boosting.harvest import N_FIELDS, trees_in
from tallyboost.boosting.layout import Layout
from tallyboost.boosting.runner import Runner
from tallyboost.boosting.schedules import Jobs, Planner, fixed_schedule, root_jobs
from tallyboost.collective import Communicator
from tallyboost.formulas.bundles import (
    SLOT,
    Bins,
    ColumnSample,
    Growth,
    Level,
    Nodes,
    Page,
    Round,
    Rules,
    Work,
)
from tallyboost.formulas.categories import mark_set, search_categories
from tallyboost.formulas.nodes import copy_value, make_root, open_job, settle
from tallyboost.formulas.primitives import Array
from tallyboost.formulas.sampling import draw_features, draw_for_tree


class Ground(NamedTuple):
    """What a grower works on; it outlives a grower whose trees outgrow their tables."""

    backend: Backend
    communicator: Communicator
    bins: Bins
    rules: Rules
    columns: ColumnSample
    round: Round


class Stock(NamedTuple):
    """The rows that a round's trees grow from."""

    pages: Callable[[], Iterable[Page]]  # makes a pass
    works: list[Work]
    is_lasting: bool  # every pass gives the same arrays, round after round


def empty_nodes(size: int, backend: Backend) -> Nodes:
    return Nodes(
        sums=backend.empty((size, 2), np.int64),
        left_sums=backend.empty((size, 2), np.int64),
        bounds=backend.empty((size, 2), np.float32),
        route=backend.zeros(4 * size, np.int32),
        job=backend.zeros(size, np.int32),
        depth=backend.empty(size, np.int32),
        parent=backend.empty(size, np.int32),
        key=backend.empty(size, np.uint64),
    )


def tree_draws_for(sample: ColumnSample, n_trees: int, backend: Backend) -> Array:
    n_features = len(sample.weights) if sample.by_tree < len(sample.weights) else 0
    return backend.scratch("tree draws", (n_trees, n_features), np.int64)


class Grower(Runner):
    def __init__(self, ground: Ground, layout: Layout) -> None:
        super().__init__(ground.backend, ground.communicator)
        self.ground, self.layout, backend = ground, layout, ground.backend
        size = layout.n_trees * layout.width * layout.capacity
        self.buffer = backend.zeros((N_FIELDS + layout.set_words, size), np.int32)
        nodes = empty_nodes(size, backend)
        pool = backend.scratch(
            "pool", (layout.n_slots * layout.width, 2 * len(ground.bins.cuts) + 2), np.int64
        )
        trees = trees_in(self.buffer, layout.capacity)
        self.growth = Growth(ground.bins, pool, trees, nodes, ground.rules, ground.round)
        self._tables = trees, nodes, ground.rules, ground.round
        self._tree_draws = tree_draws_for(ground.columns, layout.n_trees, backend)
        self._levels: dict[Hashable, tuple[Level, Level, Jobs]] = {}
        if layout.schedule == "planned":
            self._planner = Planner(layout.n_trees, layout.capacity, layout.n_slots, layout.limits)
            self._stand_in = backend.empty(size, np.int32)

    def grow(self, stock: Stock) -> None:
        """Leaves the trees in `growth`. With a fixed layout, this can be recorded whole."""
        for trees in self.layout.batches():
            self._grow_trees(stock, trees)
        if self.layout.speculates:
            backend, stand_in, value = self.ground.backend, self._stand_in, self.growth.trees.value
            roots = np.arange(self.layout.width, dtype=np.int32)[:, None] * self.layout.capacity
            backend.write(stand_in, self._planner.stand_ins() + roots)
            self.repeat("prune", lambda: backend.each(copy_value, 1, len(value), value, stand_in))

    def _grow_trees(self, stock: Stock, trees: range) -> None:
        if self.layout.schedule == "planned":
            return self._grow_by_plan(stock, trees)
        passes = [root_jobs(trees), *fixed_schedule(trees, self.layout.limits.max_depth)]
        for depth, jobs in enumerate(passes):
            self._run_pass(stock, *self._level((trees, depth), trees, jobs), roots=depth == 0)

    def _grow_by_plan(self, stock: Stock, trees: range) -> None:
        backend, roots = self.ground.backend, True
        jobs: Jobs | None = root_jobs(trees)
        self._planner.begin(trees)
        while jobs is not None:
            key = trees, len(jobs), roots, jobs[:, SLOT].max() >= 0
            level, fan, slots = self._level(key, trees, jobs)
            backend.write(level.jobs, jobs)
            if fan is not level:
                backend.write(fan.jobs, self._fan_of(jobs))
            steps = functools.partial(self._run_pass, stock, level, fan, slots, roots=roots)
            self.repeat(key, steps, stock.is_lasting)
            jobs, roots = self._planner.next_jobs(backend.to_host(self.buffer[:2])), False

    def _run_pass(
        self, stock: Stock, level: Level, fan: Level, slots: Jobs, *, roots: bool
    ) -> None:
        ground, growth, backend = self.ground, self.growth, self.backend
        self._open(level, fan, roots=roots)
        if slots.max() < 0:
            return
        for index, (page, work) in enumerate(zip(stock.pages(), stock.works, strict=True)):
            backend.accumulate(page, work, level, fan, growth, roots=roots, first=index == 0)
        self.allreduce(growth.pool, slots)
        if roots:
            backend.each_team(make_root, len(slots), fan, growth.pool, growth.bins, *self._tables)
        if roots and level.tree_draws.shape[1] > 0:
            backend.each_team(draw_for_tree, len(level.jobs), level, ground.round, ground.columns)
        if level.draws.shape[1] > 0:
            arguments = level, growth.trees, growth.nodes, growth.round, ground.columns
            backend.each_team(draw_features, len(level.nodes), *arguments)
        self._search(level)

    def _fan_of(self, jobs: Jobs) -> Jobs:
        """The jobs with a histogram of their own for each value in a leaf."""
        return jobs

    def _open(self, level: Level, fan: Level, *, roots: bool) -> None:
        self.backend.each(open_job, 1, len(level.jobs), level, *self._tables)

    def _search(self, level: Level) -> None:
        backend, growth, n_items = self.backend, self.growth, len(level.nodes)
        backend.search(level, growth)
        if n_tasks := n_items * len(growth.rules.categorical):
            backend.each_team(search_categories, n_tasks, level, growth, self._sort_keys(level))
        self._settle(level)
        if self.layout.set_words > 0:
            backend.each_team(mark_set, n_items, level, growth)

    def _settle(self, level: Level) -> None:
        self.backend.each(settle, 1, len(level.nodes), level, self.growth.bins, *self._tables)

    def add_trees(self, page: Page, node_of: Array, margin: Array) -> None:
        self.backend.add_trees(page, self.growth, node_of, margin)

    def split_features(self, *, last_only: bool) -> NDArray[np.int32]:
        """Of the finished trees, or of their splits just above leaves, and perhaps a few more."""
        trees = trees_in(self.backend.to_host(self.buffer), self.layout.capacity)
        splits = np.flatnonzero((trees.gain > 0) & (trees.left > 0))
        lefts = splits - splits % trees.capacity + trees.left[splits]
        is_last = (trees.left[lefts] == 0) & (trees.left[lefts + 1] == 0)
        return trees.feature[splits[is_last] if last_only else splits]

    def _sort_keys(self, level: Level) -> Array:
        shape = len(level.nodes), self.layout.n_sort_keys
        return self.backend.scratch("sort keys", shape, np.int64)

    def _level(self, key: Hashable, trees: range, jobs: Jobs) -> tuple[Level, Level, Jobs]:
        """Also the host's list of the slots that it builds, which a replay reads afresh."""
        slots = self._fan_of(jobs)[:, SLOT]
        if key not in self._levels:
            backend, columns, n_items = self.backend, self.ground.columns, 2 * len(jobs)
            n_features = len(columns.weights) if jobs[:, SLOT].max() >= 0 else 0
            n_draws = n_features if columns.by_node < columns.by_tree or len(columns.groups) else 0
            level = fan = Level(
                jobs=backend.adopt(jobs.copy()),
                nodes=backend.scratch("searched nodes", (n_items,), np.int32),
                best=backend.scratch("best", (n_items,), np.int64),
                candidates=backend.scratch("candidates", (n_items, n_features, 3), np.int64),
                draws=backend.scratch("draws", (n_items, n_draws), np.int64),
                tree_draws=self._tree_draws,
                first_tree=trees.start,
                n_trees=len(trees),
            )
            if (width := self.layout.width) > 1:
                fan = level._replace(
                    jobs=backend.adopt(self._fan_of(jobs)),
                    nodes=backend.scratch("fanned nodes", (n_items * width,), np.int32),
                    n_trees=width,
                )
            self._levels[key] = level, fan, slots.copy()
        self._levels[key][2][...] = slots
        return self._levels[key]
