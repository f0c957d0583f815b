"""The grower's steps for a tree whose leaves are vectors; see `formulas/vectors.py`."""

import numpy as np

from tallyboost.backends.base import divide_up
from tallyboost.boosting.grower import Ground, Grower
from tallyboost.boosting.layout import Layout
from tallyboost.boosting.schedules import Jobs
from tallyboost.formulas import vector_search, vectors
from tallyboost.formulas.bundles import SLOT, TREE, Level, Page
from tallyboost.formulas.primitives import Array

MAX_TALLIES = 1 << 24  # for all teams, unless each node's one team needs more


class VectorGrower(Grower):
    def __init__(self, ground: Ground, layout: Layout) -> None:
        super().__init__(ground, layout)
        numbers = self.backend.adopt(np.arange(layout.capacity, dtype=np.float32))
        self._numbered = self.growth._replace(trees=self.growth.trees._replace(value=numbers))
        widest = int(np.diff(self.backend.to_host(ground.bins.offsets)).max())
        self._tally_shape = vector_search.N_TALLIES, divide_up(widest, 32) * 32

    def _fan_of(self, jobs: Jobs) -> Jobs:
        fan, targets = np.repeat(jobs, self.layout.width, axis=0), np.arange(self.layout.width)
        fan[:, TREE] = np.tile(targets, len(jobs))
        fan[:, SLOT] = np.where(fan[:, SLOT] < 0, -1, fan[:, SLOT] * len(targets) + fan[:, TREE])
        return fan

    def _open(self, level: Level, fan: Level, *, roots: bool) -> None:
        self.backend.each_team(vectors.open_vector_job, len(level.jobs), level, fan, self.growth)

    def _search(self, level: Level) -> None:
        backend, growth, n_items = self.backend, self.growth, len(level.nodes)
        n_teams = min(backend.n_teams, MAX_TALLIES // int(np.prod(self._tally_shape)))
        n_tasks = n_items * min(divide_up(max(n_teams, 1), n_items), len(growth.bins.offsets) - 1)
        tallies = backend.scratch("tallies", (n_tasks, *self._tally_shape), np.float64)
        lefts = backend.scratch("lefts", (n_tasks, 2, self._tally_shape[1]), np.int64)
        keys = self._sort_keys(level)
        backend.each_team(
            vector_search.search_vectors, n_tasks, level, growth, keys, lefts, tallies
        )
        self._settle(level)
        if self.layout.set_words > 0:
            backend.each(vector_search.mark_vector_set, 1, n_items, level, growth, keys)
        backend.each_team(vectors.share_split, n_items * self.layout.width, level, growth)

    def add_trees(self, page: Page, node_of: Array, margin: Array) -> None:
        """Finds the rows' leaves by adding a tree whose values are the nodes' numbers."""
        backend, value = self.backend, self.growth.trees.value
        leaves = backend.scratch("leaves", (1, margin.shape[1]), np.float32)
        backend.wipe(leaves)
        backend.add_trees(page, self._numbered, node_of, leaves)
        backend.each(vectors.add_vector, *margin.shape, leaves, value, self.layout.capacity, margin)
