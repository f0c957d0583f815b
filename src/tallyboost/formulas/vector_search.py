"""Finds the best split of a node with a vector of targets, whose gains add up.

A feature's *entries* are its candidate splits: entry j sends left the first j bins, or the first j
categories of a partition's order, or all but category j of a one-hot split.
"""

from typing import Any

from tallyboost.formulas.bundles import IN_SET, Growth, Level
from tallyboost.formulas.categories import is_partitioned, key_for, weight_alone
from tallyboost.formulas.gains import (
    LAST,
    NOISE,
    children_of,
    direction_of,
    free_score,
    gain_unit,
    pack_split,
    pooled_score,
    ranked,
    ranked_index,
    terms_of,
    units_of,
)
from tallyboost.formulas.heap import pop, push
from tallyboost.formulas.primitives import (
    Array,
    Int,
    Real,
    at,
    atomic_max,
    bits_float,
    compiled,
    f32,
    f64,
    fma,
    i32,
    i64,
    team_lane,
    team_max,
    team_scan,
    team_size,
    team_sum,
    team_sync,
)
from tallyboost.formulas.sampling import is_drawn
from tallyboost.formulas.vectors import slot_of

ORDERED, ONE_HOT, PARTITION = range(3)
GAIN, COVER, N_TALLIES = 0, 2, 4
"""The rows of a team's tallies. GAIN and COVER each take two: missing-right, then missing-left."""


@compiled
def _order_categories(node: Int, first: Int, n_bins: Int, growth: Growth, order: Array) -> None:
    """Descending, by the projection of each category's weights on the node's."""
    for bin_ in range(team_lane(), n_bins, team_size()):
        score = 0.0
        for target in range(growth.rules.width):
            cells = growth.pool[slot_of(growth, node, target)]
            sums = growth.nodes.sums[target * growth.trees.capacity + node]
            units = units_of(growth.round, target)
            own = f64(weight_alone(cells[2 * (first + bin_)], cells[2 * (first + bin_) + 1]))
            unit = units[1] / units[0]
            score = fma(own * unit, f64(weight_alone(sums[0], sums[1])) * unit, score)
        order[bin_] = -1 - key_for(f32(score), bin_)
    team_sync()
    if team_lane() == 0:
        for size in range(n_bins):
            push(order, size, order[size])
        for size in range(n_bins, 0, -1):
            order[size - 1] = pop(order, size)
        for place in range(n_bins):
            order[place] = (-1 - order[place]) & LAST
    team_sync()


@compiled
def _list_lefts(cells: Array, span: Any, kind: Int, order: Array, lefts: Array) -> Any:
    """Writes one target's left sums for this member's entries. Returns the sums of all bins."""
    first, n_bins, low, high = span
    own_g = own_h = i64(0)
    for entry in range(low, min(high, n_bins) if team_size() > 1 or kind == ONE_HOT else low):
        cell = first + (order[at(entry)] if kind == PARTITION else entry)
        own_g, own_h = own_g + cells[at(2 * cell)], own_h + cells[at(2 * cell + 1)]
    all_g, all_h = team_sum(own_g), team_sum(own_h)
    start_g, start_h = team_scan(own_g) - own_g, team_scan(own_h) - own_h
    g, h, count = start_g, start_h, max(min(high, n_bins) - low, 0)
    for index in range(count if kind == ORDERED else 0):
        place, cell = at(index * team_size() + team_lane()), first + low + index
        lefts[0, place], lefts[1, place] = g, h
        g, h = g + cells[at(2 * cell)], h + cells[at(2 * cell + 1)]
    for index in range(0 if kind == ORDERED else count):
        place = at(index * team_size() + team_lane())
        cell = first + (order[at(low + index)] if kind == PARTITION else low + index)
        cell_g, cell_h = cells[at(2 * cell)], cells[at(2 * cell + 1)]
        lefts[0, place] = all_g - cell_g if kind == ONE_HOT else g
        lefts[1, place] = all_h - cell_h if kind == ONE_HOT else h
        g, h = g + cell_g, h + cell_h
    if low + count < high:  # the last entry has no bin of its own
        place = at(count * team_size() + team_lane())
        lefts[0, place], lefts[1, place] = g, h
    return team_sum(g - start_g), team_sum(h - start_h)


