import json
import pickle

import numpy as np
import pytest
import xgboost
from comparing import assert_travels, many_pages, many_threads, train_theirs
from scipy import sparse
from support import OBJECTIVES, fit, host, make_table

import tallyboost as tb
from tallyboost.boosting.methods import linear
from tallyboost.collective.threads import run_ranks

pytestmark = pytest.mark.filterwarnings("ignore:.*gblinear` is deprecated")

LINEAR = {"booster": "gblinear"}
DESCENT = LINEAR | {"updater": "coord_descent"}


def weights_of(booster):
    return json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["weights"]


def mixed_table(task="regression"):
    """Some columns are nearly full, and some nearly empty."""
    data, label = make_table(task=task)
    data[:, 2:4] *= abs(data[:, 2:4]) > 1.4
    return data, label


@pytest.mark.parametrize("task", OBJECTIVES)
@pytest.mark.parametrize(
    "params",
    [
        LINEAR,
        DESCENT | {"alpha": 0.02, "lambda": 0.1, "eta": 0.8},
        DESCENT | {"feature_selector": "greedy"},
        DESCENT | {"feature_selector": "greedy", "top_k": 2},
        DESCENT | {"feature_selector": "thrifty"},
        DESCENT | {"feature_selector": "thrifty", "top_k": 3},
    ],
)
def test_the_weights_are_xgboosts(task, params):
    (data, label), params = mixed_table(task), params | OBJECTIVES[task]
    weight = 1 + np.arange(600) % 3
    ours = fit(data, label, params, 5, weight=weight)
    theirs = train_theirs(params, data, label, 5, weight=weight)
    np.testing.assert_allclose(weights_of(ours), weights_of(theirs), atol=1e-5)
    expected = theirs.predict(xgboost.DMatrix(data))
    np.testing.assert_allclose(ours.predict(tb.DMatrix(data)), expected, atol=1e-5, strict=True)
    assert_travels(ours, data)


@pytest.mark.parametrize("selector", ["shuffle", "random"])
def test_random_orders_follow_the_seed_and_reach_the_same_weights(selector):
    data, label = mixed_table()
    params = DESCENT | {"feature_selector": selector}
    assert weights_of(fit(data, label, params)) != weights_of(
        fit(data, label, params | {"seed": 1})
    )
    expected = weights_of(fit(data, label, LINEAR, 60))
    np.testing.assert_allclose(weights_of(fit(data, label, params, 60)), expected, atol=1e-4)


@pytest.mark.parametrize("selector", ["cyclic", "random", "greedy"])
@pytest.mark.parametrize("tile_values", [50, linear.TILE_VALUES])
def test_threads_pages_form_and_resuming_change_no_bit(monkeypatch, selector, tile_values):
    data, label = mixed_table("classes")
    params = DESCENT | OBJECTIVES["classes"] | {"feature_selector": selector, "alpha": 0.001}
    in_one_tile = weights_of(fit(data, label, params))
    monkeypatch.setattr(linear, "TILE_VALUES", tile_values)

    def run(table=data, **more):
        return fit(table, label, params | more).save_raw()

    expected = run(nthread=1)
    assert many_threads(run) == many_pages(run) == expected
    assert run(sparse.csr_array(np.nan_to_num(data))) == expected
    resumed = tb.train(
        {}, tb.DMatrix(data, label), 2, xgb_model=fit(data, label, params, 2).save_raw()
    )
    assert resumed.save_raw() == expected
    np.testing.assert_allclose(weights_of(resumed), in_one_tile, atol=1e-6)


def test_training_stops_at_the_tolerance_also_when_resumed():
    data, label = mixed_table()
    params = LINEAR | {"tolerance": 0.01}
    ours = fit(data, label, params, 30)
    assert ours.num_boosted_rounds() == 30
    assert weights_of(ours) == weights_of(fit(data, label, params, 15))
    assert weights_of(ours) != weights_of(fit(data, label, LINEAR, 30))
    theirs = train_theirs(params, data, label, 30)
    np.testing.assert_allclose(weights_of(ours), weights_of(theirs), atol=0.01)
    assert weights_of(tb.train({}, tb.DMatrix(data, label), 3, xgb_model=ours)) == weights_of(ours)


