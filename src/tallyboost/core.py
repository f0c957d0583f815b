"""The names that programs import from `xgboost.core`."""

import importlib.metadata
from pathlib import Path
from typing import Any

from tallyboost.backends.devices import cuda_is_installed
from tallyboost.booster import Booster, CustomMetric
from tallyboost.categories import Categories
from tallyboost.errors import XGBoostError
from tallyboost.matrix import DeviceQuantileDMatrix, DMatrix, ExtMemQuantileDMatrix, QuantileDMatrix
from tallyboost.model.writing import XGBOOST_VERSION
from tallyboost.tables.sources import DataIter

Metric = CustomMetric

__all__ = ["Booster", "Categories", "DMatrix", "QuantileDMatrix", "XGBoostError", "build_info"]
__all__ += ["DataIter", "DeviceQuantileDMatrix", "ExtMemQuantileDMatrix"]

_LIBRARIES = "tallyboost numpy numba llvmlite numba-cuda-mlir cupy-cuda12x cupy-cuda13x cupy"


def build_info() -> dict[str, Any]:
    """What this installation can do, under XGBoost's keys where they apply. CUDA is not started.

    `USE_CUDA` is whether a CUDA extra and the driver are both there.
    """
    versions = {
        name: found.version
        for name in _LIBRARIES.split()
        for found in importlib.metadata.distributions(name=name)
    }
    absent = "DEBUG", "USE_DLOPEN_NCCL", "USE_NCCL", "USE_OPENMP", "USE_RMM"
    return dict.fromkeys(absent, False) | {
        "USE_CUDA": cuda_is_installed(),
        "USE_THREADPOOL": True,
        "XGBOOST_VERSION": list(XGBOOST_VERSION),
        "location": str(Path(__file__).parent),
        "versions": versions,
    }
