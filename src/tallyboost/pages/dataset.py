"""What a matrix holds: raw values or pages, with the labels and weights."""

import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from tallyboost import collective
from tallyboost.backends.base import Backend
from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.errors import XGBoostError
from tallyboost.formulas.bundles import Batch, Bins, Coded
from tallyboost.model.forest import Forest
from tallyboost.model.schema import Schema
from tallyboost.pages.binned import PAGE_ROWS, BinnedTable, page_ranges
from tallyboost.pages.feed import Feed, open_feed
from tallyboost.pages.sketch import Share, find_bins
from tallyboost.storage.budget import ROW_BYTES, Budget
from tallyboost.tables.base import Table, cut_rows
from tallyboost.tables.features import Features, features_of, outline_of
from tallyboost.tables.info import Floats, Info
from tallyboost.tables.recoding import Plan, Reading, make_plan, match_names
from tallyboost.tables.sample import SURVEY_ROWS, sample_rows, stride_for
from tallyboost.tables.stream import StreamTable
from tallyboost.tables.survey import survey

Pages = Iterable[Iterable[Batch | Coded]]
"""A pass over a dataset's `ranges`."""


class Dataset:
    """Raw values, which can be read by any model and binned any number of ways.

    The last result of each step is kept, but pages only weakly if they are on another device.
    """

    max_bin = 256  # as last asked for

    def __init__(self, table: Table, n_threads: int, budget: Budget | None = None) -> None:
        self.n_rows, self.n_columns, self.device = table.n_rows, table.n_columns, table.device
        self.info = Info(feature_names=table.names, feature_types=table.types)
        self.n_threads, self.budget = n_threads, budget or Budget()
        self.communicator = collective.current()
        self.is_wanted: Callable[[], Any] = lambda: True  # false once its matrix is dropped
        self.table: Table | None = table
        self.is_streamed, self.ranges = isinstance(table, StreamTable), page_ranges(table.n_rows)
        self._outline, self._knots, self.lock = outline_of(table), table.knots, threading.RLock()
        self._last: dict[str, tuple[Any, Any]] = {}
        self._binned: Callable[[], BinnedTable | None] = lambda: None

    def _remember(self, step: str, key: Any, make: Callable[[], Any]) -> Any:
        with self.lock:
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

    # Pages

    @property
    def n_stored(self) -> int:
        return int(self._knots[1, -1])

    def _count_bytes(self) -> int:
        """A guess at the size of the pages."""
        if self._outline.has_absent is not None:
            return 12 * self.n_stored
        return 4 * self.n_stored if self.max_bin > 256 else 2 * self.n_stored + 16 * self.n_rows

    def _spare(self, backend: Backend, n_targets: int) -> int:
        """What a device's free memory will gain or lose, these pages aside."""
        binned = self._binned()
        own = binned.shelf.n_bytes if binned and binned.shelf.place == backend.device else 0
        return own - self.n_rows * ROW_BYTES * n_targets

    def make_room(self, backend: Backend, n_targets: int) -> bool:
        """If the pages cannot all stay with the backend, makes `ranges` small enough for a few to.

        Returns whether they can.
        """
        with self.lock:
            n_bytes, spare = self._count_bytes(), self._spare(backend, n_targets)
            if self.budget.keeps(n_bytes, backend, spare):
                return True
            page_bytes = self.budget.page_bytes(backend, spare)
            if n_bytes > 2 * page_bytes * len(self.ranges):
                most = self.n_stored * page_bytes // n_bytes
                runs = cut_rows(self._knots, most)
                self.ranges = [
                    r[a : a + PAGE_ROWS] for r in runs for a in range(0, len(r), PAGE_ROWS)
                ]
            return False

    def _build(self, table: Features, bins: Bins, backend: Backend) -> BinnedTable:
        return BinnedTable.build(table, bins, self.ranges, backend, self.budget)

    # Values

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
        share = Share(table, weight, *self.locate(), self.communicator, self.budget)
        bins = find_bins(share, max_bin, self.n_threads)
        if isinstance(self.table, StreamTable):
            self.table.drop_sample()
        return bins

    def sketch(self, reading: Reading, max_bin: int, weight: Floats) -> Bins:
        """Cuts for other weights than the rows' own."""
        return self._sketch(self._features(reading), max_bin, weight)

    def bins(self, reading: Reading, max_bin: int) -> Bins:
        """The cuts that training on this dataset uses."""
        weight, self.max_bin = self.info.weight, max_bin

        def sketch() -> tuple[Bins, Any]:  # keeps the weights, so that their id stays theirs
            return self._sketch(self._features(reading), max_bin, weight), weight

        return self._remember("bins", (self.plan(reading), max_bin, id(weight)), sketch)[0]

    def _held(self, reading: Reading, bins: Bins) -> BinnedTable | None:
        """The last pages, if they still serve."""
        own = self._binned()
        serves = own and own.fits(self.plan(reading), bins) and own.ranges is self.ranges
        return own if serves else None

    def binned(self, reading: Reading, bins: Bins, backend: Backend) -> BinnedTable | None:
        """Pages for these cuts, if the values to make them from are still to be had."""
        with self.lock:
            if held := self._held(reading, bins):
                return held
            self._binned = lambda: None  # frees the old pages first
            new = self._build(self._features(reading), bins, backend)
            is_away = new.shelf.place == backend.device != self.device
            self._binned = weakref.ref(new) if is_away else lambda: new
            return new

    def pages(
        self,
        reading: Reading,
        forest: Forest,
        backend: Backend,
        feeds: dict[Any, Feed] | None = None,
    ) -> Pages:
        """For each page, values that `forest` routes as it would the original ones.

        A caller that will come back gives `feeds`, in which pages may stay on its device.
        """
        return self._features(reading).by_page(backend, self.ranges)


