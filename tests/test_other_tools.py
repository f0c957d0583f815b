"""Saved models in Treelite and shap, by the routes in docs/other-tools.md."""

import json

import numpy as np
import pandas as pd
import pytest
import xgboost
from support import OBJECTIVES, make_table

import tallyboost as tb

shap, treelite = pytest.importorskip("shap"), pytest.importorskip("treelite")

CATEGORIES = {"numbers": None, "one-hot": 99, "sets": 1}


@pytest.fixture(scope="module", params=[(t, c) for t in OBJECTIVES for c in CATEGORIES], ids=str)
def saved(request, tmp_path_factory):
    """A model, its file, and its table with missing values as an array and as a matrix."""
    task, kind = request.param
    data, label = make_table(300, task=task)
    types = CATEGORIES[kind] and list("cqqqqq")
    data[:, 0] = np.rint(np.clip(data[:, 0] * 2 + 5, 0, 9)) if types else data[:, 0]
    params = OBJECTIVES[task] | {"max_cat_to_onehot": CATEGORIES[kind]}
    booster = tb.train(params, matrix := tb.DMatrix(data, label, feature_types=types), 4)
    assert ("f0:{" in booster.get_dump()[0]) == bool(types)
    booster.save_model(path := tmp_path_factory.mktemp("model") / "model.json")
    return booster, path, data, matrix


def test_treelite_predicts_the_same(saved):
    booster, path, data, _ = saved
    found = treelite.gtil.predict(treelite.frontend.load_xgboost_model(path), data)
    np.testing.assert_allclose(found.squeeze(), booster.inplace_predict(data), atol=1e-5)


def test_shap_explains_the_same(saved):
    booster, path, data, matrix = saved
    explainer = shap.TreeExplainer(xgboost.Booster(model_file=path))
    found = explainer.shap_values(xgboost.DMatrix(data, feature_types=matrix.feature_types))
    parts = np.moveaxis(booster.predict(matrix, pred_contribs=True), -1, 1)
    np.testing.assert_allclose(found, parts[:, :-1], atol=1e-4)
    np.testing.assert_allclose(explainer.expected_value, parts[0, -1], atol=1e-4)
    if not matrix.feature_types:  # with background rows, shap reads the trees for itself
        explainer = shap.TreeExplainer(xgboost.Booster(model_file=path), data[:10])
        total = explainer.shap_values(data).sum(axis=1) + explainer.expected_value
        np.testing.assert_allclose(total, booster.predict(matrix, output_margin=True), atol=1e-4)


def test_named_categories_reach_shap_as_a_frame_and_treelite_as_codes():
    data, label = make_table(300, 1)
    city = pd.Categorical(np.array(["Oslo", None, "Lima", "Pune"])[np.arange(300) % 4])
    frame = pd.DataFrame({"size": data[:, 0], "city": city})
    booster = tb.train({}, matrix := tb.DMatrix(frame, label + 3 * (city == "Oslo")), 4)

    explained = shap.TreeExplainer(xgboost.Booster(model_file=booster.save_raw()))(frame)
    parts = booster.predict(matrix, pred_contribs=True)
    np.testing.assert_allclose(explained.values, parts[:, :-1], atol=1e-4)

    document = json.loads(booster.save_raw("json"))
    del document["learner"]["gradient_booster"]["model"]["cats"]
    model = treelite.frontend.from_xgboost_json(json.dumps(document))
    names = dict(booster.get_categories(export_to_arrow=True).to_arrow())["city"].to_pylist()
    codes = [names.index(name) if name in names else np.nan for name in city]
    found = treelite.gtil.predict(model, np.c_[data, codes].astype(np.float32))
    np.testing.assert_allclose(found.squeeze(), booster.predict(matrix), atol=1e-5)
