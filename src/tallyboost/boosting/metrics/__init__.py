"""The built-in metrics."""

import functools
from collections.abc import Sequence

from tallyboost.boosting.ledger import Ledger
from tallyboost.boosting.metrics import ordered, rowwise
from tallyboost.boosting.metrics.base import Metric
from tallyboost.errors import XGBoostError
from tallyboost.params import Params


@functools.lru_cache(256)
def find_metric(name: str) -> Metric:
    if metric := rowwise.find(name) or ordered.find(name):
        return metric
    known = ", ".join([*rowwise.NAMES, *ordered.NAMES])
    raise XGBoostError(f"The metric {name!r} is not one of {known}.")


def score(names: Sequence[str], ledger: Ledger, params: Params) -> list[tuple[str, float]]:
    """Each metric's name and value, which is NaN where there are no rows to judge by."""
    metrics = [find_metric(name) for name in names]
    scorers = [
        ledger.keep(metric.name, functools.partial(metric.scorer, ledger, params))
        for metric in metrics
    ]
    if metrics:
        ledger.keep("link", lambda: ledger.backend.record(ledger.apply_link))()
    return [(metric.name, scorer()) for metric, scorer in zip(metrics, scorers, strict=True)]
