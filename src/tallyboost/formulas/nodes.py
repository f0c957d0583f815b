"""The bookkeeping of a pass: creating children before it, and recording splits after it."""

from tallyboost.formulas.bundles import (
    CHILD,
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
from tallyboost.formulas.elementary import clip
from tallyboost.formulas.gains import (
    best_weight,
    direction_of,
    least_hessian,
    penalties_of,
    ranked_index,
    split_at,
    units_of,
)
from tallyboost.formulas.primitives import (
    FLOAT_MAX,
    Array,
    Int,
    bits_float,
    compiled,
    f32,
    f64,
    i32,
    team_lane,
    team_size,
    team_sum,
)
from tallyboost.formulas.sampling import NODES, mix, round_key

LARGEST, SMALLEST = float(FLOAT_MAX), 2.0**-126


@compiled
def make_leaf(
    node: Int, tree: Int, trees: Trees, nodes: Nodes, rules: Rules, round_: Round
) -> None:
    """Fills in a node whose sums and bounds are set."""
    unit_g, unit_h = units_of(round_, tree)
    gradient, hessian = f64(nodes.sums[node, 0]), f64(nodes.sums[node, 1])
    weight = best_weight(gradient, hessian, penalties_of(node, tree, nodes, rules, round_))
    weight = f32(weight * unit_h / unit_g)
    trees.weight[node], trees.value[node] = weight, weight * round_.rate[0]
    trees.cover[node] = f32(clip(hessian / unit_h, -LARGEST, LARGEST))
    trees.gain[node], trees.left[node], nodes.route[4 * node] = f32(0), 0, 0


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
    """A root's sums are those of any one feature's cells, since every row is in one of them."""
    tree, cells = level.jobs[job, TREE], pool[level.jobs[job, SLOT]]
    gradient = hessian = 0
    for cell in range(team_lane(), bins.offsets[1], team_size()):
        gradient, hessian = gradient + cells[2 * cell], hessian + cells[2 * cell + 1]
    gradient, hessian, root = team_sum(gradient), team_sum(hessian), tree * trees.capacity
    if team_lane() == 0:
        nodes.sums[root, 0], nodes.sums[root, 1] = gradient, hessian
        nodes.bounds[root, 0], nodes.bounds[root, 1] = -rules.max_weight, rules.max_weight
        nodes.depth[root], nodes.key[root] = 0, mix(round_key(round_, NODES), tree)
        make_leaf(root, tree, trees, nodes, rules, round_)


@compiled
def make_children(
    parent: Int, left: Int, tree: Int, trees: Trees, nodes: Nodes, rules: Rules, round_: Round
) -> None:
    for side in range(2):
        for part in range(2):
            left_sum = nodes.left_sums[parent, part]
            own_sum = nodes.sums[parent, part] - left_sum if side else left_sum
            nodes.sums[left + side, part] = own_sum
            nodes.bounds[left + side, part] = nodes.bounds[parent, part]
        nodes.depth[left + side] = nodes.depth[parent] + 1
        nodes.key[left + side] = mix(nodes.key[parent], -2 - side)
        make_leaf(left + side, tree, trees, nodes, rules, round_)
    direction = direction_of(rules, trees.feature[parent])
    if direction != 0:  # the two subtrees must not cross
        middle = f32((f64(trees.weight[left]) + f64(trees.weight[left + 1])) * 0.5)
        rising = 1 if direction > 0 else 0
        nodes.bounds[left, rising] = nodes.bounds[left + 1, 1 - rising] = middle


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
    if parent >= root:
        if trees.gain[parent] == f32(0):  # a fixed schedule also lists nodes that stay leaves
            trees.gain[built] = trees.gain[built + 1] = f32(0)
            return
        make_children(parent, built, tree, trees, nodes, rules, round_)
        trees.left[parent] = nodes.route[4 * parent] = built - root
        left_h, right_h = nodes.sums[built, 1], nodes.sums[built + 1, 1]
        if slot < 0 or f64(max(left_h, right_h)) < 2.0 * least_hessian(rules, round_, tree):
            return
        built, derived = (built + 1, built) if right_h < left_h else (built, built + 1)
        level.nodes[2 * job + 1], trees.slot[derived] = derived, trees.slot[parent]
    level.nodes[2 * job], trees.slot[built], nodes.job[built] = built, slot, job + 1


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
    unit_g, unit_h = units_of(round_, level.jobs[item >> 1, TREE])
    gain = f64(bits_float(i32(best >> 32))) * (unit_h / (unit_g * unit_g))
    if gain == 0.0 or gain < rules.min_gain:
        return
    feature = ranked_index(best)
    n_bins = bins.offsets[feature + 1] - bins.offsets[feature] - 1
    bin_, missing_left = split_at(level.candidates[item, feature, 0], n_bins)
    trees.gain[node], trees.feature[node] = f32(clip(gain, SMALLEST, LARGEST)), feature
    trees.bin[node], trees.missing_left[node] = bin_, missing_left
    nodes.left_sums[node, 0] = level.candidates[item, feature, 1]
    nodes.left_sums[node, 1] = level.candidates[item, feature, 2]
    nodes.route[4 * node + 1], nodes.route[4 * node + 2] = feature, bin_ + 1
    nodes.route[4 * node + 3] = n_bins - bin_ - missing_left


@compiled
def copy_value(_: Int, node: Int, value: Array, stand_in: Array) -> None:
    """Gives a node grown on speculation the value of the leaf that was kept above it."""
    if stand_in[node] != node:
        value[node] = value[stand_in[node]]


@compiled
def next_round(_: Int, __: Int, round_: Round) -> None:
    round_.number[0] += 1
