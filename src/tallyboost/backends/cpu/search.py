"""Finds each node's best split. A task takes one job and a run of features.

Running sums, gains and their maximum are separate loops, so that the last two vectorise.
"""

from typing import Any

from tallyboost.formulas.bundles import SLOT, TREE, Growth, Level, Rules
from tallyboost.formulas.gains import (
    bounded_gain,
    direction_of,
    free_gain,
    is_too_light,
    missing_alone_gain,
    pack_split,
    ranked,
    terms_of,
)
from tallyboost.formulas.primitives import (
    Array,
    Int,
    at,
    atomic_max,
    bits_float,
    compiled,
    f64,
    float_bits,
    i32,
)
from tallyboost.formulas.sampling import is_drawn, is_in_tree


@compiled
def _score_bins(
    sums: Array, count: Int, extra_g: Int, extra_h: Int, terms: Any, rules: Rules, feature: Int,
    gains: Array,
) -> Int:  # fmt: skip
    """Writes the bits of each split's gain, which order as the gains do, and returns the top."""
    top = i32(0)
    if rules.bounded:
        direction = direction_of(rules, feature)
        for bin_ in range(count):
            g, h = f64(sums[0, at(bin_)] + extra_g), f64(sums[1, at(bin_)] + extra_h)
            gains[at(bin_)] = float_bits(bounded_gain(g, h, terms, direction))
    else:
        for bin_ in range(count):
            g, h = f64(sums[0, at(bin_)] + extra_g), f64(sums[1, at(bin_)] + extra_h)
            gains[at(bin_)] = float_bits(free_gain(g, h, terms))
    for bin_ in range(count):
        top = max(top, gains[at(bin_)])
    return top


def search(
    task: Int, worker: Int, n_runs: Int, level: Level, growth: Growth, running: Array, scores: Array
) -> None:
    job, run, offsets = task // n_runs, task % n_runs, growth.bins.offsets
    if level.nodes[2 * job] < 0:
        return
    low, high = run * (len(offsets) - 1) // n_runs, (run + 1) * (len(offsets) - 1) // n_runs
    built, sums, gains = growth.pool[level.jobs[job, SLOT]], running[worker], scores[worker]
    for item in range(2 * job, 2 * job + 2):
        node = level.nodes[item]
        if node < 0:
            continue
        terms = terms_of(node, level.jobs[job, TREE], growth.nodes, growth.rules, growth.round)
        if is_too_light(terms):
            continue
        cells, best, best_feature = growth.pool[growth.trees.slot[node]], i32(0), 0
        for feature in range(low, high):
            if not is_in_tree(level, level.jobs[job, TREE], feature):
                continue
            first, n_bins = offsets[feature], offsets[feature + 1] - offsets[feature] - 1
            if item & 1:
                for index in range(2 * first, 2 * (first + n_bins + 1)):
                    cells[at(index)] -= built[at(index)]
            if growth.bins.is_categorical[feature] or not is_drawn(level, item, feature):
                continue
            g = h = 0
            for bin_ in range(n_bins):
                g, h = g + cells[at(2 * (first + bin_))], h + cells[at(2 * (first + bin_) + 1)]
                sums[0, at(bin_)], sums[1, at(bin_)] = g, h
            missing_g, missing_h = growth.nodes.sums[node, 0] - g, growth.nodes.sums[node, 1] - h
            for missing_left in range(2 if missing_g != 0 or missing_h != 0 else 1):
                g = missing_left * missing_g
                h = missing_left * missing_h
                count = n_bins - missing_left
                top = _score_bins(sums, count, g, h, terms, growth.rules, feature, gains)
                if top > best:
                    bin_, step = (count - 1, -1) if missing_left else (0, 1)
                    while gains[at(bin_)] != top:
                        bin_ += step
                    best, best_feature, found = top, feature, level.candidates[item, feature]
                    found[0] = pack_split(bin_, missing_left)
                    found[1], found[2] = sums[0, bin_] + g, sums[1, bin_] + h
            if growth.rules.bounded:
                gain = missing_alone_gain(missing_g, missing_h, terms, growth.rules, feature)
                top = float_bits(gain)
                if top > best:
                    best, best_feature, found = top, feature, level.candidates[item, feature]
                    found[0], found[1], found[2] = pack_split(-1, 1), missing_g, missing_h
        atomic_max(level.best, item, ranked(bits_float(best), best_feature))
