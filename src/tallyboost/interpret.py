"""SHAP values of a booster or an estimator."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallyboost.booster import Booster
from tallyboost.errors import XGBoostError, type_of
from tallyboost.matrix import DMatrix

__all__ = ["shap_values"]


def shap_values(
    model: Any,
    X: Any,
    *,
    X_background: Any = None,
    output_margin: bool = False,
    iteration_range: tuple[int, int] | None = None,
    missing: float | None = None,
    validate_features: bool = True,
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Each feature's part in the margin, and the bias that completes it.

    As in XGBoost, they explain the margin whatever `output_margin` is. An estimator supplies its
    own `missing`, and its best rounds if it stopped early.
    """
    if X_background is not None:
        raise NotImplementedError("X_background must be None: the trees' covers stand for it.")
    if not isinstance(model, Booster):
        if not hasattr(model, "get_booster"):
            raise TypeError(f"model must be a Booster or an estimator, not {type_of(model)}.")
        iteration_range = model._rounds(iteration_range)
    if not isinstance(X, DMatrix):
        missing = getattr(model, "missing", None) if missing is None else missing
        X = DMatrix(X, missing=missing, nthread=getattr(model, "n_jobs", None))
    elif missing is not None:
        raise XGBoostError("missing cannot be given with a DMatrix, which has its own.")
    booster = model if isinstance(model, Booster) else model.get_booster()
    parts = booster.predict(
        X,
        pred_contribs=True,
        validate_features=validate_features,
        iteration_range=iteration_range or (0, 0),
    )
    return parts[..., :-1], parts[..., -1]
