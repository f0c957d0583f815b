"""Finished trees wait on the device, and come to the host many rounds at a time."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tallyboost.backends.base import Backend
from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.boosting.layout import Layout
from tallyboost.boosting.ordering import Limits, Order, order_splits
from tallyboost.boosting.schedules import make_order
from tallyboost.formulas.binning import lowest_in
from tallyboost.formulas.bundles import ALL_TARGETS, IN_SET, Bins, Trees
from tallyboost.formulas.primitives import FLOAT_MAX, Array, Int, float_bits
from tallyboost.model.forest import EMPTY, NO_THRESHOLD, NODE, Forest

N_FIELDS = len(Trees._fields) - 2
_FLOATS = ("gain", "weight", "value", "cover")
LEFT, RIGHT, FEATURE, MISSING_LEFT, VALUE, WEIGHT, GAIN, COVER, N_MEMBERS = range(9)  # of NODE
MAX_TURNS, MAX_BYTES = 512, 8 << 20


def trees_in(buffer: Array, capacity: int) -> Trees:
    """Views of an int32 [field, node] buffer, which moves in one copy."""
    views = (
        buffer[index].view(np.float32) if name in _FLOATS else buffer[index]
        for index, name in enumerate(Trees._fields[:N_FIELDS])
    )
    return Trees(*views, buffer[N_FIELDS:], capacity)  # type: ignore[call-arg]


def _compact(
    tree: Int, worker: Int, trees: Trees, roots: Array, bins: Bins, limits: Limits, orders: Order,
    out: Array, sizes: Array, has_vectors: Int,
) -> None:  # fmt: skip
    """Writes the nodes that one tree keeps, in XGBoost's order, as the words of `NODE` records.

    A categorical split is left for `_take_members`: its value is its one category, or its node.
    For `_take_vectors`, a weight is its node too.
    """
    root, nodes = roots[tree], out[tree]
    order = Order(orders.splits[worker], orders.sources[worker], orders.heap[worker])
    n_splits = order_splits(trees.gain[root:], trees.left[root:], limits, order)
    sizes[tree] = 2 * n_splits + 1
    for number in range(sizes[tree]):
        source, node = root + order.sources[number], nodes[number]
        node[LEFT], node[RIGHT], node[FEATURE], node[MISSING_LEFT] = -1, -1, 0, 0
        node[VALUE] = float_bits(trees.value[source])
        node[GAIN], node[COVER], node[N_MEMBERS] = 0, float_bits(trees.cover[source]), 0
        node[WEIGHT] = source if has_vectors else float_bits(trees.weight[source])
    for split in range(n_splits):
        source, node = root + order.sources[order.splits[split]], nodes[order.splits[split]]
        node[LEFT], node[RIGHT] = 2 * split + 1, 2 * split + 2
        node[FEATURE], node[MISSING_LEFT] = trees.feature[source], trees.missing_left[source]
        node[N_MEMBERS] = bins.is_categorical[node[FEATURE]]
        if trees.bin[source] == IN_SET:
            node[VALUE], node[N_MEMBERS] = source, IN_SET
        else:
            node[VALUE] = float_bits(
                lowest_in(bins, node[FEATURE], trees.bin[source] + 1 - node[N_MEMBERS])
            )
        node[GAIN] = float_bits(trees.gain[source])


def _take_members(nodes: NDArray[Any], sets: NDArray[np.int32], bins: Bins) -> NDArray[np.int32]:
    """The categories that go right at each categorical split, whose records this completes."""
    splits = np.flatnonzero(nodes["n_members"])
    values, parts, taken = nodes["value"][splits], [], 0
    for index in np.flatnonzero(nodes["n_members"][splits] == IN_SET).tolist():
        feature, source = nodes["feature"][splits[index]], values.view(np.int32)[index]
        cuts = bins.cuts[bins.offsets[feature] : bins.offsets[feature + 1]]
        words = sets[:, source].astype("<i4").view(np.uint8)
        goes_right = np.unpackbits(words, count=len(cuts) - 1, bitorder="little").view(bool)
        parts += [values[taken:index], np.roll(cuts, 1)[:-1][goes_right]]  # see `lowest_in`
        nodes["n_members"][splits[index]], taken = len(parts[-1]), index + 1
    nodes["value"][splits] = NO_THRESHOLD
    return np.concatenate([*parts, values[taken:]]).astype(np.int32)


def _take_vectors(nodes: NDArray[Any], trees: Trees, width: int) -> NDArray[np.float32]:
    """Completes the records too: cover is summed over targets."""
    sources = nodes["weight"].view(np.int32)[:, None] + np.arange(width) * trees.capacity
    value, weight, cover = trees.value[sources], trees.weight[sources], trees.cover[sources]
    is_leaf = nodes["left"] < 0
    nodes["cover"] = np.cumsum(cover, axis=1, dtype=np.float64)[:, -1].clip(-FLOAT_MAX, FLOAT_MAX)
    nodes["value"][is_leaf], nodes["weight"], value[~is_leaf] = NO_THRESHOLD, 0, 0
    return np.stack([value, weight], axis=1).ravel()


class Archive:
    def __init__(
        self, buffer: Array, layout: Layout, bins: Bins, backend: Backend, most: int
    ) -> None:
        self._buffer, self._layout, self._bins = buffer, layout, bins
        self._backend, self.n_turns = backend, 0
        self._host = CpuBackend(backend.n_threads)
        room = max(min(MAX_TURNS, MAX_BYTES // buffer.nbytes, most), 1)
        self._turns = backend.empty((room, *buffer.shape), np.int32)

    @property
    def is_full(self) -> bool:
        return self.n_turns == len(self._turns)

    def keep_turn(self) -> None:
        self._backend.write(self._turns[self.n_turns], self._buffer)
        self.n_turns += 1

    def drain(self) -> Forest:
        """Each turn kept, as a round."""
        layout, n_turns, host = self._layout, self.n_turns, self._host
        capacity, n_trees = layout.capacity, n_turns * layout.n_trees
        stored = self._turns[:n_turns]
        if not isinstance(stored, np.ndarray):
            stored, away = host.scratch("turns", stored.shape, np.int32), stored
            self._backend.read(stored, away)
        # Each field is seen from its start in the first turn, and runs on through the later ones.
        n_fields, size = self._buffer.shape
        fields = sliding_window_view(stored.ravel(), stored.size - (n_fields - 1) * size)[::size]
        trees = trees_in(fields, capacity)
        targets = np.tile(np.arange(layout.n_trees, dtype=np.int32), n_turns)
        roots = np.arange(n_turns).repeat(layout.n_trees) * n_fields * size + targets * capacity
        out = host.scratch("records", (n_trees, capacity, NODE.itemsize // 4), np.int32)
        sizes, orders = np.empty(n_trees, np.int64), make_order(capacity, host.n_threads)
        host.launch(
            _compact, n_trees, trees._replace(sets=stored[0, :0]), roots, self._bins, layout.limits,
            orders, out, sizes, layout.width > 1,
        )  # fmt: skip
        nodes = np.concatenate([own[:size] for own, size in zip(out, sizes.tolist(), strict=True)])
        nodes = nodes.view(NODE)[:, 0]
        members = _take_members(nodes, trees.sets, self._bins)
        vectors = EMPTY.vectors
        if layout.width > 1:
            vectors, targets[:] = _take_vectors(nodes, trees, layout.width), ALL_TARGETS
        rounds, scales = np.full(n_turns, layout.n_trees), np.ones(n_trees, np.float32)
        self.n_turns = 0
        return Forest(nodes, members, sizes, targets, rounds, scales, vectors)


def count_finite(forest: Forest) -> int:
    """The rounds before the first with a leaf that is not finite."""
    finite = np.isfinite(forest.nodes["value"]) | (forest.nodes["left"] >= 0)
    finite[forest.has_vector] = np.isfinite(forest.node_vectors).all(axis=(1, 2))
    if finite.all():
        return len(forest.rounds)
    return int(
        np.searchsorted(np.cumsum(forest.sizes), finite.argmin(), "right") // forest.rounds[0]
    )


def join_turns(turns: Forest, n_rounds: int, n_turns: int) -> Forest:
    """The first rounds of `n_turns` turns each, in which each output's trees lie together."""
    if n_turns == 1:
        return turns.select(range(n_rounds))
    per_turn = int(turns.rounds[0])
    trees = np.arange(n_rounds * n_turns * per_turn).reshape(n_rounds, n_turns, per_turn)
    return turns.take(trees.swapaxes(1, 2).ravel(), np.full(n_rounds, n_turns * per_turn))