class QuantileDataset(Dataset):
    """Binned once, after which it lets go of the raw values.

    Binning may wait for the first use, which says on which device to do it, and a model with other
    cuts needs the raw values again. Both read the user's own table, which `reopen` returns while it
    lives; a fingerprint makes sure that it has not changed.
    """

    def __init__(
        self, table: Table, n_threads: int, budget: Budget, max_bin: int,
        reopen: Callable[[], Table | None],
    ) -> None:  # fmt: skip
        super().__init__(table, n_threads, budget)
        self.max_bin, self._reopen = max_bin, reopen

    def quantize(self, ref: Dataset | None, backend: Backend | None) -> None:
        """Fixes the cuts, and bins now if there is a backend."""
        assert self.table is not None
        self._reading = super().reading() if ref is None else ref.reading()
        sketch = super().bins if ref is None else ref.bins
        self._bins, self._plan = sketch(self._reading, self.max_bin), self.plan(self._reading)
        self._features(self._reading)
        self._fingerprint = self.table.fingerprint(self.n_threads)
        if backend is not None:
            self._bin(backend)

    def _bin(self, backend: Backend) -> None:
        super().make_room(backend, 1)
        self._hold(self._build(self._last["features"][1], self._bins, backend))
        if isinstance(self.table, StreamTable):
            self.table.opened = None
        self.table, self._last = None, {}

    def _hold(self, pages: BinnedTable) -> None:
        self._binned = lambda: pages
        self.device = pages.shelf.place if pages.shelf.place.startswith("cuda") else "cpu"

    def make_room(self, backend: Backend, n_targets: int) -> bool:
        with self.lock:
            can_stay, own = super().make_room(backend, n_targets), self._binned()
            must_leave = own and not can_stay and own.shelf.place == backend.device != "cpu"
            if own and (must_leave or own.ranges is not self.ranges):
                reserve = 2**62 if own.shelf.place.startswith("cuda") else 0  # so that none stay
                self._hold(own.take(None, self.ranges, self.budget, self.n_threads, reserve))
            return can_stay

    def own_pages(self, backend: Backend) -> BinnedTable:
        with self.lock:
            if self.table is not None:
                if self.table.fingerprint(self.n_threads) != self._fingerprint:
                    raise XGBoostError(
                        "The table given to QuantileDMatrix changed before its first use. "
                        "Give QuantileDMatrix a `device`, and it bins the table at once."
                    )
                self._bin(backend)
            pages = self._binned()
        assert pages is not None
        return pages

    def reading(self) -> Reading:
        return Reading(self._reading.schema, self._reading.names or self.info.feature_names)

    def _recover(self, reading: Reading) -> Features:
        table, shape = self._reopen(), (self.n_rows, self.n_columns)
        if (
            table is not None
            and (table.n_rows, table.n_columns) == shape
            and table.fingerprint(self.n_threads) == self._fingerprint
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
            table = self._recover(reading)
        except XGBoostError:
            return None  # its own cuts may yet answer for the trees
        return self._build(table, bins, backend)

    def pages(
        self,
        reading: Reading,
        forest: Forest,
        backend: Backend,
        feeds: dict[Any, Feed] | None = None,
    ) -> Pages:
        own = self.own_pages(backend)
        if own.plan != self.plan(reading) or not own.can_answer(forest):
            return self._recover(reading).by_page(backend, self.ranges)
        if feeds is not None and own.shelf not in feeds:
            feeds[own.shelf] = open_feed(own.shelf, backend)
        feed = open_feed(own.shelf, backend, lasting=False) if feeds is None else feeds[own.shelf]
        bins = Bins(*map(backend.adopt, own.bins))
        used = forest.walk.nodes[2::4] >> 2
        return ([Coded(page, bins)] for page in feed.pages(used if len(used) else None))
