"""Parameters as XGBoost's configuration: a JSON document of sections, whose values are text."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np

from tallyboost.boosting.methods.choice import GROWERS
from tallyboost.boosting.objectives import find_objective
from tallyboost.boosting.state import State
from tallyboost.errors import XGBoostError
from tallyboost.model.writing import (
    XGBOOST_VERSION,
    encode_json,
    model_shape,
    objective_entry,
    write_numbers,
)
from tallyboost.params import ALIASES, FIELDS, OF_THE_MODEL, Params, parse

_SECTIONS = {
    "generic_param": "device nthread seed validate_parameters",
    "learner_train_param": "base_score boost_from_average booster disable_default_eval_metric "
    "multi_strategy num_class num_target objective",
    "gbtree_train_param": "process_type tree_method updater",
    "gbtree_model_param": "num_parallel_tree",
    "dart_train_param": "normalize_type one_drop rate_drop sample_type skip_drop",
    "hist_train_param": "max_cached_hist_node",
    "colmaker_train_param": "default_direction",
    "gblinear_train_param": "tolerance updater",
    "linear_train_param": "feature_selector learning_rate reg_alpha reg_lambda",
    "coordinate_param": "top_k",
    "pseudo_huber_param": "huber_slope",
    "quantile_loss_param": "quantile_alpha",
    "expectile_loss_param": "expectile_alpha",
    "aft_loss_param": "aft_loss_distribution aft_loss_distribution_scale",
    "lambdarank_param": "ndcg_exp_gain",
}
_ELSEWHERE = {*" ".join(_SECTIONS.values()).split(), *OF_THE_MODEL, "eval_metric", "verbosity"}
_SECTIONS["tree_train_param"] = " ".join(
    [*FIELDS.keys() - _ELSEWHERE, "learning_rate", "reg_alpha", "reg_lambda"]
)
_SECTION_OF = {
    **dict.fromkeys(GROWERS, "hist_train_param"),
    "grow_colmaker": "colmaker_train_param",
    "mphe": "pseudo_huber_param",
    "quantile": "quantile_loss_param",
    "expectile": "expectile_loss_param",
    "aft-nloglik": "aft_loss_param",
    "ndcg": "lambdarank_param",
}
"""The updaters and metrics that have parameters."""
_UPDATERS = {"exact": "grow_colmaker,prune", "approx": "grow_histmaker"}
_UNLIMITED = str(2**64 - 1)


def _nine_digits(number: float | str) -> str:
    with np.errstate(over="ignore"):
        return f"{float(np.float32(number)):.9g}"


def _meant(text: str) -> str:
    """0.3 for 0.300000012, which is how XGBoost writes it."""
    return str(np.float32(text)) if text == _nine_digits(text) else text


def _text(name: str, value: Any, features: list[str]) -> str:
    if name == "monotone_constraints":
        if isinstance(value, dict) and not value.keys() <= set(features):
            return json.dumps(value)
        signs = [value.get(f, 0) for f in features] if isinstance(value, dict) else value
        return f"({','.join(map(str, signs))})"
    if name == "interaction_constraints":
        numbers: dict[Any, int] = {feature: number for number, feature in enumerate(features)}
        groups = [[numbers.get(feature, feature) for feature in group] for group in value]
        return msgspec.json.encode(groups).decode() if groups else ""
    if name == "base_score" or isinstance(value, tuple):
        return write_numbers(np.array(() if value is None else value, np.float32).reshape(-1))
    if isinstance(value, float):
        return text if float(_meant(text := _nine_digits(value))) == value else repr(value)
    return str(int(value) if isinstance(value, bool) else value)


def _sections(params: Params, features: list[str]) -> dict[str, dict[str, str]]:
    """Each parameter goes under both of its names."""
    return {
        section: {
            key: _text(name, getattr(params, name), features)
            for name in names.split()
            for key in (name, ALIASES.get(name, name))
        }
        for section, names in _SECTIONS.items()
    }


def _twister(params: Params) -> str:
    """Only for XGBoost, which takes its generator's state from a configuration and not the seed."""
    state: Any = np.random.RandomState(params.seed % 2**32).get_state()
    return " ".join(map(str, [*state[1].tolist(), state[2]]))


