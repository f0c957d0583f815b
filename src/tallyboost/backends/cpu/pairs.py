"""`pairs.pull_row` with its loops exchanged, so that a block's rows fill one vector."""

from tallyboost.formulas.pairs import BLOCK, Blocks, Duel, add_pull, manner_of, traits_at
from tallyboost.formulas.primitives import Array, Int, Real, at, compiled, f32, i32

SUMS = 7 * BLOCK  # a worker's lanes hold the rows' traits, and from here their sums
LANES = SUMS + 5 * BLOCK
RUN = 16


@compiled
def _pull_block(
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


def pull_blocks(
    task: Int, worker: Int, n_tasks: Int, duel: Duel, blocks: Blocks, all_lanes: Array
) -> None:
    """Tasks take turns at short runs of blocks, since costly ones lie together."""
    lanes, table = all_lanes[worker], blocks.table
    for turn in range((len(table) // (RUN * n_tasks) + 1) * RUN):
        block = (turn // RUN * n_tasks + task) * RUN + turn % RUN
        if block >= len(table):
            break
        slot, first, last, query = (
            table[block, 0],
            table[block, 1],
            table[block, 2],
            table[block, 3],
        )
        start, stop = duel.order.starts[query], duel.order.starts[query + 1]
        for index in range(LANES):
            lanes[index] = f32(0)
        for trait in range(len(duel.traits)):
            for i in range(BLOCK):
                lanes[at(trait * BLOCK + i)] = duel.traits[at(trait), at(min(slot + i, stop - 1))]
        slope, floor, is_long = manner_of(duel, start, stop)
        if is_long:
            _pull_block(duel, lanes, slot - start, start, first, last, slope, floor, True)
        else:
            _pull_block(duel, lanes, slot - start, start, first, last, slope, floor, False)
        for channel in range(len(blocks.sums)):
            for i in range(BLOCK):
                blocks.sums[at(channel), at(block * BLOCK + i)] = lanes[
                    at(SUMS + channel * BLOCK + i)
                ]
