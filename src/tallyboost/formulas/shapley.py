"""Exact SHAP values of trees, for a band of rows at a time.

Let z be the share of cover that a leaf's conditions on one feature let through, and o be 1 if a row
meets them. Feature i gets from the leaf its value times the integral, over t from 0 to 1, of

    (o_i - z_i) / f_i  *  product of f_j over the path's features,    f = z + t (o - z).

That is a polynomial, so a few Gauss points give it exactly. One walk over every edge serves all
leaves: the *product* is carried down, the leaves' *sum* is carried up, and each edge credits its
feature with a *rate* times that sum. Where a feature repeats, an edge's factor divides out the
earlier one and its rate subtracts it. Two features interact by the product of their rates.

Every row takes the same walk, so the loops over a band's lanes vectorise, or fill a warp. Credits
are summed as integers, so the bits do not depend on how trees are shared out.
"""

from typing import Any, NamedTuple

from tallyboost.formulas.bundles import ALL_TARGETS, Walk
from tallyboost.formulas.primitives import (
    Array,
    Int,
    Real,
    at,
    bits_float,
    compiled,
    double_bits,
    f32,
    f64,
    float_bits,
    fma,
    i64,
    load_four,
    prefetch,
    tally,
    team_lane,
    team_size,
)
from tallyboost.formulas.routing import is_below, leaf_value, step_down

LANES, POINTS = 64, 4  # rows in a band; Gauss points in one walk
# A level of the stack starts with products. Its credits, of both edges of a split, are for pairs.
SUMS, STATES, CREDITS, LEVEL = 4 * LANES, 8 * LANES, 9 * LANES, 13 * LANES
CACHED_CELLS = 4096
ROUNDER, ROUNDER_BITS = 1.5 * 2.0**52, 0x4338 << 48  # adding it leaves an integer in the low bits
LOST, LEFT, MET = f32(0), f32(1), f32(2)  # a row failed an earlier edge of the feature, this, none


class Paths(NamedTuple):
    """What the edge into each node adds to its `Walk`."""

    links: Array  # int32 [4 * node]: the parent; the level of the last earlier edge of its feature,
    # or 0; that feature's place among those used; and the bits of the share of the parent's cover
    shares: Array  # float64 [node, 2]: z after the edge, and before


class Grove(NamedTuple):
    """Some trees of one target, with the constants of their edges."""

    trees: Array  # int32
    starts: Array  # int64 [tree + 1]: of its nodes in `table`
    table: Array  # int32 [walk, node, point, 4], flat: bits of factors if MET and LEFT; then rates
    rule: Array  # float64 [point, 2]: t and its weight
    target: int
    scale: float  # of the leaves, which makes credits large enough to round


class Bands(NamedTuple):
    """The first three are flat, and their last axis is the lane."""

    values: Array  # float32 [band, used feature]
    stack: Array  # float32 [band, strand, level]
    cells: Array  # int64 [band, copy, cell]: one for each used feature, then any for their pairs
    pair_cells: Array  # int32 [used feature, used feature]: 0 for two that share no path
    n_used: int
    n_levels: int
    n_cells: int
    n_strands: int  # teams that share a band, each with every so manyth tree
    n_copies: int  # one, or one for each strand


@compiled
def tabulate(own: Int, index: Int, walk: Walk, paths: Paths, grove: Grove) -> None:
    if index < grove.starts[own + 1] - grove.starts[own]:
        node = walk.roots[at(grove.trees[own])] + index
        z, before = paths.shares[node, 0], paths.shares[node, 1]
        for point in range(grove.rule.shape[0]):
            t = grove.rule[point, 0]
            met, earlier = fma(t, 1.0 - z, z), fma(t, 1.0 - before, before)
            row = point // POINTS * grove.starts[grove.trees.shape[0]] + grove.starts[own] + index
            first, rate = 4 * (row * POINTS + point % POINTS), (1.0 - before) / earlier
            grove.table[first] = float_bits(f32(met / earlier))
            grove.table[first + 1] = float_bits(f32(z * (1.0 - t) / earlier))
            grove.table[first + 2] = float_bits(f32((1.0 - z) / met - rate))
            grove.table[first + 3] = float_bits(f32(1.0 / (t - 1.0) - rate))


