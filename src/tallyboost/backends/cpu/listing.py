"""Moves a page's rows down the new splits, and lists the rows each job wants.

Rows stay in order and carry a node number, so routing streams through memory. Each tile of rows
then sorts its wanted rows by job into its own stretch of the list.
"""

from typing import NamedTuple

from tallyboost.backends.cpu.intrinsics import count_ones, equal_bytes, lowest_one
from tallyboost.backends.cpu.loops import first_above, tile_of
from tallyboost.formulas.binning import code_at
from tallyboost.formulas.bundles import PARENT, TREE, Growth, Level, Page, Work
from tallyboost.formulas.primitives import Array, Int, at, compiled, either, i64, load_four, u8
from tallyboost.formulas.routing import child_for, child_in_order
from tallyboost.formulas.sampling import is_kept

SLACK = 4
MOST_SCANS = 16  # jobs of one tree that each look for their rows; with more, rows are sorted by job
MOST_SWEEPS = 32  # splits of one level; with more, looking up each row's own is quicker


class Lists(NamedTuple):
    rows: Array  # int32: a stretch for each tile of each tree of the pass
    spans: Array  # int64 [tile, job, 2]: where a job's rows of a tile start and stop
    tile: int
    all_rows: bool  # every job wants every row, and nothing is listed
    width: int  # jobs of the fan that share each list


@compiled
def _child_of(page: Page, routes: Array, sets: Array, node: Int, row: Int) -> Int:
    route = load_four(routes, node)
    return child_for(route, code_at(page, page.place[at(route[1])], row), sets)


@compiled
def _step_sparse(
    node_of: Array, start: Int, page: Page, routes: Array, sets: Array, rest: Array
) -> None:
    """Moves the few rows that hold a split's sparse feature by their codes, and the rest at once.

    `rest` is scratch: by node, where the rest go, or -1 if each row has to be looked up.
    """
    for node in range(len(rest)):
        rest[node] = -1
    for index in range(len(node_of)):
        rest[at(node_of[at(index)])] = node_of[at(index)]
    for node in range(len(rest) - 1, -1, -1):  # a node's rows are all on it, or all past it
        route = load_four(routes, node)
        if rest[node] < 0 or route[0] == 0:
            continue
        place = page.place[route[1]]
        sparse = -1 - place - page.wide.shape[1]
        if sparse < 0:
            rest[node] = -1
            continue
        rest[node] = child_for(route, page.spans[sparse, 1], sets)
        rest[route[0]], rest[route[0] + 1] = route[0], route[0] + 1
        first, stop = page.holder_starts[sparse], page.holder_starts[sparse + 1]
        stop = first_above(page.holders, first, stop, start + len(node_of) - 1)
        for entry in range(first_above(page.holders, first, stop, start - 1), stop):
            index, code = page.holders[at(entry)] - start, i64(page.held[at(entry)])
            code = code if code < 255 else code_at(page, place, start + index)
            now = i64(node_of[at(index)])
            node_of[at(index)] = either(now == node, i64(child_for(route, code, sets)), now)
    for index in range(len(node_of)):
        now = i64(node_of[at(index)])
        to = i64(rest[at(now)])
        node_of[at(index)] = to if to >= 0 else _child_of(page, routes, sets, now, start + index)


@compiled
def _step(node_of: Array, start: Int, tree: Int, page: Page, growth: Growth, rest: Array) -> None:
    """Moves each row of a tile down one split, if it is at one."""
    routes, sets = growth.nodes.route[4 * tree * len(rest) :], growth.trees.sets
    if len(page.columns) == len(page.place) and len(growth.rules.categorical) == 0:
        for index in range(len(node_of)):  # places are the features themselves
            route = load_four(routes, node_of[at(index)])
            if route[0] != 0:
                code = page.columns[at(route[1]), at(start + index)]
                node_of[at(index)] = child_in_order(route, code, sets)
    elif len(page.holder_starts) > 0:
        _step_sparse(node_of, start, page, routes, sets, rest)
    else:
        for index in range(len(node_of)):
            route = load_four(routes, node_of[at(index)])
            if route[0] != 0:
                place, row = page.place[at(route[1])], start + index
                # Narrow features and ordered splits, the common cases, skip the general code.
                code = page.columns[at(place), at(row)] if place >= 0 else code_at(page, place, row)
                is_ordered = (route[2] | route[3]) >= 0
                node_of[at(index)] = (
                    child_in_order(route, code, sets)
                    if is_ordered
                    else child_for(route, code, sets)
                )


@compiled
def _sweep(node_of: Array, start: Int, tree: Int, node: Int, page: Page, growth: Growth) -> Int:
    """Moves a tile's rows down one split by comparing many bytes at once. False if it cannot."""
    left, feature, first, count = load_four(growth.nodes.route, tree * growth.trees.capacity + node)
    if left == 0:
        return True
    place, lowest, alone = page.place[feature], u8(first), u8(first if count > 0 else -count)
    if place < 0 or not 0 <= first < 256 or not -256 < count < 256 or count == 0 or left > 254:
        return False
    codes, length = page.columns[place][start:], u8(min(max(count, 1), 256 - first))
    own, to_left, to_right = u8(node), u8(left), u8(left + 1)
    for index in range(len(node_of)):
        code, now = codes[at(index)], node_of[at(index)]
        child = to_right if (u8(code - lowest) < length) | (code == alone) else to_left
        node_of[at(index)] = child if now == own else now
    return True


