"""The estimators for Dask collections. Their steps are those of one machine, run on the workers."""

import asyncio
import copy
import dataclasses
import functools
from collections.abc import Generator
from types import SimpleNamespace
from typing import Any, Self

import dask

from tallyboost.booster import Booster
from tallyboost.callback import EvalsLog
from tallyboost.collective import Config
from tallyboost.dask.matrix import DaskDMatrix
from tallyboost.dask.partitions import check_order, find_client, outline_of, sync
from tallyboost.dask.prediction import blank_row, map_model
from tallyboost.dask.rounds import Recipe
from tallyboost.dask.shares import Share, on_host
from tallyboost.dask.training import Fit, check_params, list_matrices
from tallyboost.errors import XGBoostError
from tallyboost.matrix import DMatrix
from tallyboost.sklearn import (
    XGBClassifier,
    XGBModel,
    XGBRanker,
    XGBRegressor,
    XGBRFClassifier,
    XGBRFRegressor,
    functions,
)
from tallyboost.sklearn.fitted import Rounds
from tallyboost.sklearn.forests import L2
from tallyboost.sklearn.model import Earlier, as_booster
from tallyboost.sklearn.parts import Part, map_parts


@dataclasses.dataclass
class _EstimatorRecipe(Recipe):
    estimator: XGBModel

    def start(self, shares: list[Share]) -> Booster:
        parts = [Part(None, share.info["label"]) for share in shares]
        used = [parts[place] for place in self.places]
        start, used = self.estimator._prepare(dict(self.params), used, self.earlier)
        for place, part in zip(self.places, used, strict=True):
            shares[place].info["label"] = part.label
        return start

    def arrange(self, matrices: list[DMatrix], start: Booster) -> list[DMatrix]:
        return self.estimator._with_held_out(matrices, start._state.params.seed)


def _call(estimator: Any, part: Any, margin: Any, name: str, **options: Any) -> Any:
    options |= {} if margin is None else {"base_margin": margin}
    return getattr(estimator, name)(part, **options)


class DaskScikitLearnBase(XGBModel):
    """With an asynchronous client, await `fit`, `score` and the predictions."""

    _local_type: type[XGBModel] = XGBModel
    _client: Any = None

    def __init__(self, *arguments: Any, coll_cfg: Config | None = None, **kwargs: Any) -> None:
        super().__init__(*arguments, **kwargs)
        self.coll_cfg = coll_cfg

    @property
    def client(self) -> Any:
        """Dask's default one unless it is set. Pickles and clones do not keep it."""
        return find_client(self._client)

    @client.setter
    def client(self, client: Any) -> None:
        self._client = client and find_client(client)

    def __await__(self) -> Generator[Any, None, Self]:
        """Gives the estimator itself, which has nothing to wait for."""
        return asyncio.sleep(0, self).__await__()

    def __getstate__(self) -> dict[str, Any]:
        return {name: own for name, own in super().__getstate__().items() if name != "_client"}

    def __dir__(self) -> list[str]:
        """Without `client`, which scikit-learn would read from an estimator that has none."""
        return [name for name in super().__dir__() if name != "client"]

    def get_xgb_params(self) -> dict[str, Any]:
        own = "coll_cfg", "allow_group_split"
        return {name: value for name, value in super().get_xgb_params().items() if name not in own}

    def _local(self, fitted: bool) -> Any:
        """Its twin for one machine."""
        twin: Any = self._local_type.__new__(self._local_type)
        vars(twin).update(vars(self), _client=None, feature_weights=None, callbacks=None)
        vars(twin).pop("_Booster", None)
        if fitted:
            twin._Booster = copy.copy(self.get_booster())
        return twin

    def _fit(self, parts: list[Part], verbose: bool | int | None, xgb_model: Earlier) -> Any:
        client, earlier, twin = self.client, as_booster(xgb_model), self._local(fitted=False)
        n_evals = len(parts) - 1 + (self.validation_fraction is not None)
        if self.early_stopping_rounds and not n_evals:
            raise XGBoostError("early_stopping_rounds needs eval_set or validation_fraction.")

        def matrix(part: Part, _: int = 0, **options: Any) -> DaskDMatrix:
            options |= {"missing": self._missing(earlier or Booster()), "release_data": True}
            return DaskDMatrix(
                client, **part._asdict(), enable_categorical=self.enable_categorical, **options
            )

        with self._verbosity():
            params, compares = check_params(self._training_params(), earlier)
            first = matrix(
                parts[0], feature_types=self.feature_types, feature_weights=self.feature_weights
            )
            matrices, places = list_matrices(map_parts(parts, first, matrix))
            recipe = _EstimatorRecipe(
                params, earlier, self.get_num_boosting_rounds(), places,
                [f"validation_{index}" for index in range(n_evals)],
                functions.as_objective(self.objective),
                functions.split_metrics(self.eval_metric, twin._evaluate)[1],
                list(self.callbacks or ()), self.early_stopping_rounds, None, verbose, compares,
                twin,
            )  # fmt: skip
            fit = Fit(client, recipe, matrices, self.coll_cfg)

        def finish(booster: Booster, history: EvalsLog) -> Any:
            self._finish(booster, history)
            return self

        return fit.run(finish)

    def _mapped(self, name: str, X: Any, margin: Any, **options: Any) -> Any:
        twin = self._local(fitted=True)
        plain = self._local(fitted=True)
        plain._Booster.feature_names = None
        example = _call(plain, blank_row(twin._Booster), None, name, **options)
        method = functools.partial(_call, name=name, **options)
        return map_model(twin, method, example, X, margin)

    def _later(self, result: Any) -> Any:
        """Something to await, if the client is asynchronous."""
        return self.client.sync(asyncio.sleep, 0, result)

    def predict(
        self,
        X: Any,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds = None,
    ) -> Any:
        """Lazy, with the partitions of `X`: an array for an array, and else a series or frame."""
        options = {"validate_features": validate_features, "iteration_range": iteration_range}
        return self._later(
            self._mapped("predict", X, base_margin, output_margin=output_margin, **options)
        )

    def apply(self, X: Any, iteration_range: Rounds = None) -> Any:
        return self._later(self._mapped("apply", X, None, iteration_range=iteration_range))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """As on one machine. One worker gathers the labels and predictions, but no features."""
        task = dask.delayed(_score)(
            self._local_type, self._mapped("predict", X, None), y, sample_weight
        )
        future = self.client.compute(task)
        return sync(self.client, lambda: asyncio.wait_for(future, None))


