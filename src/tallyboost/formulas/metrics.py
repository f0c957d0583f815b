"""The terms of each metric: one row's weighted share of an exact sum, from `rows.prediction`."""

from tallyboost.formulas.bundles import Rows
from tallyboost.formulas.elementary import log
from tallyboost.formulas.losses import at_least_tiny, top_class, weight_of
from tallyboost.formulas.primitives import Array, Int, Real, at, compiled, f32, fma, i32


@compiled
def row_weight(target: Int, row: Int, rows: Rows, options: Array) -> Real:
    return weight_of(rows, row)


@compiled
def squared_miss(target: Int, row: Int, rows: Rows, options: Array) -> Real:
    miss = rows.prediction[at(target), at(row)] - rows.label[at(target), at(row)]
    return miss * miss * weight_of(rows, row)


@compiled
def absolute_miss(target: Int, row: Int, rows: Rows, options: Array) -> Real:
    miss = rows.prediction[at(target), at(row)] - rows.label[at(target), at(row)]
    return abs(miss) * weight_of(rows, row)


@compiled
def log_loss(target: Int, row: Int, rows: Rows, options: Array) -> Real:
    chance, label = rows.prediction[at(target), at(row)], rows.label[at(target), at(row)]
    if_true, if_false = log(at_least_tiny(chance)), log(at_least_tiny(f32(1) - chance))
    return fma(-label, if_true, (label - f32(1)) * if_false) * weight_of(rows, row)


@compiled
def wrong_side(target: Int, row: Int, rows: Rows, options: Array) -> Real:
    """The first option is the threshold."""
    label = rows.label[at(target), at(row)]
    said_yes = rows.prediction[at(target), at(row)] > options[0]
    return (f32(1) - label if said_yes else label) * weight_of(rows, row)


@compiled
def class_log_loss(_: Int, row: Int, rows: Rows, options: Array) -> Real:
    chance = rows.prediction[i32(rows.label[0, at(row)]), row]
    return -log(at_least_tiny(chance)) * weight_of(rows, row)


@compiled
def wrong_class(_: Int, row: Int, rows: Rows, options: Array) -> Real:
    right = f32(top_class(rows.prediction, row)) == rows.label[0, at(row)]
    return f32(0) if right else weight_of(rows, row)
