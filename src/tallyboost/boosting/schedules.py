"""Which nodes each pass splits, and where their histograms go.

A *fixed* schedule lists every node of a full tree ahead of time, so the host never has to look at
the device and a whole round can be recorded. Trees that are too deep for that, or far from full,
get a *queued* schedule. Where neither would do (a limit on leaves, a level too large for the pool,
ranks or pages that must know each pass) the `Planner` chooses pass by pass.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.cpu.loader import bind
from tallyboost.boosting.ordering import Limits, Order, order_splits
from tallyboost.formulas.bundles import CHILD, MAX_JOBS, PARENT, SLOT, TREE
from tallyboost.formulas.primitives import Array, Int, compiled

Jobs = NDArray[np.int32]
MAX_FIXED_DEPTH = 12  # its last pass with histograms has MAX_JOBS jobs


class OutOfNodes(Exception):
    """A tree needs larger tables than it was given."""


class OutOfSlots(Exception):
    """A level of a queued schedule has more nodes than the pool has slots."""


def root_jobs(trees: range) -> Jobs:
    return np.array([(tree, -1, 0, slot) for slot, tree in enumerate(trees)], np.int32)


def fixed_schedule(trees: range, max_depth: int) -> Iterator[Jobs]:
    """The passes after the roots'. Node k has children 2 k + 1 and 2 k + 2."""
    for depth in range(max_depth):
        width = 1 << depth
        jobs = np.empty((len(trees) * width, 4), np.int32)
        jobs[:, TREE] = np.repeat(trees, width)
        jobs[:, PARENT] = np.tile(np.arange(width - 1, 2 * width - 1), len(trees))
        jobs[:, CHILD] = 2 * jobs[:, PARENT] + 1
        jobs[:, SLOT] = np.arange(len(jobs), 2 * len(jobs)) if depth + 1 < max_depth else -1
        yield jobs


def make_order(capacity: int, *workers: int) -> Order:
    """Room for every node of a table to be split into dead ends."""
    splits, sources = np.empty((*workers, capacity), np.int32), (*workers, 2 * capacity + 1)
    return Order(splits, np.empty(sources, np.int32), np.empty((*workers, capacity), np.int64))


class Plan(NamedTuple):
    """The host's picture of the growing trees. The first six are [tree, node]."""

    gain: Array
    slot: Array  # as the device reported it
    home: Array  # the slot that still holds the node's histogram, or -1
    left: Array
    depth: Array
    stand_in: Array  # the node, in flat numbering, whose value this one's rows get
    sizes: Array  # [tree, 2]: nodes made, and nodes whose search has been seen
    wanted: Array  # [node to split, 3]: tree, node, whether its children will be searched
    taken: Array  # [slot]
    jobs: Array
    state: Array  # first tree, stop tree, then the number of jobs (-1 if out of nodes)


@compiled
def _list_wanted(plan: Plan, limits: Limits, order: Order) -> Int:
    """Lists the leaves that could still be split in the finished tree, newest first."""
    n_wanted = 0
    for tree in range(plan.state[0], plan.state[1]):
        size, left = plan.sizes[tree, 0], plan.left[tree]
        for node in range(plan.sizes[tree, 1], size):
            plan.home[tree, node] = plan.slot[tree, node]
        plan.sizes[tree, 1] = size
        limited = limits.max_splits <= size
        count = order_splits(plan.gain[tree], left, limits, order) if limited else size
        for turn in range(count - 1, -1, -1):
            node = order.sources[order.splits[turn]] if limited else turn
            if left[node] == 0 and plan.gain[tree, node] > 0:
                last = (
                    plan.depth[tree, node] + 1 == limits.max_depth or turn + 1 == limits.max_splits
                )
                row = plan.wanted[n_wanted]
                row[0], row[1], row[2], n_wanted = tree, node, not last, n_wanted + 1
    return n_wanted


@compiled
def _take_slot(plan: Plan, cursor: Int, victim: Int) -> tuple[Int, Int, Int]:
    """A free slot, or else that of the node furthest down the list; and where to look next."""
    while cursor < len(plan.taken):
        cursor += 1
        if not plan.taken[cursor - 1]:
            return cursor - 1, cursor, victim
    while True:
        tree = plan.wanted[victim, 0]
        node = plan.wanted[victim, 1]
        searched = plan.wanted[victim, 2]
        slot, victim = plan.home[tree, node], victim - 1
        if searched and slot >= 0:
            plan.home[tree, node] = -1
            return slot, cursor, victim


@compiled
def _add_job(jobs: Array, index: Int, tree: Int, parent: Int, child: Int, slot: Int) -> Int:
    job = jobs[index]
    job[TREE], job[PARENT], job[CHILD], job[SLOT] = tree, parent, child, slot
    return index + 1