def _score(kind: Any, predictions: Any, y: Any, weight: Any) -> float:
    check_order("y", outline_of(y), outline_of(predictions))
    known = SimpleNamespace(predict=lambda _: on_host(predictions))
    return float(kind.score(known, None, on_host(y), None if weight is None else on_host(weight)))


class DaskXGBRegressor(DaskScikitLearnBase, XGBRegressor):
    """`XGBRegressor` on a cluster. It also takes `coll_cfg`."""

    _local_type: type[XGBModel] = XGBRegressor


class DaskXGBClassifier(DaskScikitLearnBase, XGBClassifier):
    """`XGBClassifier` on a cluster. It also takes `coll_cfg`."""

    _local_type: type[XGBModel] = XGBClassifier

    def predict_proba(
        self,
        X: Any,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds = None,
    ) -> Any:
        options = {"validate_features": validate_features, "iteration_range": iteration_range}
        return self._later(self._mapped("predict_proba", X, base_margin, **options))


class DaskXGBRanker(DaskScikitLearnBase, XGBRanker):
    """`XGBRanker` on a cluster, with queries given by `qid`. It also takes `coll_cfg`.

    `allow_group_split` permits what is never needed: queries count whole wherever their rows are.
    """

    _local_type: type[XGBModel] = XGBRanker

    def __init__(
        self,
        objective: str = "rank:ndcg",
        allow_group_split: bool = False,
        coll_cfg: Config | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(objective=objective, coll_cfg=coll_cfg, **kwargs)
        self.allow_group_split = allow_group_split

    def fit(  # type: ignore[override]
        self, X: Any, y: Any, group: Any = None, qid: Any = None, sample_weight: Any = None,
        base_margin: Any = None, eval_set: Any = None, eval_group: Any = None, eval_qid: Any = None,
        verbose: bool | int | None = False, xgb_model: Earlier = None,
        sample_weight_eval_set: Any = None, base_margin_eval_set: Any = None,
    ) -> Any:  # fmt: skip
        """As `XGBRanker.fit`, but quiet by default, and with a weight for each row."""
        return XGBRanker.fit(**locals())

    def score(self, X: Any, y: Any) -> Any:  # type: ignore[override]
        raise NotImplementedError("DaskXGBRanker has no score; give fit an eval_set instead.")


class _DaskForest(DaskScikitLearnBase):
    def __init__(
        self, learning_rate: float = 1, subsample: float = 0.8, colsample_bynode: float = 0.8,
        reg_lambda: float = L2, coll_cfg: Config | None = None, **kwargs: Any,
    ) -> None:  # fmt: skip
        own = learning_rate, subsample, colsample_bynode, reg_lambda
        super().__init__(*own, coll_cfg=coll_cfg, **kwargs)


class DaskXGBRFRegressor(_DaskForest, DaskXGBRegressor, XGBRFRegressor):
    """`XGBRFRegressor` on a cluster. It also takes `coll_cfg`."""

    _local_type = XGBRFRegressor


class DaskXGBRFClassifier(_DaskForest, DaskXGBClassifier, XGBRFClassifier):
    """`XGBRFClassifier` on a cluster. It also takes `coll_cfg`."""

    _local_type = XGBRFClassifier
