"""Finds each node's best split. A warp takes one feature of one node, a run of cells at a time."""

from typing import TYPE_CHECKING, Any

from tallyboost.backends.base import Growth
from tallyboost.backends.cuda.listing import running_sum
from tallyboost.formulas.bundles import SLOT, TREE, Level, Rules
from tallyboost.formulas.gains import (
    bounded_gain,
    direction_of,
    free_gain,
    position_of,
    ranked,
    ranked_index,
    terms_of,
)
from tallyboost.formulas.primitives import (
    Array,
    Int,
    Real,
    bits_float,
    compiled,
    f64,
    i64,
    team_lane,
    team_max,
)
from tallyboost.formulas.sampling import is_drawn

if TYPE_CHECKING:
    from numba_cuda_mlir import cuda

WARPS = 4
RUN = 2  # cells a lane: one whole memory sector


@compiled
def _sums_at(cells: Array, built: Array, derived: Int, cell: Int) -> tuple[Int, Int]:
    own = cuda.vector.load(cells, 2 * cell, 2, alignment=16)
    if derived:
        sibling = cuda.vector.load(built, 2 * cell, 2, alignment=16)
        return own.x - sibling.x, own.y - sibling.y
    return own.x, own.y


@compiled
def _gain(g: Int, h: Int, terms: Any, rules: Rules, direction: Int) -> Real:
    if rules.bounded:
        return bounded_gain(f64(g), f64(h), terms, direction)
    return free_gain(f64(g), f64(h), terms)


def search(level: Level, growth: Growth) -> None:
    # A job's two nodes are in one block, so the cache serves the second read of the built one.
    warp, lane, offsets = i64(cuda.threadIdx.x) >> 5, team_lane(), growth.bins.offsets
    job, derived = i64(cuda.blockIdx.y), warp & 1
    item, feature = 2 * job + derived, cuda.blockIdx.x * (WARPS // 2) + (warp >> 1)
    node = level.nodes[item]
    if node < 0 or feature >= len(offsets) - 1:
        return
    terms = terms_of(node, level.jobs[job, TREE], growth.nodes, growth.rules, growth.round)
    if terms[1] < 2.0 * terms[3]:  # too light for two children
        return
    cells, built = growth.pool[growth.trees.slot[node]], growth.pool[level.jobs[job, SLOT]]
    first, n_bins = i64(offsets[feature]), offsets[feature + 1] - offsets[feature] - 1
    missing_g, missing_h = _sums_at(cells, built, derived, first + n_bins)
    drawn, direction = is_drawn(level, item, feature), direction_of(growth.rules, feature)
    run = cuda.local.array((RUN, 2), i64)
    passed_g = passed_h = best = best_g = best_h = 0
    for base in range(0, n_bins + 1, 32 * RUN):
        start, own_g, own_h = base + lane * RUN, 0, 0
        for k in range(RUN):
            g = h = 0
            if start + k <= n_bins:
                g, h = _sums_at(cells, built, derived, first + start + k)
            run[k, 0], run[k, 1], own_g, own_h = g, h, own_g + g, own_h + h
        end_g, end_h = passed_g + running_sum(own_g), passed_h + running_sum(own_h)
        passed_g, passed_h = cuda.shfl_sync(-1, end_g, 31), cuda.shfl_sync(-1, end_h, 31)
        g, h = end_g - own_g, end_h - own_h
        for k in range(RUN):
            bin_, g, h = start + k, g + run[k, 0], h + run[k, 1]
            if derived and bin_ <= n_bins:
                pair = cuda.int64x2(run[k, 0], run[k, 1])
                cuda.vector.store(cells, 2 * (first + bin_), pair, alignment=16)
            if drawn and bin_ < n_bins:
                gain = _gain(g, h, terms, growth.rules, direction)
                rank = ranked(gain, position_of(bin_, 0, n_bins))
                if rank > best:
                    best, best_g, best_h = rank, g, h
                if (missing_g | missing_h) != 0 and bin_ < n_bins - 1:
                    gain = _gain(g + missing_g, h + missing_h, terms, growth.rules, direction)
                    rank = ranked(gain, position_of(bin_, 1, n_bins))
                    if rank > best:
                        best, best_g, best_h = rank, g + missing_g, h + missing_h
    if best == team_max(best) and best >> 32 > 0:
        found = level.candidates[item, feature]
        found[0], found[1], found[2] = ranked_index(best), best_g, best_h
        cuda.atomic.max(level.best, item, ranked(bits_float(best >> 32), feature))
