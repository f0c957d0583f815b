"""The terms of each metric: one row's weighted share of an exact sum, from `rows.prediction`."""

from tallyboost.formulas.bundles import Rows
from tallyboost.formulas.elementary import any_log, clip, exp, log, log1p
from tallyboost.formulas.losses import at_least_tiny, huber_stretch, label_of, weighed, weight_of
from tallyboost.formulas.primitives import Array, Int, Real, at, compiled, f32, fma, i32, sqrt
from tallyboost.formulas.quantiles import tilt

EDGE = f32(1e-6)


@compiled
def row_weight(target: Int, row: Int, rows: Rows, options: Array) -> Real:
    return weight_of(rows, row)


@compiled
def squared_miss(target: Int, row: Int, rows: Rows, options: Array) -> Real:
    miss = rows.prediction[at(target), at(row)] - rows.label[at(target), at(row)]
    return weighed(miss * miss, rows, row)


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
    """The prediction is a class."""
    right = rows.prediction[0, at(row)] == rows.label[0, at(row)]
    return f32(0) if right else weight_of(rows, row)


@compiled
def squared_log_miss(target: Int, row: Int, rows: Rows, options: Array) -> Real:
    miss = log1p(rows.prediction[at(target), at(row)]) - log1p(rows.label[at(target), at(row)])
    return weighed(miss * miss, rows, row)


@compiled
def relative_miss(target: Int, row: Int, rows: Rows, options: Array) -> Real:
    label = rows.label[at(target), at(row)]
    return weighed(abs((label - rows.prediction[at(target), at(row)]) / label), rows, row)


@compiled
def huber_miss(target: Int, row: Int, rows: Rows, options: Array) -> Real:
    """The first option is the slope."""
    miss = rows.prediction[at(target), at(row)] - rows.label[at(target), at(row)]
    return weighed(miss / (huber_stretch(miss, options[0]) + f32(1)) * miss, rows, row)


@compiled
def tilted_miss(target: Int, row: Int, rows: Rows, options: Array) -> Real:
    """The options are the power, 1 for quantiles or 2 for expectiles, then each target's alpha."""
    miss = rows.prediction[at(target), at(row)] - label_of(rows, target, row)
    loss = tilt(miss, options[at(1 + target)]) * abs(miss)
    return weighed(loss * abs(miss) if options[0] > f32(1) else loss, rows, row)


@compiled
def poisson_loss(target: Int, row: Int, rows: Rows, options: Array) -> Real:
    """mean - count log(mean) + log(count!), by Stirling's series for (count + 4)!.

    The large parts, which cancel, are taken together before they are rounded.
    """
    mean = at_least_tiny(rows.prediction[at(target), at(row)])
    count = rows.label[at(target), at(row)]
    more = count + f32(4)
    ratio = clip(more / mean, f32(0), f32(1e38))
    lost = fma(-ratio, mean, more) / more
    large = fma(count, any_log(ratio) + lost, mean - more)
    spare = more / (count + f32(1)) * (more / (count + f32(2))) * (more / (count + f32(3)))
    square = f32(1) / (more * more)
    series = fma(fma(f32(1 / 1260), square, f32(-1 / 360)), square, f32(1 / 12)) / more
    loss = large + (any_log(spare * sqrt(more) * f32(2.5066282746)) + series)
    return weighed(mean if count == f32(0) else loss, rows, row)


@compiled
def gamma_loss(target: Int, row: Int, rows: Rows, options: Array) -> Real:
    mean = rows.prediction[at(target), at(row)]
    mean = EDGE if mean < EDGE else mean
    return weighed(rows.label[at(target), at(row)] / mean + any_log(mean), rows, row)


@compiled
def gamma_deviance(target: Int, row: Int, rows: Rows, options: Array) -> Real:
    mean = rows.prediction[at(target), at(row)] + EDGE
    ratio = (rows.label[at(target), at(row)] + EDGE) / mean
    return weighed(f32(2) * (ratio - f32(1) - any_log(ratio)), rows, row)


@compiled
def tweedie_loss(target: Int, row: Int, rows: Rows, options: Array) -> Real:
    """The first option is the variance power."""
    mean, label = rows.prediction[at(target), at(row)], rows.label[at(target), at(row)]
    logged, first, second = any_log(mean), f32(1) - options[0], f32(2) - options[0]
    falling = logged if first == f32(0) else exp(first * logged) / first
    rising = mean if first == f32(0) else exp(second * logged) / second
    return weighed(rising if label == f32(0) else fma(-label, falling, rising), rows, row)


@compiled
def normal_loss(_: Int, row: Int, rows: Rows, options: Array) -> Real:
    log_variance = rows.prediction[1, at(row)]
    score = (rows.prediction[0, at(row)] - rows.label[0, at(row)]) * exp(f32(-0.5) * log_variance)
    return weighed(f32(0.5) * fma(score, score, log_variance + f32(1.8378770664)), rows, row)
