"""The built-in metrics, each a weighted mean of one formula."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from tallyboost.backends.base import Formula
from tallyboost.boosting.objectives import check_classes
from tallyboost.errors import XGBoostError
from tallyboost.formulas import metrics
from tallyboost.tables.info import Checked


class Metric(NamedTuple):
    name: str
    term: Formula
    of_classes: bool = False
    finish: Callable[[float], float] = float
    options: tuple[float, ...] = ()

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
        Metric("rmse", metrics.squared_miss, finish=math.sqrt),
        Metric("mae", metrics.absolute_miss),
        Metric("logloss", metrics.log_loss),
        Metric("error", metrics.wrong_side, options=(0.5,)),
        Metric("mlogloss", metrics.class_log_loss, of_classes=True),
        Metric("merror", metrics.wrong_class, of_classes=True),
    )
}


def find_metric(name: str) -> Metric:
    if name in METRICS:
        return METRICS[name]
    if match := re.fullmatch(r"error@(-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)", name):
        threshold = float(match[1])
        shown = "error" if threshold == 0.5 else f"error@{threshold:g}"
        return METRICS["error"]._replace(name=shown, options=(threshold,))
    raise XGBoostError(f"The metric {name!r} is not one of {', '.join(METRICS)}, error@t.")
