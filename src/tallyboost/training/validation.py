"""`cv`: a booster for each fold, trained in step."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tallyboost import params as parameters
from tallyboost.booster import Booster, CustomMetric, CustomObjective, Parameters
from tallyboost.callback import CallbackContainer, EarlyStopping, TrainingCallback
from tallyboost.callback.display import default_display
from tallyboost.matrix import DMatrix
from tallyboost.training.folds import make_folds
from tallyboost.training.loop import check_arguments, run_rounds, warn_if_too_light

Preprocess = Callable[[DMatrix, DMatrix, dict[str, Any]], tuple[DMatrix, DMatrix, Parameters]]


class CVPack:
    """One fold's matrices and its booster, `bst`, whose methods it has too."""

    def __init__(self, dtrain: DMatrix, dtest: DMatrix, param: Parameters | None) -> None:
        self.dtrain, self.dtest = dtrain, dtest
        self.watchlist = [(dtrain, "train"), (dtest, "test")]
        self.bst = Booster(param, [dtrain, dtest])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "bst":
            raise AttributeError(name)
        return getattr(self.bst, name)

    def update(self, iteration: int, fobj: CustomObjective | None) -> None:
        self.bst.update(self.dtrain, iteration, fobj)

    def eval(self, iteration: int, feval: CustomMetric | None, output_margin: bool) -> str:
        return self.bst.eval_set(self.watchlist, iteration, feval, output_margin)


class Folds:
    """What callbacks get as the model. It sets all the folds' boosters, and reads the first."""

    def __init__(self, cvfolds: list[CVPack]) -> None:
        self.cvfolds = cvfolds

    def update(self, iteration: int, obj: CustomObjective | None) -> None:
        for fold in self.cvfolds:
            fold.update(iteration, obj)

    def eval(self, iteration: int, feval: CustomMetric | None, output_margin: bool) -> list[str]:
        return [fold.eval(iteration, feval, output_margin) for fold in self.cvfolds]

    def set_param(self, params: Parameters | str, value: Any = None) -> None:
        for fold in self.cvfolds:
            fold.bst.set_param(params, value)

    def set_attr(self, **kwargs: Any) -> None:
        for fold in self.cvfolds:
            fold.bst.set_attr(**kwargs)

    def attr(self, key: str) -> str | None:
        return self.cvfolds[0].bst.attr(key)

    def num_boosted_rounds(self) -> int:
        return self.cvfolds[0].bst.num_boosted_rounds()

    best_iteration = property(
        lambda self: self.cvfolds[0].best_iteration,
        lambda self, iteration: self.set_attr(best_iteration=iteration),
    )
    best_score = property(
        lambda self: self.cvfolds[0].best_score, lambda self, score: self.set_attr(best_score=score)
    )


def _split_metrics(params: Parameters) -> tuple[dict[str, Any], list[str]]:
    pairs = list(params.items() if isinstance(params, Mapping) else params)
    named, _ = parameters.parse([pair for pair in pairs if pair[0] == "eval_metric"])
    rest = {name: value for name, value in pairs if name != "eval_metric"}
    return rest, list(named.get("eval_metric", ()))


def _results(hooks: CallbackContainer, n_rounds: int | None) -> dict[str, list[float]]:
    histories = {
        f"{data}-{metric}": history
        for data, metrics in hooks.history.items()
        for metric, history in metrics.items()
    }
    return {
        f"{name}-{statistic}": [pair[index] for pair in histories[name][:n_rounds]]
        for name, _, _ in hooks.aggregated_cv or ()
        for index, statistic in enumerate(("mean", "std"))
    }


def cv(
    params: Parameters,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    nfold: int = 3,
    stratified: bool = False,
    folds: Any = None,
    metrics: str | Sequence[str] = (),
    obj: CustomObjective | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    fpreproc: Preprocess | None = None,
    as_pandas: bool = True,
    verbose_eval: bool | int | None = None,
    show_stdv: bool = True,
    seed: int = 0,
    callbacks: Sequence[TrainingCallback] | None = None,
    shuffle: bool = True,
    custom_metric: CustomMetric | None = None,
) -> Any:
    """Each metric's mean and standard deviation over the folds, for each round.

    They are columns such as "test-rmse-mean" of a pandas frame, or else lists in a dictionary, and
    end at the best round if training stopped early. The table is binned once for all folds.

    `folds` is a scikit-learn splitter or pairs of training and test rows; without it, `nfold` folds
    are drawn with `seed`, keeping queries whole. `metrics` replace those in `params`.
    `fpreproc(dtrain, dtest, params)` returns the three for a fold. The rest are as in `train`.
    """
    check_arguments(dtrain, num_boost_round)
    shared, named = _split_metrics(params)
    named = ([metrics] if isinstance(metrics, str) else list(metrics or ())) or named
    packs = []
    for pair in make_folds(dtrain, nfold, stratified, folds, shuffle, seed):
        rest, held, own = (*pair, shared) if fpreproc is None else fpreproc(*pair, dict(shared))
        own, extra = _split_metrics(own)
        packs.append(CVPack(rest, held, own | {"eval_metric": [*extra, *named] or None}))

    callbacks, first = list(callbacks or ()), packs[0]
    callbacks += default_display(verbose_eval, num_boost_round, callbacks, first.bst, show_stdv)
    if early_stopping_rounds:
        callbacks.append(EarlyStopping(rounds=early_stopping_rounds, maximize=maximize))
    hooks = CallbackContainer(callbacks, custom_metric, output_margin=obj is not None, is_cv=True)
    with contextlib.ExitStack() as cleanup:
        for pack in packs:
            cleanup.callback(pack.bst.reset)
        model = hooks.before_training(Folds(packs))
        stopped = run_rounds(
            model, lambda each, epoch: each.update(epoch, obj), num_boost_round, hooks, dtrain, None
        )
        has_best = stopped and model.attr("best_iteration") is not None
        results = _results(hooks, model.best_iteration + 1 if has_best else None)
        hooks.after_training(model)
    warn_if_too_light(first.bst, first.dtrain)
    if as_pandas:
        with contextlib.suppress(ImportError):
            import pandas

            return pandas.DataFrame(results)
    return results
