"""Trees as flat arrays."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallyboost.formulas.bundles import ALL_TARGETS, Walk

NODE = np.dtype(
    [
        ("left", np.int32),  # within the tree; -1 for a leaf
        ("right", np.int32),
        ("feature", np.int32),
        ("missing_left", np.int32),
        ("value", np.float32),  # a split's threshold (lower values go left), or a leaf's output
        ("weight", np.float32),
        ("gain", np.float32),
        ("cover", np.float32),
        ("n_members", np.int32),  # categories that go right; zero unless the split is categorical
    ]
)
_OPAQUE = np.dtype((np.void, NODE.itemsize))  # NumPy copies records field by field
NO_THRESHOLD = np.float32(1e-45)  # the value that XGBoost gives a categorical split


def join_nodes(parts: list[NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate([part.view(_OPAQUE) for part in (EMPTY.nodes, *parts)]).view(NODE)


def in_runs(starts: NDArray[Any], counts: NDArray[Any]) -> NDArray[np.int64]:
    """The indexes of `counts[i]` places from each `starts[i]`."""
    return np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())


@dataclasses.dataclass(frozen=True)
class Forest:
    """Never changed once made, so copies of a model share it."""

    nodes: NDArray[Any]  # NODE, one tree after another
    members: NDArray[np.int32]  # of one split after another, ascending within each
    sizes: NDArray[np.int64]  # [tree]
    targets: NDArray[np.int32]  # [tree]: the margin it adds to, or ALL_TARGETS
    rounds: NDArray[np.int64]  # [round]: its number of trees
    scales: NDArray[np.float32]  # [tree]: the factor that DART puts on its leaves, or one
    vectors: NDArray[np.float32]  # see `node_vectors`, flat

    @staticmethod
    def join(parts: Sequence["Forest"]) -> "Forest":
        parts = [EMPTY, *parts]
        nodes = join_nodes([p.nodes for p in parts])
        others = dataclasses.fields(Forest)[1:]
        return Forest(nodes, *(np.concatenate([getattr(p, f.name) for p in parts]) for f in others))

    @functools.cached_property
    def roots(self) -> NDArray[np.int64]:
        return np.cumsum(self.sizes) - self.sizes

    @functools.cached_property
    def layouts(self) -> dict[Any, Any]:
        """What has been made from it for predicting."""
        return {}

    @property
    def has_threshold(self) -> NDArray[np.bool_]:
        """Which nodes are splits on a numeric feature."""
        return (self.nodes["left"] >= 0) & (self.nodes["n_members"] == 0)

    @property
    def has_vector(self) -> NDArray[np.bool_]:
        """Which nodes are in trees with vector leaves."""
        return np.repeat(self.targets == ALL_TARGETS, self.sizes)

    @property
    def node_vectors(self) -> NDArray[np.float32]:
        """[node that `has_vector`, 2, target]: what stands for its `value`, and its `weight`."""
        count = int(self.sizes[self.targets == ALL_TARGETS].sum())
        return self.vectors.reshape(count, 2, len(self.vectors) // max(2 * count, 1))

    def select(self, rounds: range) -> "Forest":
        if rounds == range(len(self.rounds)):
            return self
        chosen = np.zeros(len(self.rounds), bool)
        chosen[rounds] = True
        return self.take(np.flatnonzero(np.repeat(chosen, self.rounds)), self.rounds[chosen])

    def take(self, trees: NDArray[np.int64], rounds: NDArray[np.int64]) -> "Forest":
        """These trees in this order, as rounds of these sizes."""

        def part(array: NDArray[Any], counts: NDArray[np.int64]) -> NDArray[Any]:
            return array[in_runs((np.cumsum(counts) - counts)[trees], counts[trees])]

        n_members = np.add.reduceat(self.nodes["n_members"], self.roots, dtype=np.int64)
        return Forest(
            part(self.nodes, self.sizes),
            part(self.members, n_members),
            self.sizes[trees],
            self.targets[trees],
            rounds,
            self.scales[trees],
            part(self.node_vectors, self.sizes * (self.targets == ALL_TARGETS)).ravel(),
        )

    @functools.cached_property
    def walk(self) -> Walk:
        nodes, is_leaf = self.nodes, self.nodes["left"] < 0
        own, root = np.arange(len(nodes)), np.repeat(self.roots, self.sizes)
        table = np.empty((len(nodes), 4), np.int32)
        table[:, 0] = np.where(is_leaf, own, root + nodes["left"])
        table[:, 1] = np.where(is_leaf, own, root + nodes["right"])
        table[:, 2] = np.where(is_leaf, 0, 4 * nodes["feature"] + nodes["missing_left"])
        scales = np.where(is_leaf, np.repeat(self.scales, self.sizes), np.float32(1))
        with np.errstate(all="ignore"):  # a file may hold any numbers
            table[:, 3] = (nodes["value"] * scales).view(np.int32)
        with_vector = np.flatnonzero(self.has_vector & is_leaf)
        vectors = self.node_vectors[is_leaf[self.has_vector], 0] * scales[with_vector, None]
        table[with_vector, 3] = np.arange(len(with_vector))
        with_set = np.flatnonzero(nodes["n_members"])
        counts = nodes["n_members"][with_set]
        firsts = np.cumsum(counts) - counts
        table[with_set, 2] += 2
        table[with_set, 3] = firsts + np.arange(len(counts))
        sets = np.insert(self.members, firsts, counts).astype(np.float32)
        depths = np.zeros(len(self.sizes), np.int32)
        front, trees = self.roots.astype(np.int32), np.arange(len(self.sizes))
        while (splits := ~is_leaf[front]).any():
            front, trees = table[front[splits], :2].ravel(), np.repeat(trees[splits], 2)
            depths[trees] += 1
        return Walk(table.ravel(), sets, self.roots.astype(np.int32), depths, self.targets, vectors)


EMPTY = Forest(
    np.empty(0, NODE),
    np.empty(0, np.int32),
    np.empty(0, np.int64),
    np.empty(0, np.int32),
    np.empty(0, np.int64),
    np.empty(0, np.float32),
    np.empty(0, np.float32),
)
