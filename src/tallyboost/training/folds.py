"""Dividing a matrix into rows to train on and rows to test on.

Rows are numbered over all ranks, so a division does not depend on how the ranks share them.
"""

import numbers
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallyboost import extras
from tallyboost.errors import XGBoostError
from tallyboost.matrix import DMatrix
from tallyboost.pages.dataset import Dataset
from tallyboost.pages.subset import subset
from tallyboost.tables.info import check_rows
from tallyboost.tables.queries import number_ids

Indexes = NDArray[np.int64]


def _all_labels(dataset: Dataset) -> NDArray[np.float32]:
    label = dataset.info.label
    if label is None:
        raise XGBoostError("Dividing rows by their class needs a matrix with a label.")
    values = np.concatenate(dataset.communicator.allgather(label.values), axis=1)
    return values[0] if len(values) == 1 else values.T


def _all_queries(dataset: Dataset) -> Indexes | None:
    """The number of each row's query."""
    shares = [own for own in dataset.communicator.allgather(dataset.info.queries) if own]
    if len(shares) <= 1:
        return shares[0].of_row if shares else None
    if all(own.ids is not None for own in shares):
        ids = [np.asarray(own.ids)[own.of_row] for own in shares if len(own.of_row)]
    else:
        firsts = np.cumsum([0, *(len(own.sizes) for own in shares)])
        ids = [own.of_row + first for own, first in zip(shares, firsts, strict=False)]
    return number_ids(np.concatenate(ids))[0]


def _matrices(dataset: Dataset, sets: Iterable[Indexes]) -> tuple[DMatrix, DMatrix]:
    (first, total), pair = dataset.locate(), []
    for rows in sets:
        if len(rows) == 0:
            raise XGBoostError("Every fold needs rows to train on and rows to test on.")
        if dataset.n_rows < total:
            rows = rows[(rows >= first) & (rows < first + dataset.n_rows)] - first
        pair.append(DMatrix.__new__(DMatrix))
        pair[-1]._hold(subset(dataset, rows), {})
    return pair[0], pair[1]


def _count_units(queries: Indexes | None, n_rows: int) -> int:
    """Queries are drawn whole."""
    return n_rows if queries is None else int(queries.max(initial=-1)) + 1


def _sides(is_test: NDArray[np.bool_]) -> list[Indexes]:
    return [np.flatnonzero(~is_test), np.flatnonzero(is_test)]


def _plain_folds(
    queries: Indexes | None, n_rows: int, nfold: int, shuffle: bool, seed: int
) -> Iterator[list[Indexes]]:
    count, unit = _count_units(queries, n_rows), "rows" if queries is None else "queries"
    if not 2 <= nfold <= count:
        raise XGBoostError(f"nfold must be from 2 to the {count} {unit}, not {nfold}.")
    order = np.random.RandomState(seed).permutation(count) if shuffle else np.arange(count)
    for members in np.array_split(order, nfold):
        is_test = np.zeros(count, bool)
        is_test[members] = True
        yield _sides(is_test if queries is None else is_test[queries])


def _stratifier(nfold: int, shuffle: bool, seed: int) -> Any:
    splitters = extras.require("sklearn.model_selection", "stratified=True", "scikit-learn")
    return splitters.StratifiedKFold(nfold, shuffle=shuffle, random_state=seed if shuffle else None)


def make_folds(
    matrix: DMatrix, nfold: int, stratified: bool, folds: Any, shuffle: bool, seed: int
) -> list[tuple[DMatrix, DMatrix]]:
    """For a given seed, each fold has the rows that it has in XGBoost."""
    dataset = matrix._dataset
    (_, n_rows), queries = dataset.locate(), _all_queries(dataset)
    if folds is None and not stratified:
        splits = _plain_folds(queries, n_rows, nfold, shuffle, seed)
        return [_matrices(dataset, sides) for sides in splits]
    if folds is None:
        if queries is not None:
            raise XGBoostError("stratified=True would cut the queries apart; leave it out.")
        folds = _stratifier(nfold, shuffle, seed)
    if hasattr(folds, "split"):
        labels = _all_labels(dataset)
        folds = folds.split(labels, labels, **({} if queries is None else {"groups": queries}))
    try:
        sets = [[check_rows(rows, n_rows) for rows in (train, test)] for train, test in folds]
    except (TypeError, XGBoostError):
        sets = []
    if not sets:
        raise XGBoostError(
            "folds must be a splitter, or pairs of training and test rows, numbered from 0 to "
            f"{n_rows - 1}."
        )
    return [_matrices(dataset, sides) for sides in sets]


def _draw(strata: NDArray[Any], fraction: float, seed: int) -> NDArray[np.bool_]:
    """Marks that share of each stratum, but never all of one, and in all at least one item."""
    order = np.random.default_rng(seed % 2**64).permutation(len(strata))
    order, sizes = order[np.argsort(strata[order], kind="stable")], np.bincount(strata)
    quotas = np.minimum(np.rint(sizes * fraction).astype(np.int64), sizes - 1)
    if quotas.max() <= 0:
        quotas[sizes.argmax()] = min(sizes.max() - 1, 1)
    drawn = np.zeros(len(strata), bool)
    drawn[order] = np.arange(len(strata)) < np.repeat(sizes.cumsum() - sizes + quotas, sizes)
    return drawn


def hold_out(
    matrix: DMatrix, fraction: float, seed: int, stratified: bool
) -> tuple[DMatrix, DMatrix]:
    """Draws whole queries if there are any. Labels to stratify by are the codes of classes."""
    if not isinstance(fraction, numbers.Real) or not 0 < fraction < 1:
        raise XGBoostError(f"validation_fraction must be above 0 and below 1, not {fraction!r}.")
    dataset = matrix._dataset
    (_, n_rows), queries = dataset.locate(), _all_queries(dataset)
    strata: NDArray[Any] = np.zeros(_count_units(queries, n_rows), "u1")
    if stratified and (labels := _all_labels(dataset)).ndim == 1:
        strata = labels.astype(np.min_scalar_type(int(labels.max(initial=0))))
    if len(strata) == 0 or not (drawn := _draw(strata, fraction, seed)).any():
        raise XGBoostError(
            "validation_fraction finds nothing to hold out: it needs two queries, two rows of one "
            "class, or else two rows."
        )
    return _matrices(dataset, _sides(drawn if queries is None else drawn[queries]))
