"""`XGBModel`, whose `fit` all the estimators share, and `XGBRegressor`."""

from collections.abc import Sequence
from typing import Any, Self

from sklearn.base import RegressorMixin

from tallyboost.booster import Booster, ModelFile
from tallyboost.callback import EvalsLog, TrainingCallback
from tallyboost.callback.display import default_display
from tallyboost.errors import XGBoostError
from tallyboost.matrix import DMatrix
from tallyboost.model.attributes import MISSING
from tallyboost.sklearn import functions
from tallyboost.sklearn.arguments import Function, documented
from tallyboost.sklearn.fitted import KIND, Fitted
from tallyboost.sklearn.parts import Part, build_matrices, list_parts
from tallyboost.training import train
from tallyboost.training.folds import hold_out

Earlier = Booster | Fitted | ModelFile | None
_DEFAULT_OBJECTIVES = "reg:squarederror", "binary:logistic", "rank:ndcg"


class _Witness(TrainingCallback):
    """Holds on to the booster, which `train` does not return if it is interrupted."""

    booster: Booster | None = None

    def after_iteration(self, model: Booster, epoch: int, evals_log: EvalsLog) -> bool:
        self.booster = model
        return False


def as_booster(xgb_model: Earlier) -> Booster | None:
    if xgb_model is None or isinstance(xgb_model, Booster):
        return xgb_model
    if isinstance(xgb_model, Fitted):
        return xgb_model.get_booster()
    return Booster(model_file=xgb_model)


def _warn_of_new_objective(earlier: Booster, start: Booster) -> None:
    """An estimator names an objective even if its user did not."""
    former, params = earlier._state.params.objective, start._state.params
    if former != params.objective and params.objective in _DEFAULT_OBJECTIVES:
        params.warn(
            f"xgb_model was trained with {former}, but this estimator's objective is "
            f"{params.objective}. To keep the model's, pass objective={former!r}."
        )


@documented
class XGBModel(Fitted):
    """The base of the estimators."""

    _stratifies = False

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        verbose: bool | int | None = True,
        xgb_model: Earlier = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
    ) -> Self:
        """Trains a new model, or adds `n_estimators` rounds to a copy of `xgb_model`.

        The (X, y) pairs of `eval_set` are scored after each round, and `verbose` is `train`'s
        `verbose_eval`. After Ctrl-C, the estimator has the rounds that were finished.
        """
        parts = list_parts(
            Part(X, y, sample_weight, base_margin),
            eval_set,
            sample_weight_eval_set=sample_weight_eval_set,
            base_margin_eval_set=base_margin_eval_set,
        )
        return self._fit(parts, verbose, xgb_model)

    def _fit(self, parts: list[Part], verbose: bool | int | None, xgb_model: Earlier) -> Self:
        with self._verbosity():
            start, parts = self._prepare(self._training_params(), parts, as_booster(xgb_model))
            dtrain, *evals = self._matrices(parts, start)
            callbacks = list(self.callbacks or ())
            if verbose is True and len(parts) == 1:  # a pipeline's fits print no lines unasked
                rounds, verbose = self.get_num_boosting_rounds(), False
                callbacks += default_display(None, rounds, callbacks, start)
            self._train(start, dtrain, evals, callbacks, verbose)
        return self

    def _training_params(self) -> dict[str, Any]:
        names, _ = functions.split_metrics(self.eval_metric, self._evaluate)
        return self.get_xgb_params() | {"eval_metric": names or None}

    def _prepare(
        self, params: dict[str, Any], parts: list[Part], earlier: Booster | None
    ) -> tuple[Booster, list[Part]]:
        """The booster to start from, with its parameters and attributes, and what it learns."""
        start = Booster(params, model_file=earlier)
        if earlier is not None:
            _warn_of_new_objective(earlier, start)
        missing = self._missing(start)
        start.set_attr(**{KIND: None, MISSING: missing if missing == missing else None})
        return start, parts

    def _matrices(self, parts: list[Part], start: Booster) -> list[DMatrix]:
        """For training, and then for evaluation."""
        params = start._state.params
        matrices = build_matrices(
            parts,
            params,
            keep_values=start._state.has_model,  # its trees have cuts of their own
            training={"feature_types": self.feature_types, "feature_weights": self.feature_weights},
            missing=self._missing(start),
            enable_categorical=self.enable_categorical,
        )
        return self._with_held_out(matrices, params.seed)

    def _with_held_out(self, matrices: list[DMatrix], seed: int) -> list[DMatrix]:
        if self.validation_fraction is None:
            return matrices
        rest, held = hold_out(matrices[0], self.validation_fraction, seed, self._stratifies)
        return [*(rest if matrix is matrices[0] else matrix for matrix in matrices), held]

    def _evaluate(self, metric: Function, predictions: Any, matrix: DMatrix) -> float:
        return functions.call(metric, predictions, matrix)

    def _train(
        self,
        start: Booster,
        dtrain: DMatrix,
        evals: list[DMatrix],
        callbacks: list[TrainingCallback],
        verbose: bool | int | None,
    ) -> None:
        if self.early_stopping_rounds and not evals:
            raise XGBoostError("early_stopping_rounds needs eval_set or validation_fraction.")
        witness = _Witness()
        history: EvalsLog = {}
        try:
            booster = train(
                {},
                dtrain,
                self.get_num_boosting_rounds(),
                evals=[(matrix, f"validation_{index}") for index, matrix in enumerate(evals)],
                obj=functions.as_objective(self.objective),
                early_stopping_rounds=self.early_stopping_rounds,
                evals_result=history,
                verbose_eval=verbose,
                xgb_model=start,
                callbacks=[witness, *callbacks],
                custom_metric=functions.split_metrics(self.eval_metric, self._evaluate)[1],
            )
        except KeyboardInterrupt:
            if witness.booster is not None:
                self._finish(witness.booster, history)
            raise
        self._finish(booster, history)

    def _finish(self, booster: Booster, history: EvalsLog) -> None:
        self._adopt(booster)
        self.evals_result_ = history or None


@documented
class XGBRegressor(RegressorMixin, XGBModel):  # type: ignore[misc]
    """Predicts a number, or one for each column of `y`."""

    def __init__(
        self, objective: str | Function | None = "reg:squarederror", **kwargs: Any
    ) -> None:
        super().__init__(objective=objective, **kwargs)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
