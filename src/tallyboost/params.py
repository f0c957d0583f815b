"""Every training parameter, declared once with its range, default, other names and help."""

import difflib
import functools
import re
import warnings
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

import msgspec
import msgspec.inspect
import numpy as np
from msgspec import Meta

from tallyboost.errors import XGBoostError

_BIG = 3.4e38
Size = Annotated[float, Meta(ge=0, le=_BIG)]
Share = Annotated[float, Meta(gt=0, le=1)]
Count = Annotated[int, Meta(ge=0, lt=2**31)]


def _help(text: str, *, alias: str = "", saved: bool = True, **limits: Any) -> Meta:
    """`saved` parameters shape the trees, so they are stored with the model."""
    return Meta(description=text, extra={"alias": alias, "saved": saved}, **limits)


def _unsaved(text: str, **options: Any) -> Meta:
    return _help(text, saved=False, **options)


class Params(msgspec.Struct, frozen=True):
    objective: Annotated[str, _unsaved("The loss to minimise.")] = "reg:squarederror"
    num_class: Annotated[int, _unsaved("Classes of a multi-class loss.", ge=0, le=2**20)] = 0
    num_target: Annotated[int, _unsaved("Outputs, if not the label's columns.", ge=0, le=2**20)] = 0
    base_score: Annotated[
        float | tuple[float, ...] | None, _unsaved("The first prediction; estimated if not given.")
    ] = None
    scale_pos_weight: Annotated[Size, _unsaved("Logistic: factor on positive rows' weight.")] = 1.0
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
    colsample_bytree: Annotated[Share, _help("Share of features drawn for each tree.")] = 1.0
    colsample_bylevel: Annotated[Share, _help("Share of the tree's, for each level.")] = 1.0
    colsample_bynode: Annotated[Share, _help("Share of the level's, for each node.")] = 1.0
    seed: Annotated[
        int, _help("Seed of all sampling.", alias="random_state", ge=-(2**63), le=2**63 - 1)
    ] = 0

    device: Annotated[
        str, _unsaved("cpu, cuda or cuda:N.", pattern=r"^(cpu|(cuda|gpu)(:\d+)?)$")
    ] = "cpu"
    tree_method: Annotated[
        Literal["auto", "hist", "gpu_hist"], _unsaved("All mean hist; gpu_hist on CUDA.")
    ] = "auto"
    nthread: Annotated[int, _unsaved("CPU threads; 0 or less is all.", alias="n_jobs")] = 0
    max_cached_hist_node: Annotated[
        int, _unsaved("Most histograms kept at once; memory sets a limit too.", ge=1)
    ] = 65536
    verbosity: Annotated[int, _unsaved("0 silences warnings.", ge=0, le=3)] = 1
    validate_parameters: Annotated[bool, _unsaved("Warn about unknown parameters.")] = True

    @property
    def wanted_device(self) -> str:
        on_cpu = self.device == "cpu" and self.tree_method != "gpu_hist"
        return "cpu" if on_cpu else re.sub("^[cg]pu", "cuda", self.device)

    def warn(self, message: str) -> None:
        if self.verbosity > 0:
            warnings.warn(message, UserWarning, stacklevel=3)


FIELDS: dict[str, Any] = dict(Params.__annotations__)
_EXTRAS = {name: kind.__metadata__[-1].extra for name, kind in FIELDS.items()}
_NAMES = {extra["alias"]: name for name, extra in _EXTRAS.items() if extra["alias"]}
_NAMES |= {name: name for name in FIELDS}
SAVED = [name for name, extra in _EXTRAS.items() if extra["saved"]]

NOT_YET = {
    "booster": "gbtree",
    "sampling_method": "uniform",
    "num_parallel_tree": 1,
    "multi_strategy": "one_output_per_tree",
    "process_type": "default",
    "interaction_constraints": "",
    "updater": "grow_quantile_histmaker",
    "rate_drop": 0,
    "one_drop": 0,
}
"""XGBoost's parameters for things not built yet, each with the one value that asks for none."""


@functools.cache
def allowed_values(name: str) -> str:
    """A parameter's range, in words."""
    kind: Any = msgspec.inspect.type_info(FIELDS[name]).type  # type: ignore[attr-defined]
    if isinstance(kind, msgspec.inspect.LiteralType):
        return "one of " + ", ".join(map(repr, kind.values))
    signs = {"ge": ">=", "gt": ">", "le": "<="}
    limits = {sign: getattr(kind, key, None) for key, sign in signs.items()}
    stated = [f"{sign} {n}" for sign, n in limits.items() if n is not None and abs(n) < 2**31]
    return " and ".join(stated)


def _plain(name: str, value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if name == "eval_metric" and isinstance(value, str):
        return [value]
    if name in ("monotone_constraints", "base_score") and isinstance(value, str):
        return re.findall(r"[^\s,()\[\]]+", value)
    if isinstance(value, list | tuple):
        return [item.item() if isinstance(item, np.generic) else item for item in value]
    return value


def check(name: str, value: Any) -> Any:
    """`value` as the type of the parameter that `name` spells."""
    field = _NAMES[name]
    try:
        return msgspec.convert(_plain(field, value), FIELDS[field], strict=False)
    except msgspec.ValidationError as error:
        wanted = allowed_values(field) or FIELDS[field].__metadata__[-1].description
        raise XGBoostError(f"{name}={value!r} is not valid ({error}). Allowed: {wanted}") from None


def parse(given: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> tuple[dict[str, Any], list[str]]:
    """Checked values under their main names, and a complaint for each unknown name."""
    values: dict[str, Any] = {}
    spellings: dict[str, str] = {}
    complaints = []
    for name, value in given.items() if isinstance(given, Mapping) else given:
        if value is None:
            continue
        if name in NOT_YET:
            if value not in (NOT_YET[name], str(NOT_YET[name]), [], "[]"):
                raise XGBoostError(f"{name}={value!r} is not supported yet.")
        elif name not in _NAMES:
            close = difflib.get_close_matches(str(name), [*_NAMES, *NOT_YET], 1, 0.75)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            complaints.append(f"The parameter {name!r} is not used.{hint}")
        else:
            field, value = _NAMES[name], check(name, value)
            if field == "eval_metric":
                value = tuple(dict.fromkeys(values.get(field, ()) + value))
            elif spellings.get(field, name) != name and values[field] != value:
                raise XGBoostError(
                    f"{spellings[field]}={values[field]} and {name}={value} name one parameter "
                    "and disagree; give one of them."
                )
            values[field], spellings[field] = value, name
    return values, complaints