def _plan_pass(_: Int, __: Int, plan: Plan, limits: Limits, order: Order) -> None:
    n_wanted = _list_wanted(plan, limits, order)
    for slot in range(len(plan.taken)):
        plan.taken[slot] = 0
    for index in range(n_wanted):
        home = plan.home[plan.wanted[index, 0], plan.wanted[index, 1]]
        if plan.wanted[index, 2] and home >= 0:
            plan.taken[home] = 1
    n_jobs, n_held, cursor, victim = 0, 0, 0, n_wanted - 1
    for index in range(n_wanted):
        tree, node, searched = plan.wanted[index, 0], plan.wanted[index, 1], plan.wanted[index, 2]
        child, n_held = plan.sizes[tree, 0], n_held + 2 * searched
        if n_jobs + 3 > MAX_JOBS or n_held > len(plan.taken):
            break
        if child + 2 > plan.left.shape[1]:
            n_jobs = -1
            break
        plan.left[tree, node], plan.sizes[tree, 0] = child, child + 2
        for side in range(2):
            plan.left[tree, child + side] = 0
            plan.depth[tree, child + side] = plan.depth[tree, node] + 1
        slot, evicted = -1, plan.home[tree, node] < 0
        if searched and not evicted:
            slot, cursor, victim = _take_slot(plan, cursor, victim)
        n_jobs = _add_job(plan.jobs, n_jobs, tree, node, child, slot)
        for side in range(2 if searched and evicted else 0):  # nothing to subtract from
            slot, cursor, victim = _take_slot(plan, cursor, victim)
            n_jobs = _add_job(plan.jobs, n_jobs, tree, -1, child + side, slot)
    plan.state[2] = n_jobs
    for index in range(max(n_jobs, 0), MAX_JOBS):
        _add_job(plan.jobs, index, -1, -1, 0, -1)


def _find_stand_ins(_: Int, __: Int, plan: Plan, limits: Limits, order: Order) -> None:
    capacity = plan.left.shape[1]
    for tree in range(len(plan.left)):
        stand_in, root = plan.stand_in[tree], tree * capacity
        for node in range(capacity):
            stand_in[node] = -1 if node < plan.sizes[tree, 0] else root + node
        for number in range(2 * order_splits(plan.gain[tree], plan.left[tree], limits, order) + 1):
            stand_in[order.sources[number]] = root + order.sources[number]
        for node in range(plan.sizes[tree, 0]):  # parents come before their children
            child = plan.left[tree, node]
            if child > 0 and stand_in[child] < 0:
                stand_in[child] = stand_in[child + 1] = stand_in[node]


class Planner:
    """Splits, in each pass, every leaf that the finished tree might split, as the pool allows.

    Under a limit on leaves that is speculation: some splits are dropped in the end. It takes as
    many passes as the tree is deep, where strict best-first growth takes one for each leaf.
    """

    def __init__(self, n_trees: int, capacity: int, n_slots: int, limits: Limits) -> None:
        self._reported = np.empty((2, n_trees, capacity), np.int32)
        home, left, depth, stand_in = np.zeros((4, n_trees, capacity), np.int32)
        self._plan = Plan(
            self._reported[0].view(np.float32), self._reported[1], home, left, depth, stand_in,
            sizes=np.empty((n_trees, 2), np.int64),
            wanted=np.empty((n_trees * capacity, 3), np.int32),
            taken=np.empty(n_slots, np.uint8),
            jobs=np.empty((MAX_JOBS, 4), np.int32),
            state=np.empty(3, np.int64),
        )  # fmt: skip
        self._arguments = self._plan, limits, make_order(capacity)
        self._plan_pass = bind(_plan_pass, *self._arguments)
        self._find_stand_ins = bind(_find_stand_ins, *self._arguments)

    def begin(self, trees: range) -> None:
        self._plan.state[:2] = trees.start, trees.stop
        self._plan.sizes[trees.start : trees.stop] = 1, 0
        self._plan.left[trees.start : trees.stop, 0] = 0

    def next_jobs(self, gains_and_slots: NDArray[np.int32]) -> Jobs | None:
        """The next pass, padded with idle jobs to a power of two so that recordings recur."""
        self._reported.reshape(2, -1)[...] = gains_and_slots[:, : self._reported[0].size]
        self._plan_pass()
        n_jobs = int(self._plan.state[2])
        if n_jobs < 0:
            raise OutOfNodes
        return self._plan.jobs[: 1 << (n_jobs - 1).bit_length()] if n_jobs else None

    def stand_ins(self) -> NDArray[np.int32]:
        self._find_stand_ins()
        return self._plan.stand_in.reshape(-1)
