"""Elementary functions that give the same bits on every device; float32 within a few ulp."""

from tallyboost.formulas.primitives import (
    Int,
    Real,
    bits_float,
    compiled,
    f32,
    f64,
    float_bits,
    fma,
    i32,
    nearest_int,
)

# ln 2 in two parts, the first short enough that its multiples are exact.
LN2_HIGH, LN2_LOW = f32(0.693359375), f32(-2.12194440e-4)
SQRT_HALF_BITS = 0x3F3504F3
INFINITY_BITS, NAN_BITS = 0x7F800000, 0x7FC00000


@compiled
def clip(value: Real, lowest: Real, highest: Real) -> Real:
    """Lets NaN through, where the compilers' own `min` and `max` disagree."""
    value = lowest if value < lowest else value
    return highest if value > highest else value


@compiled
def flip(bits: Int) -> Int:
    """Between a float32's bits and an integer that sorts as the float does; its own inverse."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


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


@compiled
def horner(total: Real, x: Real, a: Real, b: Real, c: Real, d: Real) -> Real:
    """Takes a polynomial through four more coefficients, from the highest power down."""
    return fma(fma(fma(fma(total, x, a), x, b), x, c), x, d)


@compiled
def any_log(x: Real) -> Real:
    """`log`, with the usual results for zero, infinity, NaN and negative numbers."""
    infinity = bits_float(i32(INFINITY_BITS))
    edge = -infinity if x == f32(0) else bits_float(i32(NAN_BITS))
    value = log(x) if x > f32(0) else edge
    return x if x == infinity else value


@compiled
def log1p(x: Real) -> Real:
    """The logarithm of the rounded sum, and a correction for that rounding."""
    total = x + f32(1)
    lost = (x - (total - f32(1))) / total
    return any_log(total) + (lost if abs(lost) < f32(1) else f32(0))


@compiled
def expm1(x: Real) -> Real:
    series = horner(f32(1 / 362880), x, f32(1 / 40320), f32(1 / 5040), f32(1 / 720), f32(1 / 120))
    series = fma(fma(fma(series, x, f32(1 / 24)), x, f32(1 / 6)), x, f32(0.5))
    near_zero, elsewhere = fma(x * x, series, x), exp(x) - f32(1)
    return near_zero if abs(x) < f32(0.5) else elsewhere


@compiled
def tanh(x: Real) -> Real:
    less = expm1(f32(-2) * abs(x))
    negative = less / (less + f32(2))
    return negative if x < f32(0) else -negative


@compiled
def softplus(x: Real) -> Real:
    return (x if x > f32(0) else f32(0)) + log1p(exp(-abs(x)))


@compiled
def exp64(x: Real) -> Real:
    """`exp` in float64, to 13 digits, and saturating as it does."""
    x = clip(x, -87.0, 88.0)
    twos = nearest_int(f32(x * 1.4426950408889634))
    rest = fma(f64(twos), -0.6931471805599453, x)
    series = horner(1 / 479001600, rest, 1 / 39916800, 1 / 3628800, 1 / 362880, 1 / 40320)
    series = horner(series, rest, 1 / 5040, 1 / 720, 1 / 120, 1 / 24)
    return horner(series, rest, 1 / 6, 0.5, 1.0, 1.0) * f64(bits_float(i32((twos + 127) << 23)))
