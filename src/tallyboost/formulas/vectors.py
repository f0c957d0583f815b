"""Trees whose leaves are vectors: a tree for each target, all with the splits of the first.

Only the first is planned, routed and listed. A pass's *fan* repeats each of its jobs for every
target, with that target's own slot. Each target keeps its own fixed-point units, and gains are
added up, in order of target, in the coarsest of them.
"""

from tallyboost.formulas.bundles import CHILD, PARENT, SLOT, TREE, Growth, Level
from tallyboost.formulas.gains import (
    present_sums,
)
from tallyboost.formulas.nodes import make_children, name_searches
from tallyboost.formulas.primitives import (
    Array,
    Int,
    at,
    compiled,
    f32,
    i32,
    i64,
    load_four,
    team_lane,
    team_size,
    team_sum,
)
from tallyboost.formulas.routing import child_for


@compiled
def slot_of(growth: Growth, node: Int, target: Int) -> Int:
    return growth.trees.slot[node] * growth.rules.width + target


@compiled
def open_vector_job(job: Int, level: Level, fan: Level, growth: Growth) -> None:
    """`open_job`, by a team."""
    trees, nodes, rules, round_ = growth.trees, growth.nodes, growth.rules, growth.round
    parent, child = i64(level.jobs[job, PARENT]), i64(level.jobs[job, CHILD])
    is_live = level.jobs[job, TREE] >= 0 and (parent < 0 or trees.gain[parent] > f32(0))
    is_searched = is_live and level.jobs[job, SLOT] >= 0
    left_rows = right_rows = i64(0)  # each target's mean hessian is about the same integer
    for target in range(team_lane(), rules.width, team_size()):
        root = target * trees.capacity
        fan.nodes[2 * (job * rules.width + target)] = 0 if is_searched else -1
        if is_live and parent >= 0:
            sides = make_children(root + parent, root + child, target, trees, nodes, rules, round_)
            left_rows, right_rows = left_rows + (sides[0] >> 16), right_rows + (sides[1] >> 16)
    right_is_lighter = team_sum(right_rows - left_rows) < 0
    if team_lane() == 0:
        level.nodes[2 * job] = level.nodes[2 * job + 1] = -1
        level.best[2 * job] = level.best[2 * job + 1] = 0
        if is_live and parent >= 0:
            trees.left[parent] = nodes.route[4 * parent] = child
        elif parent >= 0:
            trees.gain[child] = trees.gain[child + 1] = f32(0)
        if is_searched:
            parent_slot = i64(trees.slot[parent]) if parent >= 0 else -1
            name_searches(job, child, parent_slot, right_is_lighter, level, trees, nodes)


@compiled
def share_split(task: Int, level: Level, growth: Growth) -> None:
    """A team gives one target of one node the feature and left sums of the node's split."""
    node, target = level.nodes[task // growth.rules.width], task % growth.rules.width
    if node < 0 or growth.trees.gain[node] == f32(0):
        return
    route, own = load_four(growth.nodes.route, node), target * growth.trees.capacity + node
    cells = growth.pool[slot_of(growth, node, target)]
    first = i64(growth.bins.offsets[route[1]])
    n_bins, g, h = growth.bins.offsets[route[1] + 1] - first - 1, i64(0), i64(0)
    for code in range(team_lane(), n_bins, team_size()):
        if child_for(route, code, growth.trees.sets) == 0:
            g, h = g + cells[at(2 * (first + code))], h + cells[at(2 * (first + code) + 1)]
    g, h = team_sum(g), team_sum(h)
    if growth.trees.missing_left[node]:
        present_g, present_h = present_sums(cells, first, n_bins)
        g, h = g + growth.nodes.sums[own, 0] - present_g, h + growth.nodes.sums[own, 1] - present_h
    if team_lane() == 0:
        growth.nodes.left_sums[own, 0], growth.nodes.left_sums[own, 1] = g, h
        growth.trees.feature[own] = route[1]


@compiled
def add_vector(
    target: Int, row: Int, leaves: Array, value: Array, capacity: Int, margin: Array
) -> None:
    margin[at(target), at(row)] += value[at(target * capacity + i32(leaves[0, at(row)]))]
