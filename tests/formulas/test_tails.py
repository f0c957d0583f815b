"""Elementary functions and the AFT loss, far from where they are easy."""

import itertools

import numpy as np
import pytest
from scipy import stats

from tallyboost.backends.devices import open_backend
from tallyboost.formulas.aft import EXTREME, LOGISTIC, NORMAL, judge
from tallyboost.formulas.bundles import Rows
from tallyboost.formulas.elementary import any_log, expm1, log1p, softplus, tanh
from tallyboost.formulas.primitives import compiled, f32


@compiled
def elementary(_, index, values, out):
    x = values[index]
    out[0, index], out[1, index], out[2, index] = any_log(x), log1p(x), expm1(x)
    out[3, index], out[4, index] = tanh(x), softplus(x)


@compiled
def verdict(_, row, rows, noise, out):
    g, h, loss = judge(rows, row, rows.margin[0, row], noise, f32(1))
    out[0, row], out[1, row], out[2, row] = g, h, loss


def test_elementary_functions_are_within_a_few_ulp_and_the_same_on_the_gpu(backend):
    sizes = 10 ** np.random.default_rng(0).uniform(-12, 1.9, 5000)
    values = np.r_[sizes, -sizes, 0, -1].astype("f4")
    results = []
    for where in (backend, open_backend("cpu")):
        out = where.empty((5, len(values)), np.float32)
        where.each(elementary, 1, len(values), where.adopt(values), out)
        results.append(where.to_host(out))
    x = values.astype(float)
    with np.errstate(all="ignore"):
        expected = [np.log(x), np.log1p(x), np.expm1(x), np.tanh(x), np.logaddexp(0, x)]
    np.testing.assert_allclose(results[0], expected, rtol=4e-7)
    np.testing.assert_array_equal(*results)


def judged(backend, noise, margin, lower, upper):
    margin, bounds = (backend.adopt(np.array(v, "f4")) for v in ([margin], [lower, upper]))
    out = backend.empty((3, len(lower)), np.float32)
    rows = Rows(margin, margin, bounds, backend.empty(0, np.float32), 0)
    backend.each(verdict, 1, len(lower), rows, noise, out)
    return backend.to_host(out)


INTERVALS = [(1, 1), (1, np.inf), (0, 1), (1, 1 + 2**-12), (1, 1 + 2**-8), (1, 1.5), (0.5, 64)]


@pytest.mark.parametrize(
    ("noise", "law", "margins"),
    [
        (NORMAL, stats.norm, np.linspace(-30, 30, 81)),
        (LOGISTIC, stats.logistic, np.linspace(-30, 30, 81)),
        (EXTREME, stats.gumbel_l, np.linspace(-5, 30, 71)),
    ],
)
def test_aft_derivatives_are_those_of_the_likelihood_deep_in_both_tails(
    backend, noise, law, margins
):
    margin, lower, upper = np.array([(m, *own) for m in margins for own in INTERVALS]).T

    def loss(margin):
        with np.errstate(all="ignore"):
            low, high = np.log(lower) - margin, np.log(upper) - margin
            chance = np.where(low > 0, law.sf(low) - law.sf(high), law.cdf(high) - law.cdf(low))
            return -np.where(lower == upper, law.logpdf(low), np.log(chance))

    step = 0.004
    before, here, after = loss(margin - step), loss(margin), loss(margin + step)
    g, h, own = judged(backend, noise, margin, lower, upper)
    np.testing.assert_allclose(g, (after - before) / (2 * step), rtol=2e-5, atol=5e-6)
    np.testing.assert_allclose(h, (after - 2 * here + before) / step**2, rtol=1e-4, atol=2e-5)
    np.testing.assert_allclose(own.clip(max=30), here.clip(max=30), rtol=3e-6, atol=1e-6)


@pytest.mark.parametrize("noise", [NORMAL, LOGISTIC, EXTREME])
def test_aft_is_finite_and_the_same_on_the_gpu_whatever_the_margin(backend, noise):
    margins = [sign * 10.0**power for sign in (-1, 1) for power in range(-3, 39)]
    intervals = [*INTERVALS, (0, np.inf), (-np.inf, 1), (1e-44, 1e-44), (1e-30, 3e38)]
    columns = np.array([(m, *own) for m, own in itertools.product(margins, intervals)]).T
    result = judged(backend, noise, *columns)
    assert np.isfinite(result).all() and (result[1] > -1e-6).all()
    np.testing.assert_array_equal(result, judged(open_backend("cpu"), noise, *columns))
