"""Lazy predictions and the estimators, against one machine."""

import pickle

import cloudpickle
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from clusters import PARAMS, computed, table, uneven
from sklearn.base import clone
from sklearn.metrics import mean_absolute_error
from support import host

import tallyboost as tb
from tallyboost.dask import DaskDMatrix, inplace_predict, predict

X, y = table(600)
CLASSES = np.digitize(y, [-1, 1])
MARGIN = np.random.default_rng(0).random((600, 3))
FRAME = pd.DataFrame(X, np.arange(600)[::-1] // 7).add_prefix("x")  # with a repeating index
FRAME["kind"] = pd.Categorical(np.array(list("abc"))[CLASSES * (y > -2)])


@pytest.fixture(scope="module")
def booster():
    return tb.train({"objective": "multi:softprob", "num_class": 3}, tb.DMatrix(X, CLASSES), 3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"output_margin": True, "iteration_range": (1, 2)},
        {"pred_leaf": 1, "strict_shape": 1},
        {"pred_contribs": True},
        {"pred_interactions": True},
    ],
)
def test_predictions_keep_the_partitions_and_the_device(client, booster, options, xp):
    data = uneven(xp.asarray(X))
    lazy = predict(client, {"booster": booster}, data, **options)
    expected, found = booster.predict(tb.DMatrix(X), **options), computed(client, lazy)
    assert (lazy.chunks[0], lazy.shape, lazy.dtype) == (data.chunks[0], found.shape, found.dtype)
    assert isinstance(found, xp.ndarray)
    np.testing.assert_array_equal(host(found), expected)


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize("wrap_margin", [np.asarray, pd.DataFrame])
def test_base_margins(client, booster, wrap, wrap_margin):
    data, margin = uneven(wrap(X)), uneven(wrap_margin(MARGIN))
    future, expected = (
        client.scatter(booster, hash=False),
        booster.inplace_predict(X, base_margin=MARGIN),
    )
    for lazy in (
        inplace_predict(client, future, data, base_margin=margin),
        predict(client, booster, DaskDMatrix(client, data, base_margin=margin)),
    ):
        np.testing.assert_array_equal(computed(client, lazy), expected)


def test_a_frame_that_gives_an_array_is_still_read_as_a_frame(client):
    booster = tb.train(PARAMS, tb.DMatrix(FRAME, y), 3)
    lazy = predict(client, booster, DaskDMatrix(client, uneven(FRAME)))
    np.testing.assert_array_equal(computed(client, lazy), booster.inplace_predict(FRAME))


def test_a_matrix_predicts_the_rows_that_it_holds(client, booster):
    data = uneven(pd.DataFrame(X)).map_partitions(
        lambda part: part + np.random.default_rng().normal()
    )
    matrix = DaskDMatrix(client, data, base_margin=uneven(MARGIN, [0.5]))
    rows = pd.concat(client.gather(matrix._futures["data"]))
    lazy = predict(client, booster, matrix)
    assert lazy.shape == MARGIN.shape
    expected = booster.inplace_predict(rows, base_margin=MARGIN)
    np.testing.assert_array_equal(computed(client, lazy), expected)


def test_a_margin_with_other_partitions_is_aligned_or_refused(client, booster):
    margin, expected = da.from_array(MARGIN, 100), booster.inplace_predict(X, base_margin=MARGIN)
    lazy = inplace_predict(client, booster, uneven(X), base_margin=margin)
    np.testing.assert_array_equal(computed(client, lazy), expected)
    with pytest.raises(tb.XGBoostError, match="base_margin has 6 partitions"):
        inplace_predict(client, booster, uneven(pd.DataFrame(X)), base_margin=margin)


@pytest.mark.parametrize("function", [predict, inplace_predict])
def test_predictions_can_be_assigned_as_a_column(client, function):
    booster, frame = tb.train(PARAMS, tb.DMatrix(FRAME, y), 3), uneven(FRAME.assign(y=y))
    frame["guess"] = function(client, booster, frame.drop(columns="y"))
    expected = FRAME.assign(y=y, guess=booster.inplace_predict(FRAME))
    pd.testing.assert_frame_equal(computed(client, frame), expected)
    np.testing.assert_array_equal(computed(client, frame[frame.y > 0].guess), expected.guess[y > 0])


SQUARED = {"objective": lambda label, margins: (margins - label, np.ones_like(margins))}


@pytest.mark.parametrize(
    ("name", "label", "options"),
    [
        ("XGBRegressor", y, {"early_stopping_rounds": 2, "validation_fraction": 0.2}),
        ("XGBRegressor", np.stack([y, -y], axis=1), SQUARED | {"missing": 0.5}),
        ("XGBClassifier", np.array(["low", "mid", "top"])[np.sort(CLASSES)], {"max_bin": 16}),
        ("XGBRFRegressor", y, {"feature_weights": np.arange(1, 12)}),
        ("XGBRFClassifier", y > 0, {}),
    ],
)
def test_the_estimators_are_those_of_one_machine(client, name, label, options):
    local = getattr(tb, name)(n_estimators=4, **options)
    local.fit(FRAME, label, eval_set=[(FRAME, label), (FRAME[:9], label[:9])], verbose=False)
    model = clone(getattr(tb.dask, f"Dask{name}")(n_estimators=4, **options))
    model.client = client
    data, cut = uneven(FRAME), uneven(label, [0.5])
    held = uneven(FRAME[:9]), uneven(label[:9])
    assert model.fit(data, cut, eval_set=[(data, cut), held], verbose=False) is model
    assert model.get_booster().save_raw() == local.get_booster().save_raw()
    assert model.evals_result() == local.evals_result()
    assert model.score(data, cut) == local.score(FRAME, label)
    model = pickle.loads(cloudpickle.dumps(model))
    model.client = client
    for method in {"predict", "predict_proba", "apply"} & set(dir(local)):
        lazy = getattr(model, method)(data)
        assert isinstance(lazy, dd.Series | dd.DataFrame)
        np.testing.assert_array_equal(computed(client, lazy), getattr(local, method)(FRAME))


def test_an_estimator_continues_with_a_metric_of_its_own(client):
    earlier = tb.XGBRegressor(n_estimators=2).fit(X, y)
    options = {"n_estimators": 2, "eval_metric": mean_absolute_error}
    local = tb.XGBRegressor(**options).fit(X, y, eval_set=[(X, y)], xgb_model=earlier)
    with client.as_current():
        model, pair = tb.dask.DaskXGBRegressor(**options), (uneven(X), uneven(y))
        model.fit(*pair, eval_set=[pair], xgb_model=earlier)
    assert model.get_booster().save_raw() == local.get_booster().save_raw()
    found, expected = (own.evals_result()["validation_0"] for own in (model, local))
    assert found["mean_absolute_error"] == pytest.approx(expected["mean_absolute_error"])


def test_the_ranker_takes_a_qid_column(client):
    frame, model = FRAME.assign(qid=np.arange(600) // 70), tb.dask.DaskXGBRanker(n_estimators=3)
    model.client, local = client, tb.XGBRanker(n_estimators=3).fit(frame, CLASSES)
    model.fit(uneven(frame), uneven(CLASSES))
    assert model.get_booster().save_raw() == local.get_booster().save_raw()
    found = computed(client, model.predict(uneven(frame)))
    np.testing.assert_array_equal(found, local.predict(frame))
