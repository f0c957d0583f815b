"""What every rank of a fit does: make its matrices, train, and keep a checkpoint."""

import dataclasses
import hashlib
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from tallyboost import collective
from tallyboost.booster import Booster, CustomMetric, CustomObjective
from tallyboost.callback import CallbackContainer, EarlyStopping, EvaluationMonitor
from tallyboost.callback.base import Evals, EvalsLog, Model, TrainingCallback
from tallyboost.dask.shares import Share
from tallyboost.errors import XGBoostError
from tallyboost.matrix import DMatrix
from tallyboost.model.writing import write_model
from tallyboost.training.loop import bins_suffice, complete, first_booster

FREE_SECONDS, TIME_SHARE = 0.25, 0.03  # what checkpoints may cost: so much, and so much of the fit


class Checkpoint(NamedTuple):
    """After `n_rounds` of this fit. Without `hooks`, pickled, the fit cannot go on from here."""

    n_rounds: int
    booster: Booster
    history: EvalsLog
    hooks: bytes | None = None


@dataclasses.dataclass
class Recipe:
    """The arguments of `train`. `places` has the sources of the training and evaluation sets."""

    params: list[tuple[str, Any]]
    earlier: Booster | None
    n_rounds: int
    places: list[int]
    names: list[str]
    obj: CustomObjective | None
    custom_metric: CustomMetric | None
    callbacks: list[TrainingCallback]
    early_stopping_rounds: int | None
    maximize: bool | None
    verbose_eval: bool | int | None
    debug_synchronize: bool

    def start(self, shares: list[Share]) -> Booster:
        """An estimator also encodes the shares' labels here."""
        return Booster(self.params, model_file=self.earlier)

    def arrange(self, matrices: list[DMatrix], start: Booster) -> list[DMatrix]:
        return matrices


class Hooks(CallbackContainer):
    """All ranks stop if a callback stops one, and all take checkpoints after the same rounds."""

    def __init__(self, recipe: Recipe, keep: Callable[[Checkpoint], None]) -> None:
        callbacks = list(recipe.callbacks)
        if recipe.verbose_eval:
            callbacks.append(EvaluationMonitor(period=int(recipe.verbose_eval)))
        if rounds := recipe.early_stopping_rounds:
            callbacks.append(EarlyStopping(rounds=rounds, maximize=recipe.maximize))
        super().__init__(callbacks, recipe.custom_metric, output_margin=recipe.obj is not None)
        self._keep, self._compares = keep, recipe.debug_synchronize
        self._began, self._spent = time.monotonic(), 0.0
        plain = TrainingCallback.before_iteration
        self._may_stop_before = any(type(c).before_iteration is not plain for c in callbacks)

    def restore(self, hooks: bytes) -> None:
        self.callbacks, self.history = cloudpickle.loads(hooks)

    def before_iteration(
        self, model: Model, epoch: int, dtrain: DMatrix, evals: Evals | None
    ) -> bool:
        stops = bool(super().before_iteration(model, epoch, dtrain, evals))
        return any(collective.current().allgather(stops)) if self._may_stop_before else stops

    def after_iteration(
        self, model: Model, epoch: int, dtrain: DMatrix, evals: Evals | None
    ) -> bool:
        stops = bool(super().after_iteration(model, epoch, dtrain, evals))
        is_due = self._spent <= FREE_SECONDS + TIME_SHARE * (time.monotonic() - self._began)
        trees = write_model(model._state.model(), "ubj") if self._compares else b""
        own = stops, is_due, hashlib.sha256(trees).digest()
        stopping, due, digests = zip(*collective.current().allgather(own), strict=True)
        if others := [rank for rank, digest in enumerate(digests) if digest != digests[0]]:
            raise XGBoostError(f"After round {epoch}, ranks {others} have other trees than rank 0.")
        if all(due) and not any(stopping):
            self._take_checkpoint(model, epoch + 1)
        return any(stopping)

    def _take_checkpoint(self, model: Booster, n_rounds: int) -> None:
        began = time.thread_time()
        history = {
            name: {metric: list(values) for metric, values in metrics.items()}
            for name, metrics in self.history.items()
        }
        try:
            hooks = cloudpickle.dumps((self.callbacks, history))
        except Exception:  # a callback holds a file, say
            hooks = None
        is_update = model._state.params.process_type == "update"  # whose old trees no copy has
        self._keep(Checkpoint(n_rounds, model.copy(), history, None if is_update else hooks))
        self._spent += time.thread_time() - began


def build_matrices(recipe: Recipe, shares: list[Share], start: Booster) -> list[DMatrix]:
    """One for each share, of bins alone where those will do. A `ref` comes before its user."""
    params, training = start._state.params, recipe.places[0]
    by_bins = bins_suffice(params) and not start._state.has_model
    matrices: list[DMatrix] = []
    for place, share in enumerate(shares):
        source = share.source
        if place > training:
            matrix = share.build(params, by_bins, ref=matrices[training])
        elif source.is_quantile:
            ref = None if source.ref is None else matrices[source.ref]
            matrix = share.build(params, True, max_bin=source.max_bin, ref=ref)
        else:
            matrix = share.build(params, by_bins, max_bin=params.max_bin)
        matrices.append(matrix)
    return matrices


def run(
    recipe: Recipe,
    start: Booster,
    matrices: list[DMatrix],
    resumed: Checkpoint | None,
    keep: Callable[[Checkpoint], None],
) -> Checkpoint:
    dtrain, *others = recipe.arrange([matrices[place] for place in recipe.places], start)
    evals, hooks = list(zip(others, recipe.names, strict=True)), Hooks(recipe, keep)
    if resumed is None or resumed.hooks is None:
        params = recipe.params if start._state.params.process_type == "update" else []
        booster, first = first_booster(params, dtrain, evals, start, recipe.n_rounds), 0
    else:
        booster, first = resumed.booster, resumed.n_rounds
        hooks.restore(resumed.hooks)
    booster = complete(booster, hooks, dtrain, evals, recipe.obj, recipe.n_rounds, first)
    collective.current().allreduce(np.zeros(0, np.int64))  # meets any rank that is still calling
    return Checkpoint(recipe.n_rounds, booster, hooks.history)
