"""Decides whether a table is held whole or streamed, and where a stream's batches come from."""

import functools
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np

from tallyboost.errors import XGBoostError
from tallyboost.storage.budget import Budget
from tallyboost.storage.cache import Cache
from tallyboost.tables import info, saved
from tallyboost.tables.base import Table
from tallyboost.tables.opening import fill_in, is_path, open_table, reopener
from tallyboost.tables.stream import Source, StreamTable

Batches = Iterator[tuple[Table, dict[str, Any]]]


class DataIter(ABC):
    """Subclass it to give a matrix its rows in batches, the same ones in every pass.

    Cache files start with `cache_prefix`, a folder or the start of a path; by default they are in
    the temporary folder. With `on_host=False`, pages go to disk even if the host has room for them.
    `min_cache_page_bytes` raises the size of pages above 256 MB, as far as memory allows. No batch
    is held after its turn, whatever `release_data` is.
    """

    _pass: object = None  # the latest, which takes the iterator over from any earlier one
    _span = StreamTable.span

    def __init__(
        self,
        cache_prefix: str | None = None,
        release_data: bool = True,
        *,
        on_host: bool = True,
        min_cache_page_bytes: int | None = None,
    ) -> None:
        self.cache_prefix, self.on_host = cache_prefix, on_host
        self.min_cache_page_bytes = min_cache_page_bytes

    @abstractmethod
    def reset(self) -> None:
        """Goes back to the first batch."""

    @abstractmethod
    def next(self, input_data: Callable[..., None]) -> bool:
        """Calls `input_data(data=..., label=..., ...)` and returns True, or at the end False."""


def _from_iterator(find: Callable[[], Any], missing: Any) -> Batches:
    iterator = find()
    offers: list[tuple[Any, dict[str, Any]]] = []

    def input_data(*, data: Any, **given: Any) -> None:
        for name in given:
            info.check_field(name, info.ARGUMENTS)
        offers.append((data, given))

    def check() -> None:
        if iterator._pass is not own:
            raise XGBoostError("The iterator is in use elsewhere; give each thread its own.")

    own = iterator._pass = object()
    iterator.reset()
    goes_on = True
    while goes_on:
        check()
        goes_on = bool(iterator.next(input_data))
        check()
        if len(offers) > 1 or (goes_on and not offers):
            raise XGBoostError(
                f"`next` called input_data {len(offers)} times; it must call it once, or else "
                "return False."
            )
        if offers:
            yield open_table(offers[0][0], missing, offers[0][1]), offers.pop()[1]
    iterator.reset()


def _from_files(batches: Any, missing: Any, named: dict[str, Any]) -> Batches:
    for data, label, weight, qid in batches:
        given = {"label": label, "weight": weight, "qid": qid} | named
        yield open_table(data, missing, given), given


def _from_memory(find: Callable[[], Any]) -> Batches:
    yield find(), {}


def _spool(stream: StreamTable, n_threads: int) -> None:
    """Later passes read a copy on disk."""
    with Cache(stream.budget, n_threads) as cache:
        for piece in stream.scan(marks=False):
            header, arrays = saved.as_arrays(piece)
            about = np.frombuffer(msgspec.json.encode([header, list(arrays)]), np.uint8)
            cache.add([about, *map(np.ascontiguousarray, arrays.values())])

    def pieces() -> Iterator[Table]:
        for about, *arrays in cache.stream(range(len(cache.records)), None):
            header, names = msgspec.json.decode(about.data, type=tuple[saved.Header, list[str]])
            yield saved.from_arrays(header, dict(zip(names, arrays, strict=True)))

    stream.pieces, stream.device = pieces, "cpu"


def _streams_files(data: Any, budget: Budget) -> bool:
    if not is_path(data) or saved.is_saved_table(data):
        return False
    from tallyboost.tables.readers import size_of

    return not budget.holds(size_of(data))


def open_source(
    data: Any, missing: Any, given: dict[str, Any], budget: Budget, n_threads: int, *,
    n_sampled: int = 0, copies: bool = False,
) -> tuple[Table, Callable[[], Table | None]]:  # fmt: skip
    """As `open_table`, and a way to open it again that keeps none of the user's data alive.

    A table that `copies` no longer depends on the user's.
    """
    source: Source
    reopen, opened = reopener(data, missing, given), None
    is_there: Callable[[], Any] = lambda: True  # noqa: E731
    if isinstance(data, DataIter):
        if by_row := [k for k, v in given.items() if v is not None and k[:8] != "feature_"]:
            raise XGBoostError(f"With an iterator, give {by_row[0]} to input_data in each batch.")
        is_there = weakref.ref(data)
        source = functools.partial(_from_iterator, is_there, missing)
    elif _streams_files(data, budget):
        from tallyboost.tables.readers import stream_table

        named = {k: given.pop(k) for k, v in list(given.items()) if info.names_column(k, v)}
        source = functools.partial(
            _from_files, stream_table(data, budget.batch_bytes), missing, named
        )
    else:
        opened = open_table(data, missing, given)
        if budget.limit is None:
            opened.n_threads = n_threads
            return opened.copy() if copies else opened, reopen
        alive = weakref.ref(opened)
        is_there = lambda: alive() or reopen()  # noqa: E731
        source = functools.partial(_from_memory, is_there)
    stream = StreamTable(source, budget, given, n_sampled, n_threads)
    if isinstance(data, DataIter):
        stream.span = data._span
    if copies:
        _spool(stream, n_threads)
    else:
        stream.opened = opened
        for _ in stream.scan(marks=True):
            pass
    fill_in(given, vars(stream).pop("arguments"))
    return stream, lambda: None if is_there() is None else stream
