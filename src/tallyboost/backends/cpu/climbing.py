"""Making a `Ladder`, and predicting with one, a row at a time.

A tile of rows is first copied to where each slot has its value and that value negated. The steps
then need not know how the table lay, what stood for missing, or whether it was sparse.
"""

import functools
from typing import Any

import numpy as np

from tallyboost.backends.base import Formula, divide_up
from tallyboost.backends.cpu.loader import bind
from tallyboost.backends.kernels import Kernel
from tallyboost.formulas.binning import stored_value
from tallyboost.formulas.bundles import ALL_TARGETS, Batch, Walk
from tallyboost.formulas.ladder import (
    AHEAD_SHIFT,
    FLIGHT,
    HAS_SET,
    MOST_AHEAD,
    MOST_SLOTS,
    NEGATED,
    SLOT_SHIFT,
    Ladder,
    add_flight,
    child_by_limit,
    child_by_rung,
    climber,
    leaves_at,
)
from tallyboost.formulas.primitives import (
    Array,
    Int,
    Real,
    at,
    bits_float,
    compiled,
    f32,
    float_bits,
    i64,
    load_four,
    prefetch,
)

NAN_BITS, MINUS_ZERO, LOWEST = 0x7FC00000, -(2**31), f32(-np.inf)
FLIGHTS_ALONE = 8
LEAF = NAN_BITS - (1 << AHEAD_SHIFT)


@compiled
def _test_of(flags: Int, word: Int) -> Int:
    """A rung's limit and flags, from the last two words of a node in a `Walk`."""
    threshold = bits_float(word) if bits_float(word) > LOWEST else LOWEST  # which NaN acts as
    if flags & 2:
        return word + HAS_SET + (1 - (flags & 1)) * NEGATED
    if flags & 1:
        return float_bits(threshold) & 0xFFFFFFFF
    bits = i64(float_bits(f32(0) - threshold))  # -x <= -t is -x < the float after -t
    return ((bits + 1 if bits >= 0 else bits - 1) & 0xFFFFFFFF) + NEGATED


def _lay_out(_: Int, __: Int, walk: Walk, ladder: Ladder, farthest: Array) -> None:
    """Level by level. Until a node's turn comes, its rung holds its number in the `Walk`."""
    for root in walk.roots:
        ladder.rungs[root], place, stop = root, i64(root), root + 1
        while place < stop:
            node = ladder.rungs[at(place)]
            left, right, flags, word = load_four(walk.nodes, node)
            ladder.rungs[at(place)], ladder.leaves[at(place)] = LEAF, word
            if left != node:
                slot, ahead = i64(ladder.slots[at(flags >> 2)]), stop - place
                rung = _test_of(flags, word) + (slot << SLOT_SHIFT) + (ahead << AHEAD_SHIFT)
                ladder.rungs[at(place)], farthest[0] = rung, max(farthest[0], ahead)
                ladder.rungs[at(stop + (flags & 1))] = left
                ladder.rungs[at(stop + 1 - (flags & 1))], stop = right, stop + 2
            place += 1


def make_ladder(walk: Walk) -> Ladder | None:
    """None for a forest with too many features, or too wide a tree, to fit the rungs."""
    n_nodes, n_spare = len(walk.nodes) // 4, -len(walk.roots) % FLIGHT
    is_used = np.bincount(walk.nodes[2::4] >> 2) > 0
    is_used |= 2 * is_used.sum() > len(is_used)  # a whole row is quicker to copy than most of one
    if is_used.sum() > MOST_SLOTS:
        return None
    roots, targets, depths = (
        np.append(array, np.full(n_spare, filler, np.int32))
        for array, filler in [(walk.roots, n_nodes), (walk.targets, 0), (walk.depths, 0)]
    )
    ladder = Ladder(
        np.full(n_nodes + 1, LEAF),
        np.full(n_nodes + 1, MINUS_ZERO, np.int32),
        roots,
        targets,
        depths.reshape(-1, FLIGHT).max(axis=1),
        np.flatnonzero(is_used).astype(np.int32),
        np.where(is_used, np.cumsum(is_used) - 1, -1).astype(np.int32),
        walk.sets,
        walk.vectors,
    )
    bind(_lay_out, walk, ladder, farthest := np.zeros(1, np.int64))()
    return ladder if farthest[0] < MOST_AHEAD else None


def row_size(ladder: Ladder) -> int:
    """In floats. An odd number of cache lines, so that rows do not evict each other."""
    return (divide_up(2 * len(ladder.used), 16) | 1) * 16


@compiled
def _put(row: Array, slot: Int, value: Real) -> None:
    row[at(2 * slot)], row[at(2 * slot + 1)] = value, -value


@compiled
def step_in_order(_: Ladder, row: Any, node: Int) -> Int:
    """Loading a rung's parts one by one is quicker than taking it apart."""
    (values, limits, halves), own = row, i64(node)
    child = child_by_limit(values[at(halves[at(4 * own + 2)])], limits[at(2 * own)])
    return own + halves[at(4 * own + 3)] + child


