"""Finds each node's best split. A warp takes one feature of one node, 64 cells at a time.

A lane's two cells are one memory sector. Lanes past the end repeat the last cell, to no effect.
"""

from typing import TYPE_CHECKING

from tallyboost.formulas.bundles import SLOT, TREE, Growth, Level
from tallyboost.formulas.gains import (
    direction_of,
    is_too_light,
    missing_alone_gain,
    pack_split,
    present_sums,
    ranked,
    ranked_index,
    split_gain,
    terms_of,
)
from tallyboost.formulas.primitives import (
    Array,
    Int,
    atomic_max,
    bits_float,
    compiled,
    i64,
    team_lane,
    team_max,
    team_pick,
    team_scan,
)
from tallyboost.formulas.sampling import is_drawn, is_in_tree

if TYPE_CHECKING:
    from numba_cuda_mlir import cuda

WARPS = 4


@compiled
def _sums_at(cells: Array, built: Array, derived: Int, cell: Int) -> tuple[Int, Int]:
    own = cuda.vector.load(cells, 2 * cell, 2, alignment=16)
    if derived:
        sibling = cuda.vector.load(built, 2 * cell, 2, alignment=16)
        return own.x - sibling.x, own.y - sibling.y
    return own.x, own.y


@compiled
def _position(bin_: Int, missing_left: Int, n_bins: Int) -> Int:
    """Orders one feature's splits: missing-right ascending, then missing-left descending."""
    return 2 * n_bins - 1 - bin_ if missing_left else bin_


@compiled
def _split_at(position: Int, n_bins: Int) -> Int:
    return (
        pack_split(2 * n_bins - 1 - position, 1) if position >= n_bins else pack_split(position, 0)
    )


def search(level: Level, growth: Growth) -> None:
    # A job's two nodes are in one block, so the cache serves the second read of the built one.
    warp, lane, offsets = i64(cuda.threadIdx.x) >> 5, team_lane(), growth.bins.offsets
    job, derived = i64(cuda.blockIdx.y), warp & 1
    item, feature = 2 * job + derived, cuda.blockIdx.x * (WARPS // 2) + (warp >> 1)
    node = level.nodes[item]
    if node < 0 or feature >= len(offsets) - 1:
        return
    terms = terms_of(node, level.jobs[job, TREE], growth.nodes, growth.rules, growth.round)
    if is_too_light(terms) or not is_in_tree(level, level.jobs[job, TREE], feature):
        return
    cells, built = growth.pool[growth.trees.slot[node]], growth.pool[level.jobs[job, SLOT]]
    first, n_bins = i64(offsets[feature]), offsets[feature + 1] - offsets[feature] - 1
    missing_g, missing_h = _sums_at(cells, built, derived, first + n_bins)
    if growth.rules.sparse:  # sparse features add to no missing cell
        own_g, own_h = present_sums(cells, first, n_bins)
        built_g, built_h = present_sums(built, first, n_bins if derived else 0)
        missing_g = growth.nodes.sums[node, 0] - (own_g - built_g)
        missing_h = growth.nodes.sums[node, 1] - (own_h - built_h)
    direction, n_directions = direction_of(growth.rules, feature), 0
    if is_drawn(level, item, feature) and not growth.bins.is_categorical[feature]:
        n_directions = 2 if (missing_g | missing_h) != 0 else 1
    passed_g = passed_h = best = best_g = best_h = 0
    for base in range(0, n_bins + 1, 64):
        even = base + 2 * lane
        even_g, even_h = _sums_at(cells, built, derived, first + min(even, n_bins))
        odd_g, odd_h = _sums_at(cells, built, derived, first + min(even + 1, n_bins))
        end_g = passed_g + team_scan(even_g + odd_g)
        end_h = passed_h + team_scan(even_h + odd_h)
        passed_g, passed_h = team_pick(end_g, 31), team_pick(end_h, 31)
        if derived and even <= n_bins:
            cuda.vector.store(cells, 2 * (first + even), cuda.int64x2(even_g, even_h), alignment=16)
        if derived and even < n_bins:
            cuda.vector.store(
                cells, 2 * (first + even + 1), cuda.int64x2(odd_g, odd_h), alignment=16
            )
        for missing_left in range(n_directions):
            for odd in range(2):
                g = (end_g if odd else end_g - odd_g) + (missing_g if missing_left else 0)
                h = (end_h if odd else end_h - odd_h) + (missing_h if missing_left else 0)
                gain = split_gain(g, h, terms, growth.rules, direction)
                rank = ranked(gain, _position(even + odd, missing_left, n_bins))
                if even + odd < n_bins - missing_left and rank > best:
                    best, best_g, best_h = rank, g, h
    if growth.rules.bounded and n_directions == 2:
        gain = missing_alone_gain(missing_g, missing_h, terms, growth.rules, feature)
        if ranked(gain, _position(-1, 1, n_bins)) > best:
            best, best_g, best_h = ranked(gain, _position(-1, 1, n_bins)), missing_g, missing_h
    if best == team_max(best) and best >> 32 > 0:
        found = level.candidates[item, feature]
        found[0], found[1], found[2] = _split_at(ranked_index(best), n_bins), best_g, best_h
        atomic_max(level.best, item, ranked(bits_float(best >> 32), feature))
