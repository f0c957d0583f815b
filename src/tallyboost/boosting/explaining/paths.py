"""What SHAP values need of a forest, whatever the rows: each edge's share, and each node's mean."""

import math

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.errors import XGBoostError
from tallyboost.formulas.bundles import ALL_TARGETS, Walk
from tallyboost.formulas.primitives import Array, Int, f32, f64, float_bits, i64
from tallyboost.formulas.routing import leaf_value
from tallyboost.formulas.shapley import Paths
from tallyboost.model.forest import Forest

LEAF_BITS = 44  # of the most that the leaves can add up to; one credit may have 51
MAX_DEPTH = 4096  # `_link` climbs from every node


def _link(
    tree: Int, _: Int, walk: Walk, covers: Array, places: Array, paths: Paths, order: Array,
    counts: Array, meet: Array,
) -> None:  # fmt: skip
    """Lists a tree's nodes level by level in `order`. `counts` are [tree, 2]: those nodes, and the
    most features on one path. Unless empty, `meet` marks the pairs of features on a path."""
    root, links, shares = i64(walk.roots[tree]), paths.links, paths.shares
    order[root], links[4 * root], done, count = root, -1, 0, 1
    while done < count:
        node, done = order[root + done], done + 1
        if walk.nodes[4 * node] == node:
            continue
        place = places[walk.nodes[4 * node + 2] >> 2]
        above = node
        match = -1
        level = 0
        n_features = 1
        while above != root:
            match = above if match < 0 and links[4 * above + 2] == place else match
            level, n_features = level + (match >= 0), n_features + (links[4 * above + 1] == 0)
            if len(meet) > 0 and links[4 * above + 2] != place:
                meet[place, links[4 * above + 2]] = meet[links[4 * above + 2], place] = 1
            above = links[4 * above]
        counts[tree, 1] = max(counts[tree, 1], n_features - (match >= 0))
        before = shares[match, 0] if match >= 0 else 1.0
        whole = f64(covers[walk.nodes[4 * node]]) + f64(covers[walk.nodes[4 * node + 1]])
        for side in range(2):
            child = walk.nodes[4 * node + side]
            share = covers[child] / whole if whole > 0 else 0.5
            links[4 * child], links[4 * child + 1], links[4 * child + 2] = node, level, place
            links[4 * child + 3] = float_bits(f32(share))
            shares[child, 0], shares[child, 1] = before * share, before
            order[root + count], count = child, count + 1
    counts[tree, 0] = count


def _average(
    own: Int, _: Int, trees: Array, target: Int, walk: Walk, paths: Paths, order: Array,
    counts: Array, means: Array,
) -> None:  # fmt: skip
    tree, shares = trees[own], paths.links.view(np.float32)
    for index in range(counts[tree, 0] - 1, -1, -1):
        node = order[walk.roots[tree] + index]
        left, right = walk.nodes[4 * node], walk.nodes[4 * node + 1]
        if left == node:
            means[node] = leaf_value(walk, node, walk.targets[tree] == ALL_TARGETS, target)
        else:
            means[node] = means[left] + f64(shares[4 * right + 3]) * (means[right] - means[left])


class Survey:
    """`used` are the features that are split on, and `lengths` each tree's most on one path.

    `scale` turns credits into integers.
    """

    def __init__(self, forest: Forest, n_features: int, host: CpuBackend, pairs: bool) -> None:
        self._walk, self._host, n_nodes = forest.walk, host, len(forest.nodes)
        self._biases: dict[int, np.float64] = {}
        covers = np.ascontiguousarray(forest.nodes["cover"])
        if not (np.isfinite(covers) & (covers >= 0)).all():
            raise XGBoostError(
                "SHAP values need covers, but the model has a negative or absent one."
            )
        leaves = abs(forest.walk.nodes[3::4].view(np.float32)[forest.nodes["left"] < 0])
        largest = abs(forest.walk.vectors).max(initial=leaves.max(initial=0))
        if not np.isfinite(largest):
            raise XGBoostError("SHAP values need finite leaves, but the model has another.")
        self.scale = math.ldexp(1, LEAF_BITS - math.frexp(float(largest) * len(forest.sizes))[1])
        if (depth := self._walk.depths.max(initial=0)) > MAX_DEPTH:
            raise XGBoostError(f"A tree is {depth} levels deep; SHAP values allow {MAX_DEPTH}.")
        features = forest.nodes["feature"][forest.nodes["left"] >= 0]
        is_used = np.bincount(features, minlength=n_features) > 0
        self.used, places = np.flatnonzero(is_used), np.cumsum(is_used) - 1
        self.paths = Paths(np.zeros(4 * n_nodes, np.int32), np.ones((n_nodes, 2)))
        self._order = np.empty(n_nodes, np.int32)
        self._counts = np.zeros((len(forest.sizes), 2), int)
        meet = np.zeros((len(self.used) * pairs,) * 2, np.int32)
        tables = self.paths, self._order, self._counts, meet
        host.launch(_link, len(forest.sizes), self._walk, covers, places, *tables)
        self.lengths, (high, low) = self._counts[:, 1], np.tril(meet).nonzero()
        self.n_cells, self.pair_cells = len(self.used) + len(high), meet
        meet[high, low] = meet[low, high] = np.arange(len(self.used), self.n_cells)

    def trees_of(self, target: int) -> NDArray[np.int32]:
        targets = self._walk.targets
        return np.flatnonzero((targets == target) | (targets == ALL_TARGETS)).astype(np.int32)

    def means(self, target: int) -> NDArray[np.float32]:
        """[node]: of the leaves below, by cover. Set only for the target's trees."""
        trees, means = self.trees_of(target), np.empty(len(self._order), np.float32)
        tables = self._walk, self.paths, self._order, self._counts
        self._host.launch(_average, len(trees), trees, target, *tables, means)
        return means

    def bias(self, target: int) -> np.float64:
        if target not in self._biases:
            roots = self._walk.roots[self.trees_of(target)]
            self._biases[target] = self.means(target)[roots].sum(dtype=np.float64)
        return self._biases[target]
