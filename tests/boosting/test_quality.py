"""Holdout loss beside XGBoost's, averaged over several splits."""

import numpy as np
import pytest
import xgboost
from sklearn import datasets
from support import SANITIZING, make_table, real_table

import tallyboost as tb

BINARY = {"objective": "binary:logistic"}
ROUNDS = 5 if SANITIZING else 50


def holdout_ratio(data, label, params, device, weight=None, spoil=None, splits=3):
    """Our mean loss over XGBoost's. `spoil` alters the training labels only."""
    losses = {tb: [], xgboost: []}
    weight = np.ones(len(label)) if weight is None else weight
    for seed in range(splits):
        train, test = np.split(
            np.random.default_rng(seed).permutation(len(label)), [-len(label) // 3]
        )
        known = label[train] if spoil is None else spoil(label[train])
        for library, where in ((tb, device), (xgboost, "cpu")):
            matrix = library.QuantileDMatrix(data[train], known, weight=weight[train])
            booster = library.train({"eta": 0.2, "device": where} | params, matrix, ROUNDS)
            if spoil is None:
                held = library.DMatrix(data[test], label[test], weight=weight[test])
                losses[library].append(float(booster.eval(held).split(":")[1]))
            else:  # rows near the outlier would swamp a mean
                losses[library].append(
                    np.median(abs(booster.inplace_predict(data[test]) - label[test]))
                )
    return np.mean(losses[tb]) / np.mean(losses[xgboost])


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("higgs_sample", BINARY),
        ("agaricus", BINARY),
        ("adult", BINARY),
        ("letter", {"objective": "multi:softprob", "num_class": 26}),
        ("california_housing", {}),
        ("ames", {}),
    ],
)
def test_the_numeric_columns_of_real_tables(device, name, params):
    columns = {key: values.to_numpy() for key, values in real_table(name).items()}
    label = columns.pop("target")
    label = np.unique(label, return_inverse=True)[1] if params else label
    data = np.column_stack([values for values in columns.values() if values.dtype.kind in "biuf"])
    ratio = holdout_ratio(data, label, params, device)
    print(f"{name}: {ratio:.4f}")
    assert ratio < 1.02


def test_a_table_that_scikit_learn_ships(device):
    params = {"objective": "multi:softprob", "num_class": 10}
    assert holdout_ratio(*datasets.load_digits(return_X_y=True), params, device) < 1.02


def test_one_label_a_million_times_the_rest(device):
    def spoil(label):
        return np.r_[1e6, label[1:]]

    ratio = holdout_ratio(*make_table(20_000), {}, device, spoil=spoil, splits=6)
    print(f"outlier: {ratio:.4f}")
    assert ratio < 1.05


def test_weights_from_a_thousandth_to_a_thousand(device):
    weight = 10 ** np.random.default_rng(0).uniform(-3, 3, 30_000)
    ratio = holdout_ratio(*make_table(30_000), {}, device, weight=weight)
    print(f"weights: {ratio:.4f}")
    assert ratio < 1.02


def test_one_positive_in_ten_thousand(device):
    data, score = make_table(600_000, 4, missing=0)
    ratio = holdout_ratio(data, score > np.quantile(score, 1 - 1e-4), BINARY, device)
    print(f"rare: {ratio:.4f}")
    assert ratio < 1.05
