"""float32 `exp` and `log` that give the same bits on every device, within about 2 ulp."""

from tallyboost.formulas.primitives import (
    Real,
    bits_float,
    compiled,
    f32,
    float_bits,
    fma,
    i32,
    nearest_int,
)

# ln 2 in two parts, the first short enough that its multiples are exact.
LN2_HIGH, LN2_LOW = f32(0.693359375), f32(-2.12194440e-4)
SQRT_HALF_BITS = 0x3F3504F3


@compiled
def clip(value: Real, lowest: Real, highest: Real) -> Real:
    """Lets NaN through, where the compilers' own `min` and `max` disagree."""
    value = lowest if value < lowest else value
    return highest if value > highest else value


@compiled
def exp(x: Real) -> Real:
    """Saturates outside [-87, 88], so that the result is always a normal number."""
    x = clip(x, f32(-87), f32(88))
    twos = nearest_int(x * f32(1.442695041))
    rest = fma(f32(twos), -LN2_LOW, fma(f32(twos), -LN2_HIGH, x))
    series = fma(fma(f32(1 / 5040), rest, f32(1 / 720)), rest, f32(1 / 120))
    series = fma(fma(fma(series, rest, f32(1 / 24)), rest, f32(1 / 6)), rest, f32(0.5))
    series = fma(fma(series, rest, f32(1)), rest, f32(1))
    return series * bits_float(i32((twos + 127) << 23))


@compiled
def log(x: Real) -> Real:
    """For a positive normal number: 2 atanh((m - 1) / (m + 1)) of a mantissa m near one."""
    twos = (float_bits(x) - SQRT_HALF_BITS) >> 23
    mantissa = bits_float(i32(float_bits(x) - (twos << 23)))
    ratio = (mantissa - f32(1)) / (mantissa + f32(1))
    square = ratio * ratio
    series = fma(fma(fma(f32(2 / 9), square, f32(2 / 7)), square, f32(2 / 5)), square, f32(2 / 3))
    small = fma(ratio * square, series, fma(f32(twos), LN2_LOW, ratio + ratio))
    return fma(f32(twos), LN2_HIGH, small)


@compiled
def sigmoid(x: Real) -> Real:
    return f32(1) / (exp(-x) + f32(1))
