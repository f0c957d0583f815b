"""The terms of the metrics that read rows in order of score; see `sorting.adding`.

`running` holds two sums over the slots up to each one. Their addends are multiples of one small
step, so that they are exact and a query's own sum is a difference.
"""

import math

from tallyboost.formulas.binning import count_up_to
from tallyboost.formulas.primitives import (
    Array,
    Int,
    Real,
    at,
    atomic_max,
    bits_double,
    compiled,
    double_bits,
    f32,
    f64,
    float_bits,
    fma,
    i64,
    sqrt,
)
from tallyboost.formulas.sorting import FAN, PLACE, TILE, Order, before, bounds, place_at

LN2, NAN = 0.6931471805599453, math.nan
SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
AMS_BACKGROUND = 10.0


@compiled
def log_ratio(excess: Real, total: Real) -> Real:
    """log(a / b) from a - b and a + b, where the ratio is within a factor of sqrt(2) of one."""
    ratio = excess / total
    square = ratio * ratio
    series = fma(fma(fma(2 / 19, square, 2 / 17), square, 2 / 15), square, 2 / 13)
    series = fma(fma(fma(series, square, 2 / 11), square, 2 / 9), square, 2 / 7)
    return ratio * fma(fma(fma(series, square, 2 / 5), square, 2 / 3), square, 2.0)


@compiled
def log_double(x: Real) -> Real:
    """For a positive normal float64."""
    twos = (double_bits(x) - SQRT_HALF_BITS) >> 52
    mantissa = bits_double(double_bits(x) - (twos << 52))
    return fma(f64(twos), LN2, log_ratio(mantissa - 1.0, mantissa + 1.0))


@compiled
def log_growth(start: Real, step: Real) -> Real:
    """log((start + step) / start), precise for a small step too."""
    if step < 0.4 * start:
        return log_ratio(step, fma(2.0, start, step))
    return log_double((start + step) / start)


@compiled
def write_discount(_: Int, rank: Int, discounts: Array) -> None:
    discounts[at(rank)] = LN2 / log_double(f64(rank + 2))


@compiled
def weigh_sides(
    target: Int, index: Int, order: Order, label: Array, mass: Array, first_class: Int,
    running: Array,
) -> None:  # fmt: skip
    """Splits a row's mass into its positive and negative parts; `first_class` is -1 for none."""
    offset = target * len(mass)
    place = place_at(order, offset + index) - offset
    if first_class < 0:
        share = f64(label[at(offset + place)])
    else:
        share = 1.0 if label[at(place)] == f32(first_class + target) else 0.0
    positive = f64(i64(mass[at(place)] * share))
    running[0, at(offset + index)] = positive
    running[1, at(offset + index)] = mass[at(place)] - positive


@compiled
def ends_tie(order: Order, slot: Int, stop: Int) -> Int:
    return slot + 1 == stop or order.keys[at(slot + 1)] > order.keys[at(slot)] | PLACE


@compiled
def curve_step(order: Order, running: Array, slot: Int) -> tuple[Real, Real, Real, Real]:
    """The positive and negative mass ahead of a run of ties, and in it; at its last slot only."""
    _, start, stop = bounds(order, slot)
    if not ends_tie(order, slot, stop):
        return 0.0, 0.0, 0.0, 0.0
    ahead, reach = (order.keys[at(slot)] | PLACE) - PLACE - 1, 1
    while slot - reach >= start and order.keys[at(slot - reach)] > ahead:
        reach *= 2
    first = slot
    if reach > 1:
        first = max(slot - reach, start)
        first += count_up_to(order.keys, first, slot - first, ahead)
    positive, negative = before(running, 0, first), before(running, 1, first)
    return (
        positive - before(running, 0, start),
        negative - before(running, 1, start),
        running[0, at(slot)] - positive,
        running[1, at(slot)] - negative,
    )


@compiled
def roc_area(slot: Int, order: Order, running: Array, factors: Array) -> Real:
    positive, _, rise, advance = curve_step(order, running, slot)
    return advance * fma(0.5, rise, positive) * factors[at(order.query_of[at(slot)])]


@compiled
def precision_area(slot: Int, order: Order, running: Array, factors: Array) -> Real:
    """The integral of precision over positive mass, with tied rows arriving evenly."""
    positive, negative, rise, advance = curve_step(order, running, slot)
    if rise == 0.0:
        return 0.0
    seen, step = positive + negative, rise + advance
    density, area = rise / step, rise
    if seen > 0.0:
        area = fma(fma(-density, seen, positive), log_growth(seen, step), rise)
    return area * density * factors[at(order.query_of[at(slot)])]


@compiled
def raise_significance(
    _: Int, index: Int, order: Order, running: Array, unit: Real, cut: Int, best: Array
) -> None:
    """The approximate median significance of the first `cut` rows, or with 0 of the best cut."""
    slot = max(cut - 1, index)
    if cut > 0 or ends_tie(order, slot, len(order.keys)):
        signal, rest = running[0, at(slot)] * unit, fma(running[1, at(slot)], unit, AMS_BACKGROUND)
        half_square = fma(signal + rest, log_growth(rest, signal), -signal)
        bits = i64(float_bits(f32(sqrt(max(2.0 * half_square, 0.0)))))
        if bits > best[0]:
            atomic_max(best, 0, bits)


@compiled
def discounted_gain(slot: Int, order: Order, gain: Array, discounts: Array, factors: Array) -> Real:
    query, start, _ = bounds(order, slot)
    if slot - start >= len(discounts):
        return 0.0
    return f64(gain[at(place_at(order, slot))]) * discounts[at(slot - start)] * factors[at(query)]


@compiled
def count_hits(_: Int, slot: Int, order: Order, label: Array, unit: Real, running: Array) -> None:
    """A relevant row adds one, and its reciprocal rank in steps of `unit`, a power of two."""
    _, start, _ = bounds(order, slot)
    hit = 1.0 if label[at(place_at(order, slot))] > f32(0) else 0.0
    running[0, at(slot)] = hit
    running[1, at(slot)] = hit * f64(i64(1.0 / (unit * f64(slot - start + 1)))) * unit


@compiled
def precision_at_hit(slot: Int, order: Order, running: Array, top: Int, factors: Array) -> Real:
    query, start, _ = bounds(order, slot)
    if slot - start >= top or running[0, at(slot)] == before(running, 0, slot):
        return 0.0
    hits = running[0, at(slot)] - before(running, 0, start)
    return hits / f64(slot - start + 1) * factors[at(query)]


@compiled
def agreeing_in_tile(place: Int, order: Order, codes: Array, factors: Array) -> Real:
    """Counts the earlier rows of a tile: twice if they score higher, and once if the same."""
    query, start, _ = bounds(order, place)
    code, count = codes[at(place)], 0
    for other in range(place - ((place - start) & (TILE - 1)), place):
        count += (1 if codes[at(other)] < code else 0) + (1 if codes[at(other)] <= code else 0)
    return f64(count) * factors[at(query)]


@compiled
def agreeing_in_runs(
    index: Int, order: Order, slots: Array, width: Int, keys: Array, factors: Array
) -> Real:
    """The same for the earlier of the runs that are about to be merged."""
    slot = i64(slots[at(index)])
    query, start, _ = bounds(order, slot)
    run, own = slot - ((slot - start) & (FAN * width - 1)), slot - ((slot - start) & (width - 1))
    last, count = keys[at(slot)] | PLACE, 0
    while run < own:
        count += count_up_to(keys, run, width, last - PLACE - 1)
        count += count_up_to(keys, run, width, last)
        run += width
    return f64(count) * factors[at(query)]
