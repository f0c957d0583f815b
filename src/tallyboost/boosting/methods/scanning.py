"""The CPU kernels of the exact method, which grows one tree a level at a time.

An *entry* is an int64 with a value above its row, so that sorting entries sorts a column. One scan
of a sorted column serves all the level's nodes, each of which has a *slot* for its running sums.
"""

from typing import NamedTuple

from tallyboost.formulas.binning import value_at
from tallyboost.formulas.bundles import TREE, Batch, Level, Nodes, Round, Rules, Trees
from tallyboost.formulas.elementary import clip, flip
from tallyboost.formulas.fixed_point import to_fixed
from tallyboost.formulas.gains import (
    direction_of,
    gain_unit,
    ranked,
    ranked_index,
    split_gain,
    terms_of,
)
from tallyboost.formulas.nodes import LARGEST, SMALLEST, make_children, plant_root
from tallyboost.formulas.primitives import (
    FLOAT_MAX,
    Array,
    Int,
    Real,
    at,
    bits_float,
    compiled,
    f32,
    f64,
    float_bits,
    i32,
    i64,
    prefetch,
)
from tallyboost.formulas.sampling import NOT_DRAWN

TARGET, FIRST, STOP = range(3)
RANK, THRESHOLD, MISSING_LEFT, LEFT_G, LEFT_H = range(5)
UPWARD, DOWNWARD = 1, 2  # scans that send missing values right, and left
AHEAD = 24  # entries between fetching a row and needing it
ROW_MASK = 2**31 - 1
MARGIN = f32(1e-6)


class Sorted(NamedTuple):
    starts: Array  # int64 [feature + 1]
    entries: Array  # int64, with AHEAD spare ones at each end
    scans: Array  # int64 [feature]: UPWARD, DOWNWARD or both


class Sapling(NamedTuple):
    """The tree being grown. A split's `bin` holds the bits of its threshold."""

    state: Array  # int64: its TARGET, and the level's FIRST node and STOP
    rows: Array  # int32 [row, 4]: gradient, hessian, and node, or -1 outside the sample
    trees: Trees
    nodes: Nodes
    rules: Rules
    round: Round


class Slots(NamedTuple):
    level: Level  # for drawing features; it has one item if all nodes draw alike
    terms: Array  # float64 [slot, 8]: `terms_of`, flat
    running: Array  # int64 [worker, slot, 4]: gradient, hessian, and the last entry's value
    best: Array  # int64 [worker, slot, 8]: from RANK to LEFT_H


@compiled
def pack(_: Int, index: Int, values: Array, rows: Array, entries: Array) -> None:
    entries[at(AHEAD + index)] = (i64(flip(float_bits(values[at(index)]))) << 32) + rows[at(index)]


@compiled
def seat_row(_: Int, row: Int, pairs: Array, start: Int, sapling: Sapling) -> None:
    target, scale = sapling.state[TARGET], sapling.round.scale
    gradient, hessian = pairs[target, 2 * row], pairs[target, 2 * row + 1]
    is_in = (hessian > f32(0)) | ((hessian == f32(0)) & (gradient != f32(0)))
    own = sapling.rows[at(start + row)]
    own[0], own[1] = to_fixed(gradient, hessian, scale[target, 0], scale[target, 1])
    own[2] = 0 if is_in else -1


def plant(_: Int, __: Int, sapling: Sapling) -> None:
    target, rows, rules, round_ = sapling.state[TARGET], sapling.rows, sapling.rules, sapling.round
    g = h = 0
    for row in range(len(rows)):
        is_in = i64(rows[at(row), 2] == 0)
        g, h = g + is_in * rows[at(row), 0], h + is_in * rows[at(row), 1]
    plant_root(0, target, g, h, sapling.trees, sapling.nodes, rules, round_)
    sapling.state[FIRST], sapling.state[STOP] = 0, 1


def open_level(_: Int, __: Int, sapling: Sapling, slots: Slots) -> None:
    target, first, stop = sapling.state[TARGET], sapling.state[FIRST], sapling.state[STOP]
    for item in range(len(slots.level.nodes)):
        slots.level.nodes[item] = first + item if first + item < stop else -1
        slots.level.jobs[item >> 1, TREE] = target
    for slot in range(stop - first):
        own = slots.terms[slot]
        terms = terms_of(first + slot, target, sapling.nodes, sapling.rules, sapling.round)
        own[0], own[1], own[2], own[3], (own[4], own[5], own[6], own[7]) = terms
        for worker in range(len(slots.best)):
            slots.best[worker, slot, RANK] = ranked(f32(0), 0)


@compiled
def _between(one: Int, other: Int) -> Real:
    """A threshold above the lower of two entries' values, and not above the higher."""
    low, high = bits_float(flip(i32(min(one, other)))), bits_float(flip(i32(max(one, other))))
    middle = f32((f64(low) + f64(high)) * 0.5)
    return middle if middle > low else high


