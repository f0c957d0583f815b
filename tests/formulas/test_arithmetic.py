import math
from fractions import Fraction

import numpy as np
import pytest

from tallyboost.backends.devices import open_backend
from tallyboost.boosting.sums import Sums, Term
from tallyboost.collective.communicator import SOLO
from tallyboost.formulas.bundles import Round, Rows
from tallyboost.formulas.elementary import exp, log, sigmoid
from tallyboost.formulas.fixed_point import choose_scale, to_fixed
from tallyboost.formulas.losses import given
from tallyboost.formulas.metrics import row_weight
from tallyboost.formulas.primitives import compiled, i64


@compiled
def elementary(_, index, values, out):
    value = values[index]
    out[0, index], out[1, index], out[2, index] = exp(value), log(abs(value)), sigmoid(value)


def evaluate(backend):
    rng = np.random.default_rng(0)
    values = np.r_[rng.uniform(-80, 80, 50_000), 10 ** rng.uniform(-30, 1, 50_000)].astype("f4")
    out = backend.empty((3, len(values)), np.float32)
    backend.each(elementary, 1, len(values), backend.adopt(values), out)
    return values.astype(float), backend.to_host(out)


def test_exp_and_log_are_within_a_few_ulp(backend):
    values, out = evaluate(backend)
    expected = [np.exp(values), np.log(abs(values)), 1 / (1 + np.exp(-values))]
    np.testing.assert_allclose(out, expected, rtol=3e-7)


def test_exp_and_log_have_the_same_bits_on_the_gpu(gpu):
    assert evaluate(open_backend(gpu))[1].tobytes() == evaluate(open_backend("cpu"))[1].tobytes()


def rows_of(values, backend):
    blank = backend.zeros((1, len(values)), np.float32)
    return Rows(blank, blank, blank, backend.adopt(np.array(values, np.float32)), 0)


def exact_sum(values, backend):
    return Sums([Term(row_weight, 1)], [rows_of(values, backend)], backend, SOLO).compute()[0][0]


def test_sums_are_exact_over_the_whole_range_of_float32(backend):
    rng = np.random.default_rng(0)
    large = (rng.normal(size=5000) * 10.0 ** rng.integers(-44, 37, 5000)).astype("f4")
    values = rng.permutation(np.r_[large, -large[abs(large) > 1e-36]])
    assert exact_sum(values, backend) == float(sum(map(Fraction, values.tolist()))) != 0


def test_sums_keep_infinities_and_nan(backend):
    assert exact_sum([1, np.inf], backend) == math.inf
    assert exact_sum([1, -np.inf], backend) == -math.inf
    assert math.isnan(exact_sum([np.inf, -np.inf], backend))
    assert math.isnan(exact_sum([1, np.nan], backend))


@compiled
def fix(_, row, pairs, scale, out):
    g, h = to_fixed(pairs[0, 2 * row], pairs[0, 2 * row + 1], scale[0, 0], scale[0, 1])
    out[row, 0], out[row, 1] = i64(g), i64(h)


def fixed(values, backend):
    pairs = backend.adopt(np.stack([-values, values], axis=-1).astype("f4").reshape(1, -1))
    counter, unused = backend.zeros(1, np.int64), backend.zeros(1, np.float32)
    exponents, scale = backend.zeros((1, 2, 256), np.int64), backend.empty((1, 2), np.float32)
    round_ = Round(counter, counter, unused, exponents, scale, 0, 1.0)
    backend.differentiate(
        given, rows_of(values, backend), pairs, unused, backend.zeros(0, np.uint8), round_
    )
    backend.each_team(choose_scale, 2, round_)
    out = backend.empty((len(values), 2), np.int64)
    backend.each(fix, 1, len(values), pairs, scale, out)
    return backend.to_host(out)


@pytest.mark.parametrize("size", [1e-25, 1, 1e25])
def test_a_typical_gradient_keeps_about_22_bits(backend, size):
    pairs = fixed(np.random.default_rng(0).exponential(size, 3000), backend)
    assert 2**21 <= pairs[:, 1].mean() < 2**23
    assert 2**21 <= -pairs[:, 0].mean() < 2**23


def test_an_outlier_fits_30_bits_and_no_hessian_rounds_to_zero(backend):
    pairs = fixed(np.r_[1e15, np.ones(3000), 0], backend)
    assert 2**29 <= pairs[0, 1] < 2**30
    assert (pairs[1:-1] == [0, 1]).all() and (pairs[-1] == 0).all()
