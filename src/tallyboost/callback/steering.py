"""Callbacks that change, stop or save training."""

import math
import os
import pickle
import sys
from collections.abc import Callable, Sequence, Sized
from pathlib import Path
from typing import Any

from tallyboost import collective
from tallyboost.booster import Booster
from tallyboost.callback.base import EvalsLog, Model, TrainingCallback
from tallyboost.errors import XGBoostError
from tallyboost.files import replace_file

_HIGHER_IS_BETTER = ("auc", "pre", "map", "ndcg", "ams@", "interval-regression-accuracy")


def higher_is_better(metric: str) -> bool:
    """A name of the user's own, such as `brier_score`, may well be that of a loss."""
    if hasattr(sys.modules.get("sklearn.metrics"), metric):
        return metric.endswith(("_score", "_corrcoef", "auc"))
    return metric != "mape" and metric.startswith(_HIGHER_IS_BETTER)


def _require_booster(model: Model, what: str) -> None:
    if not isinstance(model, Booster):
        raise XGBoostError(f"{what} does not apply to cv, which makes no single model.")


class LearningRateScheduler(TrainingCallback):
    """Takes each round's learning rate from a sequence, or from a function of the round."""

    def __init__(self, learning_rates: Callable[[int], float] | Sequence[float]) -> None:
        if not callable(learning_rates) and not isinstance(learning_rates, Sized):
            raise TypeError(
                f"learning_rates must be a function or a sequence, not {learning_rates!r}."
            )
        self.learning_rates = learning_rates

    def before_iteration(self, model: Model, epoch: int, evals_log: EvalsLog) -> bool:
        rates = self.learning_rates
        if not callable(rates) and epoch >= len(rates):
            raise XGBoostError(
                f"learning_rates has {len(rates)} values, too few for round {epoch}."
            )
        model.set_param("learning_rate", rates(epoch) if callable(rates) else rates[epoch])
        return False


class EarlyStopping(TrainingCallback):
    """Stops once a metric has not improved by more than `min_delta` for `rounds` rounds.

    It watches the last metric of the last evaluation set unless they are named, and sets the
    model's `best_iteration` and `best_score`. `save_best` drops the rounds after the best.
    Unless `maximize` says, it maximises AUC, ranking metrics and scikit-learn's `*_score`.
    """

    def __init__(
        self,
        rounds: int,
        metric_name: str | None = None,
        data_name: str | None = None,
        maximize: bool | None = None,
        save_best: bool | None = False,
        min_delta: float = 0.0,
    ) -> None:
        if rounds < 0 or min_delta < 0:
            raise XGBoostError(f"rounds ({rounds}) and min_delta ({min_delta}) cannot be negative.")
        self.rounds, self.metric_name, self.data = rounds, metric_name, data_name
        self.maximize, self.save_best, self.min_delta = maximize, save_best, min_delta
        self._start()

    def _start(self, starting_round: int = 0) -> None:
        self._best: float | None = None
        self.current_rounds, self.starting_round = 0, starting_round
        self.stopping_history: EvalsLog = {}  # of the watched metric
        self.best_scores: EvalsLog = {}  # each value that was the best so far

    def before_training(self, model: Model) -> Model:
        if self.save_best:
            _require_booster(model, "save_best")
            if model._state.params.booster == "gblinear":
                raise XGBoostError("save_best does not apply to gblinear, which keeps no rounds.")
        self._start(model.num_boosted_rounds())
        return model

    def after_iteration(self, model: Model, epoch: int, evals_log: EvalsLog) -> bool:
        data, metrics = _pick(evals_log, self.data, "evaluation set")
        name, history = _pick(metrics, self.metric_name, "metric")
        self.stopping_history.setdefault(data, {}).setdefault(name, []).append(history[-1])
        score = history[-1][0] if isinstance(history[-1], tuple) else history[-1]
        maximize = higher_is_better(name) if self.maximize is None else self.maximize
        merit = score if maximize else -score
        if self._best is None or merit - self.min_delta > self._best:
            self._best, self.current_rounds = -math.inf if math.isnan(merit) else merit, 0
            self.best_scores.setdefault(data, {}).setdefault(name, []).append(history[-1])
            model.set_attr(best_score=score, best_iteration=model.num_boosted_rounds() - 1)
        else:
            self.current_rounds += 1
        return self.current_rounds >= self.rounds

    def after_training(self, model: Model) -> Model:
        if not self.save_best or self._best is None:
            return model
        best = model[: model.best_iteration + 1]
        best.set_attr(best_iteration=model.best_iteration, best_score=model.best_score)
        return best


def _pick(entries: dict[str, Any], name: str | None, kind: str) -> tuple[str, Any]:
    if not entries:
        raise XGBoostError(f"Early stopping needs at least one {kind}.")
    if name is not None and name not in entries:
        raise XGBoostError(f"Early stopping found no {kind} {name!r} among {list(entries)}.")
    name = name or next(reversed(entries))
    return name, entries[name]


class TrainingCheckPoint(TrainingCallback):
    """Saves `directory/name_ROUND.ubj`, or `.pkl`, after rounds `interval`, 2 `interval`, ..."""

    default_format = "ubj"

    def __init__(
        self,
        directory: str | os.PathLike[str],
        name: str = "model",
        as_pickle: bool = False,
        interval: int = 100,
    ) -> None:
        if interval < 1:
            raise XGBoostError(f"interval must be at least 1, not {interval}.")
        self.directory, self.name = Path(directory).expanduser(), name
        self.as_pickle, self.interval = as_pickle, interval

    def before_training(self, model: Model) -> Model:
        _require_booster(model, "TrainingCheckPoint")
        self.directory.mkdir(parents=True, exist_ok=True)
        return model

    def after_iteration(self, model: Model, epoch: int, evals_log: EvalsLog) -> bool:
        if epoch > 0 and epoch % self.interval == 0 and collective.current().rank == 0:
            name = f"{self.name}_{model.num_boosted_rounds() - 1}"
            if self.as_pickle:
                replace_file(self.directory / f"{name}.pkl", pickle.dumps(model))
            else:
                model.save_model(self.directory / f"{name}.{self.default_format}")
        return False