@compiled
def _beyond(last: Int, downward: Int) -> Real:
    """XGBoost's threshold between a node's present values and its missing ones."""
    value = bits_float(flip(i32(last)))
    gap = abs(value) + MARGIN
    return value - gap if downward else min(value + gap, FLOAT_MAX)


@compiled
def _offer(
    sapling: Sapling, slots: Slots, worker: Int, slot: Int, feature: Int, downward: Int,
    direction: Int, value: Int, at_end: Int,
) -> None:  # fmt: skip
    """Tries the split between the rows scanned and the others; the first best one is kept."""
    own, t = slots.running[at(worker), at(slot)], slots.terms[at(slot)]
    g, h = (i64(t[0]) - own[0], i64(t[1]) - own[1]) if downward else (own[0], own[1])
    terms = t[0], t[1], t[2], t[3], (t[4], t[5], t[6], t[7])
    rank = ranked(split_gain(g, h, terms, sapling.rules, direction), feature)
    best = slots.best[at(worker), at(slot)]
    if rank > best[RANK]:
        threshold = _beyond(own[2], downward) if at_end else _between(own[2], value)
        best[RANK], best[THRESHOLD], best[MISSING_LEFT] = rank, float_bits(threshold), downward
        best[LEFT_G], best[LEFT_H] = g, h


@compiled
def _scan(
    feature: Int, worker: Int, table: Sorted, sapling: Sapling, slots: Slots, downward: Int
) -> None:
    first, n_slots = sapling.state[FIRST], sapling.state[STOP] - sapling.state[FIRST]
    rows, running, draws = sapling.rows, slots.running[worker], slots.level.draws
    start, stop = AHEAD + table.starts[feature], AHEAD + table.starts[feature + 1]
    place, step = (stop - 1, -1) if downward else (start, 1)
    direction, by_node = direction_of(sapling.rules, feature), len(draws) > 1
    for slot in range(n_slots):
        running[slot, 0] = running[slot, 1] = running[slot, 2] = 0
    for _ in range(stop - start):
        prefetch(rows, 4 * (table.entries[at(place + AHEAD * step)] & ROW_MASK))
        entry, place = table.entries[at(place)], place + step
        row, value = rows[at(entry & ROW_MASK)], entry >> 32
        slot = row[2] - first
        if slot >= 0 and not (by_node and draws[at(slot), at(feature)] == NOT_DRAWN):
            own = running[at(slot)]
            if value != own[2]:
                _offer(sapling, slots, worker, slot, feature, downward, direction, value, False)
            own[0], own[1], own[2] = own[0] + row[0], own[1] + row[1], value
    for slot in range(n_slots):
        if running[slot, 1] > 0:
            _offer(sapling, slots, worker, slot, feature, downward, direction, 0, True)


def search(feature: Int, worker: Int, table: Sorted, sapling: Sapling, slots: Slots) -> None:
    draws = slots.level.draws
    if draws.shape[1] == 0 or len(draws) > 1 or draws[0, feature] != NOT_DRAWN:
        if table.scans[feature] & UPWARD:
            _scan(feature, worker, table, sapling, slots, False)
        if table.scans[feature] & DOWNWARD:
            _scan(feature, worker, table, sapling, slots, True)


def split(_: Int, __: Int, sapling: Sapling, slots: Slots) -> None:
    """Makes the best split that any worker found for each node; the children are the next level."""
    target, first, stop = sapling.state[TARGET], sapling.state[FIRST], sapling.state[STOP]
    trees, child = sapling.trees, stop
    for node in range(first, stop):
        best = slots.best[0, node - first]
        for worker in range(1, len(slots.best)):
            if slots.best[worker, node - first, RANK] > best[RANK]:
                best = slots.best[worker, node - first]
        gain = f64(bits_float(i32(best[RANK] >> 32))) * gain_unit(sapling.round, target, 1)
        if gain > 0.0:
            trees.gain[node], trees.left[node] = clip(gain, SMALLEST, LARGEST), child
            trees.feature[node], trees.bin[node] = ranked_index(best[RANK]), best[THRESHOLD]
            trees.missing_left[node], sums = best[MISSING_LEFT], sapling.nodes.left_sums[node]
            sums[0], sums[1] = best[LEFT_G], best[LEFT_H]
            make_children(node, child, target, trees, sapling.nodes, sapling.rules, sapling.round)
            child += 2
    sapling.state[FIRST], sapling.state[STOP] = stop, child


@compiled
def route(_: Int, row: Int, batch: Batch, sapling: Sapling) -> None:
    own, trees = sapling.rows[at(batch.start + row)], sapling.trees
    if own[2] >= 0 and trees.left[at(own[2])] > 0:
        node = at(own[2])
        value = value_at(batch, row, trees.feature[node])
        is_missing_left = (value != value) & (trees.missing_left[node] != 0)
        own[2] = trees.left[node] + 1 - i32((value < bits_float(trees.bin[node])) | is_missing_left)