@compiled
def _points_of(table: Array, row: Int) -> Any:
    first = POINTS * row
    return (
        load_four(table, first), load_four(table, first + 1),
        load_four(table, first + 2), load_four(table, first + 3),
    )  # fmt: skip


@compiled
def _factor(point: Any, state: Real, share: Real) -> Real:
    return (
        bits_float(point[0]) if state == MET else bits_float(point[1]) if state == LEFT else share
    )


@compiled
def _rate(point: Any, state: Real) -> Real:
    return bits_float(point[2]) if state == MET else bits_float(point[3]) if state == LEFT else LOST


@compiled
def _test(walk: Walk, node: Int, link: Any, bands: Bands, band: Int, base: Int, own: Int) -> None:
    """Sets the states of the edge into `node`, whose level starts at `own`."""
    split, stack = load_four(walk.nodes, link[0]), bands.stack
    first, earlier = (band * bands.n_used + link[2]) * LANES, base + link[1] * LEVEL + STATES
    if split[2] & 2:
        for lane in range(team_lane(), LANES, team_size()):
            state = MET if step_down(walk, split, bands.values[at(first + lane)]) == node else LEFT
            stack[at(own + STATES + lane)] = state if stack[at(earlier + lane)] == MET else LOST
    else:
        below, above = (MET, LEFT) if split[0] == node else (LEFT, MET)
        for lane in range(team_lane(), LANES, team_size()):
            state = below if is_below(split, bands.values[at(first + lane)]) else above
            stack[at(own + STATES + lane)] = state if stack[at(earlier + lane)] == MET else LOST


@compiled
def _down(stack: Array, index: Int, factor: Real) -> None:
    stack[at(index)], stack[at(index + SUMS)] = stack[at(index - LEVEL)] * factor, f32(0)


@compiled
def _open(stack: Array, own: Int, points: Any, share: Real) -> None:
    for lane in range(team_lane(), LANES, team_size()):
        state = stack[at(own + STATES + lane)]
        _down(stack, own + lane, _factor(points[0], state, share))
        _down(stack, own + lane + LANES, _factor(points[1], state, share))
        _down(stack, own + lane + 2 * LANES, _factor(points[2], state, share))
        _down(stack, own + lane + 3 * LANES, _factor(points[3], state, share))


@compiled
def _credit(bands: Bands, index: Int, credit: Real) -> None:
    tally(bands.cells, at(index), double_bits(f64(credit) + ROUNDER) - ROUNDER_BITS)


@compiled
def _up(stack: Array, index: Int, point: Any, state: Real, edge: Any, total: Real) -> Real:
    """`edge` is whether it ends in a leaf, its share, that leaf's value, and how many edges of its
    split have their credits noted after it: none without pairs."""
    is_leaf, share, value, n_noted = edge
    source = stack[at(index - LEVEL)] if is_leaf else stack[at(index + SUMS)]
    factor, rate = _factor(point, state, share) * value if is_leaf else f32(1), _rate(point, state)
    stack[at(index - LEVEL + SUMS)] = fma(source, factor, stack[at(index - LEVEL + SUMS)])
    if n_noted > 0:
        noted = stack[at(index + CREDITS)]
        stack[at(index + CREDITS)] = fma(source * factor, rate, noted if n_noted > 1 else f32(0))
    return fma(source * factor, rate, total)


@compiled
def _close(bands: Bands, own: Int, cell: Int, points: Any, edge: Any) -> None:
    stack = bands.stack
    for lane in range(team_lane(), LANES, team_size()):
        state = stack[at(own + STATES + lane)]
        total = _up(stack, own + lane, points[0], state, edge, f32(0))
        total = _up(stack, own + lane + LANES, points[1], state, edge, total)
        total = _up(stack, own + lane + 2 * LANES, points[2], state, edge, total)
        total = _up(stack, own + lane + 3 * LANES, points[3], state, edge, total)
        _credit(bands, cell + lane, total)


@compiled
def _fetch_pairs(paths: Paths, bands: Bands, cells: Int, link: Any) -> None:
    """Those that `_interact` will want for a split, once both its edges are done."""
    above = i64(link[0])
    while paths.links[at(4 * above)] >= 0:
        cell = i64(bands.pair_cells[at(link[2]), at(paths.links[at(4 * above + 2)])])
        for lane in range(0, LANES, 8):
            prefetch(bands.cells, cells + cell * LANES + lane)
        above = i64(paths.links[at(4 * above)])