@compiled
def _tally_targets(
    node: Int,
    feature: Int,
    span: Any,
    kind: Int,
    growth: Growth,
    order: Array,
    lefts: Array,
    tallies: Array,
) -> tuple[Int, Real, Real]:
    """Returns how many directions missing values have, and the node's score and hessian."""
    rules, round_, count = growth.rules, growth.round, span[3] - span[2]
    common, direction = gain_unit(round_, 0, rules.width), direction_of(rules, feature)
    n_directions, score, cover = 2 if kind == PARTITION else 1, 0.0, 0.0
    for row in range(N_TALLIES):
        for index in range(count):
            tallies[row, at(index * team_size() + team_lane())] = 0.0
    for target in range(rules.width):
        own = target * growth.trees.capacity + node
        terms = terms_of(own, target, growth.nodes, rules, round_)
        worth, per_h = gain_unit(round_, target, 1) / common, 1.0 / units_of(round_, target)[1]
        cells = growth.pool[slot_of(growth, node, target)]
        present_g, present_h = _list_lefts(cells, span, kind, order, lefts)
        missing_g = growth.nodes.sums[own, 0] - present_g
        missing_h = growth.nodes.sums[own, 1] - present_h
        if n_directions == 1 and (missing_g | missing_h) != 0:  # until now both were alike
            n_directions = 2
            for index in range(count):
                place = at(index * team_size() + team_lane())
                tallies[GAIN + 1, place] = tallies[GAIN, place]
                tallies[COVER + 1, place] = tallies[COVER, place]
        for side in range(n_directions):
            extra_g, extra_h = side * missing_g, side * missing_h
            gains, covers = tallies[GAIN + side], tallies[COVER + side]
            for index in range(count):
                place = at(index * team_size() + team_lane())
                covers[place] += f64(lefts[1, place] + extra_h) * per_h
            for index in range(count if rules.bounded else 0):
                place = at(index * team_size() + team_lane())
                g, h = f64(lefts[0, place] + extra_g), f64(lefts[1, place] + extra_h)
                gains[place] += (pooled_score(g, h, terms, direction) - terms[2]) * worth
            for index in range(0 if rules.bounded else count):  # apart, so that it vectorises
                place = at(index * team_size() + team_lane())
                g, h = f64(lefts[0, place] + extra_g), f64(lefts[1, place] + extra_h)
                g, h, right_g, right_h = children_of(g, h, terms)
                gains[place] += (free_score(g, h, right_g, right_h, terms[4]) - terms[2]) * worth
        score, cover = score + abs(terms[2]) * worth, cover + terms[1] * per_h
    return n_directions, score, cover


@compiled
def _position(kind: Int, entry: Int, missing_left: Int, n_bins: Int, n_steps: Int) -> Int:
    """A split's place in the order that settles ties, or -1 if it is not on offer."""
    if kind == ONE_HOT:
        return 2 * entry + missing_left if entry < n_bins else -1
    if kind == ORDERED:
        return 2 * n_bins + 1 - entry if missing_left else entry
    size = n_bins - entry if missing_left else entry
    return size + (1 - missing_left) * n_bins if 0 < size <= n_steps else -1


