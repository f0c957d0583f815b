"""Holdout loss beside XGBoost's for counts, survival times and quantiles."""

import os
import runpy
from pathlib import Path

import pytest
import xgboost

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
    path = Path(os.environ.get("TALLYBOOST_TABLES", "nowhere"), f"{name.split(',')[0]}.parquet")
    if not path.exists():
        pytest.skip("set TALLYBOOST_TABLES to a folder of the tables in docs/benchmarks.md")
    frame = pytest.importorskip("pandas").read_parquet(path)
    quality = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "quality.py")
    params = quality["TABLES"][name] | {"nthread": 1}
    ours, theirs = (
        quality["holdout_loss"](library, frame, params | {"device": where}, 0)
        for library, where in ((tb, device), (xgboost, "cpu"))
    )
    assert ours / theirs < 1.02
