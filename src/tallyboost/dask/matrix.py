"""`DaskDMatrix` and `DaskQuantileDMatrix`: partitions on the cluster, and how to read them."""

import asyncio
from collections.abc import Generator, Sequence
from typing import Any, Self

from dask import is_dask_collection

from tallyboost import params
from tallyboost.collective import Config
from tallyboost.dask import partitions
from tallyboost.dask.shares import Column, Source
from tallyboost.errors import XGBoostError
from tallyboost.matrix import FeatureTypes, warn_if_retired
from tallyboost.storage.budget import parse_size

_BY_ROW = "label", "weight", "base_margin", "qid", "label_lower_bound", "label_upper_bound"
_OPTIONS = "missing", "feature_names", "feature_types", "feature_weights", "enable_categorical"


class DaskDMatrix:
    """Takes the arguments of `DMatrix`, as Dask arrays or frames where they have a value a row.

    The partitions are computed at once, and each fit bins them. With `release_data` a fit then lets
    go of them, and they are computed again when next needed. `memory_limit` is for each worker; on
    CPUs it is 60% of the least Dask limit by default. With an asynchronous client, await it.
    """

    _ref: "DaskDMatrix | None" = None

    def __init__(
        self,
        client: Any,
        data: Any,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: FeatureTypes = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        memory_limit: int | str | None = None,
        release_data: bool = False,
    ) -> None:
        given = locals()
        if group is not None:
            raise XGBoostError("On a cluster, give queries by qid, an id a row, and not by group.")
        self._client, self._release_data = partitions.find_client(client), release_data
        self._options = {name: given[name] for name in _OPTIONS}
        self._limit = None if memory_limit is None else parse_size(memory_limit)
        own = {name: given[name] for name in _BY_ROW if given[name] is not None}
        named = {name: column for name, column in own.items() if isinstance(column, str)}
        for name, column in named.items():
            if column not in getattr(data, "columns", ()):
                raise XGBoostError(f"{name} names the column {column!r}, which data lacks.")
            own[name] = data[column]
        own = {"data": data.drop(columns=list(named.values())) if named else data} | own
        self._collections = {name: partitions.by_rows(value, name) for name, value in own.items()}
        self._futures: partitions.Futures | None = None
        self._outlines: dict[str, list[partitions.Outline]] = {}
        self._holders: partitions.Holders = {}
        self._lock = asyncio.Lock()
        if not self._client.asynchronous:
            partitions.sync(self._client, self._ready)

    def __await__(self) -> Generator[Any, None, Self]:
        return self._ready().__await__()

    async def _ready(self) -> Self:
        if not self._outlines:
            await self._hold(Config().seconds, check=False)
        return self

    async def _hold(self, patience: float, check: bool) -> tuple[partitions.Futures, Source]:
        """Computes the partitions if need be. `check` is for when Dask may have redone some.

        So it may have if one is now on none of the workers that had it.
        """
        client = self._client
        async with self._lock:
            futures = self._futures or partitions.compute(client, self._collections)
            if futures is self._futures and not check:
                holders = await partitions.locate(client, partitions.flat(futures), patience)
                check = any(set(own).isdisjoint(self._holders[key]) for key, own in holders.items())
            if futures is not self._futures or check:
                outlines, holders = await partitions.outline(client, futures, patience)
                if check and self._outlines and outlines != self._outlines:
                    raise partitions.Unavailable(
                        "The partitions came out with other rows when Dask computed them again."
                    )
                partitions.check_alignment(outlines)
                self._outlines = outlines
            if is_dask_collection(weights := self._options["feature_weights"]):
                self._options["feature_weights"] = await client.compute(weights)
            self._futures, self._holders = futures, holders
            return futures, self._source(futures)

    def _release(self) -> None:
        if self._release_data:
            self._futures = None

    def _source(self, futures: partitions.Futures) -> Source:
        columns = {
            name: Column(
                [future.key for future in own],
                [self._holders[future.key] for future in own],
                [part.shape[0] for part in self._outlines[name]],
                [part.n_bytes for part in self._outlines[name]],
            )
            for name, own in futures.items()
        }
        return Source(columns, self._options, self._limit)

    def _shapes(self) -> list[tuple[int, ...]]:
        if not self._outlines:
            raise XGBoostError("With an asynchronous client, await the matrix first.")
        return [part.shape for part in self._outlines["data"]]

    def num_row(self) -> int:
        return sum(shape[0] for shape in self._shapes())

    def num_col(self) -> int:
        return max((*shape, 1)[1] for shape in self._shapes())


class DaskQuantileDMatrix(DaskDMatrix):
    """Becomes a `QuantileDMatrix` on each worker, with `max_bin` or with the cuts of `ref`."""

    def __init__(
        self,
        client: Any,
        data: Any,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: FeatureTypes = None,
        max_bin: int | None = None,
        ref: DaskDMatrix | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        max_quantile_batches: int | None = None,
        memory_limit: int | str | None = None,
        release_data: bool = False,
    ) -> None:
        given = {name: own for name, own in locals().items() if name not in ("self", "__class__")}
        warn_if_retired(given.pop("max_quantile_batches"))
        if ref is not None and not isinstance(ref, DaskDMatrix):
            raise TypeError(f"ref must be the training matrix, not {type(ref).__name__}.")
        self._max_bin = None if max_bin is None else params.check("max_bin", max_bin)
        self._ref = ref
        del given["max_bin"], given["ref"]
        super().__init__(**given)

    def _source(self, futures: partitions.Futures) -> Source:
        return super()._source(futures)._replace(is_quantile=True, max_bin=self._max_bin)


DaskDeviceQuantileDMatrix = DaskQuantileDMatrix
