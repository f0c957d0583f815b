"""The metrics that are a weighted mean of one formula."""

import dataclasses
import math
import re
from collections.abc import Callable

from tallyboost.backends.base import Formula
from tallyboost.boosting.ledger import Ledger
from tallyboost.boosting.metrics.base import Metric
from tallyboost.boosting.objectives.base import check_classes
from tallyboost.boosting.sums import Sums, Term
from tallyboost.errors import XGBoostError
from tallyboost.formulas import metrics
from tallyboost.params import Params
from tallyboost.tables.info import Checked


@dataclasses.dataclass
class Mean(Metric):
    name: str
    term: Formula
    of_classes: bool = False
    finish: Callable[[float], float] = float
    options: tuple[float, ...] = ()

    def scorer(self, ledger: Ledger, params: Params) -> Callable[[], float]:
        self.check_label(ledger.require_label("Evaluation"), ledger.n_targets)
        term = Term(self.term, 1 if self.of_classes else ledger.n_targets, self.options)
        sums = Sums([term], ledger.pages, ledger.backend, ledger.dataset.communicator)
        weight = term.n_targets * ledger.total_weight or math.nan
        return lambda: self.finish(math.fsum(sums.compute()[0]) / weight)

    def check_label(self, label: Checked, n_targets: int) -> None:
        if self.of_classes and n_targets == 1:
            raise XGBoostError(f"The metric {self.name!r} needs a multi-class objective.")
        if self.of_classes:
            check_classes(label, n_targets)
        elif len(label.values) != n_targets:
            raise XGBoostError(
                f"The metric {self.name!r} compares {n_targets} outputs with {len(label.values)} "
                "label columns. For classes, use 'mlogloss' or 'merror'."
            )


METRICS = {
    metric.name: metric
    for metric in (
        Mean("rmse", metrics.squared_miss, finish=math.sqrt),
        Mean("mae", metrics.absolute_miss),
        Mean("logloss", metrics.log_loss),
        Mean("error", metrics.wrong_side, options=(0.5,)),
        Mean("mlogloss", metrics.class_log_loss, of_classes=True),
        Mean("merror", metrics.wrong_class, of_classes=True),
    )
}


NAMES = [*METRICS, "error@t"]


def find(name: str) -> Metric | None:
    if name in METRICS:
        return METRICS[name]
    if match := re.fullmatch(r"error@(-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)", name):
        threshold = float(match[1])
        shown = "error" if threshold == 0.5 else f"error@{threshold:g}"
        return dataclasses.replace(METRICS["error"], name=shown, options=(threshold,))
    return None
