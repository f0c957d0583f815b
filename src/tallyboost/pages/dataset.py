"""What a matrix holds: raw values or pages, with the labels and weights."""

import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from tallyboost import collective
from tallyboost.backends.base import Backend
from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.backends.devices import open_backend
from tallyboost.errors import XGBoostError
from tallyboost.formulas.bundles import Batch, Bins, Coded
from tallyboost.model.forest import Forest
from tallyboost.model.schema import Schema
from tallyboost.pages.binned import BinnedTable, page_ranges
from tallyboost.pages.fingerprint import fingerprint
from tallyboost.pages.quantiles import sample_rows, stride_for
from tallyboost.pages.sketch import Share, find_bins
from tallyboost.tables.base import Table
from tallyboost.tables.features import Features, features_of, outline_of
from tallyboost.tables.info import Floats, Info
from tallyboost.tables.recoding import Plan, Reading, make_plan, match_names
from tallyboost.tables.survey import survey

SURVEY_ROWS = 4096
Pages = Iterable[Iterable[Batch | Coded]]


class Dataset:
    """Raw values, which can be read by any model and binned any number of ways.

    The last result of each step is kept, but pages only weakly if they are on another device.
    """

    max_bin = 256  # as last asked for

    def __init__(self, table: Table, n_threads: int) -> None:
        self.n_rows, self.n_columns, self.device = table.n_rows, table.n_columns, table.device
        self.info, self.n_threads = (
            Info(feature_names=table.names, feature_types=table.types),
            n_threads,
        )
        self.communicator = collective.current()
        self.is_wanted: Callable[[], Any] = lambda: True  # false once its matrix is dropped
        self.table: Table | None = table
        self._outline, self._lock = outline_of(table), threading.RLock()
        self._last: dict[str, tuple[Any, Any]] = {}
        self._binned: Callable[[], BinnedTable | None] = lambda: None

    def _remember(self, step: str, key: Any, make: Callable[[], Any]) -> Any:
        with self._lock:
            if step not in self._last or self._last[step][0] != key:
                self._last[step] = key, make()
            return self._last[step][1]

    def locate(self) -> tuple[int, int]:
        """The global index of this rank's first row, and the rows of all ranks."""
        shape = self.n_columns, self._outline.has_absent is None, self.info.feature_names
        rows, shapes = zip(*self.communicator.allgather((self.n_rows, shape)), strict=True)
        if any(other != shape for other in shapes):
            raise XGBoostError("The ranks' tables differ in their columns, or in being sparse.")
        return sum(rows[: self.communicator.rank]), sum(rows)

    def reading(self) -> Reading:
        """How a new model trained on this dataset reads tables."""

        def infer() -> Schema:
            assert self.table is not None
            first_row, total_rows = self.locate()
            stride = stride_for(total_rows, SURVEY_ROWS)
            sample = sample_rows(first_row, self.n_rows, stride, CpuBackend(1))
            return survey(self.table, self.info.feature_types, sample, self.communicator.allgather)

        return Reading(
            self._remember("schema", self.info.feature_types, infer), self.info.feature_names
        )

    def plan(self, reading: Reading) -> Plan:
        order = match_names(self.info.feature_names, reading.names)
        return make_plan(self._outline, order, reading.schema)

    def _features(self, reading: Reading) -> Features:
        plan = self.plan(reading)
        return self._remember("features", plan, lambda: features_of(self.table, plan, reading))

    def _sketch(self, table: Features, max_bin: int, weight: Floats | None) -> Bins:
        share = Share(table, weight, *self.locate(), self.communicator)
        return find_bins(share, max_bin, self.n_threads)

    def sketch(self, reading: Reading, max_bin: int, weight: Floats) -> Bins:
        """Cuts for other weights than the rows' own."""
        return self._sketch(self._features(reading), max_bin, weight)

    def bins(self, reading: Reading, max_bin: int) -> Bins:
        """The cuts that training on this dataset uses."""
        weight, self.max_bin = self.info.weight, max_bin

        def sketch() -> tuple[Bins, Any]:  # keeps the weights, so that their id stays theirs
            return self._sketch(self._features(reading), max_bin, weight), weight

        return self._remember("bins", (self.plan(reading), max_bin, id(weight)), sketch)[0]

    def binned(self, reading: Reading, bins: Bins, backend: Backend) -> BinnedTable | None:
        """Pages for these cuts, if the values to make them from are still to be had."""
        with self._lock:
            binned = self._binned()
            if binned is None or not binned.fits(self.plan(reading), bins):
                binned, self._binned = None, lambda: None  # frees the old pages first
                new = binned = BinnedTable.build(self._features(reading), bins, backend)
                self._binned = (lambda: new) if backend.device == self.device else weakref.ref(new)
            return binned

    def pages(self, reading: Reading, forest: Forest, backend: Backend) -> Pages:
        """For each page, values that `forest` routes as it would the original ones."""
        return batches_by_page(self._features(reading), backend)


