"""The CPU kernels of coordinate descent.

Sums are float64 and have a fixed shape, which only the data decides: rows are cut into *tiles*,
and a full column's tile is summed in LANES interleaved parts, so that it vectorises. The bias is
one more column, of ones.
"""

from typing import NamedTuple

from tallyboost.backends.cpu.loops import first_above
from tallyboost.boosting.methods.columns import Columns
from tallyboost.formulas.primitives import Array, Int, Real, at, compiled, f32, f64, fma

LANES = 32
LEAST_HESSIAN = 1e-5


class Descent(NamedTuple):
    columns: Columns
    gradient: Array  # float32 [target, row]: follows each update, to second order
    hessian: Array
    weights: Array  # float32 [target, feature + 1]
    rate: Array  # float32 [1]
    l1: float  # times the rows' total weight
    l2: float
    tile: int
    sums: Array  # float64 [2, target, tile, 8]: gradient, hessian, weight; steps take turns
    lanes: Array  # float64 [worker, 2, LANES]


@compiled
def _entries(columns: Columns, feature: Int, start: Int, stop: Int, n_rows: Int) -> tuple[Int, ...]:
    """Where a column's values for some rows begin and end, and whether it has every row."""
    first, last = columns.starts[at(feature)], columns.starts[at(feature + 1)]
    if last - first == n_rows:
        return first + start, first + stop, 1
    if stop - start < n_rows:
        first = first_above(columns.rows, first, last, start - 1)
        last = first_above(columns.rows, first, last, stop - 1)
    return first, last, 0


@compiled
def _sums(
    descent: Descent, target: Int, feature: Int, start: Int, stop: Int, worker: Int
) -> tuple[Real, Real]:
    g, h, columns = descent.gradient[target], descent.hessian[target], descent.columns
    first, last, is_full = _entries(columns, feature, start, stop, len(g))
    sum_g = sum_h = 0.0
    if is_full:
        lanes_g, lanes_h = descent.lanes[worker, 0], descent.lanes[worker, 1]
        for lane in range(LANES):
            lanes_g[lane] = lanes_h[lane] = 0.0
        for block in range(0, last - first, LANES):
            for lane in range(min(LANES, last - first - block)):
                value, row = f64(columns.values[at(first + block + lane)]), at(start + block + lane)
                lanes_g[at(lane)] = fma(f64(g[row]), value, lanes_g[at(lane)])
                lanes_h[at(lane)] = fma(f64(h[row]), value * value, lanes_h[at(lane)])
        for lane in range(LANES):
            sum_g, sum_h = sum_g + lanes_g[lane], sum_h + lanes_h[lane]
    else:
        for entry in range(first, last):
            value, row = f64(columns.values[at(entry)]), at(columns.rows[at(entry)])
            sum_g, sum_h = fma(f64(g[row]), value, sum_g), fma(f64(h[row]), value * value, sum_h)
    return sum_g, sum_h


@compiled
def _best_move(descent: Descent, feature: Int, g: Real, h: Real, weight: Real) -> Real:
    """Newton's step. The L1 penalty stops it at zero, and the bias pays no penalty."""
    if feature == descent.weights.shape[1] - 1:
        return -g / h if h > 0.0 else 0.0
    if h < LEAST_HESSIAN:
        return 0.0
    g, h = fma(descent.l2, weight, g), h + descent.l2
    if weight - g / h >= 0.0:
        return max(-(g + descent.l1) / h, -weight)
    return min(-(g - descent.l1) / h, -weight)


@compiled
def _follow(descent: Descent, target: Int, feature: Int, start: Int, stop: Int, move: Real) -> None:
    g, h, columns = descent.gradient[target], descent.hessian[target], descent.columns
    first, last, is_full = _entries(columns, feature, start, stop, len(g))
    if is_full:
        for index in range(last - first):
            row = at(start + index)
            g[row] = fma(h[row], columns.values[at(first + index)] * move, g[row])
    else:
        for entry in range(first, last):
            row = at(columns.rows[at(entry)])
            g[row] = fma(h[row], columns.values[at(entry)] * move, g[row])


def sweep(task: Int, worker: Int, descent: Descent, order: Array, first: Int, last: Int) -> None:
    """Takes some steps on one tile of one target; `order` is its features, [target, step].

    Step k updates feature k - 1 from all tiles' sums, and then sums feature k. So several tiles
    take one step a launch. Only the first tile touches the weights.
    """
    n_tiles = descent.sums.shape[2]
    target, tile = task // n_tiles, task % n_tiles
    start, stop = tile * descent.tile, min((tile + 1) * descent.tile, descent.gradient.shape[1])
    for step in range(first, last):
        if step > 0:
            feature, sums = order[target, step - 1], descent.sums[(step - 1) & 1, target]
            g = h = 0.0
            for other in range(n_tiles):
                g, h = g + sums[other, 0], h + sums[other, 1]
            move = f32(f64(descent.rate[0]) * _best_move(descent, feature, g, h, sums[0, 2]))
            if tile == 0:
                descent.weights[target, feature] += move
            if move != f32(0):
                _follow(descent, target, feature, start, stop, move)
        if step < order.shape[1]:
            feature, own = order[target, step], descent.sums[step & 1, target, tile]
            own[0], own[1] = _sums(descent, target, feature, start, stop, worker)
            own[2] = descent.weights[target, feature] if tile == 0 else f32(0)


def propose(task: Int, worker: Int, descent: Descent, run: Int, moves: Array) -> None:
    """Fills float32 [target, feature], for a run of features, with the size of each best move."""
    for feature in range(task * run, min((task + 1) * run, moves.shape[1])):
        for target in range(len(moves)):
            g, h = _sums(descent, target, feature, 0, descent.gradient.shape[1], worker)
            weight = f64(descent.weights[target, feature])
            moves[target, feature] = abs(_best_move(descent, feature, g, h, weight))


@compiled
def take_pair(target: Int, row: Int, pairs: Array, start: Int, descent: Descent) -> None:
    """A row with a negative hessian is left out."""
    g, h = pairs[at(target), at(2 * row)], pairs[at(target), at(2 * row + 1)]
    descent.gradient[at(target), at(start + row)] = g if h >= f32(0) else f32(0)
    descent.hessian[at(target), at(start + row)] = h if h >= f32(0) else f32(0)


def add_columns(task: Int, _: Int, descent: Descent, margin: Array) -> None:
    """`formulas.linear.add_linear` for a tile of one target, to the bit, but column by column."""
    target, tile = task // descent.sums.shape[2], task % descent.sums.shape[2]
    own, columns, n_columns = margin[target], descent.columns, descent.weights.shape[1]
    start, stop = tile * descent.tile, min((tile + 1) * descent.tile, len(own))
    for turn in range(n_columns):
        feature = turn - 1 if turn > 0 else n_columns - 1
        weight = descent.weights[target, feature]
        first, last, is_full = _entries(columns, feature, start, stop, len(own))
        if is_full:
            for index in range(last - first):
                row = at(start + index)
                own[row] = fma(columns.values[at(first + index)], weight, own[row])
        else:
            for entry in range(first, last):
                row = at(columns.rows[at(entry)])
                own[row] = fma(columns.values[at(entry)], weight, own[row])
