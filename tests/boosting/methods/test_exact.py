import numpy as np
import pytest
from comparing import assert_same_trees, assert_travels, many_pages, many_threads, train_theirs
from scipy import sparse
from support import OBJECTIVES, fit, make_table

import tallyboost as tb
from tallyboost.collective.threads import run_ranks

EXACT = {"tree_method": "exact", "max_depth": 4, "min_child_weight": 5}
SAMPLED = {"subsample": 0.7, "colsample_bytree": 0.9, "colsample_bylevel": 0.8, "seed": 3}


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize(
    ("task", "params"),
    [
        ("regression", {}),
        ("regression", {"gamma": 4, "max_depth": 6}),
        ("regression", {"alpha": 2, "lambda": 7, "max_delta_step": 0.7}),
        ("regression", {"default_direction": "left"}),
        ("regression", {"default_direction": "right"}),
        ("regression", {"monotone_constraints": (1, 0, 0, -1, 0, 1)}),
        ("regression", {"interaction_constraints": "[[0, 1], [1, 3, 5]]"}),
        ("binary", {}),
        ("classes", {"num_parallel_tree": 2, "gamma": 1}),
    ],
)
def test_the_trees_are_xgboosts(task, params, missing):
    data, label = make_table(task=task, missing=missing)
    weight, params = (
        np.random.default_rng(0).uniform(0.5, 2, 600),
        OBJECTIVES[task] | EXACT | params,
    )
    ours = fit(data, label, params, 3, weight=weight)
    assert_same_trees(ours, train_theirs(params, data, label, 3, weight=weight))
    assert_travels(ours, data)


def test_sparse_columns_give_xgboosts_trees():
    data, label = make_table(columns=12, missing=0)
    data = np.where(data > 0.6, data, 0)
    data[:, 0], data[:, 2] = data[:, 0] > 0, 0
    table = sparse.csr_array(data)
    ours = fit(table, label, EXACT)
    assert_same_trees(ours, train_theirs(EXACT, table, label, 4))
    np.testing.assert_array_equal(ours.inplace_predict(data), ours.inplace_predict(table))


def test_a_model_from_a_dense_table_goes_on_alike_with_its_sparse_form():
    data, label = make_table(missing=0)
    start = fit(data, label, EXACT, 2)
    forms = data, sparse.csr_array(data)
    dense, other = (tb.train({}, tb.DMatrix(form, label), 2, xgb_model=start) for form in forms)
    assert dense.save_raw() == other.save_raw()


@pytest.mark.parametrize(
    "params",
    [
        SAMPLED,
        {"colsample_bynode": 0.5, "num_parallel_tree": 2, "subsample": 0.8},
        {"max_depth": 0},
    ],
)
def test_where_bins_lose_nothing_it_samples_and_splits_as_hist_does(params):
    data, label = make_table(2000, levels=3, missing=0)
    data = np.sign(data) if "subsample" not in params else (data > 0).astype(np.float32)
    weights = {"feature_weights": [1, 2, 3, 1, 2, 3]}
    exact, hist = (
        fit(data, label, params | {"tree_method": m}, **weights) for m in ("exact", "hist")
    )
    np.testing.assert_allclose(exact.inplace_predict(data), hist.inplace_predict(data), atol=1e-5)


def test_threads_pages_and_resuming_change_no_bit():
    data, label = make_table(task="classes")
    params = OBJECTIVES["classes"] | SAMPLED | {"tree_method": "exact", "max_depth": 12}
    params |= {"min_child_weight": 0, "rate_drop": 0.3, "num_parallel_tree": 2}

    def run(**more):
        return fit(data, label, params | more).save_raw()

    expected = run(nthread=1)
    assert many_threads(run) == many_pages(run) == expected
    saved = fit(data, label, params, 2).save_raw()
    assert tb.train({}, tb.DMatrix(data, label), 2, xgb_model=saved).save_raw() == expected


def test_evaluation_ranges_and_slices_follow_the_trees():
    (data, label), (held, truth) = make_table(), make_table(seed=1)
    log, evals = {}, [(tb.DMatrix(held, truth), "plain"), (tb.QuantileDMatrix(held, truth), "cut")]
    booster = tb.train(EXACT, tb.DMatrix(data, label), 4, evals, evals_result=log, verbose_eval=0)
    assert log["cut"] == log["plain"]
    for stop in range(1, 5):
        found = booster.inplace_predict(held, iteration_range=(0, stop))
        np.testing.assert_array_equal(booster[:stop].inplace_predict(held), found)
        assert log["plain"]["rmse"][stop - 1] == pytest.approx(np.mean((found - truth) ** 2) ** 0.5)


def test_neighbouring_and_extreme_values_are_told_apart():
    column = [-np.inf, -3e38, -1, 1, np.nextafter(np.float32(1), 2), 3e38, np.inf, np.nan]
    dates = [20240103, 20240104] * 4
    params = {"tree_method": "exact", "eta": 1, "lambda": 0, "max_depth": 0, "verbosity": 0}
    for values, label in ((column, np.arange(8) ** 2 % 5), (dates, np.arange(8) % 2)):
        data = np.array(values, np.float64)[:, None]
        for direction in ("learn", "left", "right"):
            booster = fit(data, label, params | {"default_direction": direction}, 1)
            np.testing.assert_allclose(booster.inplace_predict(data), label, atol=1e-5)


def test_rows_of_weight_zero_are_as_if_absent():
    data, label = make_table()
    weighted = fit(data, label, EXACT, weight=np.arange(600) % 2)
    assert weighted.save_raw() == fit(data[1::2], label[1::2], EXACT).save_raw()


def test_what_it_cannot_do_is_refused():
    data, label = make_table(levels=4, missing=0)
    with pytest.raises(tb.XGBoostError, match="QuantileDMatrix"):
        tb.train(EXACT, tb.QuantileDMatrix(data, label))
    with pytest.raises(tb.XGBoostError, match=r"categorical features \[0\]"):
        fit(data + 2, label, EXACT, feature_types=["c"] + ["q"] * 5)
    with pytest.raises(tb.XGBoostError, match="GPU"):
        fit(data, label, EXACT | {"device": "cuda", "verbosity": 0})
    with pytest.raises(tb.XGBoostError, match="several ranks"):
        run_ranks(2, lambda _: fit(data, label, EXACT))
    with pytest.raises(tb.XGBoostError, match="too large for float32"):
        fit(data, label * 1e30, EXACT | {"eta": 1e30})
