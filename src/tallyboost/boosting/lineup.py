"""A rank's rows laid out query by query, with the rows of other ranks that make its queries whole.

Every rank that has a row of a query computes all of it, so only scores travel between ranks.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallyboost.boosting.ledger import Ledger
from tallyboost.boosting.runner import Runner
from tallyboost.errors import XGBoostError
from tallyboost.formulas import sorting
from tallyboost.formulas.primitives import Array
from tallyboost.tables.info import Floats
from tallyboost.tables.queries import Queries, number_ids

Ints = NDArray[np.int64]
Within = Callable[[Floats], NDArray[Any]]


def has_queries(ledger: Ledger) -> bool:
    return any(ledger.dataset.communicator.allgather(ledger.info.queries is not None))


def numbered(counts: Ints) -> tuple[Ints, Ints]:
    """For each of `counts[i]` things of each owner i, the owner and its number among them."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (counts.cumsum() - counts)[owners]


def _kind(queries: Queries | None) -> str:
    if queries is None or queries.ids is None:
        return "none" if queries is None else "sizes"
    return "numbers" if queries.ids.dtype.kind in "biuf" else queries.ids.dtype.kind


def _global_queries(ledger: Ledger) -> tuple[Ints, Ints, Ints]:
    """Each row's query as all ranks number them, and each query's first and last rank."""
    communicator = ledger.dataset.communicator
    queries = ledger.info.queries
    n_rows = ledger.dataset.n_rows
    own = None if queries is None or n_rows == 0 else (len(queries.sizes), queries.ids)
    shares = communicator.allgather(own)
    if len({kind for kind in communicator.allgather(_kind(queries) if n_rows else "") if kind}) > 1:
        raise XGBoostError(
            "Every rank must give its queries alike: by group, or by one type of qid."
        )
    counts = [own[0] if own else 0 for own in shares]
    ids = [own[1] for own in shares if own and own[1] is not None]
    numbers = np.arange(sum(counts))
    if len(ids) > 1:
        is_mixed = len({own.dtype.kind for own in ids}) > 1  # a common type might round them
        numbers, _, _ = number_ids(np.concatenate(ids, dtype=object if is_mixed else None))
    ranks = np.repeat(np.arange(len(shares)), counts)
    first, last = np.full(len(numbers), len(shares)), np.zeros(len(numbers), np.int64)
    np.minimum.at(first, numbers, ranks)
    np.maximum.at(last, numbers, ranks)
    if queries is None:
        return np.empty(0, np.int64), first, last
    return numbers[sum(counts[: communicator.rank]) :][queries.of_row], first, last


