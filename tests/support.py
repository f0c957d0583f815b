"""Seeded tables and small helpers shared by the tests."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import tallyboost as tb

SANITIZING = os.environ.get("TALLYBOOST_SANITIZING")  # the tool; set by sanitize.sh
OBJECTIVES = {
    "regression": {"objective": "reg:squarederror"},
    "binary": {"objective": "binary:logistic"},
    "classes": {"objective": "multi:softprob", "num_class": 3},
}


def make_table(rows=600, columns=6, task="regression", *, levels=None, missing=0.1, seed=0):
    """Continuous and discrete columns, or all with `levels` distinct values, and a noisy label."""
    rng = np.random.default_rng(seed)
    data = rng.normal(size=(rows, columns)).astype(np.float32)
    data[:, 1::3] = np.rint(data[:, 1::3])
    if levels:
        data = (rng.integers(levels, size=(rows, columns)) * (4 / levels) - 2).astype(np.float32)
    score = data[:, 0] + data[:, -1] * (data[:, columns // 2] > 0) + rng.normal(size=rows) / 2
    data[rng.random(data.shape) < missing] = np.nan
    label = {"regression": score, "binary": score > 0, "classes": np.digitize(score, [-0.6, 0.6])}
    return data, label[task].astype(np.float32)


def real_table(name):
    path = Path(os.environ.get("TALLYBOOST_TABLES", "nowhere"), f"{name}.parquet")
    if not path.exists():
        pytest.skip("set TALLYBOOST_TABLES to a folder of the tables in docs/benchmarks.md")
    return pytest.importorskip("pandas").read_parquet(path)


def fit(data, label, params=(), rounds=4, **info):
    return tb.train(dict(params), tb.DMatrix(data, label, **info), rounds)


def trees_of(booster):
    return json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]


def host(array):
    return array if isinstance(array, np.ndarray) else array.get()