def batches_by_page(table: Features, backend: Backend) -> Pages:
    return (table.batches(backend, rows.start, rows.stop) for rows in page_ranges(table.n_rows))


class QuantileDataset(Dataset):
    """Binned once, after which it lets go of the raw values.

    Binning may wait for the first use, which says on which device to do it, and a model with other
    cuts needs the raw values again. Both read the user's own table, which `reopen` returns while it
    lives; a fingerprint makes sure that it has not changed.
    """

    def __init__(
        self, table: Table, n_threads: int, max_bin: int, reopen: Callable[[], Table | None]
    ) -> None:
        super().__init__(table, n_threads)
        self.max_bin, self._reopen = max_bin, reopen

    def quantize(self, ref: Dataset | None, backend: Backend | None) -> None:
        """Fixes the cuts, and bins now if there is a backend."""
        self._reading = super().reading() if ref is None else ref.reading()
        sketch = super().bins if ref is None else ref.bins
        self._bins, self._plan = sketch(self._reading, self.max_bin), self.plan(self._reading)
        self._fingerprint = self._print(self._features(self._reading))
        if backend is not None:
            self._bin(backend)

    def _print(self, table: Features) -> list[int]:
        return fingerprint(table, open_backend(table.device, self.n_threads))

    def _bin(self, backend: Backend) -> None:
        self._pages = BinnedTable.build(self._last["features"][1], self._bins, backend)
        self.table, self.device, self._last = None, backend.device, {}

    def own_pages(self, backend: Backend) -> BinnedTable:
        with self._lock:
            if self.table is not None:
                if self._print(self._last["features"][1]) != self._fingerprint:
                    raise XGBoostError(
                        "The table given to QuantileDMatrix changed before its first use. "
                        "Give QuantileDMatrix a `device`, and it bins the table at once."
                    )
                self._bin(backend)
        return self._pages

    def reading(self) -> Reading:
        return Reading(self._reading.schema, self._reading.names or self.info.feature_names)

    def _recover(self, reading: Reading) -> Features:
        table = self._reopen()
        is_there = table is not None and (table.n_rows, table.n_columns) == (
            self.n_rows,
            self.n_columns,
        )
        if (
            is_there
            and self._print(features_of(table, self._plan, self._reading)) == self._fingerprint
        ):
            return features_of(table, self.plan(reading), reading)
        raise XGBoostError(
            "This QuantileDMatrix has other cuts or categories than the model, and its table is "
            "gone or changed, so results would be inexact. Build it with ref=<the training "
            "matrix>, once that has its weights and with the same max_bin, or use a DMatrix."
        )

    def bins(self, reading: Reading, max_bin: int) -> Bins:
        if max_bin != self.max_bin:
            raise XGBoostError(
                f"max_bin is {max_bin}, but the QuantileDMatrix was built with {self.max_bin}."
            )
        if self.plan(reading) == self._plan:
            return self._bins
        return self._sketch(self._recover(reading), max_bin, self.info.weight)

    def sketch(self, reading: Reading, max_bin: int, weight: Floats) -> Bins:
        raise XGBoostError(
            "tree_method='approx' makes new cuts each round, so it needs a DMatrix and not a "
            "QuantileDMatrix."
        )

    def binned(self, reading: Reading, bins: Bins, backend: Backend) -> BinnedTable | None:
        own = self.own_pages(backend)
        if own.fits(self.plan(reading), bins):
            return own
        try:
            return BinnedTable.build(self._recover(reading), bins, backend)
        except XGBoostError:
            return None  # its own cuts may yet answer for the trees

    def pages(self, reading: Reading, forest: Forest, backend: Backend) -> Pages:
        own = self.own_pages(backend)
        if own.plan != self.plan(reading) or not own.can_answer(forest):
            return batches_by_page(self._recover(reading), backend)
        bins = Bins(*map(backend.adopt, own.bins))
        return ([Coded(page, bins)] for page in own.pages_on(backend))
