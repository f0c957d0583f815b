"""`train`: attempts at a fit, each from the last checkpoint and on the workers that there are."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cloudpickle

from tallyboost.booster import Booster, CustomMetric, CustomObjective, ModelFile, Parameters
from tallyboost.callback import CallbackContainer, EvalsLog, TrainingCallback
from tallyboost.collective import Config
from tallyboost.config import get_config
from tallyboost.dask import partitions
from tallyboost.dask.attempt import Attempt, Lost, Silent
from tallyboost.dask.matrix import DaskDMatrix
from tallyboost.dask.rank import Job
from tallyboost.dask.rounds import Checkpoint, Recipe
from tallyboost.dask.shares import Source
from tallyboost.errors import XGBoostError, type_of
from tallyboost.training.loop import check_evals

PATIENCE = 30.0  # seconds for which, after a loss, a cluster may leave missing partitions undone


class ClusterError(XGBoostError):
    """A fit that lost a worker and cannot go on. `booster` is None if no round was saved."""

    booster: Booster | None = None
    history: EvalsLog


def list_matrices(used: list[DaskDMatrix]) -> tuple[list[DaskDMatrix], list[int]]:
    """Those to build, which begin with any that lend the training set cuts, and where these are."""
    matrices = [used[0]]
    while (ref := matrices[0]._ref) is not None:
        matrices.insert(0, ref)
    matrices = list(dict.fromkeys(matrices + used))
    return matrices, [matrices.index(matrix) for matrix in used]


def check_params(params: Parameters, earlier: Booster | None) -> tuple[list[tuple[str, Any]], bool]:
    """Refuses, or warns of, them on the client. Returns a booster's, and `debug_synchronize`."""
    pairs = list(params.items() if isinstance(params, Mapping) else params)
    flag = str(dict(pairs).get("debug_synchronize")).lower()
    if flag not in ("true", "1", "false", "0", "none"):
        raise XGBoostError(f"debug_synchronize must be True or False, not {flag!r}.")
    pairs = [pair for pair in pairs if pair[0] != "debug_synchronize"]
    Booster(pairs, model_file=earlier)
    return pairs, flag in ("true", "1")


class Fit:
    def __init__(
        self, client: Any, recipe: Recipe, matrices: list[DaskDMatrix], limits: Config | None
    ) -> None:
        if limits is not None and not isinstance(limits, Config):
            raise TypeError(f"coll_cfg must be a tallyboost.collective.Config, not {limits!r}.")
        if recipe.n_rounds < 0:
            raise XGBoostError(f"num_boost_round cannot be negative, but it is {recipe.n_rounds}.")
        CallbackContainer(recipe.callbacks, recipe.custom_metric)  # which checks them
        self._client, self._recipe, self._matrices = client, recipe, matrices
        self._limits, self._config = limits or Config(), get_config()
        self._checkpoint: Checkpoint | None = None
        self._held: list[partitions.Futures] = []

    def run(self, finish: Callable[[Booster, EvalsLog], Any]) -> Any:
        """What `finish` makes of the result, to be awaited if the client is asynchronous."""

        async def work() -> Any:
            try:
                result = await self._run()
            finally:
                self._matrices = []  # a lost attempt's traceback would keep their partitions
            return finish(result.booster, result.history)

        return partitions.sync(self._client, work)

    async def _run(self) -> Checkpoint:
        n_failures, loss = 0, ""
        while True:
            before = self._n_saved
            try:
                return await self._attempt(is_first=not loss)
            except Lost as error:
                n_failures, loss = 1 if self._n_saved > before else n_failures + 1, str(error)
                if n_failures > self._limits.retries:
                    reason = f"{loss}, and the {self._limits.retries} retries allowed are spent."
                    raise self._failure(reason) from None
                await asyncio.sleep(0.2 * n_failures)  # for the scheduler to notice too
            except (Silent, partitions.Unavailable) as error:
                raise self._failure(f"{loss}; {error}" if loss else str(error)) from None
            except Exception as error:
                if not loss:
                    raise
                raise self._failure(f"{loss}, and resuming raised {error!r}.") from error
            finally:
                self._held = []

    @property
    def _n_saved(self) -> int:
        return self._checkpoint.n_rounds if self._checkpoint else 0

    def _failure(self, reason: str) -> ClusterError:
        saved = self._checkpoint
        error = ClusterError(
            f"Training cannot go on: {reason.rstrip('.')}."
            + (f" This error's `booster` has {saved.n_rounds} new rounds." if saved else "")
        )
        error.booster, error.history = (saved.booster, saved.history) if saved else (None, {})
        return error

    async def _sources(self, patience: float, check: bool) -> list[Source]:
        matrices = self._matrices
        found = await asyncio.gather(*(matrix._hold(patience, check) for matrix in matrices))
        self._held = [futures for futures, _ in found]
        refs = [matrices.index(own._ref) if own._ref in matrices else None for own in matrices]
        return [source._replace(ref=ref) for (_, source), ref in zip(found, refs, strict=True)]

    def _release(self) -> None:
        if self._recipe.earlier is None:  # whose trees may need the raw values
            self._held = []
            for matrix in self._matrices:
                matrix._release()

    async def _attempt(self, is_first: bool) -> Checkpoint:
        if self._client.status != "running":
            raise Silent(f"the client is {self._client.status}")
        sources = await self._sources(self._limits.seconds if is_first else PATIENCE, not is_first)
        if not (workers := list(await self._client.scheduler.ncores())):
            raise Lost("every worker left")
        workers = sources[self._recipe.places[0]].columns["data"].in_order(workers)
        job = cloudpickle.dumps(Job(self._recipe, sources, self._checkpoint, self._config))
        attempt = Attempt(self._client, workers, self._checkpoint, self._release)
        try:
            return await attempt.run(job, self._limits.seconds)
        finally:
            self._checkpoint = attempt.checkpoint


def train(
    client: Any,
    params: Parameters,
    dtrain: DaskDMatrix,
    num_boost_round: int = 10,
    evals: Sequence[tuple[DaskDMatrix, str]] | None = None,
    obj: CustomObjective | None = None,
    early_stopping_rounds: int | None = None,
    xgb_model: Booster | ModelFile | None = None,
    verbose_eval: bool | int | None = True,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: CustomMetric | None = None,
    coll_cfg: Config | None = None,
    maximize: bool | None = None,
) -> Any:
    """As `tallyboost.train`, on all the workers. Returns {"booster": ..., "history": ...}.

    `obj`, `custom_metric` and copies of the `callbacks` run on every worker, with its share of the
    rows. If a worker dies the rest go on, or else `ClusterError` has the model so far.
    """
    client, evals = partitions.find_client(client), list(evals or ())
    if not isinstance(dtrain, DaskDMatrix):
        raise TypeError(f"dtrain must be a DaskDMatrix, not {type_of(dtrain)}.")
    check_evals(evals, DaskDMatrix)
    names = [name for _, name in evals]
    earlier = None if xgb_model is None else Booster(model_file=xgb_model)
    pairs, compares = check_params(params, earlier)
    matrices, places = list_matrices([dtrain, *(matrix for matrix, _ in evals)])
    recipe = Recipe(
        pairs, earlier, num_boost_round, places, names, obj, custom_metric, list(callbacks or ()),
        early_stopping_rounds, maximize, verbose_eval, compares,
    )  # fmt: skip
    fit = Fit(client, recipe, matrices, coll_cfg)
    return fit.run(lambda booster, history: {"booster": booster, "history": history})
