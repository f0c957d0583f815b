"""The client's view of collections: computing their partitions, and finding where those are."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Awaitable, Callable
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.sizeof import sizeof
from distributed import Client, Future, futures_of, get_client, wait, worker_client

from tallyboost.errors import XGBoostError

Futures = dict[str, list[Any]]  # for each argument of a matrix, its partitions in order
Holders = dict[Any, list[str]]  # for each partition's key, the workers that have it


class Unavailable(XGBoostError):
    """Partitions that Dask cannot compute."""


@dataclasses.dataclass
class Outline:
    """Of one partition. The hashes are of a pandas index, as a set and in its order.

    `is_plain` is for an index that only counts the partition's rows, and so says nothing of them.
    """

    shape: tuple[int, ...]
    n_bytes: int = dataclasses.field(default=0, compare=False)  # an estimate
    labels: int = 0
    order: int = 0
    is_plain: bool = True


def find_client(client: Any) -> Any:
    if client is not None and not isinstance(client, Client):
        raise TypeError(f"client must be a distributed.Client, not {type(client).__name__}.")
    return client or get_client()


def sync(client: Any, work: Callable[[], Awaitable[Any]]) -> Any:
    """As `Client.sync`. A Dask task that calls it gives up its slot, which `work` may need."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(ValueError):  # not in a task
            stack.enter_context(worker_client())
        return client.sync(work)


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


def flat(futures: Futures) -> list[Future]:
    return [future for own in futures.values() for future in own]


async def locate(client: Any, futures: list[Future], patience: float) -> Holders:
    """The workers that hold each, once all are held. Gives up if the cluster stays idle."""
    keys, busy_at = list({future.key for future in futures}), time.monotonic()
    with client.as_current():
        done = asyncio.gather(wait(futures), return_exceptions=True)
    try:
        while True:
            await (asyncio.sleep(0.1) if done.done() else asyncio.wait([done], timeout=0.5))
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
                raise Unavailable(
                    f"No worker has computed the missing partitions in {patience:g} s."
                )
    finally:
        done.cancel()
        await asyncio.gather(done, return_exceptions=True)


def outline_of(part: Any) -> Outline:
    if not isinstance(part, pd.DataFrame | pd.Series):
        return Outline(tuple(part.shape), sizeof(part))
    hashes = pd.util.hash_pandas_object(part.index).to_numpy()
    order = hashes @ np.arange(len(part), dtype=np.uint64)
    is_plain = part.index.equals(pd.RangeIndex(len(part)))
    return Outline(part.shape, sizeof(part), int(hashes.sum()), int(order), is_plain)


async def outline(
    client: Any, futures: Futures, patience: float
) -> tuple[dict[str, list[Outline]], Holders]:
    asked = client.map(outline_of, flat(futures), pure=False)
    holders = await locate(client, flat(futures) + asked, patience)
    found = iter(await client.gather(asked))
    return {name: [next(found) for _ in own] for name, own in futures.items()}, holders


def _joined(parts: list[Outline]) -> Outline:
    """Its hashes are the same wherever the partitions end."""
    n_rows = labels = order = 0
    for part in parts:
        order += part.order + n_rows * part.labels
        n_rows, labels = n_rows + part.shape[0], labels + part.labels
    return Outline((n_rows,), 0, labels % 2**64, order % 2**64, all(p.is_plain for p in parts))


def check_alignment(outlines: dict[str, list[Outline]]) -> None:
    """Rows are matched by position, so partitions may end anywhere, but the totals must agree."""
    data = _joined(outlines["data"])
    for name, parts in outlines.items():
        if (own := _joined(parts)).shape != data.shape:
            raise XGBoostError(f"{name} has {own.shape[0]} rows, but data has {data.shape[0]}.")
        check_order(name, own, data)


def check_order(name: str, own: Outline, data: Outline) -> None:
    """One of them was sorted or shuffled, or a shuffle ran once for each."""
    if (
        own.labels == data.labels
        and own.order != data.order
        and not (own.is_plain and data.is_plain)
    ):
        raise XGBoostError(
            f"{name} has the index of data in another order. Take both from one persisted frame."
        )