@compiled
def _search_feature(
    item: Int, feature: Int, level: Level, growth: Growth, keys: Array, lefts: Array, tallies: Array
) -> None:
    node, rules, first = level.nodes[item], growth.rules, i64(growth.bins.offsets[feature])
    n_bins, kind, order = growth.bins.offsets[feature + 1] - first - 1, ORDERED, keys[item]
    if growth.bins.is_categorical[feature]:
        kind = PARTITION if is_partitioned(rules, n_bins) else ONE_HOT
    if kind == PARTITION:
        order = order[_first_key(feature, growth) :]
        _order_categories(node, first, n_bins, growth, order)
    share = (n_bins + team_size()) // team_size()
    low = min(team_lane() * share, n_bins + 1)
    span = first, n_bins, low, min(low + share, n_bins + 1)
    n_directions, score, cover = _tally_targets(
        node, feature, span, kind, growth, order, lefts, tallies
    )
    least, n_steps = rules.min_hessian * f64(rules.width), min(n_bins, rules.max_in_partition) - 1
    best = best_split = i64(0)
    top = f32(0)
    for side in range(n_directions):
        missing_left = 1 if kind == ONE_HOT and n_directions == 1 else side
        for entry in range(low, span[3]):
            place = at((entry - low) * team_size() + team_lane())
            gain, left = tallies[GAIN + side, place], tallies[COVER + side, place]
            if f32(gain) < top:
                continue
            lighter = min(left, cover - left)
            if (gain > score * NOISE) & (lighter >= least) & (lighter > 0.0):
                turn = 1 - missing_left if kind == ONE_HOT else missing_left
                position = _position(kind, entry, turn, n_bins, n_steps)
                rank = ranked(f32(gain), position)
                if position >= 0 and rank > best:
                    bin_ = entry if kind == ONE_HOT else entry - 1
                    best, best_split, top = rank, pack_split(bin_, missing_left), f32(gain)
    if best == team_max(best) and best >> 32 > 0:
        level.candidates[item, feature, 0] = best_split
        atomic_max(level.best, item, ranked(bits_float(best >> 32), feature))


@compiled
def _first_key(feature: Int, growth: Growth) -> Int:
    which = 0
    while growth.rules.categorical[which, 0] != feature:
        which += 1
    return i64(growth.rules.categorical[which, 1])


@compiled
def search_vectors(
    task: Int, level: Level, growth: Growth, keys: Array, lefts: Array, tallies: Array
) -> None:
    """A team takes one node and every so many features.

    `lefts` is int64 [task, gradient or hessian, entry], and `tallies` float64 [task, row, entry].
    """
    n_runs, offsets = tallies.shape[0] // len(level.nodes), growth.bins.offsets
    item = task // n_runs
    node = level.nodes[item]
    for feature in range(task % n_runs, len(offsets) - 1 if node >= 0 else 0, n_runs):
        for target in range(growth.rules.width if item & 1 else 0):
            cells = growth.pool[slot_of(growth, node, target)]
            built = growth.pool[slot_of(growth, level.nodes[item - 1], target)]
            start, stop = 2 * offsets[feature] + team_lane(), 2 * offsets[feature + 1]
            for turn in range((stop - start + team_size() - 1) // team_size()):
                cells[at(start + turn * team_size())] -= built[at(start + turn * team_size())]
        team_sync()
        if is_drawn(level, item, feature):
            _search_feature(item, feature, level, growth, keys, lefts[task], tallies[task])


@compiled
def mark_vector_set(_: Int, item: Int, level: Level, growth: Growth, keys: Array) -> None:
    """`mark_set`, from the order that the search left in `keys`."""
    node, trees = level.nodes[item], growth.trees
    if node < 0 or trees.gain[node] == f32(0) or trees.bin[node] != IN_SET:
        return
    feature = ranked_index(level.best[item])
    n_bins = growth.bins.offsets[feature + 1] - growth.bins.offsets[feature] - 1
    order = keys[item][_first_key(feature, growth) :]
    last_left = level.candidates[item, feature, 0] >> 1
    for word in range((n_bins >> 5) + 1):
        trees.sets[word, node] = 0
    for place in range(last_left + 1, n_bins + 1 - trees.missing_left[node]):
        code = order[place] if place < n_bins else place
        trees.sets[code >> 5, node] = i32(trees.sets[code >> 5, node] | (1 << (code & 31)))
