import numpy as np
import pytest
from support import fit, make_table

import tallyboost as tb


@pytest.mark.parametrize(
    ("updater", "method"),
    [
        ("grow_colmaker,prune", "exact"),
        ("grow_histmaker", "approx"),
        ("grow_gpu_approx", "approx"),
        ("grow_quantile_histmaker, prune", "hist"),
        ("grow_gpu_hist", "hist"),
    ],
)
def test_an_updater_spells_a_tree_method(updater, method):
    table = make_table()
    expected = fit(*table, {"tree_method": method, "gamma": 1}, 2).save_raw()
    assert fit(*table, {"updater": updater, "gamma": 1}, 2).save_raw() == expected


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"updater": "grow_fast"}, "'grow_fast' is not one of"),
        ({"updater": "shotgun"}, "new trees take"),
        ({"updater": "grow_colmaker", "booster": "gblinear"}, "shotgun or coord_descent"),
    ],
)
def test_an_updater_that_does_not_fit_is_refused(params, message):
    with pytest.raises(tb.XGBoostError, match=message):
        fit(*make_table(), params)


@pytest.mark.parametrize(
    ("params", "unused"),
    [
        ({"booster": "gblinear"}, {"max_depth": 3}),
        ({"booster": "gblinear"}, {"device": "cuda"}),
        ({"booster": "gblinear"}, {"rate_drop": 0.5}),
        ({"booster": "gblinear"}, {"top_k": 2}),
        ({}, {"top_k": 2}),
        ({"updater": "grow_quantile_histmaker"}, {"tree_method": "exact"}),
        ({}, {"default_direction": "left"}),
        ({}, {"refresh_leaf": False}),
        ({"booster": "dart"}, {"skip_drop": 0.5}),
        ({"tree_method": "exact"}, {"max_leaves": 3}),
        ({"process_type": "update", "updater": "refresh"}, {"gamma": 3}),
    ],
)
def test_a_parameter_that_the_method_leaves_out_is_named_once(params, unused):
    matrix = tb.DMatrix(*make_table())
    start = tb.train({"subsample": 0.5}, matrix, 2) if "updater" in params else None
    with pytest.warns(UserWarning, match=f"{next(iter(unused))} is not used") as caught:
        booster = tb.train(params | unused, matrix, 2, xgb_model=start)
    assert len(caught) == 1
    expected = tb.train(params, matrix, 2, xgb_model=start).predict(matrix)
    assert (booster.predict(matrix) == expected).all()


@pytest.mark.parametrize(
    "method", [{}, {"one_drop": True}, {"tree_method": "exact"}, {"booster": "gblinear"}]
)
@pytest.mark.parametrize(
    "loss",
    [
        {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]},
        {"objective": "survival:cox"},
        {"objective": "rank:ndcg", "lambdarank_pair_method": "mean"},
        {"objective": "rank:ndcg", "lambdarank_unbiased": True},
    ],
)
def test_every_method_resumes_exactly_with_objectives_that_look_at_many_rows(method, loss):
    data, label = make_table(task="classes")
    matrix, params = tb.DMatrix(data, label + 1, qid=np.arange(600) // 20), method | loss
    whole, half = tb.train(params, matrix, 4), tb.train(params, matrix, 2)
    assert tb.train({}, matrix, 2, xgb_model=half.save_raw()).save_raw() == whole.save_raw()
    assert (whole.predict(matrix) != half.predict(matrix)).any()
