"""Moves a page's rows down the new splits, and lists the rows each job wants.

Rows stay in order and carry a node number, so routing streams through memory. Each tile of rows
then sorts its wanted rows by job into its own stretch of the list.
"""

from typing import NamedTuple

from tallyboost.backends.cpu.loops import tile_of
from tallyboost.formulas.binning import code_at
from tallyboost.formulas.bundles import TREE, Level, Nodes, Page, Trees, Work
from tallyboost.formulas.primitives import Array, Int, at, compiled, i64, load_four
from tallyboost.formulas.routing import child_for, is_in_sample


class Lists(NamedTuple):
    rows: Array  # int32 [tree of the pass * n_rows + position]
    spans: Array  # int64 [tile, job, 2]: where a job's rows of a tile start and stop
    tile: int
    all_rows: bool  # every job wants every row, and nothing is listed


def route_and_list(
    task: Int, worker: Int, page: Page, work: Work, level: Level, nodes: Nodes, trees: Trees,
    moves: Int, sampled: Int, lists: Lists, picks: Array, counters: Array,
) -> None:  # fmt: skip
    n_rows = work.node_of.shape[1]
    offset, start, stop = tile_of(task, level.n_trees, n_rows, lists.tile)
    tree = level.first_tree + offset
    routes, jobs = nodes.route[4 * tree * trees.capacity :], nodes.job[tree * trees.capacity :]
    node_of, picked, counts, n_picked = work.node_of[tree], picks[worker], counters[worker], 0
    narrow = len(page.columns) == len(page.place)  # places are then the features themselves
    for row in range(start, stop if moves else start):
        route = load_four(routes, node_of[at(row)])
        if route[0] != 0:
            place = at(route[1])
            code = page.columns[place, at(row)] if narrow else code_at(page, page.place[place], row)
            node_of[at(row)] = child_for(route, code, trees.sets)
    for row in range(start, stop):
        job = i64(jobs[at(node_of[at(row)])])
        picked[at(n_picked)] = (job << 32) + row  # always written, so nothing can be mispredicted
        n_picked += i64((job > 0) & (is_in_sample(work, tree, row) if sampled else True))
    for job in range(len(level.jobs) + 1):
        counts[job] = 0
    for index in range(n_picked):
        counts[at(picked[at(index)] >> 32)] += 1
    position, spans = offset * n_rows + start, lists.spans[start // lists.tile]
    for job in range(len(level.jobs)):
        if level.jobs[job, TREE] == tree:
            spans[job, 0], spans[job, 1] = position, position + counts[job + 1]
            counts[job + 1], position = position, spans[job, 1]
    for index in range(n_picked):
        pick = picked[at(index)]
        position = counts[at(pick >> 32)]
        lists.rows[at(position)], counts[at(pick >> 32)] = pick, position + 1


@compiled
def add_leaf(
    tree: Int, row: Int, page: Page, trees: Trees, nodes: Nodes, node_of: Array, margin: Array
) -> None:
    root, node, before = tree * trees.capacity, 0, margin[at(tree), at(row)]
    if node_of.shape[1] > 0:
        node = i64(node_of[at(tree), at(row)])
        node_of[at(tree), at(row)] = 0
    route = load_four(nodes.route, root + node)
    while route[0] != 0:
        node = child_for(route, code_at(page, page.place[at(route[1])], row), trees.sets)
        route = load_four(nodes.route, root + node)
    margin[at(tree), at(row)] = before + trees.value[at(root + node)]
