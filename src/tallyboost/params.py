"""Every training parameter, declared once with its range, default, other names and help."""

import difflib
import functools
import re
import warnings
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

import msgspec
import msgspec.inspect
from msgspec import Meta

from tallyboost import config
from tallyboost.errors import XGBoostError

_BIG = 3.4e38
Size = Annotated[float, Meta(ge=0, le=_BIG)]
Share = Annotated[float, Meta(gt=0, le=1)]
Count = Annotated[int, Meta(ge=0, lt=2**31)]
Chance = Annotated[float, Meta(ge=0, le=1)]
NOT_SET = 2**32 - 1  # as XGBoost stores it


def _help(text: str, *, alias: str = "", home: str = "attribute", **limits: Any) -> Meta:
    """Parameters that shape the trees are stored in an attribute of the model."""
    return Meta(description=text, extra={"alias": alias, "home": home}, **limits)


def _of_model(text: str, **options: Any) -> Meta:
    """These have their own places in XGBoost's format."""
    return _help(text, home="model", **options)


def _unsaved(text: str, **options: Any) -> Meta:
    return _help(text, home="", **options)


class Params(msgspec.Struct, frozen=True):
    booster: Annotated[
        Literal["gbtree", "dart", "gblinear"],
        _unsaved("Trees (dart is the same) or a linear model."),
    ] = "gbtree"
    objective: Annotated[str, _of_model("The loss to minimise.")] = "reg:squarederror"
    num_class: Annotated[int, _of_model("Classes of a multi-class loss.", ge=0, le=2**20)] = 0
    num_target: Annotated[
        int, _of_model("Outputs, if not the label's columns.", ge=0, le=2**20)
    ] = 0
    base_score: Annotated[
        float | tuple[float, ...] | None, _of_model("The first prediction; estimated if not given.")
    ] = None
    boost_from_average: Annotated[bool, _unsaved("Estimate base_score; else it is 0.5.")] = True
    scale_pos_weight: Annotated[Size, _of_model("Factor on positive rows' weight.")] = 1.0
    huber_slope: Annotated[float, _of_model("Where pseudo-Huber turns linear.", gt=0, le=_BIG)] = (
        1.0
    )
    quantile_alpha: Annotated[tuple[Chance, ...], _of_model("The quantiles to predict.")] = ()
    expectile_alpha: Annotated[tuple[Chance, ...], _of_model("The expectiles to predict.")] = ()
    tweedie_variance_power: Annotated[
        float, _of_model("From Poisson at 1 towards gamma at 2.", ge=1, lt=2)
    ] = 1.5
    aft_loss_distribution: Annotated[
        Literal["normal", "logistic", "extreme"], _of_model("Of the noise in log survival time.")
    ] = "normal"
    aft_loss_distribution_scale: Annotated[
        float, _of_model("The scale of that noise.", gt=0, le=_BIG)
    ] = 1.0
    lambdarank_pair_method: Annotated[
        Literal["topk", "mean"], _of_model("Pair the top rows with all, or each row at random.")
    ] = "topk"
    lambdarank_num_pair_per_sample: Annotated[
        int, _of_model("Top rows (32 if unset), or pairs for each row (1).", ge=1, le=NOT_SET)
    ] = NOT_SET
    lambdarank_normalization: Annotated[bool, _of_model("Damp each query's gradients.")] = True
    lambdarank_score_normalization: Annotated[
        bool, _of_model("Divide a pair's weight by its gap in score.")
    ] = True
    lambdarank_unbiased: Annotated[bool, _of_model("Correct clicks for position bias.")] = False
    lambdarank_bias_norm: Annotated[Size, _of_model("Regularises that correction.")] = 1.0
    ndcg_exp_gain: Annotated[bool, _of_model("NDCG's gain is 2^label - 1, not the label.")] = True
    eval_metric: Annotated[
        tuple[str, ...], _unsaved("Metrics for evaluation sets; the last one stops early.")
    ] = ()
    disable_default_eval_metric: Annotated[bool, _unsaved("Skip the objective's metric.")] = False

    learning_rate: Annotated[Size, _help("Factor on each leaf's weight.", alias="eta")] = 0.3
    max_depth: Annotated[Count, _help("Most levels of splits; 0 is no limit.")] = 6
    max_leaves: Annotated[Count, _help("Most leaves in a tree; 0 is no limit.")] = 0
    grow_policy: Annotated[
        Literal["depthwise", "lossguide"], _help("Split the shallowest or the best leaf first.")
    ] = "depthwise"
    max_bin: Annotated[int, _help("Most bins for a feature.", ge=2, lt=2**31)] = 256
    gamma: Annotated[Size, _help("Least gain of a split.", alias="min_split_loss")] = 0.0
    reg_lambda: Annotated[Size, _help("L2 penalty on leaf weights.", alias="lambda")] = 1.0
    reg_alpha: Annotated[Size, _help("L1 penalty on leaf weights.", alias="alpha")] = 0.0
    min_child_weight: Annotated[Size, _help("Least sum of hessians in a leaf.")] = 1.0
    max_delta_step: Annotated[Size, _help("Largest leaf weight; 0 is no limit.")] = 0.0
    monotone_constraints: Annotated[
        tuple[Literal[-1, 0, 1], ...] | dict[str, Literal[-1, 0, 1]],
        _help("Direction in which each feature may move the prediction."),
    ] = ()
    interaction_constraints: Annotated[
        tuple[tuple[int | str, ...], ...],
        _help("Groups of features, by number or name, that may share a path in a tree."),
    ] = ()
    multi_strategy: Annotated[
        Literal["one_output_per_tree", "multi_output_tree"],
        _help("A tree for each output, or one with a vector in each leaf."),
    ] = "one_output_per_tree"
    num_parallel_tree: Annotated[
        int, _help("Trees averaged in each round, for each output.", ge=1, lt=2**31)
    ] = 1
    multi_projection_ratio: Annotated[
        Share, _unsaved("Below 1 it gets a warning: splits here always see every output.")
    ] = 1.0
    max_cat_to_onehot: Annotated[
        int,
        _help(
            "Features with fewer categories split one-hot, the others by partition.", ge=1, lt=2**32
        ),
    ] = 2**32 - 1
    max_cat_threshold: Annotated[
        int, _help("A partition's smaller side has fewer categories than this.", ge=1, lt=2**31)
    ] = 64
    subsample: Annotated[Share, _help("Share of rows drawn for each round.")] = 1.0
    sampling_method: Annotated[
        Literal["uniform", "gradient_based"], _help("Draw rows evenly, or by their gradients.")
    ] = "uniform"
    colsample_bytree: Annotated[Share, _help("Share of features drawn for each tree.")] = 1.0
    colsample_bylevel: Annotated[Share, _help("Share of the tree's, for each level.")] = 1.0
    colsample_bynode: Annotated[Share, _help("Share of the level's, for each node.")] = 1.0
    seed: Annotated[
        int, _help("Seed of all sampling.", alias="random_state", ge=-(2**63), le=2**63 - 1)
    ] = 0

    rate_drop: Annotated[Chance, _help("DART: share of trees dropped in each round.")] = 0.0
    one_drop: Annotated[bool, _help("DART: always drop at least one tree.")] = False
    skip_drop: Annotated[Chance, _help("DART: chance that a round drops nothing.")] = 0.0
    sample_type: Annotated[
        Literal["uniform", "weighted"], _help("DART: drop trees evenly, or by their weight.")
    ] = "uniform"
    normalize_type: Annotated[
        Literal["tree", "forest"], _help("DART: a new tree weighs as one dropped tree, or as all.")
    ] = "tree"

    updater: Annotated[
        str, _unsaved("Steps of a round, such as refresh,prune; for gblinear, its solver.")
    ] = ""
    process_type: Annotated[
        Literal["default", "update"], _unsaved("Add trees, or run the updater over existing ones.")
    ] = "default"
    refresh_leaf: Annotated[bool, _unsaved("refresh: renew leaves too, not only statistics.")] = (
        True
    )
    default_direction: Annotated[
        Literal["learn", "left", "right"], _help("exact: where missing values go.")
    ] = "learn"
    feature_selector: Annotated[
        Literal["cyclic", "shuffle", "random", "greedy", "thrifty"],
        _help("gblinear: the order in which features are updated."),
    ] = "cyclic"
    top_k: Annotated[Count, _help("gblinear: features that greedy and thrifty take; 0 is all.")] = 0
    tolerance: Annotated[Size, _help("gblinear: stop once no weight moves by more.")] = 0.0

    device: Annotated[
        str, _unsaved("cpu, cuda or cuda:N.", pattern=r"^(cpu|(cuda|gpu)(:\d+)?)$")
    ] = "cpu"
    tree_method: Annotated[
        Literal["auto", "hist", "gpu_hist", "approx", "exact"],
        _help("How splits are found; auto is hist, and gpu_hist is hist on CUDA."),
    ] = "auto"
    nthread: Annotated[int, _unsaved("CPU threads; 0 or less is all.", alias="n_jobs")] = 0
    max_cached_hist_node: Annotated[
        int, _unsaved("Most histograms kept at once; memory sets a limit too.", ge=1)
    ] = 65536
    verbosity: Annotated[
        Literal[0, 1, 2, 3] | None, _unsaved("0 silences warnings; `set_config` has the default.")
    ] = None
    validate_parameters: Annotated[bool, _unsaved("Warn about unknown parameters.")] = True

    @property
    def wanted_device(self) -> str:
        on_cpu = self.device == "cpu" and self.tree_method != "gpu_hist"
        return "cpu" if on_cpu else re.sub("^[cg]pu", "cuda", self.device)

    @property
    def is_silent(self) -> bool:
        return not (config.current.get().verbosity if self.verbosity is None else self.verbosity)

    def warn(self, message: str) -> None:
        if not self.is_silent:
            warnings.warn(message, UserWarning, stacklevel=3)


