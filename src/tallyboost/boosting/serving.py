"""Predictions for a few rows, asked for again and again.

Checking a table and binding kernels take far longer than a few rows do. So for each kind of request
the kernels are recorded once, over buffers of their own, and later requests only copy and replay.
"""

import sys
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from tallyboost.backends.cpu.backend import CpuBackend, SoloBackend
from tallyboost.boosting import prediction, selection
from tallyboost.model.ensemble import Ensemble
from tallyboost.params import Params
from tallyboost.tables.features import dense_batch
from tallyboost.tables.info import Floats
from tallyboost.tables.recoding import Outline, make_plan

MOST_CELLS, MOST_KINDS = 1 << 17, 32
ONE_THREAD = 30_000  # rows times trees; waking the other threads takes as long


def plain_values(data: Any, names: list[str] | None) -> Any:
    """A small array of numbers, or those of a pandas frame with these columns. Else None."""
    if type(data) is not np.ndarray:
        if type(data) is not getattr(sys.modules.get("pandas"), "DataFrame", None):
            return None
        columns = data.columns
        if not 0 < len(data.index) * len(columns) <= MOST_CELLS or not columns.is_unique:
            return None
        if names and (found := columns.tolist()) != names and list(map(str, found)) != names:
            return None
        if not all(
            isinstance(kind, np.dtype) and kind.kind in "fiub" for kind in set(data.dtypes.values)
        ):
            return None
        with np.errstate(over="ignore"):
            return data.to_numpy(np.float32)
    return (
        data
        if data.ndim == 2 and 0 < data.size <= MOST_CELLS and data.dtype.kind in "fiub"
        else None
    )


class Request(NamedTuple):
    n_rows: int
    iteration_range: tuple[int, int]
    missing: float
    as_margin: bool


class Desk:
    """Recordings that share working memory, so they serve one thread at a time."""

    def __init__(self, n_threads: int) -> None:
        self.backends = SoloBackend(), CpuBackend(n_threads)
        self.recordings: dict[Hashable, tuple[Floats, Callable[[], None], Floats]] = {}


class Server:
    """For a model and parameters that no longer change."""

    def __init__(self, model: Ensemble, params: Params) -> None:
        self._model, self._params, schema = model, params, model.schema
        self._idle: list[Desk] = []
        _, _, switched, unclear = make_plan(Outline(model.n_features, None), None, schema)
        is_plain = not (schema.categories or schema.origins or switched or unclear)
        self._n_columns = model.n_features if is_plain else -1

    def _record(self, desk: Desk, request: Request) -> tuple[Floats, Callable[[], None], Floats]:
        model, results = self._model, []
        forest = selection.in_range(model, request.iteration_range, self._params)
        backend = desk.backends[request.n_rows * len(forest.sizes) > ONE_THREAD]
        rows = np.empty((request.n_rows, model.n_features), np.float32)
        where = [[dense_batch(rows, request.missing, 0, backend)]], [range(len(rows))]
        replay = backend.record(
            lambda: results.extend(
                prediction.predict(model, forest, *where, None, request.as_margin, backend)
            )
        )
        if len(desk.recordings) >= MOST_KINDS:
            del desk.recordings[next(iter(desk.recordings))]
        return desk.recordings.setdefault(request, (rows, replay, results[0]))

    def predict(self, data: Any, names: list[str] | None, *options: Any) -> Floats | None:
        """[row, output], or None for a table that needs more than a cast to float32.

        `options` are the rest of a `Request`.
        """
        values = plain_values(data, names) if self._n_columns > 0 else None
        if values is None or values.shape[1] != self._n_columns:
            return None
        try:
            desk = self._idle.pop()
        except IndexError:
            desk = Desk(self._params.nthread)
        request: tuple[Any, ...] = len(values), *options
        rows, replay, result = desk.recordings.get(request) or self._record(desk, Request(*request))
        if values.dtype.itemsize > 4:
            with np.errstate(over="ignore"):  # beyond float32 is an extreme value
                rows[...] = values
        else:
            rows[...] = values
        replay()
        result = result.copy()
        self._idle.append(desk)
        return result
