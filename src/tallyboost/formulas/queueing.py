"""A schedule that the device keeps itself: nodes wait in a queue for a pass to split them.

Threads take their turns in any order, so the numbers of nodes and slots vary from run to run. The
finished tree does not.
"""

from typing import NamedTuple

from tallyboost.formulas.bundles import (
    CHILD,
    PARENT,
    SLOT,
    TREE,
    Bins,
    Level,
    Nodes,
    Round,
    Rules,
    Trees,
)
from tallyboost.formulas.nodes import make_children, open_job, settle
from tallyboost.formulas.primitives import Array, Int, atomic_add, compiled, f32, i64

HEAD, TAIL, FREE, NO_NODES, NO_SLOTS, BY_DEPTH = range(6)
"""The fields of a queue's state. Two count faults, and the rest the nodes queued at each depth."""
STATE_SIZE = BY_DEPTH + 64


class Queue(NamedTuple):
    nodes: Array  # int32: those with a split whose children are to be searched, numbered flat
    free: Array  # int32: a stack of slots
    sizes: Array  # int64 [tree]
    state: Array  # int64
    max_depth: int


@compiled
def reset(_: Int, index: Int, queue: Queue, n_roots: Int) -> None:
    """The roots have the first slots."""
    if index < len(queue.free):
        queue.free[index] = len(queue.free) - 1 - index
    if index < len(queue.sizes):
        queue.sizes[index] = 1
    if index < STATE_SIZE:
        queue.state[index] = len(queue.free) - n_roots if index == FREE else 0


@compiled
def _take_children(queue: Queue, tree: Int, capacity: Int) -> Int:
    """The left one, or -1."""
    child = atomic_add(queue.sizes, tree, 2)
    if child + 2 > capacity:
        queue.state[NO_NODES] = 1
        return -1
    return child


@compiled
def deal(
    _: Int, job: Int, queue: Queue, level: Level, trees: Trees, nodes: Nodes, rules: Rules,
    round_: Round,
) -> None:  # fmt: skip
    """Gives a job the next node in the queue, if there is one, and opens it."""
    level.jobs[job, TREE] = -1
    place = atomic_add(queue.state, HEAD, 1)
    if place >= queue.state[TAIL]:
        atomic_add(queue.state, HEAD, -1)
    else:
        node, top = i64(queue.nodes[place]), atomic_add(queue.state, FREE, -1)
        tree = node // trees.capacity
        child = _take_children(queue, tree, trees.capacity)
        if top <= 0:
            queue.state[NO_SLOTS] = 1
        elif child >= 0:
            level.jobs[job, TREE], level.jobs[job, PARENT] = tree, node - tree * trees.capacity
            level.jobs[job, CHILD], level.jobs[job, SLOT] = child, queue.free[top - 1]
    open_job(0, job, level, trees, nodes, rules, round_)


@compiled
def settle_and_queue(
    _: Int, item: Int, queue: Queue, level: Level, bins: Bins, trees: Trees, nodes: Nodes,
    rules: Rules, round_: Round,
) -> None:  # fmt: skip
    """Queues a searched node, or frees its slot. A split into last leaves is made at once."""
    settle(0, item, level, bins, trees, nodes, rules, round_)
    tree, parent = i64(level.jobs[item >> 1, TREE]), i64(level.jobs[item >> 1, PARENT])
    if tree < 0 or (item & 1 and parent < 0) or queue.state[NO_SLOTS]:
        return
    root, node = tree * trees.capacity, i64(level.nodes[item])
    if node >= 0 and trees.gain[node] > f32(0):
        if nodes.depth[node] + 1 < queue.max_depth:
            queue.nodes[atomic_add(queue.state, TAIL, 1)] = node
            atomic_add(queue.state, min(BY_DEPTH + nodes.depth[node], STATE_SIZE - 1), 1)
            return
        child = _take_children(queue, tree, trees.capacity)
        if child >= 0:
            make_children(node, root + child, tree, trees, nodes, rules, round_)
            trees.left[node] = nodes.route[4 * node] = child
    slot = trees.slot[root + parent] if item & 1 else level.jobs[item >> 1, SLOT]
    queue.free[atomic_add(queue.state, FREE, 1)] = slot
