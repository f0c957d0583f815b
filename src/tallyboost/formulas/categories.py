"""Splits on categorical features, whose bins are their categories. A team takes one feature.

A *one-hot* split sends one category right. A *partition* orders the categories by the weight each
would get alone, and sends right either the first few, with missing values going left, or all but
the last few, with missing values going right too.
"""

from typing import Any

from tallyboost.formulas.bundles import IN_SET, TREE, Growth, Level, Rules
from tallyboost.formulas.elementary import flip
from tallyboost.formulas.gains import (
    LAST,
    is_too_light,
    pack_split,
    present_sums,
    ranked,
    ranked_index,
    split_gain,
    terms_of,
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
    float_bits,
    i32,
    i64,
    team_lane,
    team_max,
    team_size,
)
from tallyboost.formulas.sampling import is_drawn

NO_KEY = -(2**63)


@compiled
def is_partitioned(rules: Rules, n_bins: Int) -> Int:
    return n_bins >= rules.max_to_one_hot


@compiled
def weight_alone(g: Int, h: Int) -> Real:
    return f32(f64(-g) / f64(h)) if h > 0 else f32(0)


@compiled
def key_for(weight: Real, bin_: Int) -> Int:
    """Sorts categories by weight, then by bin."""
    return (flip(i64(float_bits(weight))) << 32) + bin_


@compiled
def order_key(cells: Array, first: Int, bin_: Int) -> Int:
    g, h = cells[at(2 * (first + bin_))], cells[at(2 * (first + bin_) + 1)]
    return key_for(weight_alone(g, h), bin_)


@compiled
def _best_one_hot(
    cells: Array, first: Int, n_bins: Int, sums: Any, terms: Any, rules: Rules
) -> Any:
    missing_g, missing_h = cells[2 * (first + n_bins)], cells[2 * (first + n_bins) + 1]
    if rules.sparse:  # sparse features add to no missing cell
        present_g, present_h = present_sums(cells, first, n_bins)
        missing_g, missing_h = sums[0] - present_g, sums[1] - present_h
    best = best_g = best_h = i64(0)
    for missing_right in range(2 if (missing_g | missing_h) != 0 else 1):
        extra_g, extra_h = missing_right * missing_g, missing_right * missing_h
        lightest = i64(terms[3]) - extra_h  # deep in a tree, most categories are too light
        for bin_ in range(team_lane(), n_bins, team_size()):
            g, h = cells[at(2 * (first + bin_))], cells[at(2 * (first + bin_) + 1)]
            if h >= lightest:
                left_g, left_h = sums[0] - g - extra_g, sums[1] - h - extra_h
                gain = split_gain(left_g, left_h, terms, rules, 0)
                rank = ranked(gain, 2 * bin_ + missing_right)
                if rank > best:
                    best, best_g, best_h = rank, left_g, left_h
                if h == 0:  # any other empty one would give the same split
                    lightest = 1
    index = ranked_index(best)
    return best, pack_split(index >> 1, 1 - (index & 1)), best_g, best_h


@compiled
def _best_partition(
    cells: Array, first: Int, n_bins: Int, sums: Any, terms: Any, rules: Rules, keys: Array
) -> Any:
    """Each member keeps a heap of its share of the categories, so only the ends get sorted."""
    low, high = team_lane() * n_bins // team_size(), (team_lane() + 1) * n_bins // team_size()
    heap, n_steps = keys[low:], min(n_bins, rules.max_in_partition) - 1
    best = best_split = best_g = best_h = i64(0)
    for from_top in range(2):
        flip, size, g, h = from_top - 1, high - low, i64(0), i64(0)  # ~key reverses the order
        for bin_ in range(low, high):
            push(heap, bin_ - low, order_key(cells, first, bin_) ^ flip)
        for step in range(n_steps):
            own = heap[0] if size > 0 else NO_KEY
            top = team_max(own)
            if own == top:
                pop(heap, size)
                size -= 1
            bin_ = (top ^ flip) & LAST
            g, h = g + cells[2 * (first + bin_)], h + cells[2 * (first + bin_) + 1]
            left_g, left_h = g if from_top else sums[0] - g, h if from_top else sums[1] - h
            rank = ranked(split_gain(left_g, left_h, terms, rules, 0), from_top * n_steps + step)
            if rank > best:
                best = rank
                best_split = pack_split(bin_, 1 - from_top)
                best_g = left_g
                best_h = left_h
    return best, best_split, best_g, best_h


@compiled
def search_categories(task: Int, level: Level, growth: Growth, keys: Array) -> None:
    """One node and one categorical feature. `keys` is [item, cell of a partitioned feature]."""
    rules, n_features = growth.rules, growth.rules.categorical.shape[0]
    item, which = task // n_features, task % n_features
    node, feature = level.nodes[item], rules.categorical[which, 0]
    if node < 0 or not is_drawn(level, item, feature):
        return
    terms = terms_of(node, level.jobs[item >> 1, TREE], growth.nodes, rules, growth.round)
    if is_too_light(terms):
        return
    cells, first = growth.pool[growth.trees.slot[node]], i64(growth.bins.offsets[feature])
    n_bins = growth.bins.offsets[feature + 1] - first - 1
    sums = growth.nodes.sums[node, 0], growth.nodes.sums[node, 1]
    if is_partitioned(rules, n_bins):
        own_keys = keys[item][rules.categorical[which, 1] :]
        best, split, g, h = _best_partition(cells, first, n_bins, sums, terms, rules, own_keys)
    else:
        best, split, g, h = _best_one_hot(cells, first, n_bins, sums, terms, rules)
    top = team_max(best)
    is_winner = team_max(team_lane() if best == top else -1) == team_lane()
    if is_winner and best >> 32 > 0:
        found = level.candidates[item, feature]
        found[0], found[1], found[2] = split, g, h
        atomic_max(level.best, item, ranked(bits_float(best >> 32), feature))


@compiled
def mark_set(item: Int, level: Level, growth: Growth) -> None:
    """If a node's split is a partition, writes the codes that go right as bits."""
    node, trees = level.nodes[item], growth.trees
    if node < 0 or trees.gain[node] == f32(0) or trees.bin[node] != IN_SET:
        return
    feature, missing_left = trees.feature[node], trees.missing_left[node]
    cells, first = growth.pool[trees.slot[node]], i64(growth.bins.offsets[feature])
    n_bins = growth.bins.offsets[feature + 1] - first - 1
    edge = order_key(cells, first, level.candidates[item, feature, 0] >> 1) + missing_left
    for word in range(team_lane(), (n_bins >> 5) + 1, team_size()):
        bits = 0
        for code in range(32 * word, min(32 * word + 32, n_bins + 1)):
            right = order_key(cells, first, code) < edge if code < n_bins else missing_left == 0
            bits |= 1 << (code & 31) if right else 0
        trees.sets[word, node] = i32(bits)
