"""A dataset's running margins, kept on the backend between rounds."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tallyboost.backends.base import PER_ROW, Backend
from tallyboost.boosting.metrics import Metric
from tallyboost.boosting.objectives import Link, Objective
from tallyboost.boosting.prediction import add_forest, by_row, first_margins, to_output
from tallyboost.boosting.sums import Sums, Term
from tallyboost.errors import XGBoostError
from tallyboost.formulas.bundles import Rows
from tallyboost.formulas.metrics import row_weight
from tallyboost.model.forest import Forest
from tallyboost.pages.binned import page_ranges
from tallyboost.pages.dataset import Dataset
from tallyboost.tables.info import Checked, Floats
from tallyboost.tables.recoding import Reading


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
        self.reading = reading
        dataset.plan(reading)  # refuses columns that do not fit
        first_row, self.total_rows = dataset.locate()
        self.rounds: int | None = None  # until `start`
        self.pages, self._ranges = [], page_ranges(dataset.n_rows)
        label, weight = self.info.label, self.info.weight
        labels = np.empty((0, dataset.n_rows), np.float32) if label is None else label.values
        weight = np.empty(0, np.float32) if weight is None else weight
        size = 0 if link is None else n_targets * dataset.n_rows
        predictions = backend.scratch(PER_ROW, (size,), np.float32)
        for rows in self._ranges:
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
        self._label_suits: Objective | None = None
        self._total_weight: float | None = None
        self._scorers: dict[tuple[Metric, ...], tuple[Callable[[], None], Sums]] = {}

    def start(self, intercept: Floats) -> None:
        for rows, page in zip(self._ranges, self.pages, strict=True):
            base = self.info.base_margin
            first_margins(intercept, base, rows, page.margin, self.backend)
        self.rounds = 0

    def catch_up(self, forest: Forest) -> None:
        """Adds the rounds of `forest` that the margins lack, by walking the raw values."""
        assert self.rounds is not None
        rest, self.rounds = forest.select(range(self.rounds, len(forest.rounds))), None
        if len(rest.sizes) > 0:
            batches = self.dataset.pages(self.reading, rest, self.backend)
            for page, own in zip(self.pages, batches, strict=True):
                add_forest(rest, own, page.margin, self.backend)
        self.rounds = len(forest.rounds)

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

    def check_label_for(self, objective: Objective) -> None:
        if objective is not self._label_suits:
            objective.check_label(self.require_label("Training"), len(self.pages[0].margin))
            self._label_suits = objective

    def score(self, metrics: tuple[Metric, ...]) -> list[float]:
        """NaN where there are no rows to judge by."""
        n_targets = len(self.pages[0].margin)
        if metrics not in self._scorers:
            terms = []
            for metric in metrics:
                metric.check_label(self.require_label("Evaluation"), n_targets)
                terms.append(
                    Term(metric.term, 1 if metric.of_classes else n_targets, metric.options)
                )
            sums = Sums(terms, self.pages, self.backend, self.dataset.communicator)
            self._scorers[metrics] = self.backend.record(self.apply_link), sums
        apply_link, sums = self._scorers[metrics]
        apply_link()
        return [
            metric.finish(math.fsum(totals) / (len(totals) * self.total_weight or math.nan))
            for metric, totals in zip(metrics, sums.compute(), strict=True)
        ]

    def download(self, objective: Objective | None = None) -> Floats:
        """A host copy, [row, target], of the margins or of an objective's output for them."""
        backend, parts = self.backend, [page.margin for page in self.pages]
        parts = [to_output(objective, part, backend) for part in parts] if objective else parts
        return np.concatenate([backend.to_host(by_row(part, backend)) for part in parts])
