"""Both ways of sampling rows draw as many as asked, and one of them reweighs without bias."""

import numpy as np
import pytest
from support import fit, make_table

import tallyboost as tb
from tallyboost.boosting.gradients import Gradients


def draws(monkeypatch, gradient, hessian, params, rounds):
    """Each round's [row, 2] pairs after sampling, and which rows it kept."""
    seen, real = [], Gradients.finish

    def finish(own, slope):
        real(own, slope)
        seen.append((own.pairs[0].reshape(-1, 2).copy(), own.kept[0] > 0))

    monkeypatch.setattr(Gradients, "finish", finish)
    monkeypatch.setattr("tallyboost.boosting.runner.Runner.repeat", lambda _, __, run, *a: run())
    matrix = tb.DMatrix(np.arange(len(gradient))[:, None] % 2, np.zeros(len(gradient)))
    tb.train(params | {"max_depth": 1}, matrix, rounds, obj=lambda *_: (gradient, hessian))
    return [np.array(part) for part in zip(*seen, strict=True)]


@pytest.mark.parametrize("rows", [2000, 100_000])
@pytest.mark.parametrize("share", [0.05, 0.5])
def test_counts_and_reweighted_sums_are_right_on_average(rows, share, monkeypatch):
    rng, rounds = np.random.default_rng(0), 4_000_000 // rows // 4
    gradient, hessian = rng.standard_t(2, rows) + 0.5, rng.lognormal(0, 1, rows)
    params = {"subsample": share, "sampling_method": "gradient_based"}
    pairs, kept = draws(monkeypatch, gradient, hessian, params, rounds)
    found = np.column_stack([pairs.sum(axis=1, dtype=float), kept.sum(axis=1)])
    error = found.mean(axis=0) - [gradient.sum(), hessian.sum(), share * rows]
    assert len(found) == rounds and not pairs[~kept].any()
    assert (abs(error) < 4 * found.std(axis=0) / rounds**0.5).all()
    size = np.sqrt(gradient**2 + 0.1 * hessian**2)
    chance = hessian[kept[0]] / pairs[0, kept[0], 1]
    np.testing.assert_allclose(
        chance, (size[kept[0]] * (chance / size[kept[0]]).max()).clip(0, 1), 1e-5
    )


def test_uniform_sampling_keeps_its_share_as_it_is(monkeypatch):
    ones = np.ones(5000)
    pairs, kept = draws(monkeypatch, -ones, ones, {"subsample": 0.3}, 40)
    assert kept.mean() == pytest.approx(0.3, abs=0.004)
    np.testing.assert_array_equal(pairs[..., 1], kept)


def test_a_fifth_of_the_rows_teaches_more_if_drawn_by_gradient():
    data, label = make_table(12_000, task="binary")

    def loss(method, seed):
        params = {"objective": "binary:logistic", "subsample": 0.2, "sampling_method": method}
        booster = fit(data[:6000], label[:6000], params | {"seed": seed}, 40)
        return booster.scores(tb.DMatrix(data[6000:], label[6000:]))[0][1]

    assert all(loss("gradient_based", seed) < loss("uniform", seed) for seed in range(3))


def test_a_method_without_a_share_is_reported():
    with pytest.warns(UserWarning, match="sampling_method is not used without a subsample"):
        fit(*make_table(), {"sampling_method": "gradient_based"}, 1)
