"""What goes with each loss: its link, valid labels, intercept and entry in the model file."""

from tallyboost.boosting.objectives import aft, amounts, classes, ordered, quantiles
from tallyboost.boosting.objectives.base import Objective
from tallyboost.errors import XGBoostError

__all__ = ["OBJECTIVES", "Objective", "find_objective"]

_FAMILIES = amounts, quantiles, classes, aft, ordered
OBJECTIVES: dict[str, Objective] = {
    objective.name: objective for family in _FAMILIES for objective in family.OBJECTIVES
}
OBJECTIVES["reg:linear"] = OBJECTIVES["reg:squarederror"]


def find_objective(name: str) -> Objective:
    if name not in OBJECTIVES:
        raise XGBoostError(f"The objective {name!r} is not one of {', '.join(OBJECTIVES)}.")
    return OBJECTIVES[name]
