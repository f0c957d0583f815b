"""Reads XGBoost's JSON, UBJSON and old binary models. What is unsound is refused."""

import contextlib
import json
import re
from typing import Annotated, Any

import msgspec
import numpy as np

from tallyboost.errors import XGBoostError
from tallyboost.model import legacy, ubjson
from tallyboost.model.attributes import PARAMS
from tallyboost.model.checks import MAX_FEATURES, MAX_TARGETS, check_texts, numbers, require
from tallyboost.model.ensemble import Ensemble, Linear
from tallyboost.model.reading_trees import Counts, Trees, read_forest
from tallyboost.model.schema_format import ATTRIBUTE, read_categories, read_schema
from tallyboost.model.writing import BIASES

ANY_ROUND = 2**16  # outputs times parallel trees; a file must be as large to declare more


class _Shape(msgspec.Struct):
    base_score: str
    num_feature: Annotated[int, msgspec.Meta(ge=1, le=MAX_FEATURES)]
    num_class: Annotated[int, msgspec.Meta(ge=0, le=MAX_TARGETS)] = 0
    num_target: Annotated[int, msgspec.Meta(ge=1, le=MAX_TARGETS)] = 1


class _Learner(msgspec.Struct):
    learner_model_param: _Shape
    gradient_booster: dict[str, Any]
    objective: dict[str, Any]
    attributes: dict[str, str] = {}
    feature_names: list[str] = []
    feature_types: list[str] = []


class _Document(msgspec.Struct):
    learner: _Learner
    version: tuple[int, ...] = ()


def _read_linear(stored: dict[str, Any], n_features: int, n_targets: int) -> Linear:
    weights = numbers(stored, "weights", np.float32)
    require(weights.shape == ((n_features + 1) * n_targets,), "its weights are miscounted")
    n_rounds = msgspec.convert(stored.get("boosted_rounds", 0), int)
    require(0 <= n_rounds < 2**31, f"it declares {n_rounds} rounds")
    return Linear(weights.reshape(-1, n_targets), n_rounds)


def _read_options(objective: dict[str, Any]) -> dict[str, Any]:
    sections = {key: part for key, part in objective.items() if isinstance(part, dict)}
    biases = {key: numbers(objective, key, np.float32) for key in BIASES if key in objective}
    return msgspec.convert(sections, dict[str, dict[str, str]]) | biases


def _check_round(learner: _Learner, stored: Trees, n_targets: int, n_bytes: int) -> None:
    """A file that holds a round has a byte for each of its trees' outputs, and far more."""
    n_parallel = stored.gbtree_model_param.num_parallel_tree
    with contextlib.suppress(KeyError, TypeError, ValueError, RecursionError):  # refused when used
        asked = json.loads(learner.attributes[PARAMS])["params"]["num_parallel_tree"]
        n_parallel = max(n_parallel, msgspec.convert(asked, int, strict=False))
    require(
        n_targets * n_parallel <= max(n_bytes, ANY_ROUND),
        f"it declares {n_targets} outputs and num_parallel_tree={n_parallel}, which is more "
        f"than its {n_bytes} bytes can describe",
    )


@np.errstate(over="ignore", invalid="ignore")
def _read_document(document: Any, n_bytes: int) -> Ensemble:
    document = msgspec.convert(document, _Document, strict=False)
    learner = document.learner
    booster, shape = learner.gradient_booster, learner.learner_model_param
    kind, n_targets = booster["name"], max(shape.num_class, shape.num_target)
    require(kind in ("gbtree", "dart", "gblinear"), f"its booster {kind!r} is unknown")
    stored, linear = Trees(Counts(0), [], []), None
    if kind == "gblinear":
        linear = _read_linear(booster["model"], shape.num_feature, n_targets)
    else:
        inner = booster.get("gbtree", booster)["model"]
        stored = msgspec.convert(inner, Trees, strict=False)
        home = booster if "weight_drop" in booster else inner  # beside the trees until 3.2
        stored.weight_drop = numbers(home, "weight_drop", np.float32, optional=True)
    _check_round(learner, stored, n_targets, n_bytes)
    check_texts(learner.attributes, learner.feature_names, learner.feature_types)
    base_score = np.array(shape.base_score.strip("[]").split(","), np.float32)
    require(len(base_score) in (1, n_targets), "base_score does not match its targets")
    for names in (learner.feature_names, learner.feature_types):
        require(len(names) in (0, shape.num_feature), "its feature names or types are miscounted")
    schema, forest = read_schema(
        shape.num_feature,
        learner.feature_types,
        read_categories(stored.cats.get("enc", []), document.version),
        learner.attributes.pop(ATTRIBUTE, None),
        read_forest(stored, shape.num_feature, n_targets),
    )
    return Ensemble(
        objective=str(learner.objective["name"]),
        objective_options=_read_options(learner.objective),
        base_score=np.resize(base_score, n_targets),
        schema=schema,
        n_classes=shape.num_class,
        forest=forest,
        linear=linear,
        n_parallel_trees=stored.gbtree_model_param.num_parallel_tree,
        feature_names=learner.feature_names or None,
        feature_types=learner.feature_types or None,
        attributes=learner.attributes,
    )


def _decode(content: bytes) -> Any:
    if legacy.SIGNATURE.match(content):
        return legacy.decode(content)
    if re.match(rb"\{[iUIlL]", content):
        return ubjson.decode(content)
    require(content, "it is empty")
    require(b"{" in content[:64], "it is neither JSON nor UBJSON")
    return json.loads(content)  # XGBoost writes NaN, which msgspec refuses


def read_model(content: bytes, origin: str) -> Ensemble:
    """Tells the formats apart by content; `origin` names it in errors."""
    try:
        return _read_document(_decode(content), len(content))
    except json.JSONDecodeError as error:
        cause = f"its JSON is cut short or damaged ({error})"
    except KeyError as error:
        cause = f"it lacks {error}"
    except RecursionError:
        cause = "it nests too deep"
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        cause = str(error)
    raise XGBoostError(f"Cannot load the model in {origin}: {cause}.")
