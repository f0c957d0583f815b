"""A dataset's running margins, kept on the backend between rounds."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from tallyboost.backends.base import PER_ROW, Backend, Formula
from tallyboost.boosting.sums import Sums, Term
from tallyboost.errors import XGBoostError
from tallyboost.formulas.bundles import Rows
from tallyboost.formulas.metrics import row_weight
from tallyboost.formulas.primitives import Array
from tallyboost.pages.dataset import Dataset
from tallyboost.tables.info import Checked
from tallyboost.tables.recoding import Reading

Kept = TypeVar("Kept")


class Link(NamedTuple):
    formula: Formula
    whole_rows: bool = False  # it reads all of a row's targets, so it takes bands
    spares: tuple[DTypeLike, ...] = ()  # the working values that it then needs for each row

    def apply(self, backend: Backend, margin: Array, prediction: Array) -> None:
        if self.whole_rows:
            shape = (margin.shape[1],)
            spares = [backend.scratch(f"spare {n}", shape, t) for n, t in enumerate(self.spares)]
            backend.each_band(self.formula, *shape, margin, prediction, *spares)
        else:
            backend.each(self.formula, *margin.shape, margin, prediction)


class Ledger:
    """`pages` holds one `Rows` for each page; their margins include the first `rounds` rounds."""

    def __init__(
        self,
        dataset: Dataset,
        reading: Reading,
        n_targets: int,
        link: Link | None,
        backend: Backend,
    ) -> None:
        self.dataset, self.info, self.backend, self._link = dataset, dataset.info, backend, link
        self.reading, self.n_targets = reading, n_targets
        dataset.plan(reading)  # refuses columns that do not fit
        dataset.make_room(backend, n_targets)
        first_row, self.total_rows = dataset.locate()
        self.rounds: int | None = None  # while the margins are void
        self.pages, self.ranges = [], dataset.ranges
        label, weight = self.info.label, self.info.weight
        labels = np.empty((0, dataset.n_rows), np.float32) if label is None else label.values
        weight = np.empty(0, np.float32) if weight is None else weight
        size = 0 if link is None else n_targets * dataset.n_rows
        predictions = backend.scratch(PER_ROW, (size,), np.float32)
        for rows in self.ranges:
            own = slice(rows.start, rows.stop)
            margin = backend.empty((n_targets, len(rows)), np.float32)
            prediction = predictions[n_targets * rows.start : n_targets * rows.stop]
            self.pages.append(
                Rows(
                    margin=margin,
                    prediction=margin if link is None else prediction.reshape(margin.shape),
                    label=backend.adopt(np.ascontiguousarray(labels[:, own])),
                    weight=backend.adopt(weight[own]),
                    first_row=first_row + rows.start,
                )
            )
        self._total_weight: float | None = None
        self._kept: dict[Hashable, Any] = {}

    def apply_link(self) -> None:
        if self._link is not None:
            for page in self.pages:
                self._link.apply(self.backend, page.margin, page.prediction)

    def add_up(self, terms: Sequence[Term]) -> list[list[float]]:
        return Sums(terms, self.pages, self.backend, self.dataset.communicator).compute()

    @property
    def total_weight(self) -> float:
        if self._total_weight is None:
            weighted = any(self.dataset.communicator.allgather(self.info.weight is not None))
            total = self.add_up([Term(row_weight, 1)])[0][0] if weighted else self.total_rows
            self._total_weight = float(total)
        return self._total_weight

    def require_label(self, purpose: str) -> Checked:
        if self.info.label is None:
            raise XGBoostError(f"{purpose} needs a matrix with a label.")
        return self.info.label

    def keep(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """What is derived from this dataset is made once."""
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]
