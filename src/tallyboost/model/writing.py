"""Writes XGBoost's JSON and UBJSON models."""

import itertools
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from tallyboost.errors import XGBoostError
from tallyboost.formulas.bundles import ALL_TARGETS
from tallyboost.model import ubjson
from tallyboost.model.ensemble import Ensemble
from tallyboost.model.forest import Forest
from tallyboost.model.schema_format import write_categories, write_schema

XGBOOST_VERSION = [3, 5, 0]
BIASES = "ti+", "tj-"  # of positions, which unbiased ranking learns
NO_PARENT = 2**31 - 1
DELETED = 2**31 - 1  # the feature of a node that pruning has cut off


def _trees(forest: Forest, n_features: int, byte_order: str) -> list[dict[str, Any]]:
    """Each array is made for the whole forest, and then cut."""
    nodes, root = forest.nodes, np.repeat(forest.roots, forest.sizes)
    splits, with_set = np.flatnonzero(nodes["left"] >= 0), np.flatnonzero(nodes["n_members"])
    parents = np.zeros(len(nodes), np.int32)
    for side in ("left", "right"):
        parents[root[splits] + nodes[side][splits]] = splits - root[splits]
    parents[forest.roots] = NO_PARENT
    ends = np.append(0, np.cumsum(nodes["n_members"], dtype=np.int64))
    edges = np.append(forest.roots, len(nodes))
    by_node, by_set, by_member = (
        own.tolist() for own in (edges, with_set.searchsorted(edges), ends[edges])
    )
    arrays = {
        "base_weights": (nodes["weight"], by_node),
        "categories": (forest.members, by_member),
        "categories_nodes": ((with_set - root[with_set]).astype(np.int32), by_set),
        "categories_segments": (ends[with_set] - ends[root[with_set]], by_set),
        "categories_sizes": (nodes["n_members"][with_set].astype(np.int64), by_set),
        "default_left": (nodes["missing_left"].astype(np.uint8), by_node),
        "id": None,
        "left_children": (nodes["left"], by_node),
        "loss_changes": (nodes["gain"], by_node),
        "parents": (parents, by_node),
        "right_children": (nodes["right"], by_node),
        "split_conditions": (nodes["value"], by_node),
        "split_indices": (nodes["feature"], by_node),
        "split_type": ((nodes["n_members"] > 0).astype(np.uint8), by_node),
        "sum_hessian": (nodes["cover"], by_node),
    }

    def cut(array: NDArray[Any], edges: list[int]) -> list[NDArray[Any]]:
        array = array.astype(array.dtype.newbyteorder(byte_order))  # type: ignore[arg-type]
        return [array[start:stop] for start, stop in itertools.pairwise(edges)]

    columns: dict[str, Any] = {
        name: cut(*own) if own else range(len(forest.sizes)) for name, own in arrays.items()
    }
    n_deleted = np.diff(np.flatnonzero(nodes["feature"] == DELETED).searchsorted(edges))
    shape = {
        "num_deleted": "",
        "num_feature": str(n_features),
        "num_nodes": "",
        "size_leaf_vector": "1",
    }
    columns["tree_param"] = [
        shape | {"num_deleted": str(deleted), "num_nodes": str(size)}
        for deleted, size in zip(n_deleted.tolist(), forest.sizes.tolist(), strict=True)
    ]
    return [dict(zip(columns, tree, strict=True)) for tree in zip(*columns.values(), strict=True)]


def _with_vectors(tree: dict[str, Any], vectors: NDArray[np.float32]) -> dict[str, Any]:
    """A leaf's right child is its place among the leaves."""
    is_leaf = tree["left_children"] < 0
    tree["parents"][0], tree["tree_param"]["size_leaf_vector"] = -1, str(vectors.shape[2])
    tree["right_children"] = np.where(
        is_leaf, np.cumsum(is_leaf, dtype=np.int32) - 1, tree["right_children"]
    )
    tree |= {"base_weights": vectors[:, 1].ravel(), "leaf_weights": vectors[is_leaf, 0].ravel()}
    return dict(sorted(tree.items()))


def write_numbers(array: NDArray[Any]) -> str:
    """A JSON array with each float32's shortest digits, and XGBoost's words for the others."""
    with np.printoptions(legacy=False):  # the old mode drops digits
        text = ",".join(array.astype(str).tolist())
    return f"[{text.replace('inf', 'Infinity').replace('nan', 'NaN')}]"


def _forest(model: Ensemble, forest: Forest, byte_order: str) -> dict[str, Any]:
    trees = _trees(forest, model.n_features, byte_order)
    vectors = forest.node_vectors
    for index in np.flatnonzero(forest.targets == ALL_TARGETS):
        trees[index] = _with_vectors(trees[index], vectors[: forest.sizes[index]])
        vectors = vectors[forest.sizes[index] :]
    scales = {"weight_drop": forest.scales.tolist()} if (forest.scales != 1).any() else {}
    return {
        "cats": write_categories(model.schema),
        "gbtree_model_param": {
            "num_parallel_tree": str(model.n_parallel_trees),
            "num_trees": str(len(trees)),
        },
        "iteration_indptr": [0, *np.cumsum(forest.rounds).tolist()],
        "tree_info": forest.targets.clip(0).tolist(),
        "trees": trees,
        **scales,
    }


def model_shape(model: Ensemble) -> dict[str, str]:
    return {
        "base_score": write_numbers(model.base_score),
        "boost_from_average": "1",
        "num_class": str(model.n_classes),
        "num_feature": str(model.n_features),
        "num_target": "1" if model.n_classes else str(len(model.base_score)),
    }


def objective_entry(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """XGBoost demands the biases of unbiased ranking, even before there are any."""
    entry = {"name": name, **options}
    if options.get("lambdarank_param", {}).get("lambdarank_unbiased") == "1":
        entry |= {key: options.get(key, np.empty(0, np.float32)) for key in BIASES}
    return entry


def encode_json(document: dict[str, Any], order: Literal["sorted"] | None = None) -> bytes:
    return msgspec.json.encode(
        document, enc_hook=lambda array: msgspec.Raw(write_numbers(array)), order=order
    )


def _document(model: Ensemble, byte_order: str) -> dict[str, Any]:
    about_schema, forest = write_schema(model.schema, model.forest)
    if model.linear is None:
        booster = {"model": _forest(model, forest, byte_order), "name": "gbtree"}
    else:
        linear = {"boosted_rounds": model.linear.n_rounds, "weights": model.linear.weights.ravel()}
        booster = {"model": linear, "name": "gblinear"}
    learner = {
        "attributes": dict(sorted((model.attributes | about_schema).items())),
        "feature_names": model.feature_names or [],
        "feature_types": model.feature_types or [],
        "gradient_booster": booster,
        "learner_model_param": model_shape(model),
        "objective": objective_entry(model.objective, model.objective_options),
    }
    return {"learner": learner, "version": XGBOOST_VERSION}


def write_model(model: Ensemble, raw_format: str) -> bytearray:
    if raw_format == "ubj":
        return ubjson.encode(_document(model, ">"))
    if raw_format != "json":
        raise XGBoostError(f"raw_format is {raw_format!r}; it can be 'ubj' or 'json'.")
    return bytearray(encode_json(_document(model, "=")))