@compiled
def _move(
    node_of: Array, start: Int, tree: Int, page: Page, level: Level, growth: Growth, rest: Array
) -> None:
    """Down the splits of a pass."""
    is_done = len(level.jobs) <= MOST_SWEEPS * level.n_trees
    for job in range(len(level.jobs) if is_done else 0):
        parent = level.jobs[job, PARENT]
        is_own = level.jobs[job, TREE] == tree and parent >= 0
        if is_own and growth.trees.gain[tree * len(rest) + parent] > 0:
            is_done &= _sweep(node_of, start, tree, parent, page, growth)
    if not is_done:
        _step(node_of, start, tree, page, growth, rest)


@compiled
def _list_node(
    node_of: Array, kept: Array, start: Int, stop: Int, node: Int, rows: Array, position: Int
) -> Int:
    """Lists the rows on one node, 64 bytes at a time, and may write up to 4 places past them."""
    whole = start + (stop - start) // 64 * 64
    for block in range(start, whole, 64):
        bits = equal_bytes(node_of, block, node)
        bits &= equal_bytes(kept, block, 1) if len(kept) > 0 else -1
        place, position = position, position + count_ones(bits)
        while True:  # in fours, since the number of turns is what cannot be predicted
            for turn in range(4):
                rows[at(place + turn)], bits = block + lowest_one(bits), bits & (bits - 1)
            place += 4
            if bits == 0:
                break
    for row in range(whole, stop):
        rows[at(position)] = row
        position += (node_of[at(row)] == node) & is_kept(kept, row)
    return position


def route_and_list(
    task: Int, worker: Int, page: Page, work: Work, level: Level, growth: Growth, moves: Int,
    lists: Lists, picks: Array, counters: Array, rests: Array,
) -> None:  # fmt: skip
    n_rows, capacity, kept = work.node_of.shape[1], growth.trees.capacity, work.kept
    offset, start, stop = tile_of(task, level.n_trees, n_rows, lists.tile)
    tree = level.first_tree + offset
    node_of, jobs = work.node_of[tree], growth.nodes.job[tree * capacity :]
    if moves:
        _move(node_of[start:stop], start, tree, page, level, growth, rests[worker][:capacity])
    # Each tile's stretch of the list has SLACK places to spare.
    spans, position = lists.spans[start // lists.tile], offset * n_rows + start
    position += SLACK * (offset * len(lists.spans) + start // lists.tile)
    if node_of.itemsize == 1 and len(level.jobs) <= MOST_SCANS * level.n_trees:
        for job in range(len(level.jobs)):
            if level.jobs[job, TREE] == tree:
                spans[job, 0], node = position, level.nodes[2 * job] - tree * capacity
                if node >= 0:
                    position = _list_node(node_of, kept, start, stop, node, lists.rows, position)
                spans[job, 1] = position
        return
    picked, counts, n_picked = picks[worker], counters[worker], 0
    for row in range(start, stop):
        job = i64(jobs[at(node_of[at(row)])])
        picked[at(n_picked)] = (job << 32) + row  # always written, so nothing can be mispredicted
        n_picked += i64((job > 0) & is_kept(kept, row))
    for job in range(len(level.jobs) + 1):
        counts[job] = 0
    for index in range(n_picked):
        counts[at(picked[at(index)] >> 32)] += 1
    for job in range(len(level.jobs)):
        if level.jobs[job, TREE] == tree:
            spans[job, 0], spans[job, 1] = position, position + counts[job + 1]
            counts[job + 1], position = position, spans[job, 1]
    for index in range(n_picked):
        pick = picked[at(index)]
        position = counts[at(pick >> 32)]
        lists.rows[at(position)], counts[at(pick >> 32)] = pick, position + 1


def add_trees(
    task: Int, worker: Int, tile: Int, page: Page, growth: Growth, node_of: Array, margin: Array,
    places: Array, bytes_: Array, rests: Array,
) -> None:  # fmt: skip
    tree, start, stop = tile_of(task, len(margin), margin.shape[1], tile)
    nodes, capacity = places[worker][: stop - start], growth.trees.capacity
    values, lefts = growth.trees.value[tree * capacity :], growth.trees.left[tree * capacity :]
    resumes, sums = node_of.shape[1] > 0, margin[tree]
    small = bytes_[worker][: stop - start]
    # Rows that resume in a fixed tree wait at its last splits.
    first = capacity // 4 - 1 if resumes else 0
    sweeps = not resumes or (node_of.itemsize == 1 and capacity <= 4 * MOST_SWEEPS)
    for index in range(len(nodes) if sweeps else 0):
        small[at(index)] = node_of[tree, at(start + index)] if resumes else 0
    unfinished = not sweeps or (capacity > 4 * MOST_SWEEPS or node_of.itemsize > 1)
    for node in range(max(first, 0), min(capacity // 2, 2 * MOST_SWEEPS) - 1 if sweeps else 0):
        if growth.trees.gain[tree * capacity + node] > 0:
            unfinished |= not _sweep(small, start, tree, node, page, growth)
    if unfinished:
        for index in range(len(nodes)):
            nodes[at(index)] = small[at(index)] if sweeps else node_of[tree, at(start + index)]
        while unfinished:
            _step(nodes, start, tree, page, growth, rests[worker][:capacity])
            waiting = 0
            for index in range(len(nodes)):
                waiting |= lefts[at(nodes[at(index)])]
            unfinished = waiting != 0
        for index in range(len(nodes)):
            sums[at(start + index)] += values[at(nodes[at(index)])]
    else:
        for index in range(len(nodes)):
            sums[at(start + index)] += values[at(small[at(index)])]
    for row in range(start, stop if resumes else start):
        node_of[tree, at(row)] = 0
