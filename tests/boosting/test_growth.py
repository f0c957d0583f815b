import numpy as np
import pytest
import reference
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from support import OBJECTIVES, fit, make_table, trees_of

import tallyboost as tb
from tallyboost.boosting import layout


def test_it_matches_a_naive_trainer(device):
    data, label = make_table(300, 4, levels=7)
    weight = np.random.default_rng(0).uniform(0.5, 2, len(label))
    booster = fit(data, label, {"max_depth": 3, "device": device}, 5, weight=weight)
    expected = reference.fitted_values(data, label, weight, rounds=5, depth=3)
    np.testing.assert_allclose(booster.inplace_predict(data), expected, atol=1e-5)


@pytest.mark.parametrize("task", OBJECTIVES)
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"eta": 0.7, "gamma": 2, "lambda": 5, "alpha": 1.5},
        {"min_child_weight": 40, "max_depth": 16},
        {"max_delta_step": 0.8, "max_depth": 3},
        {"max_leaves": 11},
        {"grow_policy": "lossguide"},
        {"grow_policy": "lossguide", "max_leaves": 30, "max_depth": 0},
        {"grow_policy": "lossguide", "max_leaves": 12, "max_depth": 4},
        {"monotone_constraints": "(1,0,0,0,0,-1)", "max_depth": 4},
        {"base_score": 0.3},
    ],
    ids=str,
)
def test_few_valued_columns_give_xgboosts_trees(device, task, params):
    data, label = make_table(4000, 6, task, levels=12)
    weight = np.random.default_rng(0).uniform(0.5, 2, len(label))
    params = {"min_child_weight": 5} | OBJECTIVES[task] | params
    ours = fit(data, label, params | {"device": device}, weight=weight)
    theirs = xgboost.train(params, xgboost.DMatrix(data, label, weight=weight), 4)
    np.testing.assert_allclose(ours.inplace_predict(data), theirs.inplace_predict(data), atol=1e-4)
    for mine, other in zip(trees_of(ours), trees_of(theirs), strict=True):
        assert mine["left_children"] == other["left_children"]
        assert mine["split_indices"] == other["split_indices"]
        for key in ("base_weights", "loss_changes", "sum_hessian"):
            np.testing.assert_allclose(mine[key], other[key], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("levels", "max_bin"), [(256, 256), (900, 1000), (20_000, 100_000)])
def test_any_number_of_bins_gives_xgboosts_predictions(device, levels, max_bin):
    data, label = make_table(20_000, 3, levels=levels)
    data[:, 0] = np.nan_to_num(data[:, 0])
    params = {"max_bin": max_bin, "max_depth": 3}
    theirs = xgboost.train(params, xgboost.DMatrix(data, label), 4).inplace_predict(data)
    ours = fit(data, label, params | {"device": device}).inplace_predict(data)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_margins_positive_weights_and_several_labels_act_as_in_xgboost(device):
    data, label = make_table(3000, 5, "binary", levels=9)
    label = np.c_[label, data[:, 1] > 0]
    params = {"objective": "binary:logistic", "scale_pos_weight": 3, "max_depth": 3}
    for info in ({}, {"base_margin": np.random.default_rng(0).normal(size=label.shape)}):
        ours = fit(data, label, params | {"device": device}, **info)
        theirs = xgboost.train(params, xgboost.DMatrix(data, label, **info), 4)
        expected = theirs.predict(xgboost.DMatrix(data, **info))
        np.testing.assert_allclose(ours.predict(tb.DMatrix(data, **info)), expected, atol=1e-4)


@given(seed=st.integers(0, 10**6), task=st.sampled_from(list(OBJECTIVES)), depth=st.integers(1, 9))
def test_training_loss_does_not_rise_without_sampling(device, seed, task, depth):
    matrix, history = tb.DMatrix(*make_table(400, 5, task, seed=seed)), {}
    params = OBJECTIVES[task] | {"max_depth": depth, "device": device}
    tb.train(params, matrix, 12, evals=[(matrix, "own")], evals_result=history, verbose_eval=False)
    (losses,) = history["own"].values()
    assert (np.diff(losses) <= 1e-7).all() and losses[-1] < losses[0]


def test_a_tree_may_be_far_deeper_than_a_full_one_could_be(device):
    data = np.arange(80.0)[:, None]
    params = {"max_depth": 0, "lambda": 0, "eta": 1, "device": device}
    booster = fit(data, np.arange(80) % 2, params, 1)
    assert booster._state.model().forest.walk.depths[0] > 60
    np.testing.assert_allclose(booster.inplace_predict(data), np.arange(80) % 2, atol=1e-6)


def test_trees_that_outgrow_their_tables_are_the_same(device, monkeypatch):
    data, label = make_table(3000, 4, "classes")
    params = OBJECTIVES["classes"] | {"max_depth": 0, "device": device}
    expected = fit(data, label, params).save_raw()
    monkeypatch.setattr(layout, "FIRST_CAPACITY", 4)
    assert fit(data, label, params).save_raw() == expected


@pytest.mark.parametrize("most_nodes", [65536, 40, 3])
def test_a_queue_grows_the_trees_of_a_fixed_schedule_with_any_pool(device, monkeypatch, most_nodes):
    data, label = make_table(3000, 4, "classes")
    data[:, 3] = np.arange(3000) % 9
    params = OBJECTIVES["classes"] | {"max_depth": 10, "max_cat_to_onehot": 2, "subsample": 0.8}
    params |= {"colsample_bynode": 0.8, "device": device}
    found = fit(
        data, label, params | {"max_cached_hist_node": most_nodes}, feature_types=list("qqqc")
    )
    monkeypatch.setattr(layout, "FULL_ROWS", 1)
    assert trees_of(found) == trees_of(fit(data, label, params, feature_types=list("qqqc")))


def test_a_level_may_have_more_nodes_than_one_pass_takes(device):
    data = (np.arange(4096)[:, None] >> np.arange(12)) & 1
    label = data @ 0.7 ** np.arange(12)
    booster = fit(data, label, {"max_depth": 20, "lambda": 0, "eta": 1, "device": device}, 1)
    assert len(trees_of(booster)[0]["parents"]) == 8191
    np.testing.assert_allclose(booster.inplace_predict(data), label, atol=1e-5)


@pytest.mark.parametrize("factor", [2.0**-70, 2.0**-17, 2.0**70])
def test_scaled_labels_give_the_same_fit_scaled(device, factor):
    data, label = make_table()
    scaled = fit(data, label * factor, {"device": device}).inplace_predict(data)
    np.testing.assert_array_equal(scaled, fit(data, label).inplace_predict(data) * factor)


def test_rows_of_weight_zero_are_as_if_absent(device):
    data, label = make_table(2000, 5, "classes")
    kept, params = np.arange(len(label)) % 2 == 0, OBJECTIVES["classes"] | {"device": device}
    weighted = fit(data, label, params, weight=kept)
    assert weighted.save_raw() == fit(data[kept], label[kept], params).save_raw()


def test_monotone_constraints_hold_and_may_name_features(device):
    data, label = make_table(3000, 2, missing=0)
    params = {"monotone_constraints": {"a": 1}, "device": device}
    booster = fit(data, label + np.sin(5 * data[:, 0]), params, 10, feature_names=["a", "b"])
    line = booster.inplace_predict(np.c_[np.linspace(-3, 3, 500), np.ones(500)])
    assert (np.diff(line) >= 0).all() and line[-1] > line[0] + 2
