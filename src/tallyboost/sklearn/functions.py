"""Objectives and metrics in scikit-learn's form, `function(y_true, y_pred)`, adapted to `train`."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from tallyboost.booster import CustomMetric, CustomObjective
from tallyboost.errors import XGBoostError
from tallyboost.matrix import DMatrix
from tallyboost.sklearn.arguments import Function


def unwrapped(function: Function) -> Function:
    return unwrapped(function.func) if isinstance(function, functools.partial) else function


def name_of(function: Function) -> str:
    inner = unwrapped(function)
    return getattr(function, "__name__", getattr(inner, "__name__", type(inner).__name__))


def call(function: Function, predictions: Any, matrix: DMatrix) -> Any:
    weight = matrix.get_weight()
    if weight.size == 0:
        return function(matrix.get_label(), predictions)
    arguments = inspect.signature(function).parameters
    if not any(n == "sample_weight" or a.kind == a.VAR_KEYWORD for n, a in arguments.items()):
        raise XGBoostError(
            f"The rows have weights, so {name_of(function)} needs a `sample_weight` parameter."
        )
    return function(matrix.get_label(), predictions, sample_weight=weight)


def as_objective(objective: Any) -> CustomObjective | None:
    return functools.partial(call, objective) if callable(objective) else None


def split_metrics(
    eval_metric: Any, evaluate: Callable[[Function, Any, DMatrix], float]
) -> tuple[list[str], CustomMetric | None]:
    """The built-in metrics' names, and one custom metric for all the functions."""
    is_list = isinstance(eval_metric, Sequence) and not isinstance(eval_metric, str)
    metrics = eval_metric if is_list else [] if eval_metric is None else [eval_metric]
    if not all(isinstance(metric, str) or callable(metric) for metric in metrics):
        raise TypeError(f"eval_metric must hold names or functions, not {eval_metric!r}.")
    built_in = list(dict.fromkeys(metric for metric in metrics if isinstance(metric, str)))
    functions = {name_of(metric): metric for metric in metrics if callable(metric)}
    if len({*built_in, *functions}) < len(built_in) + sum(map(callable, metrics)):
        raise XGBoostError("The names of the metrics in eval_metric must be distinct.")

    def score(predictions: Any, matrix: DMatrix) -> list[tuple[str, float]]:
        return [(name, evaluate(each, predictions, matrix)) for name, each in functions.items()]

    return built_in, score if functions else None
