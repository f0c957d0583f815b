"""What a model keeps from one prediction to the next: working memory, and recordings.

Checking a table and binding kernels take far longer than a few rows do, and on a GPU longer than a
million. So for plain arrays the kernels are recorded once for each kind of request, and later ones
only point them at their own values.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tallyboost import config
from tallyboost.backends.base import Backend
from tallyboost.backends.cpu.backend import SoloBackend
from tallyboost.backends.devices import full_name, open_backend
from tallyboost.boosting import prediction, selection
from tallyboost.formulas.primitives import Array
from tallyboost.model.ensemble import Ensemble
from tallyboost.params import Params
from tallyboost.tables.arrays import device_of
from tallyboost.tables.features import flat_batch
from tallyboost.tables.small import Shortcut

MOST_MARGINS, MOST_KINDS = 1 << 21, 64  # of all the recordings on a desk
KEPT_BYTES = 128 << 20  # of the working memory of other requests
FEW_ROWS = 16  # for which no thread is started or woken
GPU_WORTHY = 1 << 22  # rows times trees; the CPU finishes fewer before they reach a GPU


class Request(NamedTuple):
    n_rows: int
    by_row: bool
    iteration_range: tuple[int, int]
    missing: float
    as_margin: bool


class Recording(NamedTuple):
    replay: Callable[[Array], None]
    result: Array
    backend: Backend


class Desk:
    """Serves one thread at a time, since its recordings share working memory."""

    def __init__(self, device: str, n_threads: int) -> None:
        self.team = open_backend(device, n_threads)
        self.solo = SoloBackend() if device == "cpu" else self.team
        self.general = open_backend(device, n_threads)  # may not touch what a recording staged
        self.recordings: dict[Request, Recording] = {}

    def keep(self, request: Request, recording: Recording, most_rows: int) -> None:
        kept = self.recordings
        kept[request] = recording
        while len(kept) > MOST_KINDS or sum(own.n_rows for own in kept) > most_rows:
            del kept[next(iter(kept))]


class Server:
    """For one state of a model and its parameters."""

    def __init__(self, model: Ensemble, params: Params) -> None:
        self._model, self._params = model, params
        self._idle: dict[tuple[str, int], list[Desk]] = {}
        self._shortcut = Shortcut(model.schema)
        self._most_rows = self._most_on_host = MOST_MARGINS // len(model.base_score)
        if params.wanted_device != "cpu":
            self._most_on_host = min(self._most_rows, GPU_WORTHY // (len(model.forest.sizes) + 1))

    def _take(self, device: str) -> tuple[Desk, list[Desk]]:
        """A desk that no other thread has, and where to put it back."""
        idle = self._idle.setdefault((device, config.current.get().nthread), [])
        try:
            return idle.pop(), idle
        except IndexError:
            return Desk(device, self._params.nthread), idle

    @contextlib.contextmanager
    def lend(self, device: str) -> Iterator[Backend]:
        """For a request that is not recorded."""
        desk, idle = self._take(full_name(device))
        yield desk.general
        if desk.general.scratch_bytes <= KEPT_BYTES:
            idle.append(desk)

    def _record(self, desk: Desk, request: Request) -> Recording:
        model, results = self._model, []
        forest = selection.in_range(model, request.iteration_range, self._params)
        backend = desk.team if request.n_rows > FEW_ROWS else desk.solo
        shape = request.n_rows, model.n_features

        def steps(values: Array) -> None:
            batch = flat_batch(values, shape, request.by_row, request.missing, backend)
            rows = [[batch]], [range(request.n_rows)]
            results.extend(
                prediction.predict(model, forest, *rows, None, request.as_margin, backend)
            )

        recording = Recording(backend.record_reading(steps), results[0], backend)
        desk.keep(request, recording, self._most_rows)
        return recording

    def predict(self, data: Any, names: list[str] | None, *options: Any) -> Array | None:
        """[row, output] where the table is, or None for one that needs the general path.

        `options` are the rest of a `Request`.
        """
        if (values := self._shortcut.block(data, names, options[1])) is None:
            return None
        device = device_of(values)
        if len(values) > (self._most_on_host if device == "cpu" else self._most_rows):
            return None
        desk, idle = self._take(device)
        request: Any = len(values), values.flags.c_contiguous, *options
        replay, kept, backend = desk.recordings.get(request) or self._record(
            desk, Request(*request)
        )
        replay(values)
        result = backend.hand_over(kept)
        idle.append(desk)
        return result
