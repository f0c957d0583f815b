"""How parameters enter a model and come back out of it, so that the saved model is the state."""

import dataclasses
import json
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from tallyboost.boosting.objectives import find_objective
from tallyboost.errors import XGBoostError
from tallyboost.formulas.bundles import ALL_TARGETS
from tallyboost.model.attributes import PARAMS
from tallyboost.model.ensemble import Ensemble, Linear
from tallyboost.model.schema import Categories, Schema
from tallyboost.params import OF_THE_MODEL, SAVED, Params, check

ATTRIBUTE = PARAMS
FORMAT = 1
MOST_UNSEEN = 1 << 16  # codes above those of the data, each of which takes a bin


def new_model(params: Params, schema: Schema, n_label_columns: int) -> Ensemble:
    """A model without trees. Unless given, its intercept is 0.5 until one is estimated."""
    objective = find_objective(params.objective)
    n_targets = objective.count_targets(params, n_label_columns)
    n_classes = n_targets if params.num_class > 1 or objective.has_classes else 0
    model = Ensemble(objective.name, {}, np.full(n_targets, 0.5, np.float32), schema, n_classes)
    if params.booster == "gblinear":
        model.linear = Linear(np.zeros((schema.n_features + 1, n_targets), np.float32), 0)
    return with_params(model, params)


def learnt_by_objective(model: Ensemble) -> dict[str, Any]:
    """The arrays that it keeps between rounds, such as ranking's position biases."""
    return {key: own for key, own in model.objective_options.items() if not isinstance(own, dict)}


def with_params(model: Ensemble, params: Params) -> Ensemble:
    """The model under the objective and intercept that `params` ask for."""
    if (params.booster == "gblinear") != (model.linear is not None):
        raise XGBoostError(
            f"booster is {params.booster!r}, but the model is "
            f"{'gbtree' if model.linear is None else 'gblinear'}. A model cannot change its kind."
        )
    objective, base_score = find_objective(params.objective), model.base_score
    n_targets = objective.count_targets(params, len(base_score))
    if n_targets != len(base_score):
        raise XGBoostError(
            f"num_class or num_target asks for {n_targets} outputs, but the model has "
            f"{len(base_score)}."
        )
    if params.base_score is not None:
        if np.size(params.base_score) not in (1, n_targets):
            raise XGBoostError(
                f"base_score needs 1 or {n_targets} values, not {params.base_score}."
            )
        with np.errstate(over="ignore"):
            base_score = np.resize(np.array(params.base_score, np.float32), n_targets)
    objective.to_margin(base_score)
    learnt = learnt_by_objective(model) if objective.name == model.objective else {}
    return dataclasses.replace(
        model,
        objective=objective.name,
        objective_options=objective.sections(params) | learnt,
        base_score=base_score,
    )


def with_seen_codes(model: Ensemble, own: Callable[[], Schema]) -> Schema:
    """XGBoost's models do not say which codes training saw; further training allows them all."""
    categories = dict(model.schema.categories)
    for feature, (values, seen) in model.schema.categories.items():
        if seen is None:
            if values is None:
                on_feature = np.repeat(
                    model.forest.nodes["feature"] == feature, model.forest.nodes["n_members"]
                )
                new = own().categories.get(feature, Categories(None, None)).seen
                if new is None:
                    raise XGBoostError(
                        f"Feature {feature} is categorical; give it feature_types 'c'."
                    )
                count = 1 + max(model.forest.members[on_feature].max(initial=0), new.max(initial=0))
                if count - 1 - new.max(initial=0) > MOST_UNSEEN:
                    raise XGBoostError(
                        f"The model splits feature {feature} on the category {count - 1}, but the "
                        f"data's highest is {new.max(initial=0)}. To train it further, they can "
                        f"differ by {MOST_UNSEEN} at most."
                    )
            codes = np.arange(count if values is None else len(values), dtype=np.int32)
            categories[feature] = Categories(values, codes)
    return dataclasses.replace(model.schema, categories=categories)


def to_attribute(params: Params) -> str:
    """The round is not stored, being the model's length."""
    saved = {name: getattr(params, name) for name in SAVED}
    if params.tree_method not in ("approx", "exact"):  # the others differ only in device
        del saved["tree_method"]
    if params.updater == "coord_descent":
        saved["updater"] = params.updater
    return msgspec.json.encode({"format": FORMAT, "params": saved}, order="sorted").decode()


def stored_params(model: Ensemble) -> dict[str, Any]:
    """The parameters that a model was trained with, as far as its file tells."""
    stored: dict[str, Any] = {"objective": model.objective, "num_class": model.n_classes}
    stored["booster"] = "gbtree" if model.linear is None else "gblinear"
    stored["num_parallel_tree"] = model.n_parallel_trees
    if ALL_TARGETS in model.forest.targets[-1:]:
        stored["multi_strategy"] = "multi_output_tree"
    for section in model.objective_options.values():
        if isinstance(section, dict):
            stored |= {name: value for name, value in section.items() if name in OF_THE_MODEL}
    if ATTRIBUTE in model.attributes:
        try:
            record = json.loads(model.attributes[ATTRIBUTE])
            version, saved = record["format"], dict(record["params"])
        except (ValueError, KeyError, TypeError, RecursionError):
            raise XGBoostError(f"The model's {ATTRIBUTE!r} attribute is damaged.") from None
        if version != FORMAT or not saved.keys() <= {*SAVED, "updater"}:
            raise XGBoostError("The model was saved by a newer tallyboost; upgrade to load it.")
        stored |= saved
    return {name: check(name, value) for name, value in stored.items()}
