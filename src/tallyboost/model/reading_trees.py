"""Reads the trees of a model file, and checks all that a kernel will rely on."""

from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tallyboost.errors import XGBoostError
from tallyboost.formulas.binning import MAX_CODE
from tallyboost.formulas.bundles import ALL_TARGETS
from tallyboost.model.checks import joined, numbers, require
from tallyboost.model.forest import EMPTY, NODE, Forest, join_nodes

_COLUMNS = {
    "right": "right_children",
    "feature": "split_indices",
    "missing_left": "default_left",
    "value": "split_conditions",
    "weight": "base_weights",
    "gain": "loss_changes",
    "cover": "sum_hessian",
}
_SETS = "categories_nodes", "categories_segments", "categories_sizes", "categories"
RUN_TREES = 64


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


class _Run:
    """Neighbouring trees, read together: a call to NumPy costs more than a small tree's nodes."""

    def __init__(self, trees: list[dict[str, Any]], first: int, n_features: int) -> None:
        self._trees, self._first = trees, first
        lefts, self.sizes = joined(trees, "left_children", np.int32)
        self._ends = np.cumsum(self.sizes)
        declared = [int(tree["tree_param"]["num_nodes"]) for tree in trees]
        self._require((self.sizes == declared) & (self.sizes > 0), "lacks nodes")
        self.nodes = np.zeros(len(lefts), NODE)
        self.nodes["left"] = lefts
        self._read_nodes(n_features)
        self.members = self._read_sets()

    def _require(self, is_sound: NDArray[np.bool_], complaint: str, nodes: Any = None) -> None:
        """Names a faulty tree. `is_sound` is for each tree, or for each of `nodes`."""
        if not is_sound.all():
            tree = is_sound.argmin()
            tree = tree if nodes is None else np.searchsorted(self._ends, nodes[tree], "right")
            raise XGBoostError(f"tree {self._first + tree} {complaint}")

    def _read_nodes(self, n_features: int) -> None:
        nodes, trees = self.nodes, [*map(_with_scalar_columns, self._trees, self.sizes)]
        for field, key in _COLUMNS.items():
            column, lengths = joined(trees, key, NODE[field])
            self._require(lengths == self.sizes, f"has the wrong length of {key}")
            nodes[field] = column != 0 if field == "missing_left" else column
        is_leaf = nodes["left"] == -1
        nodes["right"][is_leaf], splits = -1, np.flatnonzero(~is_leaf)
        self._check_links(splits)
        features = nodes["feature"][splits]
        self._require((features >= 0) & (features < n_features), "has a stray feature", splits)

    def _check_links(self, splits: NDArray[np.int64]) -> None:
        """Every split must hang from its root. Pruning leaves only leaves cut off."""
        nodes, owners = self.nodes, np.concatenate([splits, splits])
        roots = np.repeat(self._ends - self.sizes, self.sizes)
        children = np.concatenate([nodes["left"][splits], nodes["right"][splits]])
        is_inside = (children > 0) & (children < np.repeat(self.sizes, self.sizes)[owners])
        self._require(is_inside, "has a stray child", owners)
        children = children + roots[owners]
        self._require(np.bincount(children)[children] == 1, "has a node with two parents", owners)
        above = np.arange(len(nodes))
        above[children] = owners
        for _ in range(int(self.sizes.max()).bit_length()):  # each doubles the levels climbed
            above = above[above]
        is_hung = above[splits] == roots[splits]
        self._require(is_hung, "has a loop, or a split cut off from its root", splits)

    def _read_sets(self) -> NDArray[np.int32]:
        """The sets of categories in order of node. Fills in the nodes' counts of them."""
        sets = [EMPTY.members]
        lists = [joined(self._trees, key, np.int64, optional=True)[1] for key in _SETS]
        has_sets = np.array(lists).any(axis=0)
        kinds, lengths = joined(self._trees, "split_type", np.int64, optional=True)
        has_sets[np.searchsorted(np.cumsum(lengths), np.flatnonzero(kinds), "right")] = True
        for tree in np.flatnonzero(has_sets):
            own = self.nodes[self._ends[tree] - self.sizes[tree] : self._ends[tree]]
            sets.append(_read_members(self._trees[tree], own))
        return np.concatenate(sets)


def _with_scalar_columns(tree: dict[str, Any], n_nodes: int) -> dict[str, Any]:
    if not _has_vectors(tree):
        return tree
    zeros = np.zeros(n_nodes)  # older files have no gains or covers
    return {"loss_changes": zeros, "sum_hessian": zeros} | tree | {"base_weights": zeros}


def _read_members(tree: dict[str, Any], nodes: NDArray[Any]) -> NDArray[np.int32]:
    owners, starts, sizes, members = (numbers(tree, key, np.int64, optional=True) for key in _SETS)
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
    runs = [
        _Run(stored.trees[first : first + RUN_TREES], first, n_features)
        for first in range(0, n_trees, RUN_TREES)
    ]
    nodes = join_nodes([run.nodes for run in runs])
    sizes = np.concatenate([EMPTY.sizes, *(run.sizes for run in runs)])
    targets = np.array(stored.tree_info, np.int32)
    members = np.concatenate([EMPTY.members, *(run.members for run in runs)])
    targets[[_has_vectors(tree) for tree in stored.trees]] = ALL_TARGETS
    vectors = [_read_vectors(tree, n_targets) for tree in stored.trees if _has_vectors(tree)]
    scales, drops = np.ones(n_trees, np.float32), stored.weight_drop
    require(len(drops) <= n_trees, "its weight_drop is miscounted")
    require(np.isfinite(drops).all(), "its weight_drop is not finite")
    scales[: len(drops)] = drops
    return Forest(
        nodes, members, sizes, targets, rounds, scales, np.concatenate([EMPTY.vectors, *vectors])
    )
