"""Links, which write predictions from margins. Both are [target, row].

One that reads all of a row's targets takes a *band* of rows through them, target after target. A
band is one row on the GPU. On the CPU it is long enough to vectorise, yet stays in the cache.
"""

from tallyboost.formulas.elementary import clip, exp, expm1, sigmoid, softplus
from tallyboost.formulas.primitives import FLOAT_MAX, Array, Int, at, compiled, f32, f64

ABOVE_MINUS_ONE = f32(-1 + 2**-24)
LEAST_GAP = f32(1e-6)  # between two expectiles


@compiled
def sigmoid_link(target: Int, row: Int, margin: Array, prediction: Array) -> None:
    prediction[at(target), at(row)] = sigmoid(margin[at(target), at(row)])


@compiled
def exp_link(target: Int, row: Int, margin: Array, prediction: Array) -> None:
    prediction[at(target), at(row)] = exp(margin[at(target), at(row)])


@compiled
def expm1_link(target: Int, row: Int, margin: Array, prediction: Array) -> None:
    value = expm1(margin[at(target), at(row)])
    prediction[at(target), at(row)] = clip(value, ABOVE_MINUS_ONE, FLOAT_MAX)


@compiled
def step_link(target: Int, row: Int, margin: Array, prediction: Array) -> None:
    prediction[at(target), at(row)] = f32(1) if margin[at(target), at(row)] > f32(0) else f32(0)


@compiled
def band_rows(outer: Int, inner: Int, size: Int, margin: Array) -> tuple[Int, Int]:
    """Bands are numbered along either axis of the grid; the other has length one."""
    start = (outer + inner) * size
    return start, min(start + size, margin.shape[1])


@compiled
def softmax_link(
    outer: Int, inner: Int, size: Int, margin: Array, prediction: Array, peak: Array, total: Array
) -> None:
    start, stop = band_rows(outer, inner, size, margin)
    for row in range(start, stop):
        peak[at(row)], total[at(row)] = margin[0, at(row)], 0.0
    for target in range(1, margin.shape[0]):
        for row in range(start, stop):
            value, highest = margin[at(target), at(row)], peak[at(row)]
            peak[at(row)] = value if value > highest else highest
    for target in range(margin.shape[0]):
        for row in range(start, stop):
            share = exp(margin[at(target), at(row)] - peak[at(row)])
            prediction[at(target), at(row)] = share
            total[at(row)] += f64(share)
    for target in range(margin.shape[0]):
        for row in range(start, stop):
            prediction[at(target), at(row)] /= f32(total[at(row)])


@compiled
def class_link(outer: Int, inner: Int, size: Int, margin: Array, top: Array, peak: Array) -> None:
    """Writes one value for each row: the first class with the highest score."""
    start, stop = band_rows(outer, inner, size, margin)
    for row in range(start, stop):
        peak[at(row)], top[0, at(row)] = margin[0, at(row)], f32(0)
    for target in range(1, margin.shape[0]):
        for row in range(start, stop):
            value, highest, leader = margin[at(target), at(row)], peak[at(row)], top[0, at(row)]
            peak[at(row)] = value if value > highest else highest
            top[0, at(row)] = f32(target) if value > highest else leader


@compiled
def sorting_link(outer: Int, inner: Int, size: Int, margin: Array, prediction: Array) -> None:
    """By insertion, since quantiles seldom cross and never by far."""
    start, stop = band_rows(outer, inner, size, margin)
    for target in range(margin.shape[0]):
        for row in range(start, stop):
            value, place = margin[at(target), at(row)], target
            while place > 0 and prediction[at(place - 1), at(row)] > value:
                prediction[at(place), at(row)] = prediction[at(place - 1), at(row)]
                place -= 1
            prediction[at(place), at(row)] = value


@compiled
def rising_link(
    outer: Int, inner: Int, size: Int, margin: Array, prediction: Array, last: Array
) -> None:
    """The first margin is a prediction, and each later one sets the gap up to the next."""
    start, stop = band_rows(outer, inner, size, margin)
    for row in range(start, stop):
        prediction[0, at(row)] = last[at(row)] = margin[0, at(row)]
    for target in range(1, margin.shape[0]):
        for row in range(start, stop):
            value = last[at(row)] + (LEAST_GAP + softplus(margin[at(target), at(row)]))
            prediction[at(target), at(row)] = last[at(row)] = value