@compiled
def _interact(
    paths: Paths, table: Array, shift: Int, bands: Bands, cells: Int, own: Int, link: Any
) -> None:
    """Pairs a split with each edge above it. A node's row in `table` is its number plus `shift`."""
    stack, above, level, noted = bands.stack, i64(link[0]), own - LEVEL, own + CREDITS
    while paths.links[at(4 * above)] >= 0:
        other, points = paths.links[at(4 * above + 2)], _points_of(table, above + shift)
        if other != link[2]:
            cell = cells + i64(bands.pair_cells[at(link[2]), at(other)]) * LANES
            for lane in range(team_lane(), LANES, team_size()):
                state = stack[at(level + STATES + lane)]
                total = stack[at(noted + lane)] * _rate(points[0], state)
                total = fma(stack[at(noted + lane + LANES)], _rate(points[1], state), total)
                total = fma(stack[at(noted + lane + 2 * LANES)], _rate(points[2], state), total)
                total = fma(stack[at(noted + lane + 3 * LANES)], _rate(points[3], state), total)
                _credit(bands, cell + lane, total)
        above, level = i64(paths.links[at(4 * above)]), level - LEVEL


@compiled
def _walk_tree(
    walk: Walk, paths: Paths, grove: Grove, bands: Bands, item: Int, tree: Int, shift: Int
) -> None:
    root, is_vector = i64(walk.roots[at(tree)]), walk.targets[at(tree)] == ALL_TARGETS
    base, band = item * bands.n_levels * LEVEL, item // bands.n_strands
    cells = (band if bands.n_copies == 1 else item) * bands.n_cells * LANES
    node, own, is_new = i64(walk.nodes[at(4 * root)]), base + LEVEL, True
    while node != root:
        link, points = load_four(paths.links, node), _points_of(grove.table, node + shift)
        share, left = bits_float(link[3]), i64(walk.nodes[at(4 * node)])
        if is_new:
            _test(walk, node, link, bands, band, base, own)
            is_uncached = team_size() == 1 and bands.n_cells > bands.n_used + CACHED_CELLS
            if is_uncached and node == walk.nodes[at(4 * link[0])]:
                _fetch_pairs(paths, bands, cells, link)
        if is_new and left != node:
            _open(bands.stack, own, points, share)
            node, own = left, own + LEVEL
        else:
            right, cell = i64(walk.nodes[at(4 * link[0] + 1)]), cells + link[2] * LANES
            n_noted = (1 + i64(node == right)) * i64(bands.n_cells > bands.n_used)
            if is_new:  # each call is compiled for its own case
                value = f32(f64(leaf_value(walk, node, is_vector, grove.target)) * grove.scale)
                _close(bands, own, cell, points, (True, share, value, n_noted))
            else:
                _close(bands, own, cell, points, (False, share, f32(0), n_noted))
            if n_noted > 1:
                _interact(paths, grove.table, shift, bands, cells, own, link)
            is_new = node != right
            node, own = (right, own) if is_new else (i64(link[0]), own - LEVEL)


@compiled
def explain(item: Int, walk: Walk, paths: Paths, grove: Grove, bands: Bands) -> None:
    """Adds one strand's trees to the cells of its band, by a team."""
    base, n_trees = item * bands.n_levels * LEVEL, grove.trees.shape[0]
    for turn in range(grove.rule.shape[0] // POINTS):
        for lane in range(team_lane(), LANES, team_size()):
            bands.stack[at(base + STATES + lane)] = MET
            for point in range(POINTS):
                index = base + point * LANES + lane
                bands.stack[at(index)] = f32(grove.rule[turn * POINTS + point, 1])
                bands.stack[at(index + SUMS)] = f32(0)
        for own in range(item % bands.n_strands, n_trees, bands.n_strands):
            tree = grove.trees[own]
            shift = turn * grove.starts[n_trees] + grove.starts[own] - walk.roots[at(tree)]
            _walk_tree(walk, paths, grove, bands, item, tree, shift)
