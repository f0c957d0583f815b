"""The bookkeeping of a pass: creating children before it, and recording splits after it."""

from typing import Any

from tallyboost.formulas.bundles import (
    CHILD,
    IN_SET,
    PARENT,
    SLOT,
    TREE,
    Bins,
    Level,
    Nodes,
    Round,
    Rules,
    Trees,
)
from tallyboost.formulas.categories import is_partitioned
from tallyboost.formulas.elementary import clip
from tallyboost.formulas.gains import (
    best_weight,
    child_weights,
    direction_of,
    gain_unit,
    least_hessian,
    penalties_of,
    present_sums,
    ranked_index,
    units_of,
)
from tallyboost.formulas.primitives import (
    FLOAT_MAX,
    Array,
    Int,
    Real,
    bits_float,
    compiled,
    f32,
    f64,
    i32,
    i64,
    team_lane,
)
from tallyboost.formulas.sampling import NODES, mix, round_key

LARGEST, SMALLEST = float(FLOAT_MAX), 2.0**-126


@compiled
def make_leaf(node: Int, facts: Any, trees: Trees, nodes: Nodes) -> None:
    """Only stores. On a GPU a load after a store waits for it, so callers do their loads first."""
    gradient, hessian, weight, cover, lowest, highest, depth, key, rate = facts
    nodes.sums[node, 0], nodes.sums[node, 1] = gradient, hessian
    nodes.bounds[node, 0], nodes.bounds[node, 1] = lowest, highest
    nodes.depth[node], nodes.key[node], nodes.route[4 * node] = depth, key, 0
    trees.weight[node], trees.value[node], trees.cover[node] = weight, weight * rate, cover
    trees.gain[node], trees.left[node] = f32(0), 0


@compiled
def weight_and_cover(weight: Real, hessian: Int, units: Any) -> tuple[Real, Real]:
    """In the model's own units."""
    cover = clip(f64(hessian) / units[1], -LARGEST, LARGEST)
    return f32(weight * (units[1] / units[0])), f32(cover)


@compiled
def plant_root(
    root: Int, tree: Int, g: Int, h: Int, trees: Trees, nodes: Nodes, rules: Rules, round_: Round
) -> None:
    units, highest = units_of(round_, tree), f32(rules.max_weight)
    best = best_weight(f64(g), f64(h), penalties_of(-highest, highest, rules, units))
    weight, cover = weight_and_cover(best, h, units)
    key = mix(round_key(round_, NODES), tree)
    make_leaf(root, (g, h, weight, cover, -highest, highest, 0, key, round_.rate[0]), trees, nodes)


@compiled
def make_root(
    job: Int,
    level: Level,
    pool: Array,
    bins: Bins,
    trees: Trees,
    nodes: Nodes,
    rules: Rules,
    round_: Round,
) -> None:
    """A root's sums are those of any dense feature's cells, or else those of the last cell."""
    tree, cells = level.jobs[job, TREE], pool[level.jobs[job, SLOT]]
    first, count = len(bins.cuts) if rules.sparse else 0, 1 if rules.sparse else bins.offsets[1]
    (gradient, hessian), root = present_sums(cells, first, count), tree * trees.capacity
    if team_lane() == 0:
        plant_root(root, tree, gradient, hessian, trees, nodes, rules, round_)


@compiled
def make_children(
    parent: Int, left: Int, tree: Int, trees: Trees, nodes: Nodes, rules: Rules, round_: Round
) -> tuple[Int, Int]:
    """Returns their hessians."""
    left_g, left_h = nodes.left_sums[parent, 0], nodes.left_sums[parent, 1]
    right_g, right_h = nodes.sums[parent, 0] - left_g, nodes.sums[parent, 1] - left_h
    lowest = nodes.bounds[parent, 0]
    highest = nodes.bounds[parent, 1]
    units = units_of(round_, tree)
    depth, key, rate = nodes.depth[parent] + 1, nodes.key[parent], round_.rate[0]
    direction = direction_of(rules, trees.feature[parent])
    penalties = penalties_of(lowest, highest, rules, units)
    both = child_weights(f64(left_g), f64(left_h), f64(right_g), f64(right_h), penalties, direction)
    left_weight, left_cover = weight_and_cover(both[0], left_h, units)
    right_weight, right_cover = weight_and_cover(both[1], right_h, units)
    middle = f32((f64(left_weight) + f64(right_weight)) * 0.5)  # constrained subtrees stop here
    low, high = middle if direction < 0 else lowest, middle if direction > 0 else highest
    facts = left_g, left_h, left_weight, left_cover, low, high, depth, mix(key, 0), rate
    make_leaf(left, facts, trees, nodes)
    low, high = middle if direction > 0 else lowest, middle if direction < 0 else highest
    facts = right_g, right_h, right_weight, right_cover, low, high, depth, mix(key, 1), rate
    make_leaf(left + 1, facts, trees, nodes)
    nodes.parent[left] = nodes.parent[left + 1] = parent
    return left_h, right_h


