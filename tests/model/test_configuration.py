import json
import re

import numpy as np
import pytest
import xgboost
from support import fit, make_table

import tallyboost as tb

pytestmark = pytest.mark.filterwarnings("ignore:.*WARNING")  # XGBoost's own
TABLE = make_table(100, task="binary")
TUNED = {
    "objective": "binary:logistic",
    "scale_pos_weight": 1.5,
    "base_score": 0.3,
    "eta": 0.1,
    "lambda": 0.7,
    "max_depth": 3,
    "subsample": 0.8,
    "seed": 7,
    "monotone_constraints": "(1,0,0,0,0,-1)",
    "eval_metric": ["error", "logloss"],
}
SETTINGS = [
    {},
    TUNED,
    {"objective": "multi:softprob", "num_class": 2, "multi_strategy": "multi_output_tree"},
    {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.6]},
    {"objective": "reg:pseudohubererror", "huber_slope": 0.75, "tree_method": "approx"},
    {"objective": "reg:tweedie", "tweedie_variance_power": 1.25, "num_parallel_tree": 2},
    {"booster": "dart", "rate_drop": 0.1, "interaction_constraints": "[[0,1],[2,5]]"},
    {"tree_method": "exact", "default_direction": "left"},
    {"booster": "gblinear", "updater": "coord_descent"},
]
INTERNAL = {
    *("rng_state", "seed_per_iteration", "fail_on_invalid_gpu_id", "debug_synchronize"),
    *("sparse_threshold", "opt_dense_col", "max_row_perbatch", "max_cached_hist_node"),
}


def plain(config):
    """Without what has no meaning here, and with lists of numbers as numbers."""

    def section(part):
        return {
            key: np.float32(json.loads(value)).round(5).tolist() if key in lists else value
            for key, value in part.items()
            if key not in INTERNAL
        }

    lists = "base_score", "quantile_alpha", "expectile_alpha"
    return json.loads(config, object_hook=section)


def trained(library, params, rounds=2):
    return library.train(params | {"nthread": 1}, library.DMatrix(*TABLE), rounds)


@pytest.mark.parametrize("params", SETTINGS, ids=str)
def test_the_configuration_is_xgboosts(params):
    assert plain(trained(tb, params).save_config()) == plain(trained(xgboost, params).save_config())


@pytest.mark.parametrize("params", SETTINGS, ids=str)
@pytest.mark.parametrize(("writer", "reader"), [(tb, tb), (xgboost, tb), (tb, xgboost)])
def test_a_loaded_configuration_trains_as_its_parameters_do(params, writer, reader):
    matrix = reader.DMatrix(*TABLE)
    expected, booster = reader.train(params, matrix, 2), reader.Booster()
    booster.load_config(trained(writer, params).save_config())
    for iteration in range(2):
        booster.update(matrix, iteration)
    gap = 0 if reader is tb else 1e-6
    np.testing.assert_allclose(booster.predict(matrix), expected.predict(matrix), rtol=gap)
    metrics = [re.findall("eval-(.*?):", own.eval(matrix)) for own in (booster, expected)]
    assert metrics[0] == metrics[1] != []


@pytest.mark.parametrize(
    "params",
    [
        TUNED | {"colsample_bytree": 2 / 3, "gamma": 1e-7},
        {"updater": "grow_colmaker,prune"},
        {"booster": "gblinear"},
        {"booster": "gblinear", "updater": "coord_descent", "feature_selector": "greedy"},
    ],
    ids=str,
)
def test_loading_its_own_configuration_leaves_a_booster_as_it_was(params):
    booster = trained(tb, params)
    before = booster.save_raw(), booster.save_config()
    booster.load_config(before[1])
    assert (booster.save_raw(), booster.save_config()) == before


def test_a_configuration_replaces_the_metrics_and_keeps_the_intercept():
    data, label = make_table()
    booster = fit(data, label, {"eval_metric": "mae"})
    before = booster.inplace_predict(data)
    booster.load_config(tb.Booster({"base_score": 9, "max_depth": 1}).save_config())
    assert [name for name, _ in booster.scores(tb.DMatrix(data, label))] == ["rmse"]
    np.testing.assert_array_equal(booster.inplace_predict(data), before)
    booster.update(tb.DMatrix(data, label), 4)
    assert booster.get_dump()[-1].count("leaf") == 2


def test_constraints_by_name_are_saved_by_number_once_the_names_are_known():
    booster = tb.Booster({"monotone_constraints": {"b": -1}, "interaction_constraints": [["b"]]})
    twin = tb.Booster()
    twin.load_config(booster.save_config())
    twin.feature_names = ["a", "b"]
    tree = json.loads(twin.save_config())["learner"]["gradient_booster"]["tree_train_param"]
    assert (tree["monotone_constraints"], tree["interaction_constraints"]) == ("(0,-1)", "[[1]]")


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"version"', "", "Cannot load the configuration"),
        ('"metrics"', '"other"', "lacks 'metrics'"),
        ('"max_depth":"3"', '"max_depth":"-3"', "max_depth"),
        ('"eta":"0.100000001"', '"eta":"0.5"', "disagree"),
        ('"error"', '"mistake"', "mistake"),
    ],
)
def test_a_wrong_configuration_is_refused_and_changes_nothing(old, new, complaint):
    booster = trained(tb, TUNED)
    config = booster.save_config()
    with pytest.raises(tb.XGBoostError, match=complaint):
        booster.load_config(config.replace(old, new))
    assert booster.save_config() == config
