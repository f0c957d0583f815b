"""A dataset's values and categories, handed back to the user."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.formulas.bundles import Batch, Bins, Coded
from tallyboost.model.forest import EMPTY
from tallyboost.pages.dataset import Dataset


def _entries_of_batch(batch: Batch, n_columns: int) -> tuple[Any, Any, Any, int]:
    if len(batch.starts):
        rows = np.repeat(np.arange(batch.n_rows), np.diff(batch.starts))
        return (
            rows,
            batch.indices,
            np.where(batch.values == np.float32(batch.missing), np.nan, batch.values),
            batch.n_rows,
        )
    values = batch.values.reshape(
        batch.n_rows, n_columns, order="C" if batch.column_step == 1 else "F"
    )
    rows, columns = np.nonzero(values != np.float32(batch.missing))
    return rows, columns, values[rows, columns], batch.n_rows


def _entries_of_page(page: Any, bins: Bins) -> tuple[Any, Any, Any, int]:
    """Each value is the lowest of its bin."""
    lowest, n_rows = np.roll(bins.cuts, 1), len(page.wide)
    lowest[bins.offsets[:-1]], lowest[bins.offsets[1:] - 1] = (
        bins.cuts[bins.offsets[1:] - 1],
        np.nan,
    )
    codes = np.concatenate([page.columns.T, page.wide], axis=1)
    cells = np.concatenate(
        [(codes + bins.offsets[page.features[: codes.shape[1]]]).ravel(), page.cells]
    )
    stored = np.diff(page.starts) if len(page.starts) else 0
    rows = np.concatenate(
        [np.repeat(np.arange(n_rows), count) for count in (codes.shape[1], stored)]
    )
    return rows, np.searchsorted(bins.offsets, cells, "right") - 1, lowest[cells], n_rows


def csr_parts(dataset: Dataset) -> Iterator[Any]:
    """Runs of rows, with their present values in float32 and categories as codes."""
    reading = dataset.reading()
    yield scipy.sparse.csr_matrix((0, dataset.n_columns), dtype="f4")
    origins = np.zeros(reading.schema.n_features)
    origins[list(reading.schema.origins)] = list(reading.schema.origins.values())
    for page in dataset.pages(reading, EMPTY, CpuBackend(dataset.n_threads)):
        for part in page:
            rows, columns, values, n_rows = (
                _entries_of_page(*part)
                if isinstance(part, Coded)
                else _entries_of_batch(part, dataset.n_columns)
            )
            kept = ~np.isnan(values)
            values = (values[kept] + origins[columns[kept]]).astype(np.float32)
            entries = values, (rows[kept], columns[kept])
            yield scipy.sparse.csr_matrix(entries, (n_rows, dataset.n_columns))


def as_csr(dataset: Dataset) -> Any:
    return scipy.sparse.vstack(list(csr_parts(dataset)), format="csr")


def as_cuts(dataset: Dataset, bins: Bins) -> tuple[Any, Any]:
    """XGBoost's form: a numeric feature's edges from -inf up, and a categorical one's codes."""
    origins, parts = dataset.reading().schema.origins, []
    for feature, cuts in enumerate(np.split(bins.cuts, bins.offsets[1:-1])):
        edges = np.roll(cuts, 1)[: len(cuts) - bins.is_categorical[feature].item()]
        parts.append((edges + np.float64(origins.get(feature, 0))).astype(np.float32))
    return np.cumsum([0, *map(len, parts)]).astype(np.uint64), np.concatenate(parts)
