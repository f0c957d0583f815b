"""SHAP values are XGBoost's and those of the definition, and add up to the margin."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from support import fit, make_table

import tallyboost as tb
from tallyboost.boosting.explaining import explainer

CLASSES = {"objective": "multi:softprob", "num_class": 3}
MODELS = {
    "plain": {},
    "deep": {"max_depth": 0, "max_leaves": 60, "grow_policy": "lossguide", "min_child_weight": 0},
    "classes": CLASSES | {"max_depth": 3, "num_parallel_tree": 2, "subsample": 0.7},
    "vector": CLASSES | {"max_depth": 3, "multi_strategy": "multi_output_tree"},
    "dart": {"rate_drop": 0.5, "one_drop": True, "max_depth": 3},
    "stumps": {"gamma": 1e9},
    "linear": {"booster": "gblinear"},
}
KINDS = [{"pred_contribs": True}, {"pred_interactions": True}]


@pytest.fixture(autouse=True)
def any_work_suits_a_gpu(monkeypatch):
    monkeypatch.setattr("tallyboost.boosting.serving.GPU_WORTHY", 0)


def on(device, booster):
    booster = booster.copy()
    booster.set_param("device", device)
    return booster


@pytest.mark.filterwarnings("ignore:.*gblinear. is deprecated")
@pytest.mark.parametrize("name", MODELS)
def test_values_are_xgboosts_and_sum_to_the_margin(name, device):
    data, label = make_table(900, 12)
    booster = fit(data, np.digitize(label, [-0.6, 0.6]), MODELS[name], 3)
    peer, matrix = xgboost.Booster(model_file=booster.save_raw()), tb.DMatrix(data[:70])
    margin = booster.predict(matrix, output_margin=True)
    for kind, approximate in [(KINDS[0], False), (KINDS[0], True), (KINDS[1], False)]:
        options = kind | {"approx_contribs": approximate}
        found = on(device, booster).predict(matrix, **options)
        np.testing.assert_array_equal(found, booster.predict(matrix, **options))
        np.testing.assert_allclose(found.reshape(*margin.shape, -1).sum(-1), margin, atol=1e-5)
        lacks_it = (name, approximate) == ("vector", True) or (name, kind) == ("linear", KINDS[1])
        if not lacks_it:
            expected = peer.predict(xgboost.DMatrix(data[:70]), **options)
            np.testing.assert_allclose(found, expected, atol=1e-5)


def expectation(nodes, row, known, node=0):
    own = nodes[node]
    if own["left"] < 0:
        return own["value"]
    children = own["left"], own["right"]
    if own["feature"] in known:
        return expectation(nodes, row, known, children[int(row[own["feature"]] >= own["value"])])
    means = [expectation(nodes, row, known, child) for child in children]
    return np.average(means, weights=nodes["cover"][list(children)])


def test_values_are_those_of_the_definition():
    data = np.random.default_rng(0).random((400, 4), np.float32)
    booster = fit(data, np.sin(9 * data.prod(axis=1)), {"max_depth": 7}, 1)
    nodes, expected = booster._state.model().forest.nodes, np.zeros(4)
    for order in itertools.permutations(range(4)):
        steps = np.diff([expectation(nodes, data[0], order[:count]) for count in range(5)])
        expected[list(order)] += steps / math.factorial(4)
    found = booster.predict(tb.DMatrix(data[:1]), pred_contribs=True)
    np.testing.assert_allclose(found[0, :4], expected, atol=1e-7)


@pytest.mark.parametrize("kind", KINDS)
def test_categories_margins_ranges_and_strict_shapes_are_xgboosts(kind, device):
    data, label = make_table()
    frame = pd.DataFrame(data).add_prefix("x")
    frame["kind"] = pd.Categorical(np.digitize(label, np.linspace(-2, 2, 9)) * 7 % 10)
    frame.loc[::9, "kind"] = np.nan
    booster = fit(frame, label, {"max_cat_to_onehot": 2, "max_depth": 4}, 4)
    options = kind | {"iteration_range": (0, 3), "strict_shape": True}
    found = on(device, booster).predict(tb.DMatrix(frame[:90], base_margin=label[:90]), **options)
    peer = xgboost.Booster(model_file=booster.save_raw())
    expected = peer.predict(xgboost.DMatrix(frame[:90], base_margin=label[:90]), **options)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_form_of_the_table_its_blocks_and_threads_change_nothing(device, monkeypatch):
    data, label = make_table(200, missing=0.5)
    data[data == 0] = 0.1
    monkeypatch.setattr(explainer, "GROVE_NODES", 40)
    booster = tb.train({"max_depth": 3}, binned := tb.QuantileDMatrix(data.copy(), label), 6)
    expected = booster.predict(tb.DMatrix(data), pred_contribs=True)
    np.testing.assert_allclose(expected.sum(1), booster.inplace_predict(data), atol=1e-5)
    monkeypatch.setattr(explainer.Explainer, "_block_rows", lambda _: 128)
    booster.set_param({"device": device, "nthread": 1})
    present = ~np.isnan(data)
    for matrix in (binned, tb.DMatrix(sparse.csr_array((data[present], present.nonzero())))):
        np.testing.assert_array_equal(booster.predict(matrix, pred_contribs=True), expected)
    assert booster.predict(tb.DMatrix(data[:0]), pred_interactions=True).shape == (0, 7, 7)


def test_an_estimator_is_explained_at_its_best_round_with_its_missing():
    data, label = make_table()
    data = np.nan_to_num(data, nan=-9)
    model = tb.XGBRegressor(missing=-9, early_stopping_rounds=3, validation_fraction=0.3)
    values, bias = tb.interpret.shap_values(model.fit(data, label), data)
    assert values.shape == data.shape
    np.testing.assert_allclose(values.sum(axis=1) + bias, model.predict(data), atol=1e-5)
    with pytest.raises(NotImplementedError, match="X_background"):
        tb.interpret.shap_values(model, data, X_background=data)
