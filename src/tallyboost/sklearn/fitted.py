"""What an estimator does with its booster: predictions, attributes and files."""

import contextlib
import json
import os
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError

from tallyboost.booster import Booster, ModelFile
from tallyboost.callback import EvalsLog
from tallyboost.config import config_context
from tallyboost.errors import XGBoostError
from tallyboost.matrix import DMatrix
from tallyboost.model.attributes import MISSING
from tallyboost.params import OF_THE_MODEL
from tallyboost.sklearn.arguments import OWN, Arguments
from tallyboost.tables.arrays import to_numpy

KIND = "scikit_learn"  # XGBoost's attribute, which says what kind of estimator saved a file
Rounds = tuple[int, int] | None

_AS_IT_IS = contextlib.nullcontext()
_UNTIL_NEXT_FIT = {*OWN, *OF_THE_MODEL, "eval_metric", "random_state"}
_UNTIL_NEXT_FIT |= {"booster", "multi_strategy", "num_parallel_tree"}


class Fitted(Arguments):
    _Booster: Booster

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_Booster")

    def get_booster(self) -> Booster:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} needs `fit` or `load_model` first.")
        return self._Booster

    def _adopt(self, booster: Booster) -> None:
        """Takes the booster that was trained or loaded."""
        self._Booster = booster

    def set_params(self, **params: Any) -> Self:
        """A fitted booster takes those that leave its predictions as they are, such as `device`."""
        if self.__sklearn_is_fitted__():
            self._Booster.set_param({k: v for k, v in params.items() if k not in _UNTIL_NEXT_FIT})
        return super().set_params(**params)

    def _verbosity(self) -> contextlib.AbstractContextManager[None]:
        if self.verbosity is None:
            return _AS_IT_IS
        return config_context(verbosity=self.verbosity)

    def _missing(self, booster: Booster) -> Any:
        """The estimator's own, or else the one that the model was trained with."""
        if self.missing is None or self.missing != self.missing:
            return float(booster.attr(MISSING) or "nan")
        return self.missing

    # Prediction

    def _features(self, X: Any) -> Any:
        """`X` without any columns that are not features."""
        return X

    def _matrix(self, X: Any, **info: Any) -> DMatrix:
        missing = self._missing(self.get_booster())
        return DMatrix(self._features(X), missing=missing, nthread=self.n_jobs, **info)

    def _rounds(self, iteration_range: Rounds) -> tuple[int, int]:
        """Without a stop, they end with the best round if early stopping found one."""
        start, stop = (0, 0) if iteration_range is None else iteration_range
        if stop == 0 and self.get_booster().attr("best_iteration") and not self._is_linear():
            stop = self.best_iteration + 1
        return start, stop

    def predict(
        self,
        X: Any,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds = None,
    ) -> NDArray[Any]:
        """A NumPy array, wherever `X` is, from the rounds up to the best if there is one."""
        booster = self.get_booster()
        with self._verbosity():
            return to_numpy(
                booster.inplace_predict(
                    self._features(X),
                    iteration_range=self._rounds(iteration_range),
                    predict_type="margin" if output_margin else "value",
                    missing=self._missing(booster),
                    validate_features=validate_features,
                    base_margin=base_margin,
                )
            )

    def apply(self, X: Any, iteration_range: Rounds = None) -> NDArray[Any]:
        """The leaf that each row reaches in each tree."""
        with self._verbosity():
            return self.get_booster().predict(
                self._matrix(X), pred_leaf=True, iteration_range=self._rounds(iteration_range)
            )

    # Facts about the model

    def _is_linear(self) -> bool:
        return self.get_booster()._state.params.booster == "gblinear"

    def evals_result(self) -> EvalsLog:
        if (history := getattr(self, "evals_result_", None)) is None:
            raise XGBoostError("There are no results without eval_set or validation_fraction.")
        return history

    @property
    def n_features_in_(self) -> int:
        return self.get_booster().num_features()

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        if (names := self.get_booster().feature_names) is None:
            raise AttributeError("feature_names_in_ exists only if the columns had names.")
        return np.array(names, object)

    @property
    def best_iteration(self) -> int:
        return self.get_booster().best_iteration

    @property
    def best_score(self) -> float:
        return self.get_booster().best_score

    @property
    def feature_importances_(self) -> NDArray[np.float32]:
        """Each feature's share of the `importance_type`."""
        booster = self.get_booster()
        kind = self.importance_type or ("weight" if self._is_linear() else "gain")
        scores = booster.get_score(importance_type=kind)
        names = booster.feature_names or [f"f{index}" for index in range(self.n_features_in_)]
        values = np.array([scores.get(name, 0) for name in names], np.float32)
        return values / (values.sum() or 1)

    @property
    def coef_(self) -> NDArray[np.float64]:
        """A linear model's weights: [class, feature] for several classes, and otherwise flat."""
        model = self.get_booster()._state.model()
        if model.linear is None:
            raise AttributeError("coef_ exists only for booster='gblinear'.")
        weights = model.linear.weights[:-1].astype(np.float64)
        return weights.T if model.n_classes > 2 else weights.ravel()

    @property
    def intercept_(self) -> NDArray[np.float32]:
        """For each output, a linear model's bias or else `base_score`."""
        model = self.get_booster()._state.model()
        return np.array(model.base_score if model.linear is None else model.linear.weights[-1])

    # Files

    def _kind(self) -> str | None:
        return self.__sklearn_tags__().estimator_type

    def save_model(self, fname: str | os.PathLike[str]) -> None:
        """As `Booster.save_model`. The file also holds the classes and `missing`."""
        booster = self.get_booster().copy()
        missing = float(self._missing(booster))
        booster.set_attr(**{MISSING: None if np.isnan(missing) else missing})
        booster.set_attr(**{KIND: json.dumps({"_estimator_type": self._kind()})})
        with self._verbosity():
            booster.save_model(fname)

    def load_model(self, fname: ModelFile) -> None:
        """From a path or bytes. If it is refused, the estimator is as it was."""
        here = {"n_jobs": self.n_jobs, "device": self.device, "verbosity": self.verbosity}
        booster = Booster(here, model_file=fname)
        try:
            kind = json.loads(booster.attr(KIND) or "{}").get("_estimator_type")
            missing = float(booster.attr(MISSING) or "nan")
        except (ValueError, AttributeError, RecursionError):
            raise XGBoostError(f"The model's {KIND!r} or {MISSING!r} is damaged.") from None
        if None not in (kind, self._kind()) and kind != self._kind():
            raise TypeError(f"The model was saved by a {kind}, but this is a {self._kind()}.")
        booster.set_attr(**{KIND: None})
        self._adopt(booster)
        self.evals_result_: EvalsLog | None = None
        model = booster._state.model()
        self.objective, self.base_score = model.objective, model.base_score.tolist()
        self.booster = "gbtree" if model.linear is None else "gblinear"
        self.feature_types = booster.feature_types
        if not np.isnan(missing):
            self.missing = missing
