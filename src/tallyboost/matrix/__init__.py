"""`DMatrix` and `QuantileDMatrix`: a table with its labels and weights."""

from tallyboost.matrix.arguments import FeatureTypes, warn_if_retired
from tallyboost.matrix.plain import DMatrix
from tallyboost.matrix.quantile import DeviceQuantileDMatrix, ExtMemQuantileDMatrix, QuantileDMatrix

__all__ = [
    "DMatrix",
    "DeviceQuantileDMatrix",
    "ExtMemQuantileDMatrix",
    "FeatureTypes",
    "QuantileDMatrix",
    "warn_if_retired",
]
