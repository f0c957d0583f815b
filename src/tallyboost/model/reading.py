"""Reads XGBoost's JSON, UBJSON and old binary models, and checks all that a kernel will rely on."""

import json
import re
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tallyboost.errors import XGBoostError
from tallyboost.formulas.binning import MAX_CODE
from tallyboost.formulas.bundles import ALL_TARGETS
from tallyboost.model import legacy, ubjson
from tallyboost.model.ensemble import Ensemble, Linear
from tallyboost.model.forest import EMPTY, NODE, Forest
from tallyboost.model.schema_format import ATTRIBUTE, read_categories, read_schema
from tallyboost.model.writing import BIASES

MAX_FEATURES, MAX_TARGETS = 2**28, 2**20
_COLUMNS = {
    "left": "left_children",
    "right": "right_children",
    "feature": "split_indices",
    "missing_left": "default_left",
    "value": "split_conditions",
    "weight": "base_weights",
    "gain": "loss_changes",
    "cover": "sum_hessian",
}


class _Shape(msgspec.Struct):
    base_score: str
    num_feature: Annotated[int, msgspec.Meta(ge=1, le=MAX_FEATURES)]
    num_class: Annotated[int, msgspec.Meta(ge=0, le=MAX_TARGETS)] = 0
    num_target: Annotated[int, msgspec.Meta(ge=1, le=MAX_TARGETS)] = 1


class _Counts(msgspec.Struct):
    num_trees: int
    num_parallel_tree: Annotated[int, msgspec.Meta(ge=1, lt=2**31)] = 1


class _Trees(msgspec.Struct):
    gbtree_model_param: _Counts
    trees: list[dict[str, Any]]
    tree_info: list[int]
    iteration_indptr: list[int] | None = None
    cats: dict[str, Any] = {}
    weight_drop: Any = ()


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


def _require(condition: Any, complaint: str) -> None:
    if not condition:
        raise XGBoostError(complaint)


def _has_vectors(tree: dict[str, Any]) -> bool:
    return int(tree["tree_param"].get("size_leaf_vector", 1)) > 1


def _read_vectors(tree: dict[str, Any], n_targets: int) -> NDArray[np.float32]:
    _require(int(tree["tree_param"]["size_leaf_vector"]) == n_targets, "its leaves are miscounted")
    is_leaf = np.asarray(tree["left_children"]) < 0
    weights = np.asarray(tree["base_weights"], np.float32)
    width, extra = divmod(weights.size, len(is_leaf))
    _require(0 < width <= n_targets and not extra, "its base_weights are miscounted")
    weights = weights.reshape(-1, width)
    if "leaf_weights" in tree:
        leaves = np.asarray(tree["leaf_weights"], np.float32)
        places = np.asarray(tree["right_children"], np.int64)[is_leaf]
        _require(leaves.shape == (len(places) * n_targets,), "its leaf_weights are miscounted")
        _require(np.array_equal(np.sort(places), np.arange(len(places))), "it has a stray leaf")
        leaves = leaves.reshape(-1, n_targets)[places]
    else:  # until XGBoost 3.1
        _require(width == n_targets, "its base_weights are miscounted")
        leaves = weights[is_leaf]
    vectors = np.zeros((len(is_leaf), 2, n_targets), np.float32)
    vectors[is_leaf, 0] = leaves
    vectors[:, 1, :width] = weights  # fewer, if splits saw a projection of the targets
    return vectors.ravel()


def _read_tree(index: int, tree: dict[str, Any], n_features: int) -> NDArray[Any]:
    if _has_vectors(tree):
        is_leaf = np.asarray(tree["left_children"]) < 0
        rights = np.where(is_leaf, -1, tree["right_children"])
        zeros = np.zeros(len(rights))
        tree = {"loss_changes": zeros, "sum_hessian": zeros} | tree  # older files have neither
        tree |= {"right_children": rights, "base_weights": zeros}
    nodes = np.zeros(len(tree["left_children"]), NODE)
    _require(len(nodes) == int(tree["tree_param"]["num_nodes"]) > 0, f"tree {index} lacks nodes")
    for field, key in _COLUMNS.items():
        column = np.asarray(tree[key])
        _require(column.shape == nodes.shape, f"{key} of tree {index} has the wrong length")
        whole = NODE[field].kind == "i"
        _require(column.dtype.kind in ("biu" if whole else "iuf"), f"{key} holds the wrong type")
        nodes[field] = column
        _require(not whole or (nodes[field] == column).all(), f"{key} is out of range")
    nodes["missing_left"] = nodes["missing_left"] != 0
    splits = nodes[nodes["left"] != -1]
    children = np.concatenate([splits["left"], splits["right"]])
    _require(((children > 0) & (children < len(nodes))).all(), f"tree {index} has a stray child")
    # With one parent at most and none for the root, no path from the root can loop.
    _require((np.bincount(children) <= 1).all(), f"tree {index} has a node with two parents")
    features = splits["feature"]
    _require(((features >= 0) & (features < n_features)).all(), f"tree {index} has a stray feature")
    return nodes


