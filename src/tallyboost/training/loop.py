"""`train`: the loop over rounds, evaluation and callbacks."""

from collections.abc import Callable, Sequence

from tallyboost.booster import Booster, CustomMetric, CustomObjective, ModelFile, Parameters
from tallyboost.boosting.methods.choice import kind_of
from tallyboost.callback import CallbackContainer, EarlyStopping, ProgressBar, TrainingCallback
from tallyboost.callback.base import Evals, EvalsLog, Model
from tallyboost.callback.display import default_display
from tallyboost.errors import XGBoostError, type_of
from tallyboost.matrix import DMatrix
from tallyboost.params import Params


def check_arguments(dtrain: DMatrix, num_boost_round: int) -> None:
    if not isinstance(dtrain, DMatrix):
        raise TypeError(f"dtrain must be a DMatrix, not {type_of(dtrain)}.")
    if num_boost_round < 0:
        raise XGBoostError(f"num_boost_round cannot be negative, but it is {num_boost_round}.")


def check_evals(evals: Sequence[tuple[object, str]], kind: type = DMatrix) -> None:
    for entry in evals:
        match entry:
            case (matrix, str()) if isinstance(matrix, kind):
                continue
        raise TypeError(f"evals must hold ({kind.__name__}, name) pairs, not {entry!r}.")
    names = [name for _, name in evals]
    if len(set(names)) < len(names):
        raise XGBoostError(f"The names in evals must differ, but they are {names}.")


def warn_if_too_light(booster: Booster, dtrain: DMatrix) -> None:
    params, forest = booster._state.params, booster._state.model().forest
    stumps_only = len(forest.nodes) == len(forest.sizes) > 0  # a linear model has no trees
    if stumps_only and (heaviest := forest.nodes["cover"].max()) < 2 * params.min_child_weight:
        label = dtrain.get_label()
        if label.size == 0 or label.min() < label.max():  # else there was nothing to learn
            params.warn(
                f"No tree has a split: min_child_weight is {params.min_child_weight:g}, and the "
                f"hessians of all rows sum to only {heaviest:.3g}. Lower it, or raise the weights."
            )


def bins_suffice(params: Params) -> bool:
    """Whether a new model can train on a `QuantileDMatrix`."""
    return kind_of(params) == "hist" and not params.updater


def run_rounds(
    model: Model,
    update: Callable[[Model, int], None],
    rounds: int,
    hooks: CallbackContainer,
    dtrain: DMatrix,
    evals: Evals | None,
    first: int = 0,
) -> bool:
    """Whether a callback stopped them."""
    try:
        for epoch in range(first, rounds):
            if hooks.before_iteration(model, epoch, dtrain, evals):
                return True
            update(model, epoch)
            if hooks.after_iteration(model, epoch, dtrain, evals):
                return True
    except BaseException:
        for callback in hooks.callbacks:
            if isinstance(callback, ProgressBar):
                callback.close()
        raise
    return False


def first_booster(
    params: Parameters,
    dtrain: DMatrix,
    evals: Evals,
    xgb_model: Booster | ModelFile | None,
    rounds: int,
) -> Booster:
    booster = Booster(params, [dtrain, *(matrix for matrix, _ in evals)], model_file=xgb_model)
    if rounds > 0:  # they would hide the new rounds from whoever predicts up to the best
        booster.set_attr(best_iteration=None, best_score=None)
    return booster


def complete(
    booster: Booster,
    hooks: CallbackContainer,
    dtrain: DMatrix,
    evals: Evals,
    obj: CustomObjective | None,
    rounds: int,
    first: int = 0,
) -> Booster:
    """Trains to the end, with a booster and hooks that have been through `first` rounds."""
    try:
        booster = booster if first else hooks.before_training(booster)
        run_rounds(
            booster,
            lambda model, epoch: model.update(dtrain, epoch, obj),
            rounds,
            hooks,
            dtrain,
            evals,
            first,
        )
        booster._state.begin(dtrain._dataset, estimate=obj is None)  # in case no round ran
    finally:
        booster.reset()
    booster = hooks.after_training(booster)
    warn_if_too_light(booster, dtrain)
    return booster.reset()


def train(
    params: Parameters,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    evals: Evals | None = None,
    obj: CustomObjective | None = None,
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
    rounds; on a terminal or in a notebook, True shows a progress bar instead.
    `early_stopping_rounds` watches the last metric of the last of them; the booster keeps all its
    rounds, and `best_iteration` names the best. `obj(margins, dtrain)` returns gradients and
    hessians. `custom_metric(predictions, matrix)` returns a name and a value, and is given margins
    if there is an `obj`.
    """
    check_arguments(dtrain, num_boost_round)
    evals, callbacks = list(evals or ()), list(callbacks or ())
    check_evals(evals)
    booster = first_booster(params, dtrain, evals, xgb_model, num_boost_round)
    if verbose_eval:
        verbose = verbose_eval if evals else None
        callbacks += default_display(verbose, num_boost_round, callbacks, booster)
    if early_stopping_rounds:
        callbacks.append(EarlyStopping(rounds=early_stopping_rounds, maximize=maximize))
    hooks = CallbackContainer(callbacks, custom_metric, output_margin=obj is not None)
    try:
        return complete(booster, hooks, dtrain, evals, obj, num_boost_round)
    finally:
        if evals_result is not None:
            evals_result.update(hooks.history)
