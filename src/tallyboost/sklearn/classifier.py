"""`XGBClassifier`."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax
from sklearn.base import ClassifierMixin

from tallyboost.booster import Booster
from tallyboost.matrix import DMatrix
from tallyboost.sklearn import functions, labels
from tallyboost.sklearn.arguments import Function, documented
from tallyboost.sklearn.fitted import Rounds
from tallyboost.sklearn.model import XGBModel
from tallyboost.sklearn.parts import Part, map_parts

_ONE = np.array(1, np.float32)
_OF_DECISIONS = {"accuracy_score", "balanced_accuracy_score", "cohen_kappa_score", "f1_score"}
_OF_DECISIONS |= {"fbeta_score", "jaccard_score", "precision_score", "recall_score"}
_OF_DECISIONS |= {"hamming_loss", "matthews_corrcoef", "zero_one_loss"}
"""scikit-learn's metrics that take predicted classes and refuse probabilities."""


def _task(objective: str | None, n_classes: int) -> dict[str, Any]:
    """The objective, which is multi-class if it must be, and the count of classes that it needs."""
    is_multi = str(objective).startswith("multi:")
    if n_classes > 2 or (is_multi and n_classes == 2):
        return {"objective": objective if is_multi else "multi:softprob", "num_class": n_classes}
    return {"objective": "binary:logistic" if is_multi or not objective else objective}


@documented
class XGBClassifier(ClassifierMixin, XGBModel):  # type: ignore[misc]
    """Predicts a class, or a yes or no for each column of `y`.

    Labels are whole numbers, truth values or text. More than two classes make the objective
    multi:softprob, unless it is multi:softmax.
    """

    _stratifies = True

    def __init__(self, objective: str | Function | None = "binary:logistic", **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @cached_property
    def classes_(self) -> NDArray[Any]:
        return labels.stored(self.get_booster())

    @cached_property
    def n_classes_(self) -> int:
        return len(self.classes_)

    def get_xgb_params(self) -> dict[str, Any]:
        """After a fit to more than two classes, with the objective that it took."""
        params = super().get_xgb_params()
        if getattr(self, "n_classes_", 0) > 2:
            params["objective"] = _task(params.get("objective"), self.n_classes_)["objective"]
        return params

    def _prepare(
        self, params: dict[str, Any], parts: list[Part], earlier: Booster | None
    ) -> tuple[Booster, list[Part]]:
        known = None if earlier is None else labels.stored(earlier)
        classes, codes = labels.encode(parts[0].label, "y", known)

        def encoded(part: Part, index: int) -> Part:
            name = f"y of eval_set[{index}]"
            return part._replace(label=labels.encode(part.label, name, classes)[1])

        parts = map_parts(parts, parts[0]._replace(label=codes), encoded)
        objective = None if callable(self.objective) else self.objective
        if earlier is not None:
            former = earlier._state.params.objective
            must_stay = former.startswith("multi:") and not str(objective).startswith("multi:")
            objective = former if must_stay or self.objective is None else objective
        claimed, task = params.pop("num_class", None), _task(objective, len(classes))
        start, parts = super()._prepare(params | task, parts, earlier)
        if claimed not in (None, len(classes), task.get("num_class", 1)):
            start._state.params.warn(f"num_class={claimed} is not used: y has {len(classes)}.")
        labels.store(classes, start)
        return start, parts

    def _adopt(self, booster: Booster) -> None:
        self.classes_ = labels.stored(booster)
        self.n_classes_ = len(self.classes_)
        super()._adopt(booster)

    def _evaluate(self, metric: Function, predictions: Any, matrix: DMatrix) -> float:
        inner = functions.unwrapped(metric)
        if functions.name_of(inner) in _OF_DECISIONS and inner.__module__.startswith("sklearn."):
            if predictions.ndim > matrix.get_label().ndim:
                predictions = predictions.argmax(axis=1)
            elif callable(self.objective) or self.objective == "binary:logitraw":
                predictions = predictions > 0
            elif self.objective != "multi:softmax":
                predictions = predictions > 0.5
        return super()._evaluate(metric, predictions, matrix)

    def predict(
        self,
        X: Any,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds = None,
    ) -> NDArray[Any]:
        """The likeliest of `classes_` for each row, and for each column if `y` had several."""
        outputs = super().predict(
            X,
            output_margin=output_margin,
            validate_features=validate_features,
            base_margin=base_margin,
            iteration_range=iteration_range,
        )
        if output_margin:
            return outputs
        objective = self._Booster._state.params.objective
        if objective == "multi:softprob":
            codes = outputs.argmax(axis=1)
        elif objective == "multi:softmax":
            codes = outputs.astype(np.intp)
        else:
            codes = (outputs > (0 if objective == "binary:logitraw" else 0.5)).view(np.uint8)
        return self.classes_.take(codes, mode="clip")  # there may be only one

    def predict_proba(
        self,
        X: Any,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds = None,
    ) -> NDArray[np.float32]:
        """[row, class], or if `y` had several columns, each one's probability of a yes."""
        objective = self.get_booster()._state.params.objective
        outputs = super().predict(
            X,
            output_margin=objective == "multi:softmax",
            validate_features=validate_features,
            base_margin=base_margin,
            iteration_range=iteration_range,
        )
        if objective == "multi:softmax":
            return softmax(outputs, axis=1)
        if self.n_classes_ == 1:
            return np.ones((len(outputs), 1), np.float32)
        outputs = expit(outputs) if objective == "binary:logitraw" else outputs
        if outputs.ndim == 2:
            return outputs
        both = np.empty((len(outputs), 2), np.float32)
        both[:, 0], both[:, 1] = _ONE - outputs, outputs
        return both
