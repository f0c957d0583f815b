"""The estimators' constructor arguments, and which of them go to the booster."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator

from tallyboost.callback import TrainingCallback
from tallyboost.params import HELP

Function = Callable[..., Any]
Estimator = TypeVar("Estimator")
DEFAULT_N_ESTIMATORS = 100
OWN = {
    "n_estimators": f"Rounds of boosting, {DEFAULT_N_ESTIMATORS} by default; in a forest, trees.",
    "missing": "A value that means missing, besides NaN. It is saved with the model.",
    "importance_type": "What `feature_importances_` measures; gain, or for gblinear weight.",
    "enable_categorical": "If False, categorical columns are refused.",
    "feature_types": "For each column, 'c' if it holds category codes, else 'q'.",
    "feature_weights": "For each column, its chance in the `colsample_*` draws.",
    "early_stopping_rounds": "Stop after this many rounds without a better last metric.",
    "validation_fraction": "Share of the rows to hold out as the last evaluation set.",
    "callbacks": "Instances of `TrainingCallback`.",
}
"""The arguments that are not the booster's. `params.py` declares the others."""


def _find_arguments(cls: type) -> tuple[str, ...]:
    """A subclass names only the arguments whose defaults it changes, and passes on the rest."""
    names = {
        name
        for owner in cls.__mro__
        if issubclass(owner, Arguments)
        for name, argument in inspect.signature(owner.__init__).parameters.items()
        if argument.kind in (argument.POSITIONAL_OR_KEYWORD, argument.KEYWORD_ONLY)
    }
    return tuple(sorted(names - {"self"}))


_argument_names: Callable[[type], tuple[str, ...]] = functools.cache(_find_arguments)


class Arguments(BaseEstimator):  # type: ignore[misc]
    """None leaves a parameter to the booster. Nothing is checked before `fit`."""

    def __init__(
        self,
        max_depth: int | None = None,
        max_leaves: int | None = None,
        max_bin: int | None = None,
        grow_policy: str | None = None,
        learning_rate: float | None = None,
        n_estimators: int | None = None,
        verbosity: int | None = None,
        objective: str | Function | None = None,
        booster: str | None = None,
        tree_method: str | None = None,
        n_jobs: int | None = None,
        gamma: float | None = None,
        min_child_weight: float | None = None,
        max_delta_step: float | None = None,
        subsample: float | None = None,
        sampling_method: str | None = None,
        colsample_bytree: float | None = None,
        colsample_bylevel: float | None = None,
        colsample_bynode: float | None = None,
        reg_alpha: float | None = None,
        reg_lambda: float | None = None,
        scale_pos_weight: float | None = None,
        base_score: float | Sequence[float] | None = None,
        random_state: np.random.RandomState | np.random.Generator | int | None = None,
        missing: float = np.nan,
        num_parallel_tree: int | None = None,
        monotone_constraints: Mapping[str, int] | Sequence[int] | str | None = None,
        interaction_constraints: Sequence[Sequence[int | str]] | str | None = None,
        importance_type: str | None = None,
        device: str | None = None,
        validate_parameters: bool | None = None,
        enable_categorical: bool = True,
        feature_types: Sequence[str] | None = None,
        feature_weights: Any = None,
        max_cat_to_onehot: int | None = None,
        max_cat_threshold: int | None = None,
        multi_strategy: str | None = None,
        eval_metric: str | Function | Sequence[str | Function] | None = None,
        early_stopping_rounds: int | None = None,
        callbacks: Sequence[TrainingCallback] | None = None,
        validation_fraction: float | None = None,
        **kwargs: Any,
    ) -> None:
        given = locals()
        for name in _NAMED:
            setattr(self, name, given[name])
        if kwargs:
            self.kwargs = kwargs

    @classmethod
    def _get_param_names(cls) -> list[str]:
        return list(_argument_names(cls))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | getattr(self, "kwargs", {})

    def set_params(self, **params: Any) -> Self:
        """Names that the constructor lacks join its `**kwargs`."""
        for name, value in params.items():
            if name in _argument_names(type(self)):
                setattr(self, name, value)
            else:
                self.kwargs = getattr(self, "kwargs", {}) | {name: value}
        return self

    def get_xgb_params(self) -> dict[str, Any]:
        """The parameters for `train`. A generator in `random_state` gives a new seed each time."""
        params = {
            name: value
            for name, value in self.get_params(deep=False).items()
            if name not in OWN and not callable(value)
        }
        if isinstance(source := params["random_state"], np.random.RandomState):
            params["random_state"] = int(source.randint(2**31 - 1))
        elif isinstance(source, np.random.Generator):
            params["random_state"] = int(source.integers(2**31 - 1))
        return params

    def get_num_boosting_rounds(self) -> int:
        return DEFAULT_N_ESTIMATORS if self.n_estimators is None else self.n_estimators

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.no_validation = tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.input_tags.categorical = tags.input_tags.string = self.enable_categorical
        return tags


_NAMED = _argument_names(Arguments)


def documented(cls: type[Estimator]) -> type[Estimator]:
    """Adds the arguments to a docstring, which scikit-learn also shows in a notebook's diagram."""
    help_of = OWN | HELP
    help_of["objective"] += " Or a function of labels and margins, giving gradients and hessians."
    help_of["eval_metric"] += " Names, or functions of labels and predictions."
    help_of["**kwargs"] = "Any other parameter of `train`."
    names = [name for name in (*_NAMED, "**kwargs") if name in help_of]
    entries = "".join(f"{name}\n    {help_of[name]}\n" for name in names)
    cls.__doc__ = f"{inspect.cleandoc(cls.__doc__ or '')}\n\nParameters\n----------\n{entries}"
    return cls