FIELDS: dict[str, Any] = dict(Params.__annotations__)
_EXTRAS = {name: kind.__metadata__[-1].extra for name, kind in FIELDS.items()}
ALIASES: dict[str, str] = {name: own["alias"] for name, own in _EXTRAS.items() if own["alias"]}
_NAMES = {alias: name for name, alias in ALIASES.items()} | {name: name for name in FIELDS}
HELP = {spelt: FIELDS[name].__metadata__[-1].description for spelt, name in _NAMES.items()}
SAVED = [name for name, extra in _EXTRAS.items() if extra["home"] == "attribute"]
OF_THE_MODEL = [name for name, extra in _EXTRAS.items() if extra["home"] == "model"]


@functools.cache
def allowed_values(name: str) -> str:
    """A parameter's range, in words."""
    kind: Any = msgspec.inspect.type_info(FIELDS[name]).type  # type: ignore[attr-defined]
    if isinstance(kind, msgspec.inspect.LiteralType):
        return "one of " + ", ".join(map(repr, kind.values))
    signs = {"ge": ">=", "gt": ">", "le": "<=", "lt": "<"}
    limits = {sign: getattr(kind, key, None) for key, sign in signs.items()}
    stated = [f"{sign} {n}" for sign, n in limits.items() if n is not None and abs(n) < 2**31]
    return " and ".join(stated)


