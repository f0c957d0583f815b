"""LambdaMART: pairs of rows of a query pull each other towards the order of their labels.

A pair's weight is the change in the metric if the two swapped ranks. That is the difference of
their gains times the difference of a *worth* that each has by its rank; for MAP, a row has one
worth for pairs that are now in the right order and another for those in the wrong one.

Top-k pairs are computed from both ends, so that each row adds up its own pulls in a fixed order
and no thread writes to another's row.
"""

from typing import Any, NamedTuple

from tallyboost.formulas.bundles import Rows
from tallyboost.formulas.curves import LN2, log_growth
from tallyboost.formulas.elementary import clip, exp, log
from tallyboost.formulas.primitives import (
    Array,
    Int,
    Real,
    at,
    compiled,
    f32,
    f64,
    fma,
    i32,
    i64,
)
from tallyboost.formulas.sorting import Order, before, bounds, place_at

BLOCK = 16  # rows that take their partners in step
SCORE, ODDS, GAIN, RIGHT, WRONG, PLUS, MINUS = range(7)
GRADIENT, HESSIAN, FORCE, COST_PLUS, COST_MINUS = range(5)
WIDEST_GAP = f32(36.8)  # where the slope of the sigmoid has fallen to 1e-16


class Duel(NamedTuple):
    order: Order
    traits: Array  # float32 [SCORE to WRONG, or to MINUS with position biases; slot]
    top: int  # a pair needs a row of a lower rank than this
    is_flat: bool  # every pair of unequal labels weighs the same
    damps_gaps: bool


class Blocks(NamedTuple):
    """The work on top-k pairs. A long query's top rows have a block for each span of partners."""

    table: Array  # int32 [block, 4]: the first slot, the start and stop of partners, the query
    firsts: Array  # int64 [query]: where its first row's sums are
    sums: Array  # float32 [GRADIENT to FORCE, or to COST_MINUS; block * BLOCK]


@compiled
def write_traits(
    _: Int, slot: Int, duel: Duel, scores: Array, gain: Array, trust: Array, slot_of: Array
) -> None:
    """`trust` holds the reciprocals of the two biases of each position in a query's input."""
    _, start, _ = bounds(duel.order, slot)
    place, traits = place_at(duel.order, slot), duel.traits
    score, best = scores[at(place)], scores[at(place_at(duel.order, start))]
    traits[SCORE, at(slot)], traits[GAIN, at(slot)] = score, gain[at(place)]
    traits[ODDS, at(slot)] = exp(score - best)
    if traits.shape[0] > PLUS:
        for side in range(2):
            is_early = place - start < trust.shape[1]
            traits[PLUS + side, at(slot)] = trust[side, place - start] if is_early else f32(0)
    if len(slot_of) > 0:
        slot_of[at(place)] = i32(slot)


@compiled
def write_map_worths(_: Int, slot: Int, duel: Duel, running: Array) -> None:
    _, start, _ = bounds(duel.order, slot)
    hits = running[0, at(slot)] - before(running, 0, start)
    reciprocals, rank = running[1, at(slot)] - before(running, 1, start), f64(slot - start + 1)
    duel.traits[RIGHT, at(slot)] = f32(hits / rank - reciprocals)
    duel.traits[WRONG, at(slot)] = f32((hits + 1.0) / rank - reciprocals)


@compiled
def traits_at(traits: Array, slot: Int) -> Any:
    plus = minus = f32(0)
    if traits.shape[0] > PLUS:
        plus, minus = traits[PLUS, at(slot)], traits[MINUS, at(slot)]
    return (
        traits[SCORE, at(slot)], traits[ODDS, at(slot)], traits[GAIN, at(slot)],
        traits[RIGHT, at(slot)], traits[WRONG, at(slot)], plus, minus,
    )  # fmt: skip


@compiled
def manner_of(duel: Duel, start: Int, stop: Int) -> tuple[Real, Real, Int]:
    """A query's slope and floor for damping by gap, and whether all pairs need the long way."""
    spread = duel.traits[SCORE, at(start)] - duel.traits[SCORE, at(stop - 1)]
    damps = duel.damps_gaps != 0 and spread != f32(0)
    return f32(1) if damps else f32(0), f32(0.01) if damps else f32(1), spread > WIDEST_GAP


@compiled
def is_tracked(traits: Any) -> Int:
    """Whether a row's position has a bias, so that pairs with it need the long way."""
    return traits[PLUS] + traits[MINUS] > f32(0)