class Lineup:
    """Without `by_query`, or without queries, every rank holds the whole table as one query.

    A query's rows keep their global order, or follow `within(label)` and then that. For a whole
    table, `within` must not tie.
    """

    def __init__(self, ledger: Ledger, by_query: bool, within: Within | None = None) -> None:
        self.backend = ledger.backend
        communicator = self.communicator = ledger.dataset.communicator
        n_rows, rank = ledger.dataset.n_rows, communicator.rank
        label, weight = ledger.require_label("Ordering rows").values, ledger.info.weight
        weight = np.ones(n_rows, np.float32) if weight is None else weight
        by_query = by_query and has_queries(ledger)
        if by_query:
            query, first, last = _global_queries(ledger)
        else:
            query = np.zeros(n_rows, np.int64)
            first, last = np.array([0]), np.array([communicator.world_size - 1])

        rows = ledger.pages[0].first_row + np.arange(n_rows)
        columns: list[Any] = [query, rows, weight, *label]
        self._shares_rows, n_before = bool((first < last).any()), 0
        if self._shares_rows:
            sent = np.flatnonzero((first < last)[query])
            parts = communicator.allgather([column[sent] for column in columns])
            wanted = [np.isin(part[0], query) | (not by_query) for part in parts]
            wanted[rank][:] = False
            guests = [[c[own] for c in part] for part, own in zip(parts, wanted, strict=True)]
            n_before = sum(len(part[0]) for part in guests[:rank])
            guests[rank] = columns
            filled = [part for part in guests if len(part[0])] or [columns]
            columns = [np.concatenate(column) for column in zip(*filled, strict=True)]
        self.n_places = len(columns[0])
        if self.n_places >= 2**31:
            raise XGBoostError("A rank can order fewer than 2^31 rows; spread the queries wider.")

        order = None
        if within is not None:
            keys = within(columns[3])
            order = np.lexsort((keys, columns[0])) if by_query else np.argsort(keys)
        elif (columns[0][1:] < columns[0][:-1]).any():
            order = np.argsort(columns[0], kind="stable")
        self._places: list[Array] = []
        if order is not None or self._shares_rows or len(ledger.pages) > 1:
            places = np.arange(self.n_places, dtype=np.int32)
            if order is not None:
                places[order], columns = places.copy(), [column[order] for column in columns]
            own = places[n_before : n_before + n_rows]
            self._places = [self.backend.adopt(own[r.start : r.stop]) for r in ledger.ranges]
            if self._shares_rows:
                self._sent, self._wanted = own[sent], np.concatenate(wanted)
                self._guests = np.delete(places, slice(n_before, n_before + n_rows))

        query, rows, self.weight = columns[:3]
        self.label: Floats = np.array(columns[3:])
        self.starts = np.flatnonzero(np.append(self.n_places > 0, query[1:] != query[:-1]))
        self.sizes = np.diff(self.starts, append=self.n_places)
        self.first_rows = self.reduce(np.minimum, rows)
        self.is_counted = first[query[self.starts]] == rank  # true on one rank for each query

    def reduce(self, operation: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
        """One result for each query."""
        return operation.reduceat(values, self.starts)

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """Each query's value at each of its places."""
        return np.repeat(values, self.sizes)

    def ranks(self) -> Ints:
        return np.arange(self.n_places) - self.spread(self.starts)

    def total(self, values: NDArray[Any]) -> float:
        """The exact sum over the queries of all ranks."""
        shares = self.communicator.allgather(values[self.is_counted])
        return math.fsum(np.concatenate(shares).tolist())

    def query_weights(self) -> NDArray[np.float64]:
        weights = self.weight[self.starts]
        if (self.weight != self.spread(weights)).any():
            raise XGBoostError(
                "Ranking needs one weight for each query, but the rows of a query differ in "
                "weight. Without group or qid, the table is one query."
            )
        return weights.astype(np.float64)

    def gather(self, pages: list[Array]) -> Array:
        """From each page's [target, row] to flat [target, place], valid for the next steps."""
        if not self._places:
            return pages[0].reshape(-1)
        lined_up = self.backend.scratch("lined up", (len(pages[0]), self.n_places), np.float32)
        for values, places in zip(pages, self._places, strict=True):
            self.backend.each(sorting.to_place, *values.shape, values, places, lined_up)
        if self._shares_rows:
            self.backend.on_host(functools.partial(self._trade, lined_up))
        return lined_up.reshape(-1)

    def _trade(self, lined_up: Array) -> None:
        host = self.backend.to_host(lined_up)
        sent = np.hstack(self.communicator.allgather(host[:, self._sent]))
        host[:, self._guests] = sent[:, self._wanted]
        self.backend.write(lined_up, host)

    def deliver(self, pairs: list[Array], formula: Callable[..., None], *arguments: Any) -> None:
        """Fills each page's pairs by a formula that writes them by place, to its last argument."""
        each, shape = self.backend.each, (1, 2 * self.n_places)
        lined_up = (
            self.backend.scratch("lined pairs", shape, np.float32) if self._places else pairs[0]
        )
        each(formula, 1, self.n_places, *arguments, lined_up)
        for own, places in zip(pairs, self._places, strict=False):
            each(sorting.pair_from_place, 1, len(places), own, places, lined_up)

    def repeated(self, steps: Callable[[], None]) -> Callable[[], None]:
        return functools.partial(Runner(self.backend, self.communicator).repeat, None, steps)


def line_up(ledger: Ledger, by_query: bool, within: Within | None = None) -> Lineup:
    return ledger.keep((Lineup, by_query, within), lambda: Lineup(ledger, by_query, within))
