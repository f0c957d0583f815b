"""Losses, and the terms of intercepts.

A loss returns one row's weighted gradient and hessian for one target. A term returns one float32 of
an exact sum over rows.
"""

from tallyboost.formulas.bundles import Rows
from tallyboost.formulas.elementary import exp, log1p, sigmoid
from tallyboost.formulas.primitives import Array, Int, Real, at, compiled, f32, f64, fma, sqrt

TINY = f32(1e-16)
LEAST_VARIANCE = 2.0**-23
LARGEST_PAIR = 2.0**63  # its square is a float32


@compiled
def weight_of(rows: Rows, row: Int) -> Real:
    return rows.weight[at(row)] if len(rows.weight) > 0 else f32(1)


@compiled
def weighed(value: Real, rows: Rows, row: Int) -> Real:
    """A row of weight zero adds nothing, even where its value is not finite."""
    weight = weight_of(rows, row)
    return value * weight if weight > f32(0) else f32(0)


@compiled
def label_of(rows: Rows, target: Int, row: Int) -> Real:
    """A single column serves all targets."""
    return rows.label[at(target if rows.label.shape[0] > 1 else 0), at(row)]


@compiled
def at_least_tiny(value: Real) -> Real:
    return TINY if value < TINY else value


@compiled
def given(target: Int, row: Int, rows: Rows, pairs: Array, options: Array) -> tuple[Real, Real]:
    """The pair that the user's own objective, or an earlier step, has already supplied."""
    return pairs[at(target), at(2 * row)], pairs[at(target), at(2 * row + 1)]


@compiled
def squared_error(
    target: Int, row: Int, rows: Rows, pairs: Array, options: Array
) -> tuple[Real, Real]:
    weight = weight_of(rows, row)
    return (rows.margin[at(target), at(row)] - rows.label[at(target), at(row)]) * weight, weight


@compiled
def positive_weight(target: Int, row: Int, rows: Rows, options: Array) -> Real:
    """The row's weight, times `scale_pos_weight` (the first option) if its label is one."""
    factor = options[0]
    return weight_of(rows, row) * (factor if rows.label[at(target), at(row)] == f32(1) else f32(1))


@compiled
def weighted_label(target: Int, row: Int, rows: Rows, options: Array) -> Real:
    return rows.label[at(target), at(row)] * positive_weight(target, row, rows, options)


@compiled
def logistic(target: Int, row: Int, rows: Rows, pairs: Array, options: Array) -> tuple[Real, Real]:
    chance, label = sigmoid(rows.margin[at(target), at(row)]), rows.label[at(target), at(row)]
    weight = positive_weight(target, row, rows, options)
    return (chance - label) * weight, at_least_tiny(chance * (f32(1) - chance)) * weight


@compiled
def hinge(target: Int, row: Int, rows: Rows, pairs: Array, options: Array) -> tuple[Real, Real]:
    sign, weight = f32(2) * rows.label[at(target), at(row)] - f32(1), weight_of(rows, row)
    weight = weight if rows.margin[at(target), at(row)] * sign < f32(1) else f32(0)
    return -sign * weight, weight


@compiled
def softmax(target: Int, row: Int, rows: Rows, pairs: Array, options: Array) -> tuple[Real, Real]:
    truth = f32(1) if rows.label[0, at(row)] == f32(target) else f32(0)
    weight = weight_of(rows, row)
    gradient = (rows.prediction[at(target), at(row)] - truth) * weight
    return gradient, at_least_tiny(abs(gradient)) if weight > f32(0) else f32(0)


@compiled
def squared_log(
    target: Int, row: Int, rows: Rows, pairs: Array, options: Array
) -> tuple[Real, Real]:
    """The margin is on the label's scale."""
    margin = rows.margin[at(target), at(row)]
    margin = f32(-1 + 1e-6) if margin < f32(-1 + 1e-6) else margin
    miss, above = log1p(margin) - log1p(rows.label[at(target), at(row)]), margin + f32(1)
    hessian, weight = (f32(1) - miss) / (above * above), weight_of(rows, row)
    return miss / above * weight, (f32(1e-6) if hessian < f32(1e-6) else hessian) * weight


@compiled
def squared_log1p(
    target: Int, row: Int, rows: Rows, pairs: Array, options: Array
) -> tuple[Real, Real]:
    """The margin is on the scale of log(1 + label)."""
    weight, logged = weight_of(rows, row), log1p(rows.label[at(target), at(row)])
    return (rows.margin[at(target), at(row)] - logged) * weight, weight


@compiled
def weighted_log1p(target: Int, row: Int, rows: Rows, options: Array) -> Real:
    return log1p(rows.label[at(target), at(row)]) * weight_of(rows, row)


@compiled
def huber_stretch(miss: Real, slope: Real) -> Real:
    """sqrt(1 + (miss / slope) ** 2) without overflow, and one where both are zero."""
    ratio = f32(0) if miss == f32(0) else abs(miss) / slope
    return sqrt(fma(ratio, ratio, f32(1))) if ratio < f32(1e9) else ratio


@compiled
def pseudo_huber(
    target: Int, row: Int, rows: Rows, pairs: Array, options: Array
) -> tuple[Real, Real]:
    """The options are each target's slope. The hessian is that of a bounding parabola."""
    miss = rows.margin[at(target), at(row)] - rows.label[at(target), at(row)]
    hessian = weight_of(rows, row) / huber_stretch(miss, options[at(target)])
    return miss * hessian, hessian


@compiled
def huber_pull(target: Int, row: Int, rows: Rows, options: Array) -> Real:
    """At a margin of zero: the hessian, times the label if the second option is one."""
    label = rows.label[at(target), at(row)]
    hessian = weight_of(rows, row) / huber_stretch(label, options[0])
    return hessian * (label if options[1] > f32(0) else f32(1))


@compiled
def tweedie(target: Int, row: Int, rows: Rows, pairs: Array, options: Array) -> tuple[Real, Real]:
    """The option is the variance power: 1 is Poisson and 2 is gamma. The hessian bounds a step."""
    margin, label = rows.margin[at(target), at(row)], rows.label[at(target), at(row)]
    power = options[0]
    falling, rising = exp((f32(1) - power) * margin), exp((f32(2) - power) * margin)
    hessian = fma(power * label, falling, (f32(3) - power) * rising) * f32(1 / 3)
    return weighed(fma(-label, falling, rising), rows, row), weighed(hessian, rows, row)


@compiled
def normal(target: Int, row: Int, rows: Rows, pairs: Array, options: Array) -> tuple[Real, Real]:
    """The targets are the mean and the logarithm of the variance."""
    miss = f64(rows.margin[0, at(row)]) - f64(rows.label[0, at(row)])
    precision, weight = f64(exp(-rows.margin[1, at(row)])), f64(weight_of(rows, row))
    square = fma(miss, miss, LEAST_VARIANCE)
    g = weight * (miss * precision if target == 0 else fma(-0.5 * square, precision, 0.5))
    h = weight * (precision if target == 0 else fma(square, precision, 0.5) * (1 / 3))
    size = abs(g) if abs(g) > h else h
    shrink = LARGEST_PAIR / size if size > LARGEST_PAIR else 1.0
    return f32(g * shrink), f32(h * shrink)


@compiled
def squared_deviation(_: Int, row: Int, rows: Rows, options: Array) -> Real:
    """From the first option."""
    deviation = rows.label[0, at(row)] - options[0]
    return weighed(deviation * deviation, rows, row)