_LISTS = "monotone_constraints", "base_score", "quantile_alpha", "expectile_alpha"


def _plain(name: str, value: Any) -> Any:
    is_keyed = name == "monotone_constraints" and hasattr(value, "items")  # a mapping or a series
    if is_keyed and all(isinstance(key, str) for key, _ in value.items()):
        return {str(key): _plain("", sign) for key, sign in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if name == "eval_metric" and isinstance(value, str):
        return [value]
    if name == "interaction_constraints" and isinstance(value, str):
        return msgspec.json.decode(value or "[]")
    if name in _LISTS and isinstance(value, str):
        return re.findall(r"[^\s,()\[\]]+", value)
    if name.endswith("_alpha") and name in _LISTS and isinstance(value, int | float):
        return [value]
    if isinstance(value, list | tuple | range | set):
        return [_plain("", item) for item in value]
    return value


def check(name: str, value: Any) -> Any:
    """`value` as the type of the parameter that `name` spells."""
    field = _NAMES[name]
    try:
        return msgspec.convert(_plain(field, value), FIELDS[field], strict=False)
    except (msgspec.DecodeError, UnicodeError) as error:
        wanted = allowed_values(field) or HELP[field]
        raise XGBoostError(f"{name}={value!r} is not valid ({error}). Allowed: {wanted}") from None


def parse(given: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> tuple[dict[str, Any], list[str]]:
    """Checked values under their main names, and a complaint for each unknown name."""
    values: dict[str, Any] = {}
    spellings: dict[str, str] = {}
    complaints = []
    for name, value in given.items() if isinstance(given, Mapping) else given:
        if value is None:
            continue
        if name not in _NAMES:
            close = difflib.get_close_matches(str(name), _NAMES, 1, 0.75)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            complaints.append(f"The parameter {name!r} is not used.{hint}")
        else:
            field, value = _NAMES[name], check(name, value)
            earlier = spellings.get(field, name)
            if field == "eval_metric":
                value = tuple(dict.fromkeys(values.get(field, ()) + value))
            elif (earlier, name) == ("nthread", "n_jobs"):
                continue  # threads change no result, so the main name simply wins
            elif field != "nthread" and earlier != name and values[field] != value:
                raise XGBoostError(
                    f"{earlier}={values[field]} and {name}={value} name one parameter "
                    "and disagree; give one of them."
                )
            values[field], spellings[field] = value, name
    return values, complaints
