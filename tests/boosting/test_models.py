"""Vector leaves, forests, interaction constraints and `approx`."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from support import OBJECTIVES, fit, make_table, trees_of

import tallyboost as tb
from tallyboost.collective.threads import run_ranks
from tallyboost.pages import binned

VECTOR = {"multi_strategy": "multi_output_tree"}


def make_targets(rows=800, missing=0.1, levels=12):
    """Three targets of very different sizes."""
    data, label = make_table(rows, levels=levels, missing=missing)
    rng, known = np.random.default_rng(1), np.nan_to_num(data)
    others = known[:, 1:3] * known[:, 2:4] + rng.normal(size=(rows, 2))
    return data, np.c_[label, others * [4, 0.05]].astype(np.float32)


def assert_grows_as_xgboost(data, label, params, device, **info):
    ours = fit(data, label, params | {"device": device}, 3, **info)
    matrix = xgboost.DMatrix(data, label, **info)
    theirs = xgboost.train(params, matrix, 3)
    np.testing.assert_allclose(ours.inplace_predict(data), theirs.predict(matrix), atol=1e-4)
    for own, other in zip(trees_of(ours), trees_of(theirs), strict=True):
        assert own["left_children"] == other["left_children"]
        for key in ("loss_changes", "sum_hessian", "base_weights"):
            np.testing.assert_allclose(own[key], other[key], rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"alpha": 3, "lambda": 0, "gamma": 20, "min_child_weight": 9},
        {"max_delta_step": 0.4},
        {"monotone_constraints": (1, -1, 0, 1)},
        {"max_leaves": 9, "max_depth": 0, "grow_policy": "lossguide"},
        {"interaction_constraints": [[0, 1], [2, 3, 5]]},
        {"num_parallel_tree": 2},
    ],
)
def test_vector_leaves_are_xgboosts(params, device):
    assert_grows_as_xgboost(*make_targets(), VECTOR | {"max_depth": 4} | params, device)


def test_vector_leaves_serve_classes(device):
    data, label = make_table(task="classes", levels=9)
    params = VECTOR | OBJECTIVES["classes"] | {"max_depth": 3}
    assert_grows_as_xgboost(data, label, params, device, weight=np.linspace(0.5, 2, len(label)))


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("params", [{}, {"max_cat_to_onehot": 1, "max_cat_threshold": 9}])
def test_vector_leaves_split_categories(params, missing, device):
    data, label = make_targets(3000, missing, levels=40)
    data[:, :3] = np.rint((data[:, :3] + 2) * 10)
    # From the mean, a root's weights would be rounding error, and they order the categories.
    params = VECTOR | {"max_depth": 2, "base_score": 1} | params
    assert_grows_as_xgboost(data, label, params, device, feature_types=list("cccqqq"))


def test_vector_leaves_grow_on_sparse_pages(device):
    data, label = make_targets(3000, missing=0.88)
    matrix = sparse.csr_matrix(np.nan_to_num(data + 3))
    assert_grows_as_xgboost(matrix, label, VECTOR | {"max_depth": 3}, device)


@pytest.mark.parametrize("groups", [[[0, 1], [1, 2, 3], [4, 5]], [[0, 3]], "[[5, 3], [0]]"])
def test_interaction_constraints_are_xgboosts(groups, device):
    params = {"interaction_constraints": groups, "max_depth": 4, "min_child_weight": 20}
    assert_grows_as_xgboost(*make_table(2000, levels=12), params, device)


def test_interaction_constraints_may_name_columns():
    data, label = make_table()
    frame = pd.DataFrame(data, columns=list("abcdef"))
    by_name = fit(frame, label, {"interaction_constraints": [["a", "f"], ["d", 5]]})
    assert trees_of(by_name) == trees_of(
        fit(frame, label, {"interaction_constraints": "[[0,5],[3,5]]"})
    )
    for stray in ("g", 6, -1):
        with pytest.raises(tb.XGBoostError, match=f"interaction_constraints has {stray!r}"):
            fit(frame, label, {"interaction_constraints": [["a", stray]]})


def test_a_forest_is_laid_out_as_xgboosts(device):
    params = OBJECTIVES["classes"] | {"num_parallel_tree": 3, "max_depth": 2}
    assert_grows_as_xgboost(*make_table(task="classes", levels=9), params, device)


def test_a_forests_trees_draw_their_own_rows_from_one_gradient():
    data, label = make_table(4000)
    params = {"num_parallel_tree": 40, "subsample": 0.5, "eta": 1, "lambda": 0}
    forest = fit(data, label, params, 1)
    trees = trees_of(forest)
    assert len({tree["sum_hessian"][0] for tree in trees}) > 20
    gains = [tree["loss_changes"][0] for tree in trees]
    assert min(gains) > 0.7 * max(gains)
    assert forest.num_boosted_rounds() == 1


@pytest.mark.parametrize("task", ["regression", "binary"])
def test_approx_is_xgboosts_where_every_value_has_a_bin(task, device):
    params = OBJECTIVES[task] | {"tree_method": "approx", "max_depth": 3}
    assert_grows_as_xgboost(*make_table(task=task, levels=9), params, device)


def test_approx_puts_its_cuts_where_the_hessian_is():
    values = np.linspace(0, 1, 2000, dtype=np.float32)
    hessian = np.where(values > 0.9, 1, 1e-4)

    def objective(margin, _):
        return (margin - values) * hessian, hessian

    params = {"tree_method": "approx", "max_bin": 8, "min_child_weight": 0, "base_score": 0.95}
    matrix = tb.DMatrix(values[:, None])
    tree = trees_of(tb.train(params, matrix, 1, obj=objective))[0]
    cuts = np.array(tree["split_conditions"])[np.array(tree["left_children"]) > 0]
    assert len(cuts) >= 3 and cuts.min() > 0.9
    with pytest.raises(tb.XGBoostError, match="needs a DMatrix"):
        tb.train(params, tb.QuantileDMatrix(values[:, None], values, max_bin=8))


KINDS = [
    VECTOR | {"subsample": 0.7, "colsample_bynode": 0.7},
    VECTOR | {"max_leaves": 12, "max_cached_hist_node": 3, "monotone_constraints": (1,)},
    {"num_parallel_tree": 3, "subsample": 0.7, "interaction_constraints": [[0, 1, 2], [2, 3]]},
    {"tree_method": "approx", "max_bin": 16, "objective": "reg:logistic", "subsample": 0.8},
]


@pytest.fixture(params=KINDS)
def case(request):
    data, label = make_targets(levels=None)
    return data, label > 0 if "objective" in request.param else label, request.param


def test_each_kind_has_the_same_bits_on_devices_pages_and_ranks(case, device, monkeypatch):
    data, label, params = case
    expected = fit(data, label, params | {"nthread": 1}, 3).save_raw()
    params = params | {"device": device}
    assert fit(data, label, params, 3).save_raw() == expected
    monkeypatch.setattr(binned, "PAGE_ROWS", 300)
    shares = slice(0, 500), slice(0, 0), slice(500, None)
    models = run_ranks(3, lambda r: fit(data[shares[r]], label[shares[r]], params, 3).save_raw())
    assert models == [expected] * 3


def test_each_kind_resumes_evaluates_slices_and_goes_to_xgboost(case):
    data, label, params = case
    matrix, other, history = tb.DMatrix(data, label), tb.DMatrix(data[:99], label[:99]), {}
    whole = tb.train(params, matrix, 4, [(other, "x")], evals_result=history, verbose_eval=False)
    resumed = tb.train({}, matrix, 2, xgb_model=whole[:2].save_raw())
    assert resumed.save_raw() == whole.save_raw()
    predicted = whole.predict(other)
    assert history["x"]["rmse"][-1] == pytest.approx(np.mean((predicted - label[:99]) ** 2) ** 0.5)
    theirs = xgboost.Booster(model_file=whole.save_raw("json"))
    np.testing.assert_allclose(theirs.inplace_predict(data[:99]), predicted, atol=1e-5)
    np.testing.assert_allclose(
        theirs.inplace_predict(data, iteration_range=(1, 3)),
        whole.inplace_predict(data, iteration_range=(1, 3)),
        atol=1e-5,
    )


@pytest.mark.parametrize("params", [VECTOR, {"num_parallel_tree": 2}])
def test_an_overflow_is_an_error(params):
    with pytest.raises(tb.XGBoostError, match="Round 1 has a value too large"):
        fit(*make_targets(), params | {"eta": 1e30})
