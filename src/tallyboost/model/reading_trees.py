"""Reads the trees of a model file, and checks all that a kernel will rely on."""

from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tallyboost.formulas.binning import MAX_CODE
from tallyboost.formulas.bundles import ALL_TARGETS
from tallyboost.model.checks import numbers, require
from tallyboost.model.forest import EMPTY, NODE, Forest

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


class Counts(msgspec.Struct):
    num_trees: int
    num_parallel_tree: Annotated[int, msgspec.Meta(ge=1, lt=2**31)] = 1


class Trees(msgspec.Struct):
    gbtree_model_param: Counts
    trees: list[dict[str, Any]]
    tree_info: list[int]
    iteration_indptr: list[Annotated[int, msgspec.Meta(ge=0)]] | None = None
    cats: dict[str, Any] = {}
    weight_drop: Any = ()


def _has_vectors(tree: dict[str, Any]) -> bool:
    return int(tree["tree_param"].get("size_leaf_vector", 1)) > 1


def _read_vectors(tree: dict[str, Any], n_targets: int) -> NDArray[np.float32]:
    require(int(tree["tree_param"]["size_leaf_vector"]) == n_targets, "its leaves are miscounted")
    is_leaf = numbers(tree, "left_children", np.int32) < 0
    weights = numbers(tree, "base_weights", np.float32)
    width, extra = divmod(weights.size, len(is_leaf))
    require(0 < width <= n_targets and not extra, "its base_weights are miscounted")
    weights = weights.reshape(-1, width)
    if "leaf_weights" in tree:
        leaves = numbers(tree, "leaf_weights", np.float32)
        places = numbers(tree, "right_children", np.int32)[is_leaf]
        require(leaves.shape == (len(places) * n_targets,), "its leaf_weights are miscounted")
        require(np.array_equal(np.sort(places), np.arange(len(places))), "it has a stray leaf")
        leaves = leaves.reshape(-1, n_targets)[places]
    else:  # until XGBoost 3.1
        require(width == n_targets, "its base_weights are miscounted")
        leaves = weights[is_leaf]
    vectors = np.zeros((len(is_leaf), 2, n_targets), np.float32)
    vectors[is_leaf, 0] = leaves
    vectors[:, 1, :width] = weights  # fewer, if splits saw a projection of the targets
    return vectors.ravel()


def _check_links(index: int, nodes: NDArray[Any]) -> None:
    """Every split must hang from the root. Pruning leaves only leaves cut off."""
    splits = np.flatnonzero(nodes["left"] != -1)
    owners = np.concatenate([splits, splits])
    children = np.concatenate([nodes["left"][splits], nodes["right"][splits]])
    require(((children > 0) & (children < len(nodes))).all(), f"tree {index} has a stray child")
    require((np.bincount(children) <= 1).all(), f"tree {index} has a node with two parents")
    above = np.arange(len(nodes))
    above[children] = owners
    for _ in range(len(splits).bit_length()):  # each doubles the levels climbed
        above = above[above]
    require(not above[splits].any(), f"tree {index} has a loop, or a split cut off from its root")


def _read_tree(index: int, tree: dict[str, Any], n_features: int) -> NDArray[Any]:
    lefts, has_vectors = numbers(tree, "left_children", np.int32), _has_vectors(tree)
    nodes, tree = np.zeros(len(lefts), NODE), tree | {"left_children": lefts}
    require(len(nodes) == int(tree["tree_param"]["num_nodes"]) > 0, f"tree {index} lacks nodes")
    if has_vectors:
        zeros = np.zeros(len(nodes))  # older files have no gains or covers
        tree = {"loss_changes": zeros, "sum_hessian": zeros} | tree | {"base_weights": zeros}
    for field, key in _COLUMNS.items():
        column = numbers(tree, key, NODE[field])
        require(len(column) == len(nodes), f"{key} of tree {index} has the wrong length")
        nodes[field] = column
    nodes["missing_left"], nodes["right"][lefts < 0] = nodes["missing_left"] != 0, -1
    _check_links(index, nodes)
    features = nodes["feature"][lefts >= 0]
    require(((features >= 0) & (features < n_features)).all(), f"tree {index} has a stray feature")
    return nodes


def _read_members(tree: dict[str, Any], nodes: NDArray[Any]) -> NDArray[np.int32]:
    """The tree's sets of categories in order of node; fills in the nodes' counts of them."""
    keys = "categories_nodes", "categories_segments", "categories_sizes", "categories"
    owners, starts, sizes, members = (numbers(tree, key, np.int64, optional=True) for key in keys)
    with_set = np.flatnonzero(numbers(tree, "split_type", np.int64, optional=True))
    require(
        np.array_equal(np.sort(owners), with_set) and with_set.max(initial=0) < len(nodes),
        "its categorical splits are mislisted",
    )
    require(((members >= 0) & (members < MAX_CODE)).all(), "a split has a stray category")
    fit = ((sizes >= 0) & (sizes <= len(members))).all()  # or their sum could wrap around
    in_turn = fit and np.array_equal(starts, np.cumsum(sizes) - sizes)
    require(
        in_turn and len(sizes) == len(owners) and sizes.sum() == len(members),
        "its categories are miscounted",
    )
    keyed = np.unique((np.repeat(owners, sizes) << 32) + members)
    keyed = keyed[nodes["left"][keyed >> 32] >= 0]
    nodes["n_members"] = np.bincount(keyed >> 32, minlength=len(nodes))
    is_empty = (nodes["n_members"][with_set] == 0) & (nodes["left"][with_set] >= 0)
    nodes["value"][with_set[is_empty]] = np.inf  # every value goes left
    return keyed.astype(np.int32)


def read_forest(stored: Trees, n_features: int, n_targets: int) -> Forest:
    n_trees, counts = len(stored.trees), stored.gbtree_model_param
    require(n_trees == counts.num_trees == len(stored.tree_info), "its counts of trees disagree")
    require(all(0 <= t < n_targets for t in stored.tree_info), "a tree adds to a stray target")
    edges = stored.iteration_indptr or range(0, n_trees + 1, n_targets * counts.num_parallel_tree)
    rounds = np.diff(np.array(edges, np.int64)).astype(np.int64)
    require((edges[0], edges[-1]) == (0, n_trees) and (rounds >= 0).all(), "its rounds are wrong")
    trees = [_read_tree(index, tree, n_features) for index, tree in enumerate(stored.trees)]
    sizes = np.array([len(tree) for tree in trees], np.int64)
    targets = np.array(stored.tree_info, np.int32)
    members = np.concatenate([EMPTY.members, *map(_read_members, stored.trees, trees)])
    targets[[_has_vectors(tree) for tree in stored.trees]] = ALL_TARGETS
    vectors = [_read_vectors(tree, n_targets) for tree in stored.trees if _has_vectors(tree)]
    scales, drops = np.ones(n_trees, np.float32), stored.weight_drop
    require(len(drops) <= n_trees, "its weight_drop is miscounted")
    require(np.isfinite(drops).all(), "its weight_drop is not finite")
    scales[: len(drops)] = drops
    return Forest(
        np.concatenate([EMPTY.nodes, *trees]), members, sizes, targets, rounds, scales,
        np.concatenate([EMPTY.vectors, *vectors]),
    )  # fmt: skip
