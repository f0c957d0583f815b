"""What goes with each loss: its link, valid labels, intercept and entry in the model file."""

from collections.abc import Iterable

from tallyboost.boosting.objectives import aft, amounts, classes, ordered, quantiles
from tallyboost.boosting.objectives.base import Objective
from tallyboost.errors import XGBoostError
from tallyboost.params import OF_THE_MODEL, Params

__all__ = ["OBJECTIVES", "Objective", "complaints", "find_objective"]

_FAMILIES = amounts, quantiles, classes, aft, ordered
OBJECTIVES: dict[str, Objective] = {
    objective.name: objective for family in _FAMILIES for objective in family.OBJECTIVES
}
OBJECTIVES["reg:linear"] = OBJECTIVES["reg:squarederror"]

_OF_SOME_LOSS = set(OF_THE_MODEL) - {"objective", "num_class", "num_target", "base_score"}
_READ_BY_METRIC = {
    "huber_slope": "mphe",
    "quantile_alpha": "quantile",
    "expectile_alpha": "expectile",
    "aft_loss_distribution": "aft-nloglik",
    "aft_loss_distribution_scale": "aft-nloglik",
    "ndcg_exp_gain": "ndcg",
}


def find_objective(name: str) -> Objective:
    if name not in OBJECTIVES:
        raise XGBoostError(f"The objective {name!r} is not one of {', '.join(OBJECTIVES)}.")
    return OBJECTIVES[name]


def complaints(params: Params, names: Iterable[str]) -> list[str]:
    """For those of `names` that only other losses and metrics use, unless at their default."""
    objective, defaults = find_objective(params.objective), Params()
    used = {name for section in objective.sections(params).values() for name in section}
    for name, reader in _READ_BY_METRIC.items():
        if any(metric.startswith(reader) for metric in params.eval_metric):
            used.add(name)
    return [
        f"{name} is not used by {objective.name}."
        for name in sorted(_OF_SOME_LOSS.intersection(names) - used)
        if getattr(params, name) != getattr(defaults, name)
    ]