def write_config(state: State) -> str:
    params = state.params
    model = state.model() if state.has_model or state.shape else None
    objective, linear = find_objective(params.objective), params.booster == "gblinear"
    method = params.tree_method.replace("gpu_", "")
    updater = params.updater or (
        "shotgun" if linear else _UPDATERS.get(method, "grow_quantile_histmaker")
    )
    sections = _sections(params, state.feature_names or [])

    def part(*names: str) -> dict[str, Any]:
        return {name: sections[name] for name in names if name}

    def listed(names: Iterable[str]) -> list[dict[str, Any]]:
        return [
            {"name": name, **part(_SECTION_OF.get(name.split("@")[0].removesuffix("-"), ""))}
            for name in names
        ]

    kind = "gblinear" if linear else "gbtree"
    sections["generic_param"] |= {"device": params.wanted_device, "rng_state": _twister(params)}
    sections["learner_train_param"] |= {"booster": kind, "num_target": str(params.num_target or 1)}
    sections[f"{kind}_train_param"]["updater"] = updater
    if linear:
        solver = part("linear_train_param", "coordinate_param" if updater != "shotgun" else "")
        booster = part("gblinear_train_param") | {"updater": solver}
    else:
        sections["gbtree_train_param"] |= {"tree_method": method, "updater_seq": updater}
        sections["gbtree_model_param"]["num_trees"] = str(len(model.forest.sizes) if model else 0)
        booster = part(
            "dart_train_param", "gbtree_model_param", "gbtree_train_param", "tree_train_param"
        ) | {"specified_updater": bool(params.updater), "updater": listed(updater.split(","))}
    metrics, given = params.eval_metric, sections["learner_train_param"]
    if model and not metrics and not params.disable_default_eval_metric:
        metrics = (objective.default_metric(params),)
    if params.base_score is not None:
        given["boost_from_average"] = "0"
    options = model.objective_options if model else objective.sections(params)
    shape = model_shape(model) if model else given | {"num_feature": "0"}
    learner = part("generic_param", "learner_train_param") | {
        "gradient_booster": booster | {"name": kind},
        "learner_model_param": {
            key: shape[key] for key in ("base_score", "num_class", "num_feature", "num_target")
        }
        | {"boost_from_average": given["boost_from_average"]},
        "metrics": listed(metrics),
        "objective": objective_entry(objective.name, options),
    }
    document = {"learner": learner, "version": XGBOOST_VERSION}
    return encode_json(document, "sorted").decode()


def _entries(part: Any) -> Iterator[tuple[str, Any]]:
    """Every plain value in nested sections, with its key."""
    for key, value in part.items() if isinstance(part, dict) else enumerate(part):
        if isinstance(value, dict | list):
            yield from _entries(value)
        else:
            yield str(key), value


def _value(name: str, text: Any) -> Any:
    if not isinstance(text, str):
        return text
    if text.startswith("{"):
        return json.loads(text)
    is_number = FIELDS.get(name, Any) is Any or FIELDS[name].__origin__ is float
    return _meant(text) if is_number and text[:1].isdigit() and "." in text else text


def _read_values(learner: dict[str, Any]) -> dict[str, Any]:
    """Keys that name no parameter are XGBoost's own bookkeeping."""
    booster, given = learner["gradient_booster"], learner["learner_train_param"]
    metrics = [{"name": m} if isinstance(m, str) else m for m in learner["metrics"]]
    # A ranking metric keeps its own cut-off under the objective's names.
    found = {k: v for k, v in _entries(metrics) if not k.startswith("lambdarank")}
    found |= {k: v for k, v in _entries(learner["objective"]) if k in OF_THE_MODEL}
    shape = learner["learner_model_param"]
    if "base_score" not in given and shape.get("boost_from_average") != "1":  # as it was stored
        found["base_score"] = shape["base_score"]
    found |= _entries([learner["generic_param"], booster, given])
    if not found.get("specified_updater", True):
        found["updater"] = ""
    if found.get("max_cached_hist_node") == _UNLIMITED:
        found["max_cached_hist_node"] = Params().max_cached_hist_node
    values, _ = parse({name: _value(name, text) for name, text in found.items()})
    return values | parse({"eval_metric": [metric["name"] for metric in metrics]})[0]


def read_config(state: State, text: str) -> None:
    """Replaces the parameters. A model keeps its intercept and its number of outputs."""
    try:
        values = _read_values(json.loads(text)["learner"])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise XGBoostError(f"Cannot load the configuration: {cause}.") from None
    if values.get("num_target") == 1:  # also written where the label's columns decide
        values["num_target"] = 0
    base_score = values.pop("base_score", None)
    with state.lock:
        if not state.has_model:
            values["base_score"] = base_score or None
        state.set_params(values, adds_metrics=False)
