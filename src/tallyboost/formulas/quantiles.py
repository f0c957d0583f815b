"""The losses for medians, quantiles and expectiles, and the tally behind weighted quantiles."""

from typing import NamedTuple

from tallyboost.formulas.bundles import Rows
from tallyboost.formulas.elementary import sigmoid, tanh
from tallyboost.formulas.fixed_point import take_sum
from tallyboost.formulas.links import band_rows
from tallyboost.formulas.losses import label_of, weighed, weight_of
from tallyboost.formulas.primitives import (
    Array,
    Int,
    Real,
    at,
    atomic_add,
    compiled,
    f32,
    f64,
    float_bits,
    fma,
    i64,
    sqrt,
    team_lane,
    team_size,
)

BANDWIDTH = f32(0.04)  # of the smoothing, as a share of the scale
LEAST_CURVATURE = f32(3e-4)  # as a share of the greatest
WHOLE = -1


@compiled
def root_miss(target: Int, row: Int, rows: Rows, options: Array) -> Real:
    miss = rows.margin[at(target), at(row)] - label_of(rows, target, row)
    return weighed(sqrt(abs(miss)), rows, row)


@compiled
def set_scale(_: Int, target: Int, limbs: Array, total_weight: Real, options: Array) -> None:
    """A target's scale is the square of the mean of `root_miss`."""
    mean = take_sum(limbs[target]) / total_weight
    options[target] = f32(mean * mean)


@compiled
def pinball(target: Int, row: Int, rows: Rows, pairs: Array, options: Array) -> tuple[Real, Real]:
    """Smoothed by tanh. The options are each target's scale, then each target's alpha."""
    scale, alpha = options[at(target)], options[at(rows.margin.shape[0] + target)]
    x = (rows.margin[at(target), at(row)] - rows.label[0, at(row)]) / (BANDWIDTH * scale)
    side = tanh(x)
    curvature = f32(1) if x == f32(0) else side / x
    curvature = LEAST_CURVATURE if curvature < LEAST_CURVATURE else curvature
    g = weighed(f32(0.5) * scale * (side + f32(1) - f32(2) * alpha), rows, row)
    h = weighed(f32(0.5) / BANDWIDTH * curvature, rows, row)
    return f32(0) if scale == f32(0) else g, f32(0) if scale == f32(0) else h


@compiled
def tilt(miss: Real, alpha: Real) -> Real:
    """How much a prediction that is too high by `miss` counts."""
    return f32(1) - alpha if miss >= f32(0) else alpha


@compiled
def expectile_pairs(
    outer: Int, inner: Int, size: Int, rows: Rows, pairs: Array, alphas: Array, later: Array
) -> None:
    """A margin moves its own expectile and all later ones, whose pairs add up in `later`."""
    start, stop = band_rows(outer, inner, size, rows.margin)
    for row in range(start, stop):
        later[0, at(row)] = later[1, at(row)] = f32(0)
    for step in range(len(alphas)):
        target = len(alphas) - 1 - step
        alpha = alphas[target]
        for row in range(start, stop):
            miss = rows.prediction[at(target), at(row)] - rows.label[0, at(row)]
            share, weight = tilt(miss, alpha), weight_of(rows, row)
            g, h = fma(share, miss, later[0, at(row)]), share + later[1, at(row)]
            later[0, at(row)], later[1, at(row)] = g, h
            slope = sigmoid(rows.margin[at(target), at(row)]) if target > 0 else f32(1)
            pairs[at(target), at(2 * row)] = slope * g * weight
            pairs[at(target), at(2 * row + 1)] = slope * slope * h * weight


@compiled
def expectile_pull(target: Int, row: Int, rows: Rows, options: Array) -> Real:
    """The hessian at a prediction or, if the second option is one, the gradient.

    The first option is that prediction, and each target's alpha follows the second.
    """
    miss = options[0] - rows.label[0, at(row)]
    hessian = tilt(miss, options[at(2 + target)]) * weight_of(rows, row)
    return hessian * (miss if options[1] > f32(0) else f32(1))


class Sieve(NamedTuple):
    """A label's *key* is 32 bits that sort as it does."""

    shift: int  # of the byte of the key to tally by, or WHOLE for the label's own value
    prefixes: Array  # int64 [target]: only keys with these higher bytes count
    unit: float  # a power of two, which makes weights whole numbers


@compiled
def tally_labels(item: Int, rows: Rows, sieve: Sieve, tallies: Array) -> None:
    """Adds one share of the rows' weights to `tallies[target, share]`, by label."""
    n_shares, n_rows = tallies.shape[1], rows.label.shape[1]
    target, share = item // n_shares, item % n_shares
    own, prefix = tallies[target, share], sieve.prefixes[target]
    first, stop = share * n_rows // n_shares, (share + 1) * n_rows // n_shares
    for row in range(first + team_lane(), stop, team_size()):
        label = label_of(rows, target, row)
        bits = i64(float_bits(label))
        key = (bits ^ ((bits >> 31) | 0x80000000)) & 0xFFFFFFFF
        if sieve.shift == WHOLE or key >> (sieve.shift + 8) == prefix:
            index = i64(label) if sieve.shift == WHOLE else (key >> sieve.shift) & 255
            weight = f64(weight_of(rows, row)) * sieve.unit
            units = i64(weight) + (1 if f64(i64(weight)) < weight else 0)
            if team_size() == 1:
                own[at(index)] += units
            else:
                atomic_add(own, index, units)
