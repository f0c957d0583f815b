"""Holdout loss beside XGBoost's for counts, survival times and quantiles."""

import runpy
from pathlib import Path

import pytest
import xgboost
from support import SANITIZING, real_table

import tallyboost as tb


@pytest.mark.parametrize(
    "name",
    [
        "bemtpl97",
        "aus_auto_tweedie",
        "flchain",
        "california_housing, absolute error",
        "california_housing, quantiles",
    ],
)
def test_real_tables(device, name):
    frame, rounds = real_table(name.split(",")[0]), 20 if SANITIZING else 100
    quality = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "quality.py")
    params = quality["TABLES"][name] | {"nthread": 1}
    ours, theirs = (
        quality["holdout_loss"](library, frame, params | {"device": where}, 0, rounds)
        for library, where in ((tb, device), (xgboost, "cpu"))
    )
    assert ours / theirs < 1.02
