"""Accelerated failure time: log(time) is the margin plus noise, and time lies between two bounds.

Here `rows.label` holds the lower and the upper bounds. Each distribution takes their logarithms as
standard scores, and the `width` between those, which is zero for an exact time. It returns the
gradient, the hessian and the loss for a scale of one, in forms that do not cancel in the tails.
"""

from tallyboost.formulas.bundles import Rows
from tallyboost.formulas.elementary import (
    clip,
    exp,
    exp64,
    expm1,
    horner,
    log,
    log1p,
    softplus,
)
from tallyboost.formulas.losses import TINY, weighed
from tallyboost.formulas.primitives import Array, Int, Real, at, compiled, f32, f64, fma, i32

NORMAL, LOGISTIC, EXTREME = range(3)
ENDLESS = f32(1e15)  # stands for an infinite score
FLAT = f32(60)  # past this score, the logistic and extreme distributions change no more
NARROW = f32(1e-3)  # the normal density is as good as straight over this width
REMOTE = 1e3  # past this score, only the near end of an interval is at all likely
LIMIT = f32(15)  # of gradients and hessians
WORST = f32(27.631021)  # -log(1e-12), the most that the metric charges a row


@compiled
def mills(z: Real) -> Real:
    """The normal distribution's tail over its density, for z >= 0: a Chebyshev fit to 12 digits."""
    inverse = 1.0 / (z + 5.0)
    t = fma(10.0, inverse, -1.0)
    fit = horner(5.7480794e-7, t, 5.5593868e-7, -6.1518795e-6, -9.54625592e-6, 4.112527974e-5)
    fit = horner(fit, t, 1.2436233779e-4, -1.4848177401e-4, -1.3656685692e-3, -2.00006510125e-3)
    fit = horner(fit, t, 0.00750322683099, 0.05212551862763, 0.17325474288235, 0.41364471457797)
    fit = horner(fit, t, 0.78591107492278, 1.24154706159822, 1.66786659520192, 1.92808104715315)
    return fit / (z + 5.0)


@compiled
def normal_noise(low: Real, high: Real, width: Real) -> tuple[Real, Real, Real]:
    """Mirrors the interval if need be, so that `near` is its lower end and the nearer to zero."""
    mirrored = low + high < f32(0)
    near = f64(-high if mirrored else low)
    far = near + f64(width) if width < ENDLESS else f64(ENDLESS)
    density = 0.3989422804014327 * exp64(-0.5 * near * near)
    decay = exp64(0.5 * (near - far) * (near + far)) if width < ENDLESS else 0.0
    tails = fma(decay if near < 0.0 else -decay, mills(far), mills(abs(near)))
    chance = fma(-density, tails, 1.0) if near < 0.0 else density * tails
    hazard = density / chance if near < 0.0 else 1.0 / tails
    g = (decay - 1.0) * hazard if near < REMOTE else -near
    h = f32(fma(g, g, fma(far, decay, -near) * hazard)) if near < REMOTE else f32(1)

    middle = fma(f32(0.5), width, low)
    at_middle = fma(f32(0.5) * middle, middle, f32(0.9189385332))
    loss = log(f32(chance) if width >= NARROW else (width if width > f32(0) else f32(1)))
    if width < NARROW:
        return -middle, f32(1), at_middle - loss
    return f32(-g if mirrored else g), h, -loss


@compiled
def logistic_noise(low: Real, high: Real, width: Real) -> tuple[Real, Real, Real]:
    """The chance is sigmoid(high) * sigmoid(-low) * (1 - exp(-width))."""
    odds_low, odds_high = exp(clip(low, -FLAT, FLAT)), exp(-clip(high, -FLAT, FLAT))
    below, above = odds_low / (odds_low + f32(1)), odds_high / (odds_high + f32(1))
    h = below / (odds_low + f32(1)) + above / (odds_high + f32(1))
    loss = softplus(low) + softplus(-high) - log(-expm1(-width) if width > f32(0) else f32(1))
    return above - below, h, loss


@compiled
def extreme_noise(low: Real, high: Real, width: Real) -> tuple[Real, Real, Real]:
    """The chance is exp(-past) * (1 - exp(-within)), from the hazard up to and in the interval."""
    past = exp(clip(low, -FLAT, FLAT))
    within = clip(exp(clip(high, -FLAT, FLAT)) * -expm1(-width), f32(0), FLAT)
    ratio = within / expm1(within) if within > f32(0) else f32(1)
    series = fma(fma(f32(-1 / 720) * within, within, f32(1 / 12)), within, f32(0.5)) * within
    excess = series if within < f32(0.25) else (ratio - f32(1)) + within
    loss = past - (log(-expm1(-within)) if width > f32(0) else low)
    return ratio - past, fma(ratio, excess, past), loss


@compiled
def judge(rows: Rows, row: Int, margin: Real, noise: Int, scale: Real) -> tuple[Real, Real, Real]:
    lower, upper = rows.label[0, at(row)], rows.label[1, at(row)]
    has_lower, has_upper = lower > f32(0), upper < f32(3.4e38)
    low = clip((log(lower) - margin) / scale, -ENDLESS, ENDLESS) if has_lower else -ENDLESS
    high = clip((log(upper) - margin) / scale, -ENDLESS, ENDLESS) if has_upper else ENDLESS
    width = log1p((upper - lower) / lower) if upper < f32(2) * lower else log(upper) - log(lower)
    width = width / scale if has_lower & has_upper else ENDLESS
    if noise == NORMAL:
        return normal_noise(low, high, width)
    if noise == LOGISTIC:
        return logistic_noise(low, high, width)
    return extreme_noise(low, high, width)


@compiled
def aft_pairs(_: Int, row: Int, rows: Rows, pairs: Array, noise: Int, scale: Real) -> None:
    sigma = f32(scale)
    g, h, _loss = judge(rows, row, rows.margin[0, at(row)], noise, sigma)
    pairs[0, at(2 * row)] = weighed(clip(g / sigma, -LIMIT, LIMIT), rows, row)
    pairs[0, at(2 * row + 1)] = weighed(clip(h / sigma / sigma, TINY, LIMIT), rows, row)


@compiled
def aft_loss(_: Int, row: Int, rows: Rows, options: Array) -> Real:
    """The options are the distribution and its scale."""
    lower, scale = rows.label[0, at(row)], options[1]
    _g, _h, loss = judge(rows, row, rows.prediction[0, at(row)], i32(options[0]), scale)
    loss += log(scale) + log(lower) if lower == rows.label[1, at(row)] else f32(0)
    return weighed(WORST if loss > WORST else loss, rows, row)


@compiled
def in_interval(_: Int, row: Int, rows: Rows, options: Array) -> Real:
    time = exp(rows.prediction[0, at(row)])
    inside = (rows.label[0, at(row)] <= time) & (time <= rows.label[1, at(row)])
    return weighed(f32(1) if inside else f32(0), rows, row)