def _read_members(tree: dict[str, Any], nodes: NDArray[Any]) -> NDArray[np.int32]:
    """The tree's sets of categories in order of node; fills in the nodes' counts of them."""
    keys = "categories_nodes", "categories_segments", "categories_sizes", "categories"
    owners, starts, sizes, members = (
        np.array(tree.get(key, ()), np.int64).reshape(-1) for key in keys
    )
    with_set = np.flatnonzero(tree.get("split_type", ()))
    _require(
        np.array_equal(np.sort(owners), with_set) and with_set.max(initial=0) < len(nodes),
        "its categorical splits are mislisted",
    )
    _require(((members >= 0) & (members < MAX_CODE)).all(), "a split has a stray category")
    in_turn = (sizes >= 0).all() and np.array_equal(starts, np.cumsum(sizes) - sizes)
    _require(
        in_turn and len(sizes) == len(owners) and sizes.sum() == len(members),
        "its categories are miscounted",
    )
    keyed = np.unique((np.repeat(owners, sizes) << 32) + members)
    keyed = keyed[nodes["left"][keyed >> 32] >= 0]
    nodes["n_members"] = np.bincount(keyed >> 32, minlength=len(nodes))
    is_empty = (nodes["n_members"][with_set] == 0) & (nodes["left"][with_set] >= 0)
    nodes["value"][with_set[is_empty]] = np.inf  # every value goes left
    return keyed.astype(np.int32)


def _read_forest(stored: _Trees, n_features: int, n_targets: int) -> Forest:
    n_trees, counts = len(stored.trees), stored.gbtree_model_param
    _require(n_trees == counts.num_trees == len(stored.tree_info), "its counts of trees disagree")
    _require(all(0 <= t < n_targets for t in stored.tree_info), "a tree adds to a stray target")
    edges = stored.iteration_indptr or range(0, n_trees + 1, n_targets * counts.num_parallel_tree)
    rounds = np.diff(np.array(edges, np.int64)).astype(np.int64)
    _require((edges[0], edges[-1]) == (0, n_trees) and (rounds >= 0).all(), "its rounds are wrong")
    trees = [_read_tree(index, tree, n_features) for index, tree in enumerate(stored.trees)]
    sizes = np.array([len(tree) for tree in trees], np.int64)
    targets = np.array(stored.tree_info, np.int32)
    members = np.concatenate([EMPTY.members, *map(_read_members, stored.trees, trees)])
    targets[[_has_vectors(tree) for tree in stored.trees]] = ALL_TARGETS
    vectors = [_read_vectors(tree, n_targets) for tree in stored.trees if _has_vectors(tree)]
    scales, drops = np.ones(n_trees, np.float32), np.array(stored.weight_drop, np.float32)
    _require(drops.ndim == 1 and len(drops) <= n_trees, "its weight_drop is miscounted")
    scales[: len(drops)] = drops
    return Forest(
        np.concatenate([EMPTY.nodes, *trees]), members, sizes, targets, rounds, scales,
        np.concatenate([EMPTY.vectors, *vectors]),
    )  # fmt: skip


def _read_linear(stored: dict[str, Any], n_features: int, n_targets: int) -> Linear:
    weights = np.array(stored["weights"], np.float32)
    _require(weights.shape == ((n_features + 1) * n_targets,), "its weights are miscounted")
    n_rounds = msgspec.convert(stored.get("boosted_rounds", 0), Annotated[int, msgspec.Meta(ge=0)])
    return Linear(weights.reshape(-1, n_targets), n_rounds)


def _read_options(objective: dict[str, Any]) -> dict[str, Any]:
    sections = {key: part for key, part in objective.items() if isinstance(part, dict)}
    biases = {key: np.array(objective[key], np.float32) for key in BIASES if key in objective}
    _require(all(own.ndim == 1 for own in biases.values()), "its position biases are not lists")
    return msgspec.convert(sections, dict[str, dict[str, str]]) | biases


@np.errstate(over="ignore")
def _read_document(document: Any) -> Ensemble:
    document = msgspec.convert(document, _Document, strict=False)
    learner = document.learner
    booster, shape = learner.gradient_booster, learner.learner_model_param
    kind, n_targets = booster["name"], max(shape.num_class, shape.num_target)
    _require(kind in ("gbtree", "dart", "gblinear"), f"its booster {kind!r} is unknown")
    stored, linear = _Trees(_Counts(0), [], []), None
    if kind == "gblinear":
        linear = _read_linear(booster["model"], shape.num_feature, n_targets)
    else:
        stored = msgspec.convert(booster.get("gbtree", booster)["model"], _Trees, strict=False)
        stored.weight_drop = booster.get("weight_drop", stored.weight_drop)  # beside it until 3.2
    base_score = np.array(shape.base_score.strip("[]").split(","), np.float32)
    _require(len(base_score) in (1, n_targets), "base_score does not match its targets")
    for names in (learner.feature_names, learner.feature_types):
        _require(len(names) in (0, shape.num_feature), "its feature names or types are miscounted")
    schema, forest = read_schema(
        shape.num_feature,
        learner.feature_types,
        read_categories(stored.cats.get("enc", []), document.version),
        learner.attributes.pop(ATTRIBUTE, None),
        _read_forest(stored, shape.num_feature, n_targets),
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


def read_model(content: bytes, origin: str) -> Ensemble:
    """Tells the formats apart by content; `origin` names it in errors."""
    try:
        if legacy.SIGNATURE.match(content):
            return _read_document(legacy.decode(content))
        if re.match(rb"\{[iUIlL]", content):
            return _read_document(ubjson.decode(content))
        _require(content, "it is empty")
        _require(b"{" in content[:64], "it is neither JSON nor UBJSON")
        return _read_document(json.loads(content))  # XGBoost writes NaN, which msgspec refuses
    except json.JSONDecodeError as error:
        cause = f"its JSON is cut short or damaged ({error})"
    except KeyError as error:
        cause = f"it lacks {error}"
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        cause = str(error)
    raise XGBoostError(f"Cannot load the model in {origin}: {cause}.")
