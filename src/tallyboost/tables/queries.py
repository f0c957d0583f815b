"""Which rows belong to which query."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallyboost.errors import XGBoostError
from tallyboost.tables.arrays import as_numbers, is_on_gpu, to_numpy


class Queries(NamedTuple):
    """Queries are numbered in the order of their first rows."""

    of_row: NDArray[np.int64]
    sizes: NDArray[np.int64]
    ids: NDArray[Any] | None  # the same on every rank; None if the queries are this rank's own

    @property
    def are_runs(self) -> bool:
        return bool((self.of_row[1:] >= self.of_row[:-1]).all())

    def select(self, rows: NDArray[np.int64]) -> tuple["Queries", NDArray[np.int64]]:
        """The queries of these rows, and the numbers that they had."""
        of_row, sizes, kept = number_ids(self.of_row[rows])
        return Queries(of_row, sizes, None if self.ids is None else self.ids[kept]), kept


def number_ids(ids: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[Any]]:
    """Each row's query, and each query's size and id. Only the heads of runs need sorting."""
    heads = np.flatnonzero(np.append(len(ids) > 0, ids[1:] != ids[:-1]))
    distinct, firsts, of_run = np.unique(ids[heads], return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    of_row = np.repeat(np.argsort(order)[of_run], np.diff(heads, append=len(ids)))
    return of_row, np.bincount(of_row), distinct[order]


def from_sizes(group: Any, n_rows: int) -> Queries:
    sizes = to_numpy(as_numbers(group, "group"))
    if sizes.ndim != 1 or not ((sizes >= 0) & (sizes == np.floor(sizes))).all():
        raise XGBoostError("group must list the number of rows in each query.")
    if (total := sizes.sum(dtype=np.float64)) != n_rows:
        raise XGBoostError(f"group must hold sizes that sum to {n_rows}, not to {total:.0f}.")
    sizes = sizes.astype(np.int64)
    return Queries(np.repeat(np.arange(len(sizes)), sizes), sizes, None)


def _plain(ids: NDArray[Any]) -> NDArray[Any]:
    """Objects as numbers if all of them are, and otherwise as text."""
    items = ids.tolist()
    for row, item in enumerate(items):
        if type(item) is not str and (item is None or str(item) in ("nan", "<NA>", "NaT")):
            raise XGBoostError(f"qid must not be missing, but row {row} has {item}.")
    numbers = np.array(items)
    is_exact = numbers.dtype.kind in "biuf" and numbers.tolist() == items
    return numbers if is_exact else ids.astype(str)


def from_ids(qid: Any, n_rows: int) -> Queries:
    ids = to_numpy(as_numbers(qid, "qid")) if is_on_gpu(qid) else np.asarray(qid)
    if isinstance(qid, list | tuple) and ids.dtype.kind == "f":  # or large integers, rounded
        ids = np.array(qid, object)
    ids = ids[:, 0] if ids.shape == (n_rows, 1) else ids
    if ids.shape != (n_rows,):
        raise XGBoostError(f"qid has shape {ids.shape}, but must have shape ({n_rows},).")
    ids = _plain(ids.astype(object)) if ids.dtype.kind in "OT" else ids
    if (missing := ids != ids).any():
        row = missing.argmax()
        raise XGBoostError(f"qid must not be missing, but row {row} has {ids[row]}.")
    return Queries(*number_ids(ids))
