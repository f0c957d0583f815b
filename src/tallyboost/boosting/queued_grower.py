"""The grower's steps for deep trees whose levels fit the pool; see `formulas/queueing.py`.

A pass need not be as wide as its level: what it leaves waits for the next, and jobs to spare are
idle. So where a pass costs less than waiting for the device does, the host launches those that the
last trees would have needed, and only then looks.
"""

import functools

import numpy as np

from tallyboost.backends.base import divide_up
from tallyboost.boosting.grower import Ground, Grower, Stock
from tallyboost.boosting.layout import Layout
from tallyboost.boosting.schedules import OutOfNodes, OutOfSlots, root_jobs
from tallyboost.formulas import queueing
from tallyboost.formulas.bundles import MAX_JOBS, Level
from tallyboost.formulas.queueing import BY_DEPTH, HEAD, NO_NODES, NO_SLOTS, STATE_SIZE, TAIL, Queue

ROWS_PER_TEAM = 256  # with more, an idle pass costs more than a wait
LEAST_JOBS = 16  # each width is another recording


class QueuedGrower(Grower):
    def __init__(self, ground: Ground, layout: Layout) -> None:
        super().__init__(ground, layout)
        self._queue = Queue(
            nodes=self.backend.empty(layout.batch * layout.capacity, np.int32),
            free=self.backend.empty(layout.n_slots, np.int32),
            sizes=self.backend.empty(layout.n_trees, np.int64),
            state=self.backend.empty(STATE_SIZE, np.int64),
            max_depth=layout.limits.max_depth,
        )
        self._counts: dict[range, list[int]] = {}

    def _grow_trees(self, stock: Stock, trees: range) -> None:
        self.repeat((trees, 0), functools.partial(self._begin, stock, trees))
        for count in self._counts.get(trees, ()):
            self._split(stock, trees, count + count // 2)
        while True:
            state = self.backend.to_host(self._queue.state).tolist()
            if state[NO_SLOTS] or state[NO_NODES]:
                raise OutOfSlots if state[NO_SLOTS] else OutOfNodes
            if state[HEAD] == state[TAIL]:
                break
            self._split(stock, trees, state[TAIL] - state[HEAD])
        if stock.works[0].node_of.shape[1] * len(trees) <= ROWS_PER_TEAM * self.backend.n_teams:
            self._counts[trees] = [count for count in state[BY_DEPTH:] if count]

    def _begin(self, stock: Stock, trees: range) -> None:
        size = max(self.layout.n_slots, self.layout.n_trees, STATE_SIZE)
        self.backend.each(queueing.reset, 1, size, self._queue, len(trees))
        self._run_pass(stock, *self._level((trees, 0), trees, root_jobs(trees)), roots=True)

    def _split(self, stock: Stock, trees: range, n_nodes: int) -> None:
        width = min(max(1 << (n_nodes - 1).bit_length(), LEAST_JOBS), MAX_JOBS)

        def steps() -> None:
            level = self._level((trees, width), trees, np.zeros((width, 4), np.int32))
            self._run_pass(stock, *level, roots=False)

        for _ in range(divide_up(n_nodes, width)):
            self.repeat((trees, width), steps)

    def _open(self, level: Level, fan: Level, *, roots: bool) -> None:
        if roots:
            super()._open(level, fan, roots=roots)
        else:
            self.backend.each(queueing.deal, 1, len(level.jobs), self._queue, level, *self._tables)

    def _settle(self, level: Level) -> None:
        arguments = self._queue, level, self.growth.bins, *self._tables
        self.backend.each(queueing.settle_and_queue, 1, len(level.nodes), *arguments)