@compiled
def step_with_sets(ladder: Ladder, row: Any, node: Int) -> Int:
    rung = ladder.rungs[at(node)]
    value = row[0][at((rung >> 32) & (2 * MOST_SLOTS - 1))]
    return node + (rung >> AHEAD_SHIFT) + child_by_rung(ladder.sets, rung, value)


@compiled
def _is_a_run(ladder: Ladder, batch: Batch) -> Int:
    """Whether a row's slots are values that follow each other."""
    return batch.column_step == 1 and len(ladder.used) == len(ladder.slots)


@compiled
def _copy_dense(ladder: Ladder, batch: Batch, index: Int, row: Array) -> None:
    first = index * batch.row_step
    if _is_a_run(ladder, batch):
        for slot in range(len(ladder.used)):
            _put(row, slot, stored_value(batch, first + slot))
    else:
        for slot in range(len(ladder.used)):
            _put(row, slot, stored_value(batch, first + ladder.used[at(slot)] * batch.column_step))


@compiled
def _copy_sparse(ladder: Ladder, batch: Batch, index: Int, row: Array, undoes: Int) -> None:
    """Over a row that has the absent values, which `undoes` puts back."""
    for entry in range(batch.starts[at(index)], batch.starts[at(index + 1)]):
        feature = batch.indices[at(entry)]
        if feature < len(ladder.slots) and ladder.slots[at(feature)] >= 0:
            value = batch.absent[at(feature)] if undoes else stored_value(batch, entry)
            _put(row, ladder.slots[at(feature)], value)


@compiled
def _add_leaves(ladder: Ladder, flight: Int, leaves: Any, margin: Array, row: Int) -> None:
    if len(margin) == 1 and len(ladder.vectors) == 0:
        margin[0, at(row)] = add_flight(margin[0, at(row)], leaves)
        return
    for own in range(FLIGHT):
        target = ladder.targets[at(FLIGHT * flight + own)]
        if target != ALL_TARGETS:
            margin[at(target), at(row)] += leaves[own]
        for each in range(len(margin) if target == ALL_TARGETS else 0):
            margin[at(each), at(row)] += ladder.vectors[at(float_bits(leaves[own])), at(each)]


@functools.cache
def predict(step: Formula) -> Kernel:
    climb = climber(step)

    @compiled
    def climb_alone(ladder: Ladder, row: Any, nodes: Array, margin: Array, place: Int) -> None:
        """With no other row to overlap its loads, many more trees go down in step."""
        for first in range(0, len(ladder.depths), FLIGHTS_ALONE):
            depths = ladder.depths[first : first + FLIGHTS_ALONE]
            roots = ladder.roots[FLIGHT * first :]
            deepest = 0
            for depth in depths:
                deepest = max(deepest, depth)
            for own in range(FLIGHT * len(depths)):
                nodes[at(own)] = roots[at(own)]
            for _ in range(deepest):
                for own in range(FLIGHT * len(depths)):
                    nodes[at(own)] = step(ladder, row, nodes[at(own)])
            for own in range(len(depths)):
                leaves = leaves_at(ladder, load_four(nodes, 2 * own), load_four(nodes, 2 * own + 1))
                _add_leaves(ladder, first + own, leaves, margin, place)

    def kernel(
        task: Int, worker: Int, n_tasks: Int, ladder: Ladder, batch: Batch, margin: Array,
        room: Array, places: Array,
    ) -> None:  # fmt: skip
        """`room` is float32 [worker, row of a tile, `row_size`]."""
        rows, is_sparse = room[worker], len(batch.starts) > 0
        limits, halves = ladder.rungs.view(np.float32), ladder.rungs.view(np.int16)
        # While a tile climbs, each flight fetches its share of every row of the next.
        share = (len(ladder.slots) // (16 * len(ladder.depths)) + 1) * 16 * _is_a_run(ladder, batch)
        for index in range(len(rows) if is_sparse else 0):
            for slot in range(len(ladder.used)):
                _put(rows[index], slot, batch.absent[at(ladder.used[at(slot)])])
        stop = (task + 1) * batch.n_rows // n_tasks
        for start in range(task * batch.n_rows // n_tasks, stop, len(rows)):
            n_rows, first = min(len(rows), stop - start), batch.start + start
            for index in range(n_rows):
                if is_sparse:
                    _copy_sparse(ladder, batch, start + index, rows[at(index)], 0)
                else:
                    _copy_dense(ladder, batch, start + index, rows[at(index)])
            if n_rows == 1:
                climb_alone(ladder, (rows[0], limits, halves), places[worker], margin, first)
            for flight in range(len(ladder.depths) if n_rows > 1 else 0):
                coming = (start + n_rows) * batch.row_step + flight * share
                for index in range(n_rows):
                    for ahead in range(0, min(share, len(ladder.slots) - flight * share), 16):
                        prefetch(batch.values, coming + index * batch.row_step + ahead)
                    leaves = climb(ladder, (rows[at(index)], limits, halves), flight)
                    _add_leaves(ladder, flight, leaves, margin, first + index)
            for index in range(n_rows if is_sparse else 0):
                _copy_sparse(ladder, batch, start + index, rows[at(index)], 1)

    return kernel
