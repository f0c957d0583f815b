"""Comparing a booster with XGBoost's, and with itself under other ways of running."""

from unittest import mock

import numpy as np
import xgboost
from support import trees_of

import tallyboost as tb
from tallyboost.backends.cpu import backend as cpu_backend
from tallyboost.backends.cpu import team
from tallyboost.pages import binned

NUMBERS = "split_conditions", "base_weights", "sum_hessian", "loss_changes"


def train_theirs(params, data, label, rounds, xgb_model=None, **info):
    with xgboost.config_context(verbosity=0):
        matrix = xgboost.DMatrix(data, label, **info)
        return xgboost.train(params | {"nthread": 1}, matrix, rounds, xgb_model=xgb_model)


def assert_same_trees(ours, theirs):
    for own, other in zip(trees_of(ours), trees_of(theirs), strict=True):
        splits = np.array(other["left_children"]) >= 0
        is_kept = np.array(other["split_indices"]) < 2**31 - 1
        assert own["left_children"] == other["left_children"]
        assert own["tree_param"] == other["tree_param"]
        for key in ("split_indices", "default_left"):
            np.testing.assert_array_equal(np.array(own[key])[splits], np.array(other[key])[splits])
        for key in NUMBERS:
            nodes = splits if key == "loss_changes" else is_kept
            found, expected = np.array(own[key])[nodes], np.array(other[key])[nodes]
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4, err_msg=key)


def assert_travels(booster, data):
    """XGBoost predicts the same from its file, and so does tallyboost from XGBoost's."""
    expected = booster.inplace_predict(data)
    theirs = xgboost.Booster(model_file=booster.save_raw())
    np.testing.assert_allclose(theirs.predict(xgboost.DMatrix(data)), expected, atol=1e-5)
    back = tb.Booster(model_file=theirs.save_raw("json"))
    np.testing.assert_array_equal(back.inplace_predict(data), expected)


def many_threads(run):
    cores = mock.patch.object(team, "usable_cores", lambda: 5)
    with cores, mock.patch.object(cpu_backend, "MIN_TILE", 64):
        return run()


def many_pages(run, rows=70):
    with mock.patch.object(binned, "PAGE_ROWS", rows):
        return run()
