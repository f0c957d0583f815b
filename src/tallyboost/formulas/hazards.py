"""Cox's partial likelihood. Places run from the latest time to the earliest, so that the rows at
risk at a place are those up to `last_tied[place]`."""

from tallyboost.formulas.curves import NAN, log_double
from tallyboost.formulas.elementary import exp
from tallyboost.formulas.primitives import Array, Int, Real, at, compiled, f32, f64, fma


@compiled
def write_risk(
    _: Int, place: Int, scores: Array, are_margins: Int, weight: Array, at_risk: Array
) -> None:
    risk = exp(scores[at(place)]) if are_margins else scores[at(place)]
    at_risk[0, at(place)] = f64(risk) if weight[at(place)] > f32(0) else 0.0


@compiled
def write_hazard(
    _: Int, place: Int, label: Array, last_tied: Array, at_risk: Array, hazard: Array
) -> None:
    """An event's step of the baseline hazard, and its square, in order of time."""
    step = 1.0 / at_risk[0, at(last_tied[at(place)])] if label[at(place)] > f32(0) else 0.0
    moment = len(label) - 1 - place
    hazard[0, at(moment)], hazard[1, at(moment)] = step, step * step


@compiled
def write_cox_pair(
    _: Int, place: Int, margin: Array, label: Array, weight: Array, hazard: Array, pairs: Array
) -> None:
    risk, moment = f64(exp(margin[at(place)])), len(label) - 1 - place
    steps, squares = hazard[0, at(moment)], hazard[1, at(moment)]
    gradient = fma(risk, steps, -1.0 if label[at(place)] > f32(0) else 0.0)
    hessian = risk * max(fma(-risk, squares, steps), 0.0)
    pairs[0, at(2 * place)] = f32(gradient * f64(weight[at(place)]))
    pairs[0, at(2 * place + 1)] = f32(hessian * f64(weight[at(place)]))


@compiled
def event_surprise(
    place: Int, risks: Array, label: Array, last_tied: Array, at_risk: Array, factor: Real
) -> Real:
    if label[at(place)] <= f32(0):
        return 0.0
    risk, total = f64(risks[at(place)]), at_risk[0, at(last_tied[at(place)])]
    return log_double(total / risk) * factor if risk > 0.0 and 0.0 < total < 1e300 else NAN
