"""Turning floats into integers, whose sums do not depend on the order of adding."""

from tallyboost.formulas.bundles import Round
from tallyboost.formulas.primitives import (
    Array,
    Int,
    Real,
    bits_float,
    compiled,
    f32,
    f64,
    float_bits,
    fma,
    i32,
    i64,
    nearest_int,
    team_lane,
    team_max,
    team_size,
    team_sum,
)

EXPONENTS = 256
MEAN_BITS, MAX_BITS = 22, 30
WINDOW = 24  # exponents further than this below the largest add nothing to the mean

LIMBS = 34
"""An exact sum of float32 values: limb k counts units of 2 ** (8 k - 150). The last two count
positive and negative infinities, and NaN as both. A limb has room for 2 ** 32 values."""
LOWEST_UNIT = 2.0**-150


@compiled
def exponent_of(value: Real) -> Int:
    return (float_bits(value) >> 23) & 255


@compiled
def choose_scale(item: Int, round_: Round) -> None:
    """Sets one target's gradient or hessian scale from the counts by exponent, and clears them.

    The mean magnitude lands near 2 ** MEAN_BITS, unless the largest would pass 2 ** MAX_BITS.
    Scaling by the largest alone would make the GPU's 32-bit cells wrap all the time.
    """
    counts = round_.exponents[item >> 1, item & 1]
    top = 1
    for exponent in range(team_lane(), EXPONENTS, team_size()):
        top = exponent if counts[exponent] > 0 else top
    top = max(team_max(top), 1)
    n_values = total = 0
    for exponent in range(team_lane(), EXPONENTS, team_size()):
        if exponent > 0:
            n_values += counts[exponent]
            if top - WINDOW <= exponent <= top:
                total += counts[exponent] << (exponent - top + WINDOW)
        counts[exponent] = 0
    mean = team_sum(total) // max(team_sum(n_values), 1)  # where the largest is 2 ** WINDOW
    shift = MAX_BITS - 1 - WINDOW
    while (mean << (shift + 8)) >= 1 << (MEAN_BITS + 8):
        shift -= 1
    if team_lane() == 0:
        biased = min(max(WINDOW + shift - top + 254, 1), 254)
        round_.scale[item >> 1, item & 1] = bits_float(i32(biased << 23))
        if top == EXPONENTS - 1 and round_.fault[0] == 0:
            round_.fault[0] = round_.number[0] + 1


@compiled
def to_fixed(gradient: Real, hessian: Real, scale_g: Real, scale_h: Real) -> tuple[Int, Int]:
    """A row's pair as two int32. A positive hessian never rounds to zero."""
    h = nearest_int(hessian * scale_h)
    return nearest_int(gradient * scale_g), i32(1) if (h == 0) & (hessian > f32(0)) else h


@compiled
def add_exactly(limbs: Array, value: Real) -> None:
    bits, exponent = i64(float_bits(value)), exponent_of(value)
    mantissa = bits & 0x7FFFFF
    if exponent == EXPONENTS - 1:
        limbs[LIMBS - 2] += 1 if bits > 0 or mantissa != 0 else 0
        limbs[LIMBS - 1] += 1 if bits < 0 or mantissa != 0 else 0
    else:
        mantissa = mantissa + 0x800000 if exponent > 0 else 2 * mantissa
        limbs[exponent >> 3] += (-mantissa if bits < 0 else mantissa) << (exponent & 7)


@compiled
def take_sum(limbs: Array) -> Real:
    """Empties the limbs into a float64, which is nearly exact if no value was negative."""
    total = 0.0 if limbs[LIMBS - 2] + limbs[LIMBS - 1] == 0 else 1e300  # becomes infinite
    limbs[LIMBS - 2] = limbs[LIMBS - 1] = 0
    for place in range(LIMBS - 2):
        total = fma(total, 256.0, f64(limbs[LIMBS - 3 - place]))
        limbs[LIMBS - 3 - place] = 0
    return total * LOWEST_UNIT
