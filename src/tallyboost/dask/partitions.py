"""The client's view of collections: computing their partitions, and finding where those are."""

import asyncio
import time
import zlib
from typing import Any, NamedTuple

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, Future, default_client, futures_of

from tallyboost.errors import XGBoostError

Futures = dict[str, list[Any]]  # for each argument of a matrix, its partitions in order


class Unavailable(XGBoostError):
    """Partitions that Dask cannot compute."""


class Outline(NamedTuple):
    """Of one partition. The hashes are of a pandas index, as a set and in its order."""

    shape: tuple[int, ...]
    labels: int | None = None
    order: int | None = None


def find_client(client: Any) -> Any:
    if client is not None and not isinstance(client, Client):
        raise TypeError(f"client must be a distributed.Client, not {type(client).__name__}.")
    return client or default_client()


def is_frame(value: Any) -> bool:
    return isinstance(value, dd.DataFrame | dd.Series)


def by_rows(value: Any, name: str) -> Any:
    """A collection whose partitions are whole rows."""
    if is_frame(value):
        return value
    if not isinstance(value, da.Array):
        raise TypeError(f"{name} must be a Dask array or frame, not {type(value).__name__}.")
    if value.ndim not in (1, 2):
        raise XGBoostError(f"{name} must have one or two dimensions, not {value.ndim}.")
    return value.rechunk({1: -1}) if value.ndim == 2 and value.numblocks[1] > 1 else value


def compute(client: Any, collections: dict[str, Any]) -> Futures:
    """In one graph, unoptimised, so that the features and labels of one frame share its tasks."""
    parts = {}
    for name, collection in collections.items():
        own = collection.to_delayed(optimize_graph=False)
        parts[name] = list(own.ravel() if isinstance(own, np.ndarray) else own)
    held = client.persist([part for own in parts.values() for part in own], optimize_graph=False)
    futures = {future.key: future for future in futures_of(held)}
    return {name: [futures[part.key] for part in own] for name, own in parts.items()}


async def locate(client: Any, futures: list[Future], patience: float) -> dict[Any, list[str]]:
    """The workers that hold each, once all are held. Gives up if the cluster stays idle."""
    keys, busy_at, pause = list({future.key for future in futures}), time.monotonic(), 0.005
    while True:
        for future in futures:
            if future.status == "error":
                await future
            if future.status == "cancelled":
                raise Unavailable("A partition was cancelled, or was scattered and then lost.")
        if all(future.status == "finished" for future in futures):
            holders = await client.scheduler.who_has(keys=keys)
            if all(holders.get(key) for key in keys):
                return {key: list(holders[key]) for key in keys}
        if any((await client.scheduler.processing()).values()):
            busy_at = time.monotonic()
        if time.monotonic() - busy_at > patience:
            raise Unavailable(f"No worker has computed the missing partitions in {patience:g} s.")
        await asyncio.sleep(pause := min(1.3 * pause, 0.2))


def outline_of(part: Any) -> Outline:
    if not isinstance(part, pd.DataFrame | pd.Series):
        return Outline(tuple(part.shape))
    hashes = pd.util.hash_pandas_object(part.index).to_numpy()
    return Outline(part.shape, int(hashes.sum()), zlib.crc32(hashes.data))


async def outline(client: Any, futures: Futures, patience: float) -> dict[str, list[Outline]]:
    flat = [future for own in futures.values() for future in own]
    asked = client.map(outline_of, flat, pure=False)
    await locate(client, flat + asked, patience)
    found = iter(await client.gather(asked))
    return {name: [Outline(*next(found)) for _ in own] for name, own in futures.items()}


def check_alignment(outlines: dict[str, list[Outline]]) -> None:
    """Rows are matched by position, so partitions may end anywhere, but the totals must agree."""
    n_rows = sum(part.shape[0] for part in outlines["data"])
    for name, parts in outlines.items():
        if (count := sum(part.shape[0] for part in parts)) != n_rows:
            raise XGBoostError(f"{name} has {count} rows, but data has {n_rows}.")
        for own, data in zip(parts, outlines["data"], strict=False):
            check_order(name, own, data)


def check_order(name: str, own: Outline, data: Outline) -> None:
    """A shuffle that runs once for each of them may order the same rows differently."""
    if own.labels == data.labels and own.order != data.order:
        raise XGBoostError(
            f"{name} has the index of data in another order. Take both from one persisted frame."
        )
