"""The CPU's loops over ranking pairs.

For top-k pairs they are those of `pairs.pull_row` exchanged, so that a block's rows fill a vector.
"""

from tallyboost.formulas.bundles import Round
from tallyboost.formulas.pairs import (
    BLOCK,
    PLUS,
    Blocks,
    Duel,
    add_pull,
    is_tracked,
    manner_of,
    traits_at,
)
from tallyboost.formulas.primitives import Array, Int, Real, at, compiled, f32, i32
from tallyboost.formulas.random_pairs import Draws, pull_at_random
from tallyboost.formulas.sorting import bounds

SUMS = 7 * BLOCK  # a worker's lanes hold the rows' traits, and from here their sums
LANES = SUMS + 5 * BLOCK
RUN = 16  # blocks
TILE = 2048  # rows that draw pairs in one task


@compiled
def _pull_lanes(
    duel: Duel, lanes: Array, rank: Int, start: Int, first: Int, last: Int, slope: Real,
    floor: Real, is_long: Int,
) -> None:  # fmt: skip
    """With everything at fixed offsets in one array, the compiler sees that nothing overlaps."""
    top, is_flat = i32(duel.top), duel.is_flat != 0
    for partner in range(first, last):
        other, other_rank = traits_at(duel.traits, partner), i32(partner - start)
        for i in range(BLOCK):
            own = (
                lanes[i], lanes[i + BLOCK], lanes[i + 2 * BLOCK], lanes[i + 3 * BLOCK],
                lanes[i + 4 * BLOCK], lanes[i + 5 * BLOCK], lanes[i + 6 * BLOCK],
            )  # fmt: skip
            j = i + SUMS
            sums = (
                lanes[j], lanes[j + BLOCK], lanes[j + 2 * BLOCK], lanes[j + 3 * BLOCK],
                lanes[j + 4 * BLOCK],
            )  # fmt: skip
            lanes[j], lanes[j + BLOCK], lanes[j + 2 * BLOCK], plus, minus = add_pull(
                sums, own, other, i32(rank + i), other_rank, top, is_flat, slope, floor, is_long
            )
            if is_long:
                lanes[j + 3 * BLOCK], lanes[j + 4 * BLOCK] = plus, minus


@compiled
def _pull_block(block: Int, duel: Duel, blocks: Blocks, lanes: Array) -> None:
    slot, query = blocks.table[block, 0], blocks.table[block, 3]
    start, stop = duel.order.starts[query], duel.order.starts[query + 1]
    for index in range(LANES):
        lanes[index] = f32(0)
    for trait in range(len(duel.traits)):
        for i in range(BLOCK):
            lanes[at(trait * BLOCK + i)] = duel.traits[at(trait), at(min(slot + i, stop - 1))]
    slope, floor, is_wide = manner_of(duel, start, stop)
    rank, first, last = slot - start, blocks.table[block, 1], blocks.table[block, 2]
    run = 1 if len(duel.traits) > PLUS else last - first  # of partners that go the same way
    for partner in range(first, last, run):
        if is_wide or is_tracked(traits_at(duel.traits, partner)):
            _pull_lanes(duel, lanes, rank, start, partner, partner + run, slope, floor, True)
        else:
            _pull_lanes(duel, lanes, rank, start, partner, partner + run, slope, floor, False)
    for channel in range(len(blocks.sums)):
        sums = blocks.sums[channel]
        for i in range(BLOCK):
            sums[at(block * BLOCK + i)] = lanes[at(SUMS + channel * BLOCK + i)]


def pull_blocks(
    task: Int, worker: Int, n_tasks: Int, duel: Duel, blocks: Blocks, lanes: Array
) -> None:
    """Tasks take turns at short runs of blocks, since costly ones lie together."""
    for first in range(task * RUN, len(blocks.table), n_tasks * RUN):
        for block in range(first, min(first + RUN, len(blocks.table))):
            _pull_block(block, duel, blocks, lanes[worker])


def pull_tile(task: Int, _: Int, duel: Duel, draws: Draws, round_: Round) -> None:
    """Atomics are slow on many CPUs, so a query within one tile goes without."""
    first, last = task * TILE, min((task + 1) * TILE, len(draws.by_label))
    for index in range(first, last):
        _, start, stop = bounds(duel.order, index)
        pull_at_random(0, index, duel, draws, round_, first <= start and stop <= last)
