"""Monotone and interaction constraints, from the user's spelling to arrays over the features."""

import numpy as np
from numpy.typing import NDArray

from tallyboost.errors import XGBoostError
from tallyboost.model.ensemble import Ensemble
from tallyboost.params import Params


def directions(params: Params, model: Ensemble) -> list[int]:
    """-1, 0 or 1 for each feature, or nothing if none is constrained."""
    given, names = params.monotone_constraints, model.feature_names or []
    if isinstance(given, dict):
        if unknown := given.keys() - set(names):
            raise XGBoostError(f"monotone_constraints names unknown features: {sorted(unknown)}.")
        given = tuple(given.get(name, 0) for name in names)
    if len(given) > model.n_features:
        raise XGBoostError(f"{len(given)} monotone_constraints for {model.n_features} features.")
    if unordered := [f for f, sign in enumerate(given) if sign and f in model.schema.categories]:
        raise XGBoostError(
            f"monotone_constraints cannot order the categorical features {unordered}."
        )
    return [*given, *[0] * (model.n_features - len(given))] if any(given) else []


def interaction_groups(params: Params, model: Ensemble) -> NDArray[np.bool_]:
    """[group, feature]. The features on a path from a root are one alone, or all in one group."""
    places = {name: index for index, name in enumerate(model.feature_names or ())}
    groups = np.zeros((len(params.interaction_constraints), model.n_features), bool)
    for group, members in zip(groups, params.interaction_constraints, strict=True):
        for member in members:
            feature = places.get(member, -1) if isinstance(member, str) else member
            if not 0 <= feature < model.n_features:
                raise XGBoostError(
                    f"interaction_constraints has {member!r}, which is none of the "
                    f"{model.n_features} features."
                )
            group[feature] = True
    return groups
