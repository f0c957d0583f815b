"""Links, losses and the terms of intercepts.

A link writes `rows.prediction` from `rows.margin`. A loss returns one row's weighted gradient and
hessian for one target. A term returns one float32 of an exact sum over rows.
"""

from tallyboost.formulas.bundles import Rows
from tallyboost.formulas.elementary import exp, sigmoid
from tallyboost.formulas.primitives import Array, Int, Real, at, compiled, f32, f64

TINY = f32(1e-16)


@compiled
def weight_of(rows: Rows, row: Int) -> Real:
    return rows.weight[at(row)] if len(rows.weight) > 0 else f32(1)


@compiled
def at_least_tiny(value: Real) -> Real:
    return TINY if value < TINY else value


@compiled
def sigmoid_link(target: Int, row: Int, margin: Array, prediction: Array) -> None:
    prediction[at(target), at(row)] = sigmoid(margin[at(target), at(row)])


@compiled
def top_class(scores: Array, row: Int) -> Int:
    top = 0
    for target in range(1, scores.shape[0]):
        top = target if scores[at(target), at(row)] > scores[at(top), at(row)] else top
    return top


@compiled
def softmax_link(_: Int, row: Int, margin: Array, prediction: Array) -> None:
    peak, total = margin[at(top_class(margin, row)), at(row)], 0.0
    for target in range(margin.shape[0]):
        share = exp(margin[at(target), at(row)] - peak)
        prediction[at(target), at(row)] = share
        total += f64(share)
    for target in range(margin.shape[0]):
        prediction[at(target), at(row)] /= f32(total)


@compiled
def class_link(_: Int, row: Int, margin: Array, prediction: Array) -> None:
    prediction[0, at(row)] = f32(top_class(margin, row))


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
def logistic(target: Int, row: Int, rows: Rows, pairs: Array, options: Array) -> tuple[Real, Real]:
    chance, label = sigmoid(rows.margin[at(target), at(row)]), rows.label[at(target), at(row)]
    weight = positive_weight(target, row, rows, options)
    return (chance - label) * weight, at_least_tiny(chance * (f32(1) - chance)) * weight


@compiled
def softmax(target: Int, row: Int, rows: Rows, pairs: Array, options: Array) -> tuple[Real, Real]:
    truth = f32(1) if rows.label[0, at(row)] == f32(target) else f32(0)
    weight = weight_of(rows, row)
    gradient = (rows.prediction[at(target), at(row)] - truth) * weight
    return gradient, at_least_tiny(abs(gradient)) if weight > f32(0) else f32(0)


@compiled
def given(target: Int, row: Int, rows: Rows, pairs: Array, options: Array) -> tuple[Real, Real]:
    """The pair that the user's own objective has already supplied."""
    return pairs[at(target), at(2 * row)], pairs[at(target), at(2 * row + 1)]


@compiled
def weighted_label(target: Int, row: Int, rows: Rows, options: Array) -> Real:
    return rows.label[at(target), at(row)] * positive_weight(target, row, rows, options)


@compiled
def class_weight(target: Int, row: Int, rows: Rows, options: Array) -> Real:
    return weight_of(rows, row) if rows.label[0, at(row)] == f32(target) else f32(0)
