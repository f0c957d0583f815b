"""Prediction with a `Ladder`, for *groups* of 32 rows whose values wait in shared memory by slot.

A lane keeps to one row, so its reads never clash with another's. With many rows each warp has a
group, and all climb the same trees, which so stay in the first-level cache. With few rows, or wide
ones, a group's warps take a *seat* each and share out the flights, then add the leaves in order.
"""

import functools
from typing import TYPE_CHECKING, Any

from tallyboost.backends.base import Formula
from tallyboost.backends.kernels import Kernel
from tallyboost.formulas.binning import value_at
from tallyboost.formulas.bundles import ALL_TARGETS, Batch
from tallyboost.formulas.ladder import (
    AHEAD_SHIFT,
    FLIGHT,
    MOST_SLOTS,
    Ladder,
    add_flight,
    child_by_limit,
    child_by_rung,
    climber,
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
    i32,
    i64,
)

if TYPE_CHECKING:
    from numba_cuda_mlir import cuda

ROWS, WARPS = 32, 16
GROUPS = WARPS * FLIGHT * ROWS  # shared memory has the leaves, then each group's values and margins


def shared_bytes(ladder: Ladder, n_targets: int, n_groups: int) -> int:
    return 4 * (GROUPS + n_groups * ROWS * (len(ladder.used) + n_targets))


@compiled
def _read(row: Int, rung: Int) -> Real:
    value = cuda.shared.array(0, f32)[at(row + 16 * ((rung >> 32) & (2 * MOST_SLOTS - 2)))]
    return bits_float(float_bits(value) + (rung >> 32 << 31))  # flips the sign


@compiled
def step_in_order(ladder: Ladder, row: Int, node: Int) -> Int:
    rung = ladder.rungs[at(node)]
    return i32(node + (rung >> AHEAD_SHIFT) + child_by_limit(_read(row, rung), bits_float(rung)))


@compiled
def step_with_sets(ladder: Ladder, row: Int, node: Int) -> Int:
    rung = ladder.rungs[at(node)]
    return i32(node + (rung >> AHEAD_SHIFT) + child_by_rung(ladder.sets, rung, _read(row, rung)))


@compiled
def _set_down(leaves: Any, place: Int) -> None:
    shared = cuda.shared.array(0, f32)
    shared[at(place)], shared[at(place + ROWS)] = leaves[0], leaves[1]
    shared[at(place + 2 * ROWS)], shared[at(place + 3 * ROWS)] = leaves[2], leaves[3]
    shared[at(place + 4 * ROWS)], shared[at(place + 5 * ROWS)] = leaves[4], leaves[5]
    shared[at(place + 6 * ROWS)], shared[at(place + 7 * ROWS)] = leaves[6], leaves[7]


@compiled
def _add_leaves(
    ladder: Ladder, first: Int, leaves: Int, sums: Int, n_targets: Int, seat: Int, n_seats: Int
) -> None:
    """Of the trees from `first` on. Each seat has every so manyth target."""
    shared, count = cuda.shared.array(0, f32), min(FLIGHT * n_seats, ladder.roots.shape[0] - first)
    if n_targets == 1 and ladder.vectors.shape[0] == 0:
        if seat == 0:
            total = shared[at(sums)]
            for tree in range(count):
                total += shared[at(leaves + tree * ROWS)]
            shared[at(sums)] = total
    else:
        for tree in range(count):
            own, leaf = i64(ladder.targets[at(first + tree)]), shared[at(leaves + tree * ROWS)]
            if own == ALL_TARGETS:
                for target in range(seat, n_targets, n_seats):
                    part = ladder.vectors[at(float_bits(leaf)), at(target)]
                    shared[at(sums + target * ROWS)] += part
            elif own & (n_seats - 1) == seat:
                shared[at(sums + own * ROWS)] += leaf


@functools.cache
def predict(step: Formula) -> Kernel:
    climb = climber(step)

    def kernel(ladder: Ladder, batch: Batch, seat_bits: Int, margin: Array) -> None:
        shared, thread = cuda.shared.array(0, f32), i64(cuda.threadIdx.x)
        n_slots, n_targets, n_seats = ladder.used.shape[0], margin.shape[0], 1 << seat_bits
        lane, seat, group = thread & 31, (thread >> 5) & (n_seats - 1), thread >> 5 >> seat_bits
        start = (i64(cuda.blockIdx.x) * (WARPS >> seat_bits) + group) * ROWS
        values = GROUPS + group * ROWS * (n_slots + n_targets)
        sums, last = values + n_slots * ROWS + lane, batch.n_rows - 1
        for slot in range(8 * seat + (lane & 7), n_slots, 8 * n_seats):  # eight read a sector
            for turn in range(8):
                own = 4 * turn + (lane >> 3)
                value = value_at(batch, min(start + own, last), ladder.used[at(slot)])
                shared[at(values + slot * ROWS + own)] = value
        row = batch.start + min(start + lane, last)
        for target in range(seat, n_targets, n_seats):
            shared[at(sums + target * ROWS)] = margin[at(target), at(row)]
        cuda.syncthreads()
        is_alone = n_seats == 1 and n_targets == 1 and ladder.vectors.shape[0] == 0
        for first in range(0, ladder.depths.shape[0], n_seats):
            place = (group << seat_bits) * FLIGHT * ROWS + lane
            if first + seat < ladder.depths.shape[0]:
                leaves = climb(ladder, values + lane, first + seat)
                if is_alone:
                    shared[at(sums)] = add_flight(shared[at(sums)], leaves)
                else:
                    _set_down(leaves, place + seat * FLIGHT * ROWS)
            cuda.syncthreads()
            if not is_alone:
                _add_leaves(ladder, FLIGHT * first, place, sums, n_targets, seat, n_seats)
                cuda.syncthreads()
        for target in range(seat, n_targets if start + lane <= last else 0, n_seats):
            margin[at(target), at(row)] = shared[at(sums + target * ROWS)]

    return kernel
