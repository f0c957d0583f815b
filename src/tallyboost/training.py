"""`train`: the loop over rounds, evaluation and callbacks."""

from collections.abc import Sequence

from tallyboost.booster import Booster, CustomMetric, CustomObjective, ModelFile, Parameters
from tallyboost.callback import EarlyStopping, EvalsLog, EvaluationMonitor, TrainingCallback
from tallyboost.errors import XGBoostError
from tallyboost.matrix import DMatrix


def _check_evals(evals: Sequence[tuple[DMatrix, str]]) -> None:
    for entry in evals:
        match entry:
            case (DMatrix(), str()):
                continue
        raise TypeError(f"evals must hold (DMatrix, name) pairs, not {entry!r}.")
    names = [name for _, name in evals]
    if len(set(names)) < len(names):
        raise XGBoostError(f"The names in evals must differ, but they are {names}.")


def _warn_if_too_light(booster: Booster) -> None:
    params, forest = booster._state.params, booster._state.model().forest
    stumps_only = len(forest.nodes) == len(forest.sizes) > 0
    if stumps_only and (heaviest := forest.nodes["cover"].max()) < 2 * params.min_child_weight:
        params.warn(
            f"No tree has a split: min_child_weight is {params.min_child_weight:g}, and the "
            f"hessians of all rows sum to only {heaviest:.3g}. Lower it, or raise the weights."
        )


def train(
    params: Parameters,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    evals: Sequence[tuple[DMatrix, str]] | None = None,
    obj: CustomObjective | None = None,
    *,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: EvalsLog | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: Booster | ModelFile | None = None,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: CustomMetric | None = None,
) -> Booster:
    """Trains `num_boost_round` rounds, on top of a copy of `xgb_model` if there is one.

    `evals` are scored after each round, into `evals_result`, and printed every `verbose_eval`
    rounds. `early_stopping_rounds` watches the last metric of the last of them; the booster keeps
    all its rounds, and `best_iteration` names the best. `obj(margins, dtrain)` returns gradients
    and hessians. `custom_metric(predictions, matrix)` returns a name and a value, and is given
    margins if there is an `obj`.
    """
    if not isinstance(dtrain, DMatrix):
        raise TypeError(f"dtrain must be a DMatrix, not {type(dtrain).__name__}.")
    if num_boost_round < 0:
        raise XGBoostError(f"num_boost_round cannot be negative, but it is {num_boost_round}.")
    evals, hooks = list(evals or ()), list(callbacks or ())
    _check_evals(evals)
    if not all(isinstance(hook, TrainingCallback) for hook in hooks):
        raise TypeError("callbacks must be instances of tallyboost.callback.TrainingCallback.")
    if verbose_eval:
        hooks.append(EvaluationMonitor(period=int(verbose_eval)))
    if early_stopping_rounds:
        hooks.append(EarlyStopping(rounds=early_stopping_rounds, maximize=maximize))

    booster = Booster(params, [dtrain, *(matrix for matrix, _ in evals)], model_file=xgb_model)
    if num_boost_round > 0:  # they would hide the new rounds from whoever predicts up to the best
        booster.set_attr(best_iteration=None, best_score=None)
    history: EvalsLog = {}
    try:
        for hook in hooks:
            booster = hook.before_training(booster)
        for epoch in range(num_boost_round):
            if any(hook.before_iteration(booster, epoch, history) for hook in hooks):
                break
            booster.update(dtrain, epoch, obj)
            for matrix, name in evals:
                for metric, value in booster.scores(matrix, custom_metric, obj is not None):
                    history.setdefault(name, {}).setdefault(metric, []).append(value)
            if any(hook.after_iteration(booster, epoch, history) for hook in hooks):
                break
        booster._state.begin(dtrain._dataset, estimate=obj is None)  # in case no round ran
    finally:
        booster.reset()
        if evals_result is not None:
            evals_result.update(history)
    for hook in hooks:
        booster = hook.after_training(booster)
    _warn_if_too_light(booster)
    return booster.reset()
