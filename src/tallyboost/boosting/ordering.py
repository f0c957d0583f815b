"""The order in which XGBoost would make a tree's splits, which also numbers its nodes."""

from typing import NamedTuple

from tallyboost.formulas.gains import ranked, ranked_index
from tallyboost.formulas.heap import pop, push
from tallyboost.formulas.primitives import Array, Int, compiled, f32


class Limits(NamedTuple):
    max_depth: int
    max_splits: int
    by_gain: bool


class Order(NamedTuple):
    """Split k gives its children the numbers 2 k + 1 and 2 k + 2."""

    splits: Array  # int32 [split]: the number of the node that it splits
    sources: Array  # int32 [number]: the node in the grower's tables, or -1 if not yet made
    heap: Array  # int64


@compiled
def order_splits(gain: Array, left: Array, limits: Limits, order: Order) -> Int:
    """Splits one node at a time, best or shallowest first, and returns how many it took.

    A node with a gain but no children yet counts as split into two dead ends. Learning its children
    can only push other nodes later, so a node left out now would be left out of the finished tree.
    """
    order.sources[0] = n_splits = n_seen = size = 0
    while n_splits < limits.max_splits:
        for number in range(n_seen, 2 * n_splits + 1):
            node = order.sources[number]
            if node >= 0 and gain[node] > 0:
                push(order.heap, size, ranked(gain[node] if limits.by_gain else f32(0), number))
                size += 1
        if size == 0:
            break
        number, n_seen = ranked_index(pop(order.heap, size)), 2 * n_splits + 1
        child = left[order.sources[number]]
        order.splits[n_splits] = number
        for side in range(2):
            order.sources[n_seen + side] = child + side if child > 0 else -1
        n_splits, size = n_splits + 1, size - 1
    return n_splits