@compiled
def name_searches(
    job: Int, child: Int, parent_slot: Int, right_is_lighter: Int, level: Level, trees: Trees,
    nodes: Nodes,
) -> None:  # fmt: skip
    """With a parent's slot, the lighter of two children is built and the other derived."""
    built = child + 1 if right_is_lighter else child
    if parent_slot >= 0:
        derived = child if right_is_lighter else child + 1
        level.nodes[2 * job + 1], trees.slot[derived] = derived, parent_slot
    level.nodes[2 * job], trees.slot[built] = built, level.jobs[job, SLOT]
    nodes.job[built] = job + 1


@compiled
def open_job(
    _: Int, job: Int, level: Level, trees: Trees, nodes: Nodes, rules: Rules, round_: Round
) -> None:
    """Applies a job's split, and names the nodes whose histograms the pass will search."""
    tree, slot = level.jobs[job, TREE], level.jobs[job, SLOT]
    root = tree * trees.capacity
    parent, built = root + level.jobs[job, PARENT], root + level.jobs[job, CHILD]
    level.nodes[2 * job] = level.nodes[2 * job + 1] = -1
    level.best[2 * job] = level.best[2 * job + 1] = 0
    if tree < 0:
        return
    if parent < root:
        name_searches(job, built, -1, False, level, trees, nodes)
    elif trees.gain[parent] == f32(0):  # a fixed schedule also lists nodes that stay leaves
        trees.gain[built] = trees.gain[built + 1] = f32(0)
    else:
        parent_slot, least = i64(trees.slot[parent]), least_hessian(rules, round_, tree)
        left_h, right_h = make_children(parent, built, tree, trees, nodes, rules, round_)
        trees.left[parent] = nodes.route[4 * parent] = built - root
        if slot >= 0 and f64(max(left_h, right_h)) >= 2.0 * least:
            name_searches(job, built, parent_slot, right_h < left_h, level, trees, nodes)


@compiled
def settle(
    _: Int, item: Int, level: Level, bins: Bins, trees: Trees, nodes: Nodes, rules: Rules,
    round_: Round,
) -> None:  # fmt: skip
    """Records the best split that the search found for one node, if it gains enough."""
    node, best = level.nodes[item], level.best[item]
    if node < 0:
        return
    nodes.job[node] = 0
    unit = gain_unit(round_, level.jobs[item >> 1, TREE], rules.width)
    gain = f64(bits_float(i32(best >> 32))) * unit
    if gain == 0.0 or gain < rules.min_gain:
        return
    feature = ranked_index(best)
    n_bins = bins.offsets[feature + 1] - bins.offsets[feature] - 1
    bin_ = level.candidates[item, feature, 0] >> 1
    missing_left = level.candidates[item, feature, 0] & 1
    first, count = bin_ + 1, n_bins - bin_ - missing_left
    if bins.is_categorical[feature]:
        first, count = bin_, 1 if missing_left else -n_bins
        if is_partitioned(rules, n_bins):
            bin_, first = IN_SET, -1 - node
    trees.gain[node], trees.feature[node] = f32(clip(gain, SMALLEST, LARGEST)), feature
    trees.bin[node], trees.missing_left[node] = bin_, missing_left
    nodes.left_sums[node, 0] = level.candidates[item, feature, 1]
    nodes.left_sums[node, 1] = level.candidates[item, feature, 2]
    nodes.route[4 * node + 1], nodes.route[4 * node + 2] = feature, first
    nodes.route[4 * node + 3] = count


@compiled
def copy_value(_: Int, node: Int, value: Array, stand_in: Array) -> None:
    """Gives a node grown on speculation the value of the leaf that was kept above it."""
    if stand_in[node] != node:
        value[node] = value[stand_in[node]]


@compiled
def next_round(_: Int, __: Int, round_: Round) -> None:
    round_.number[0] += 1
