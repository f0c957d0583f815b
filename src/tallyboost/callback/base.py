"""What a callback is, and the container that scores each round and calls them all."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tallyboost import collective
from tallyboost.booster import Booster, CustomMetric
from tallyboost.matrix import DMatrix

Model = Any
"""A `Booster`, or in `cv` the boosters of all folds, which are in its `cvfolds`."""

Evals = Sequence[tuple[DMatrix, str]]


class TrainingCallback:
    """Subclass it and override any hook. An iteration hook stops training by returning True."""

    EvalsLog: TypeAlias = dict[str, dict[str, list[Any]]]
    """By evaluation set, metric and round: a value, or in `cv` a mean and standard deviation."""

    def __init__(self) -> None:
        pass

    def before_training(self, model: Model) -> Model:
        return model

    def after_training(self, model: Model) -> Model:
        return model

    def before_iteration(self, model: Model, epoch: int, evals_log: EvalsLog) -> bool:
        return False

    def after_iteration(self, model: Model, epoch: int, evals_log: EvalsLog) -> bool:
        return False


EvalsLog = TrainingCallback.EvalsLog


class CallbackContainer:
    """Calls each callback once for each hook, in order, and keeps the `history` that they see.

    `metric` is a custom metric, which gets margins if `output_margin`. With `is_cv`,
    `aggregated_cv` holds the last round's names, means and standard deviations over the folds.
    """

    def __init__(
        self,
        callbacks: Sequence[TrainingCallback],
        metric: CustomMetric | None = None,
        output_margin: bool = True,
        is_cv: bool = False,
    ) -> None:
        if not all(isinstance(callback, TrainingCallback) for callback in callbacks):
            raise TypeError("callbacks must be instances of tallyboost.callback.TrainingCallback.")
        if metric is not None and not callable(metric):
            raise TypeError(
                f"A custom metric must be a function, not {metric!r}. Name built-in metrics in "
                "the parameter eval_metric."
            )
        self.callbacks = list({id(callback): callback for callback in callbacks}.values())
        self.metric, self.is_cv, self._output_margin = metric, is_cv, output_margin
        self._custom_names: set[str] = set()
        self.history: EvalsLog = {}
        self.aggregated_cv: list[tuple[str, float, float]] | None = None

    def _pass_along(self, hook: str, model: Model) -> Model:
        for callback in self.callbacks:
            model = getattr(callback, hook)(model)
            if not (hasattr(model, "cvfolds") if self.is_cv else isinstance(model, Booster)):
                raise TypeError(f"{type(callback).__name__}.{hook} must return the model.")
        return model

    def before_training(self, model: Model) -> Model:
        return self._pass_along("before_training", model)

    def after_training(self, model: Model) -> Model:
        return self._pass_along("after_training", model)

    def before_iteration(
        self, model: Model, epoch: int, dtrain: DMatrix, evals: Evals | None
    ) -> bool:
        return any(each.before_iteration(model, epoch, self.history) for each in self.callbacks)

    def after_iteration(
        self, model: Model, epoch: int, dtrain: DMatrix, evals: Evals | None
    ) -> bool:
        scores = self._score_folds(model) if self.is_cv else self._score(model, evals or ())
        for (name, metric), value in scores.items():
            self.history.setdefault(name, {}).setdefault(metric, []).append(value)
        return any(each.after_iteration(model, epoch, self.history) for each in self.callbacks)

    def _custom(self, predictions: Any, data: DMatrix) -> list[tuple[str, float]]:
        """A custom metric sees one rank's rows. Its mean over ranks lets them all stop together."""
        assert self.metric is not None
        ranks = collective.current()
        has_turn = len(predictions) > 0 or ranks.world_size == 1
        own = self.metric(predictions, data) if has_turn else []
        scores = [(name, float(x)) for name, x in (own if isinstance(own, list) else [own])]
        shares = [share for share in ranks.allgather(scores) if share]
        means = [
            (same[0][0], sum(x for _, x in same) / len(same)) for same in zip(*shares, strict=True)
        ]
        self._custom_names = {name for name, _ in means}
        return means

    def _score(self, booster: Booster, evals: Evals) -> dict[tuple[str, str], Any]:
        custom = None if self.metric is None else self._custom
        return {
            (name, metric): value
            for data, name in evals
            for metric, value in booster.scores(data, custom, self._output_margin)
        }

    def _score_folds(self, model: Model) -> dict[tuple[str, str], Any]:
        folds = [self._score(fold.bst, fold.watchlist) for fold in model.cvfolds]
        keys = sorted(folds[0], key=lambda key: key[1] in self._custom_names)  # XGBoost's order
        values = np.array([[fold[key] for key in keys] for fold in folds])
        with np.errstate(invalid="ignore"):  # an infinite score has no deviation
            summary = zip(values.mean(axis=0).tolist(), values.std(axis=0).tolist(), strict=True)
        scores = dict(zip(keys, summary, strict=True))
        self.aggregated_cv = [("-".join(key), *pair) for key, pair in scores.items()]
        return scores
