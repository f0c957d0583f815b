"""Which method the parameters ask for, whether it can run, and which parameters it leaves out."""

from typing import Any, Literal

from tallyboost.boosting.constraints import directions
from tallyboost.errors import XGBoostError
from tallyboost.model.ensemble import Ensemble
from tallyboost.pages.dataset import Dataset, QuantileDataset
from tallyboost.params import SAVED, Params

Kind = Literal["hist", "approx", "exact", "update", "gblinear"]

GROWERS = {
    "grow_quantile_histmaker": "hist",
    "grow_gpu_hist": "hist",
    "grow_histmaker": "approx",
    "grow_gpu_approx": "approx",
    "grow_colmaker": "exact",
}
REVISERS, SOLVERS = ("refresh", "prune"), ("shotgun", "coord_descent")
MOST_LACKING = 1 << 20  # columns of a sparse table, each of which is binned all the same

_DART = {"rate_drop", "one_drop", "skip_drop", "sample_type", "normalize_type"}
_LINEAR = {"feature_selector", "top_k", "tolerance"}
_BINS = {"max_bin", "max_cached_hist_node", "max_cat_to_onehot", "max_cat_threshold"}
_WEIGHTS = {"learning_rate", "reg_lambda", "reg_alpha"}
_ALL = {*SAVED, "max_cached_hist_node", "refresh_leaf", "process_type", "device"} - {"seed"}
_OF_TREES = _ALL - _LINEAR - {"refresh_leaf"}
_USED = {
    "hist": _OF_TREES - {"default_direction"},
    "approx": _OF_TREES - {"default_direction"},
    "exact": _OF_TREES - _BINS - {"max_leaves", "grow_policy"},
    "update": {"process_type", "device", "learning_rate"},
    "gblinear": _WEIGHTS | _LINEAR,
}
_OF_REVISERS = {
    "refresh": _WEIGHTS | {"refresh_leaf", "max_delta_step"},
    "prune": {"gamma", "max_depth"},
}
_UNUSED_BY = {
    **{kind: f"by tree_method={kind!r}" for kind in ("hist", "approx", "exact")},
    "update": "by updater={!r}",
    "gblinear": "by booster='gblinear'",
}


def steps_of(params: Params) -> list[str]:
    return [step.strip() for step in params.updater.split(",")] if params.updater else []


def make_params(values: dict[str, Any]) -> Params:
    """With a linear model's own defaults, and with the tree method that an updater spells."""
    if values.get("booster") == "gblinear":
        values = {"learning_rate": 0.5, "reg_lambda": 0.0} | values
    steps, known = steps_of(Params(**values)), [*GROWERS, *REVISERS, *SOLVERS]
    for step in steps:
        if step not in known:
            raise XGBoostError(f"The updater {step!r} is not one of {', '.join(known)}.")
    if steps and steps[0] in GROWERS:
        values = values | {"tree_method": GROWERS[steps[0]]}
    return Params(**values)


def kind_of(params: Params) -> Kind:
    if params.booster == "gblinear":
        return "gblinear"
    if params.process_type == "update":
        return "update"
    return params.tree_method if params.tree_method in ("approx", "exact") else "hist"


def drops_trees(params: Params) -> bool:
    return (params.rate_drop > 0 or params.one_drop) and "rate_drop" in _USED[kind_of(params)]


def _check_updater(params: Params) -> None:
    kind, steps = kind_of(params), steps_of(params)
    if kind == "gblinear":
        fits, wanted = params.updater in ("", *SOLVERS), "gblinear takes shotgun or coord_descent"
    elif kind == "update":
        fits = bool(steps) and set(steps) <= set(REVISERS)
        wanted = "process_type='update' takes refresh, prune or both"
    else:
        fits = not steps or (steps[0] in GROWERS and set(steps[1:]) <= {"prune"})
        wanted = (
            f"new trees take one of {', '.join(GROWERS)}, which prune may follow. Changing "
            "existing trees needs process_type='update'"
        )
    if not fits:
        raise XGBoostError(f"updater is {params.updater!r}, but {wanted}.")
    in_order = params.feature_selector in ("cyclic", "shuffle")
    if kind == "gblinear" and not in_order and params.updater != "coord_descent":
        raise XGBoostError(
            f"feature_selector={params.feature_selector!r} needs updater='coord_descent'."
        )


def check(params: Params, model: Ensemble, dataset: Dataset) -> None:
    """Refuses what the chosen method cannot do."""
    _check_updater(params)
    kind = kind_of(params)
    is_borne_out = model.schema.blanks is not None or model.linear is not None  # by its file
    if not is_borne_out and model.n_features - dataset.n_columns > MOST_LACKING:
        raise XGBoostError(
            f"data has {dataset.n_columns} columns, but the model declares {model.n_features}. "
            "To train it further, give the data the model's width."
        )
    if kind == "update" and len(model.forest.vectors) > 0:
        raise XGBoostError("Trees with vector leaves cannot be refreshed or pruned.")
    if "refresh" in steps_of(params) and directions(params, model):
        raise XGBoostError(
            "refresh cannot keep monotone_constraints. To give them up, set them to ()."
        )
    if kind not in ("gblinear", "exact"):
        return
    is_exact = kind == "exact"
    faults = {
        "a QuantileDMatrix; use a DMatrix": isinstance(dataset, QuantileDataset),
        "2^31 rows or more": dataset.n_rows >= 2**31,
        "several ranks": dataset.communicator.world_size > 1,
        f"the categorical features {sorted(model.schema.categories)}": model.schema.categories,
        "a GPU; use device='cpu'": is_exact and params.wanted_device != "cpu",
        "vector leaves": is_exact and params.multi_strategy == "multi_output_tree",
    }
    for fault, found in faults.items():
        if found:
            name = "tree_method='exact'" if is_exact else "booster='gblinear'"
            raise XGBoostError(f"{name} cannot train with {fault}.")


def complaints(params: Params, given: dict[str, Any]) -> list[str]:
    """For the `given` ones that the method does not use, unless they have their default."""
    kind, defaults = kind_of(params), Params()
    used = _USED[kind].union(*(_OF_REVISERS[s] for s in steps_of(params) if kind == "update"))
    reasons = dict.fromkeys(_ALL - used, _UNUSED_BY[kind].format(params.updater))
    reasons["multi_projection_ratio"] = "here, where splits always see every output"
    if not drops_trees(params):
        reasons = dict.fromkeys(_DART, "without rate_drop or one_drop") | reasons
    if params.subsample == 1:
        reasons.setdefault("sampling_method", "without a subsample below 1")
    if params.feature_selector not in ("greedy", "thrifty"):
        reasons.setdefault("top_k", f"by feature_selector={params.feature_selector!r}")
    if given.get("tree_method") in ("hist", "gpu_hist") and kind in ("hist", "update", "gblinear"):
        reasons.pop("tree_method", None)  # it says no more than the default does
    elif given.get("tree_method", kind) != kind:
        reasons.setdefault("tree_method", f"by updater={params.updater!r}")
    return [
        f"{name} is not used {reasons[name]}."
        for name in sorted(reasons.keys() & given)
        if given[name] != getattr(defaults, name)
    ]
