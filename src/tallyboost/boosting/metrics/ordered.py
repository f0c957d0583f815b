"""The metrics that depend on the order of the predictions."""

from tallyboost.boosting.metrics.base import Metric

NAMES: list[str] = []


def find(name: str) -> Metric | None:
    return None