def test_margins_evaluation_and_own_objectives_are_xgboosts():
    (data, label), margin = mixed_table(), np.cos(np.arange(600))
    logs = {}
    for library in (tb, xgboost):
        train, held = (
            library.DMatrix(data, label, base_margin=margin),
            library.DMatrix(data + 1, label),
        )
        library.train(
            LINEAR | {"nthread": 1}, train, 4, evals=[(train, "own"), (held, "held")],
            obj=lambda found, _: (found - label, np.where(label > 2, -1.0, 1.0)),
            evals_result=logs.setdefault(library, {}), verbose_eval=False,
        )  # fmt: skip
    for name in ("own", "held"):
        np.testing.assert_allclose(logs[tb][name]["rmse"], logs[xgboost][name]["rmse"], rtol=1e-5)


def test_every_way_of_predicting_gives_the_same_bits(xp):
    data, label = mixed_table("classes")
    matrix, booster = (
        tb.DMatrix(xp.asarray(data), label),
        tb.Booster(LINEAR | OBJECTIVES["classes"]),
    )
    for index in range(3):
        booster.update(matrix, index)
    expected, twin = booster.predict(matrix), pickle.loads(pickle.dumps(booster))
    np.testing.assert_array_equal(twin.predict(matrix, iteration_range=(0, 3)), expected)
    for table in (xp.asarray(data), np.asfortranarray(data), sparse.csr_array(np.nan_to_num(data))):
        np.testing.assert_array_equal(host(twin.inplace_predict(table)), expected)


def test_xgboosts_model_trains_on_as_it_would_there():
    data, label = mixed_table()
    start = train_theirs(LINEAR, data, label, 2).save_raw()
    ours = tb.train({}, tb.DMatrix(data, label), 2, xgb_model=start)
    expected = weights_of(train_theirs(LINEAR, data, label, 4))
    np.testing.assert_allclose(weights_of(ours), expected, atol=1e-5)


def test_weights_on_large_whole_numbers_mean_the_same_to_xgboost():
    data = 20240100 + np.arange(60)[:, None]
    assert_travels(fit(data, np.arange(60) / 60, LINEAR | {"base_score": 0}), data)


def test_what_a_linear_model_cannot_do_is_refused():
    data, label = make_table(levels=4, missing=0)
    booster, cut = fit(data, label, LINEAR), tb.QuantileDMatrix(data, label)
    attempts = {
        "cannot be sliced": lambda: booster[:2],
        "must start at 0": lambda: booster.inplace_predict(data, iteration_range=(1, 3)),
        "needs trees": lambda: booster.predict(tb.DMatrix(data), pred_leaf=True),
        "cannot read a QuantileDMatrix": lambda: booster.predict(cut),
        "with a QuantileDMatrix": lambda: tb.train(LINEAR, cut),
        "categorical": lambda: fit(data + 2, label, LINEAR, feature_types="c"),
        "several ranks": lambda: run_ranks(2, lambda _: fit(data, label, LINEAR)),
        "needs updater=": lambda: fit(data, label, LINEAR | {"feature_selector": "greedy"}),
        "the model is gblinear": lambda: booster.set_param("booster", "gbtree"),
        "the model is gbtree": lambda: fit(data, label).set_param(LINEAR),
        "too large for float32": lambda: fit(data, label, LINEAR | {"eta": 1e30}),
    }
    for message, attempt in attempts.items():
        with pytest.raises(tb.XGBoostError, match=message):
            attempt()
    with pytest.warns(UserWarning, match="only its last weights"):
        booster.inplace_predict(data, iteration_range=(0, 2))
