"""Counter-based random numbers, and the row and column samples drawn with them.

A draw is a hash of the seed, the round and what is being drawn for, so it does not depend on who
asks or in what order.
"""

from tallyboost.formulas.bundles import TREE, ColumnSample, Level, Nodes, Round, Trees
from tallyboost.formulas.elementary import log
from tallyboost.formulas.primitives import (
    Array,
    Int,
    Real,
    at,
    compiled,
    f32,
    float_bits,
    i64,
    team_lane,
    team_size,
    team_sum,
    u64,
)

GOLDEN, STIR_1, STIR_2 = u64(0x9E3779B97F4A7C15), u64(0xBF58476D1CE4E5B9), u64(0x94D049BB133111EB)
ROWS, TREES, LEVELS, NODES, PROBES = range(5)
NOT_DRAWN, IN_DOUBT = 2**63 - 1, -1


@compiled
def mix(key: Int, counter: Int) -> Int:
    """Output number `counter` of the SplitMix64 generator (Steele, Lea, Flood) seeded `key`."""
    state = u64(key) + u64(counter + 1) * GOLDEN
    state = (state ^ (state >> u64(30))) * STIR_1
    state = (state ^ (state >> u64(27))) * STIR_2
    return state ^ (state >> u64(31))


@compiled
def uniform(key: Int, counter: Int) -> Real:
    """A float32 strictly between 0 and 1."""
    return f32(i64(mix(key, counter) >> u64(40)) | 1) * f32(2.0**-24)


@compiled
def round_key(round_: Round, purpose: Int) -> Int:
    return mix(mix(mix(0, round_.seed), round_.number[0]), purpose)


@compiled
def is_in_tree(level: Level, tree: Int, feature: Int) -> Int:
    return level.tree_draws.shape[1] == 0 or level.tree_draws[at(tree), at(feature)] != NOT_DRAWN


@compiled
def is_drawn(level: Level, item: Int, feature: Int) -> Int:
    if level.draws.shape[1] == 0:
        return is_in_tree(level, level.jobs[item >> 1, TREE], feature)
    return level.draws[item, feature] != NOT_DRAWN


@compiled
def narrow_draw(draws: Array, weights: Array, key: Int, wanted: Int) -> None:
    """Keeps `wanted` of the features still drawn, by weight and without replacement.

    Each waits an exponential time at a rate of its weight, and the earliest win. Bisecting for
    the deadline needs no sort, and each member of the team touches only its own features.
    """
    for feature in range(team_lane(), len(draws), team_size()):
        if draws[feature] != NOT_DRAWN:
            wait = -log(uniform(key, feature)) / weights[feature]
            draws[feature] = (i64(float_bits(wait)) << 32) + feature
    early, late = 0, NOT_DRAWN
    deadline = count = -1
    while count != wanted:
        deadline, count = early + ((late - early) >> 1), 0
        for feature in range(team_lane(), len(draws), team_size()):
            count += 1 if draws[feature] <= deadline else 0
        count = team_sum(count)
        early, late = (deadline, late) if count < wanted else (early, deadline)
    for feature in range(team_lane(), len(draws), team_size()):
        if draws[feature] > deadline:
            draws[feature] = NOT_DRAWN


@compiled
def keep_interacting(draws: Array, node: Int, trees: Trees, nodes: Nodes, groups: Array) -> None:
    """Keeps the features on the path to a node, and those of each group that holds them all."""
    for feature in range(team_lane(), len(draws), team_size()):
        draws[feature] = NOT_DRAWN if draws[feature] == NOT_DRAWN else IN_DOUBT
    for group in range(groups.shape[0]):
        above, holds_path = i64(node), True
        for _ in range(nodes.depth[node]):
            above = i64(nodes.parent[above])
            used = i64(trees.feature[above])
            holds_path = holds_path and groups[group, used] != 0
            if used % team_size() == team_lane() and draws[used] == IN_DOUBT:
                draws[used] = 0
        for feature in range(team_lane(), len(draws) if holds_path else 0, team_size()):
            if groups[group, feature] != 0 and draws[feature] == IN_DOUBT:
                draws[feature] = 0
    for feature in range(team_lane(), len(draws), team_size()):
        draws[feature] = NOT_DRAWN if draws[feature] == IN_DOUBT else draws[feature]


@compiled
def draw_for_tree(job: Int, level: Level, round_: Round, sample: ColumnSample) -> None:
    tree = level.jobs[job, TREE]
    draws = level.tree_draws[tree]
    for feature in range(team_lane(), len(draws), team_size()):
        draws[feature] = 0
    narrow_draw(draws, sample.weights, mix(round_key(round_, TREES), tree), sample.by_tree)


@compiled
def draw_features(
    item: Int, level: Level, trees: Trees, nodes: Nodes, round_: Round, sample: ColumnSample
) -> None:
    """Marks the features one node may split on: of its tree's, its level's, then its own."""
    node, tree, draws = level.nodes[item], level.jobs[item >> 1, TREE], level.draws[item]
    if node < 0:
        return
    for feature in range(team_lane(), len(draws), team_size()):
        draws[feature] = 0 if is_in_tree(level, tree, feature) else NOT_DRAWN
    if sample.by_level < sample.by_tree:
        key = mix(mix(round_key(round_, LEVELS), tree), nodes.depth[node])
        narrow_draw(draws, sample.weights, key, sample.by_level)
    if sample.by_node < sample.by_level:
        narrow_draw(draws, sample.weights, mix(nodes.key[node], 2), sample.by_node)
    if sample.groups.shape[0] > 0 and nodes.depth[node] > 0:
        keep_interacting(draws, node, trees, nodes, sample.groups)


@compiled
def draw_evenly(_: Int, row: Int, first_row: Int, round_: Round, kept: Array) -> None:
    draw = uniform(round_key(round_, ROWS), first_row + row)
    kept[at(row)] = 1 if draw < f32(round_.subsample) else 0


@compiled
def is_kept(kept: Array, row: Int) -> Int:
    return len(kept) == 0 or kept[at(row)] != 0
