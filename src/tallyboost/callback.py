"""Hooks into the training loop."""

import math
import os
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from tallyboost import collective
from tallyboost.booster import Booster
from tallyboost.errors import XGBoostError
from tallyboost.files import replace_file

_HIGHER_IS_BETTER = ("auc", "pre", "map", "ndcg", "ams@", "interval-regression-accuracy")


class TrainingCallback:
    """Subclass it and override any hook. An iteration hook stops training by returning True."""

    EvalsLog: TypeAlias = dict[str, dict[str, list[float]]]
    """Each evaluation set's name, then each metric's, then one value for each round."""

    def before_training(self, model: Booster) -> Booster:
        return model

    def after_training(self, model: Booster) -> Booster:
        return model

    def before_iteration(self, model: Booster, epoch: int, evals_log: EvalsLog) -> bool:
        return False

    def after_iteration(self, model: Booster, epoch: int, evals_log: EvalsLog) -> bool:
        return False


EvalsLog = TrainingCallback.EvalsLog


class LearningRateScheduler(TrainingCallback):
    """Takes each round's learning rate from a sequence, or from a function of the round."""

    def __init__(self, learning_rates: Callable[[int], float] | Sequence[float]) -> None:
        self.learning_rates = learning_rates

    def before_iteration(self, model: Booster, epoch: int, evals_log: EvalsLog) -> bool:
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
    """

    def __init__(
        self,
        *,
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
        self._best: float | None = None
        self.current_rounds = 0

    def before_training(self, model: Booster) -> Booster:
        self._best, self.current_rounds = None, 0
        return model

    def after_iteration(self, model: Booster, epoch: int, evals_log: EvalsLog) -> bool:
        _, metrics = _pick(evals_log, self.data, "evaluation set")
        name, history = _pick(metrics, self.metric_name, "metric")
        maximize = self.maximize
        if maximize is None:
            maximize = name != "mape" and name.startswith(_HIGHER_IS_BETTER)
        merit = history[-1] if maximize else -history[-1]
        if self._best is None or merit - self.min_delta > self._best:
            self._best, self.current_rounds = -math.inf if math.isnan(merit) else merit, 0
            model.set_attr(best_score=history[-1], best_iteration=model.num_boosted_rounds() - 1)
        else:
            self.current_rounds += 1
        return self.current_rounds >= self.rounds

    def after_training(self, model: Booster) -> Booster:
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


def _latest(evals_log: EvalsLog) -> list[str]:
    return [
        f"{data}-{metric}:{history[-1]:.5f}"
        for data, metrics in evals_log.items()
        for metric, history in metrics.items()
    ]


def _print(line: str) -> None:
    print(line, end="", flush=True)


class EvaluationMonitor(TrainingCallback):
    """Prints the metrics every `period` rounds and after the last, on one rank."""

    def __init__(
        self, rank: int = 0, period: int = 1, logger: Callable[[str], None] = _print
    ) -> None:
        if period < 1:
            raise XGBoostError(f"period must be at least 1, not {period}.")
        self.printer_rank, self.period, self._logger = rank, period, logger
        self._unprinted: str | None = None

    def after_iteration(self, model: Booster, epoch: int, evals_log: EvalsLog) -> bool:
        if evals_log and collective.current().rank == self.printer_rank:
            self._unprinted = "\t".join([f"[{epoch}]", *_latest(evals_log)]) + "\n"
            if epoch % self.period == 0:
                self.after_training(model)
        return False

    def after_training(self, model: Booster) -> Booster:
        if self._unprinted is not None:
            self._logger(self._unprinted)
            self._unprinted = None
        return model


class ProgressBar(TrainingCallback):
    """Shows progress towards `rounds` rounds, with the latest metrics."""

    def __init__(self, rounds: int) -> None:
        self.rounds = rounds

    def before_training(self, model: Booster) -> Booster:
        from tqdm.auto import tqdm

        self._bar = tqdm(total=self.rounds, unit="round", disable=collective.current().rank > 0)
        return model

    def after_iteration(self, model: Booster, epoch: int, evals_log: EvalsLog) -> bool:
        self._bar.set_postfix_str(" ".join(_latest(evals_log)), refresh=False)
        self._bar.update()
        return False

    def after_training(self, model: Booster) -> Booster:
        self._bar.close()
        return model


class TrainingCheckPoint(TrainingCallback):
    """Saves `directory/name_ROUND.ubj`, or `.pkl`, after rounds `interval`, 2 `interval`, ..."""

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

    def before_training(self, model: Booster) -> Booster:
        self.directory.mkdir(parents=True, exist_ok=True)
        return model

    def after_iteration(self, model: Booster, epoch: int, evals_log: EvalsLog) -> bool:
        if epoch > 0 and epoch % self.interval == 0 and collective.current().rank == 0:
            name = f"{self.name}_{model.num_boosted_rounds() - 1}"
            if self.as_pickle:
                replace_file(self.directory / f"{name}.pkl", pickle.dumps(model))
            else:
                model.save_model(self.directory / f"{name}.ubj")
        return False
