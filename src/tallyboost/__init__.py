"""Gradient-boosted trees with XGBoost's API, and the same model wherever it is trained."""

from tallyboost import callback
from tallyboost.booster import Booster
from tallyboost.config import config_context, get_config, set_config
from tallyboost.errors import XGBoostError
from tallyboost.matrix import DMatrix, QuantileDMatrix
from tallyboost.training import train

__version__ = "0.1.0"
__all__ = [
    "Booster",
    "DMatrix",
    "QuantileDMatrix",
    "XGBoostError",
    "callback",
    "config_context",
    "get_config",
    "set_config",
    "train",
]
