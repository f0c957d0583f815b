"""The metrics that depend on the order of the predictions."""

import math
import re
from collections.abc import Callable

from tallyboost.boosting.metrics.areas import Area, Significance
from tallyboost.boosting.metrics.base import Ordered
from tallyboost.boosting.metrics.ranking import MeanPrecision, Ndcg, PartialLikelihood, Precision

NAMES = ["auc", "aucpr", "ndcg[@k][-]", "map[@k][-]", "pre[@k]", "ams@share", "cox-nloglik"]
_OF_QUERIES: dict[str, Callable[..., Ordered]] = {
    "ndcg": Ndcg,
    "map": MeanPrecision,
    "pre": Precision,
}


def find(name: str) -> Ordered | None:
    if name in ("auc", "aucpr"):
        return Area(name)
    if name == "cox-nloglik":
        return PartialLikelihood()
    if match := re.fullmatch(r"(ndcg|map|pre)(?:@(0*[1-9]\d{0,17}))?(-?)", name):
        return _OF_QUERIES[match[1]](name, int(match[2] or 2**32), is_strict=bool(match[3]))
    if match := re.fullmatch(r"ams@((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)", name):
        return Significance(float(match[1])) if math.isfinite(float(match[1])) else None
    return None
