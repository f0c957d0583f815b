"""Gradient-boosted trees with XGBoost's API, and the same model wherever it is trained."""

import importlib.util
import sys
from typing import Any

from tallyboost import callback, collective, interpret
from tallyboost.booster import Booster
from tallyboost.config import config_context, get_config, set_config
from tallyboost.errors import XGBoostError
from tallyboost.matrix import DeviceQuantileDMatrix, DMatrix, ExtMemQuantileDMatrix, QuantileDMatrix
from tallyboost.tables.sources import DataIter
from tallyboost.training import train

__version__ = "0.1.0"

_ON_FIRST_USE = {
    "core": ["build_info"],
    "dask": [],
    "training": ["cv"],
    "plotting": ["plot_importance", "plot_learning_curve", "plot_tree", "to_graphviz"],
    "sklearn": [
        "XGBClassifier",
        "XGBModel",
        "XGBRanker",
        "XGBRegressor",
        "XGBRFClassifier",
        "XGBRFRegressor",
    ],
}
_HOMES = {name: module for module, names in _ON_FIRST_USE.items() for name in names}
# `import *` and `help` fetch every name that is listed, so those of a missing extra are not.
_LACKING = {
    m for m in ("dask", "sklearn") if not (sys.modules.get(m) or importlib.util.find_spec(m))
}

__all__ = ["Booster", "DMatrix", "QuantileDMatrix", "XGBoostError", "train"]
__all__ += ["DataIter", "DeviceQuantileDMatrix", "ExtMemQuantileDMatrix"]
__all__ += ["callback", "collective", "config_context", "get_config", "interpret", "set_config"]
__all__ += [name for name, module in _HOMES.items() if module not in _LACKING]


def __getattr__(name: str) -> Any:
    if name not in _HOMES.keys() | _ON_FIRST_USE.keys():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_ON_FIRST_USE.keys() - _LACKING})
