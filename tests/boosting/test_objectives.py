"""The row-wise objectives and their metrics, beside XGBoost's."""

import json
from unittest import mock

import numpy as np
import pytest
import xgboost
from objective_cases import CASES, SEVERAL_LABELS, make_case

import tallyboost as tb
from tallyboost.backends.cpu import backend as cpu_backend
from tallyboost.backends.cpu import team
from tallyboost.collective.threads import run_ranks
from tallyboost.pages import binned

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*is now deprecated")  # XGBoost's


def learner(booster):
    return json.loads(booster.save_raw("json"))["learner"]


def intercept(booster):
    return json.loads(learner(booster)["learner_model_param"]["base_score"])


def train(library, data, info, params, rounds=4, **options):
    matrix, history = library.DMatrix(data, **info), {}
    options |= {"evals": [(matrix, "own")], "evals_result": history, "verbose_eval": False}
    return library.train({"nthread": 1} | params, matrix, rounds, **options), matrix, history["own"]


def assert_as_xgboost(data, info, params, device):
    ours, matrix, history = train(tb, data, info, params | {"device": device})
    theirs, their_matrix, expected = train(xgboost, data, info, params)
    np.testing.assert_allclose(intercept(ours), intercept(theirs), rtol=2e-6, atol=5e-7)
    for raw in (False, True):
        np.testing.assert_allclose(
            ours.predict(matrix, output_margin=raw),
            theirs.predict(their_matrix, output_margin=raw),
            rtol=1e-5,
            atol=1e-5,
            strict=True,
        )
    assert list(history) == list(expected)
    for name, values in history.items():
        np.testing.assert_allclose(values, expected[name], rtol=1e-5, err_msg=name)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_intercepts_predictions_and_metrics_are_xgboosts(device, name, weighted):
    assert_as_xgboost(*make_case(name, weighted=weighted), device)


@pytest.mark.parametrize("name", SEVERAL_LABELS)
def test_so_they_are_for_several_label_columns(device, name):
    assert_as_xgboost(*make_case(name, n_labels=2), device)


@pytest.mark.parametrize("name", CASES)
def test_so_they_are_from_a_given_base_score_or_base_margin(device, name):
    data, info, params = make_case(name)
    assert_as_xgboost(data, info, params | {"base_score": 0.25}, device)
    shape = len(data), len(intercept(train(tb, data, info, params, 1)[0]))
    info["base_margin"] = np.random.default_rng(0).uniform(-0.5, 1, shape)
    assert_as_xgboost(data, info, params, device)


@pytest.mark.parametrize("name", CASES)
def test_models_go_to_xgboost_and_come_from_it_and_train_on(name):
    data, info, params = make_case(name)
    params = {key: value for key, value in params.items() if key != "eval_metric"}
    if name == "absoluteerror":
        del params["quantile_alpha"]
    straight, matrix, _ = train(tb, data, info, params)
    for source, reader in ((tb, xgboost), (xgboost, tb)):
        saved = train(source, data, info, params, 2)[0].save_raw("json")
        resumed = reader.train({"max_depth": 3}, reader.DMatrix(data, **info), 2, xgb_model=saved)
        np.testing.assert_allclose(
            resumed.inplace_predict(data), straight.predict(matrix), rtol=1e-5, atol=1e-5
        )
    resumed = tb.train({}, matrix, 2, xgb_model=tb.train(params, matrix, 2).save_raw())
    assert resumed.save_raw() == straight.save_raw()


def model_bytes(case, rows=slice(None), **more):
    """With the history, so that the metrics must be exact too."""
    data, info, params = case
    info = {key: values[rows] for key, values in info.items()}
    booster, matrix, history = train(tb, data[rows], info, params | more, 3)
    return booster.save_raw(), history, booster.predict(matrix).tobytes()


@pytest.mark.parametrize("name", CASES)
def test_the_bits_do_not_depend_on_device_threads_pages_or_ranks(device, name):
    case = make_case(name, 1300)
    expected = model_bytes(case, nthread=1)
    with (
        mock.patch.object(team, "usable_cores", lambda: 3),
        mock.patch.object(cpu_backend, "MIN_TILE", 64),
        mock.patch.object(binned, "PAGE_ROWS", 700),
    ):
        assert model_bytes(case, device=device, nthread=3) == expected
    shares, devices = [slice(401), slice(0), slice(401, None)], [device, device, "cpu"]
    ranks = run_ranks(3, lambda rank: model_bytes(case, shares[rank], device=devices[rank]))
    assert [rank[:2] for rank in ranks] == [expected[:2]] * 3