@compiled
def pull(
    own: Any, other: Any, is_above: Int, is_flat: Int, slope: Real, floor: Real, is_long: Int
) -> tuple[Int, Real, Real, Real]:
    """Whether `own` has the better label, the gradient's size, the hessian over it, and the loss.

    The short way takes the sigmoid from the rows' own exponentials, and knows no position bias.
    """
    wins, gap = own[GAIN] > other[GAIN], own[SCORE] - other[SCORE]
    worth = own[RIGHT] - other[RIGHT] if wins == is_above else own[WRONG] - other[WRONG]
    change = abs((own[GAIN] - other[GAIN]) * worth)
    change = (f32(0) if own[GAIN] == other[GAIN] else f32(1)) if is_flat else change
    mine, theirs = own[ODDS], other[ODDS]
    if is_long:
        mine, theirs = exp(clip(gap, -WIDEST_GAP, WIDEST_GAP)), f32(1)
    total, damping = mine + theirs, fma(abs(gap), slope, floor)
    inverse = f32(1) / (total * damping)
    share, lower, higher = inverse * damping, theirs if wins else mine, mine if wins else theirs
    force, cost = change * (lower * inverse), f32(0)
    if is_long:
        trust = own[PLUS] * other[MINUS] if wins else own[MINUS] * other[PLUS]
        force *= trust if trust > f32(0) else f32(1)
        cost = -log(lower * share) * (change * (total * inverse))
    return wins, force, f32(2) * (higher * share), cost


@compiled
def add_pull(
    sums: Any, own: Any, other: Any, rank: Int, other_rank: Int, top: Int, is_flat: Int,
    slope: Real, floor: Real, is_long: Int,
) -> Any:  # fmt: skip
    """Only top rows' FORCE is read, so a pair with one of them counts there for both its ends."""
    wins, force, bend, cost = pull(own, other, rank < other_rank, is_flat, slope, floor, is_long)
    counts = f32(1) if (rank < top) | (other_rank < top) else f32(0)
    return (
        fma(force, -counts if wins else counts, sums[GRADIENT]),
        fma(force * counts, bend, sums[HESSIAN]),
        fma(force, f32(1) if other_rank < top else f32(2), sums[FORCE]),
        fma(cost * counts, other[MINUS] if wins else f32(0), sums[COST_PLUS]),
        fma(cost * counts, f32(0) if wins else other[PLUS], sums[COST_MINUS]),
    )


@compiled
def pull_row(_: Int, index: Int, duel: Duel, blocks: Blocks) -> None:
    """One row of a block, with each of its partners in turn."""
    block = index // BLOCK
    slot, query = blocks.table[block, 0] + index % BLOCK, blocks.table[block, 3]
    start, stop = duel.order.starts[query], duel.order.starts[query + 1]
    if slot >= stop:
        return
    slope, floor, is_wide = manner_of(duel, start, stop)
    own, top, is_flat = traits_at(duel.traits, slot), i32(duel.top), duel.is_flat != 0
    g = h = force = plus = minus = f32(0)
    for partner in range(i64(blocks.table[block, 1]), i64(blocks.table[block, 2])):
        other = traits_at(duel.traits, partner)
        g, h, force, plus, minus = add_pull(
            (g, h, force, plus, minus), own, other, i32(slot - start), i32(partner - start), top,
            is_flat, slope, floor, is_wide or is_tracked(other),
        )  # fmt: skip
    sums = blocks.sums
    sums[GRADIENT, index], sums[HESSIAN, index], sums[FORCE, index] = g, h, force
    if sums.shape[0] > COST_PLUS:
        sums[COST_PLUS, index], sums[COST_MINUS, index] = plus, minus


@compiled
def fold_spans(channel: Int, index: Int, folds: Array, sums: Array) -> None:
    """`folds` lists a block, and the start and stop of the other blocks of its rows."""
    fold, lane = index // BLOCK, index % BLOCK
    own = i64(folds[fold, 0]) * BLOCK + lane
    total = f64(sums[channel, own])
    for block in range(i64(folds[fold, 1]), i64(folds[fold, 2])):
        total += f64(sums[at(channel), at(block * BLOCK + lane)])
    sums[channel, own] = f32(total)


@compiled
def write_damping(
    _: Int, query: Int, duel: Duel, blocks: Blocks, scales: Array, weights: Array, factors: Array
) -> None:
    """Scales a query by log2(1 + its total force) over that total."""
    first, total = blocks.firsts[query], 0.0
    for rank in range(min(duel.top, duel.order.starts[query + 1] - duel.order.starts[query])):
        total += f64(blocks.sums[FORCE, at(first + rank)])
    total = f64(f32(total * scales[query]))
    damping = log_growth(1.0, total) / (LN2 * total) if total > 0.0 else 1.0
    factors[query] = weights[query] * damping


@compiled
def write_top_pair(
    _: Int, slot: Int, order: Order, blocks: Blocks, factors: Array, costs: Array, pairs: Array
) -> None:
    query, start, _ = bounds(order, slot)
    index, place = blocks.firsts[at(query)] + slot - start, place_at(order, slot)
    for part in range(2):
        value = f64(blocks.sums[part, at(index)]) * factors[at(query)]
        pairs[0, at(2 * place + part)] = f32(value)
    if 2 * (place - start) < costs.shape[0]:
        for side in range(2):
            costs[2 * (place - start) + side, query] = blocks.sums[COST_PLUS + side, index]


@compiled
def query_cost(position: Int, query: Int, rows: Rows, options: Array) -> Real:
    """A term over a table whose labels are the costs and whose weights are the queries' scales."""
    return rows.label[at(position), at(query)] * rows.weight[at(query)]
