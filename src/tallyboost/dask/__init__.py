"""Training and prediction on a Dask cluster, with the API of `xgboost.dask`.

On the client, `partitions` and `matrix` keep track of the data and `training` watches a fit. On
each worker, `rank` runs a thread that bins its `shares` of the rows, goes through the `rounds`, and
talks to the others by `wire`.
"""

# ruff: noqa: E402
import importlib
from typing import Any

from tallyboost import extras

extras.require("distributed", "tallyboost.dask", "dask")

from tallyboost.dask.matrix import DaskDeviceQuantileDMatrix, DaskDMatrix, DaskQuantileDMatrix
from tallyboost.dask.prediction import inplace_predict, predict
from tallyboost.dask.training import ClusterError, train

_ESTIMATORS = ["DaskXGBClassifier", "DaskXGBRanker", "DaskXGBRegressor"]
_ESTIMATORS += ["DaskScikitLearnBase", "DaskXGBRFClassifier", "DaskXGBRFRegressor"]
__all__ = ["ClusterError", "DaskDMatrix", "DaskDeviceQuantileDMatrix", "DaskQuantileDMatrix"]
__all__ += ["inplace_predict", "predict", "train", *_ESTIMATORS]


def __getattr__(name: str) -> Any:
    if name not in _ESTIMATORS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.estimators"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_ESTIMATORS})
