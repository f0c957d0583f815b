"""The built-in metrics."""

import functools
from collections.abc import Callable, Sequence

from tallyboost.boosting.ledger import Ledger
from tallyboost.boosting.metrics import ordered, rowwise
from tallyboost.boosting.metrics.base import Ordered
from tallyboost.errors import XGBoostError
from tallyboost.params import Params

Scores = list[tuple[str, float]]


@functools.lru_cache(256)
def find_metric(name: str) -> rowwise.Mean | Ordered:
    if metric := rowwise.find(name) or ordered.find(name):
        return metric
    known = ", ".join([*rowwise.NAMES, *ordered.NAMES])
    raise XGBoostError(f"The metric {name!r} is not one of {known}.")


def _scorer(names: Sequence[str], ledger: Ledger, params: Params) -> Callable[[], Scores]:
    """The link and all the means share one replay; the other metrics follow, one by one."""
    metrics = [find_metric(name) for name in names]
    means = [metric for metric in metrics if isinstance(metric, rowwise.Mean)]
    average = rowwise.scorer_of(means, ledger, params)
    others = {
        metric.name: ledger.keep(metric.name, functools.partial(metric.scorer, ledger, params))
        for metric in metrics
        if isinstance(metric, Ordered)
    }

    def scorer() -> Scores:
        values = iter(average())
        return [(m.name, others[m.name]() if m.name in others else next(values)) for m in metrics]

    return scorer


def score(names: Sequence[str], ledger: Ledger, params: Params) -> Scores:
    """Each metric's name and value, which is NaN where there are no rows to judge by."""
    return ledger.keep((score, *names), lambda: _scorer(names, ledger, params))() if names else []
