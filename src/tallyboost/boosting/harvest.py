"""Finished trees wait on the device, and come to the host many rounds at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.base import Backend
from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.boosting.ordering import Limits, Order, order_splits
from tallyboost.boosting.schedules import make_order
from tallyboost.formulas.binning import lowest_in
from tallyboost.formulas.bundles import IN_SET, Bins, Trees
from tallyboost.formulas.primitives import Array, Int, float_bits
from tallyboost.model.forest import EMPTY, NO_THRESHOLD, NODE, Forest

N_FIELDS = len(Trees._fields) - 2
_FLOATS = ("gain", "weight", "value", "cover")
MAX_ROUNDS, MAX_BYTES = 512, 16 << 20


def trees_in(buffer: Array, capacity: int) -> Trees:
    """Views of an int32 [field, node] buffer, which moves in one copy."""
    views = (
        buffer[index].view(np.float32) if name in _FLOATS else buffer[index]
        for index, name in enumerate(Trees._fields[:N_FIELDS])
    )
    return Trees(*views, buffer[N_FIELDS:], capacity)  # type: ignore[call-arg]


def _compact(
    tree: Int, worker: Int, trees: Trees, bins: Bins, limits: Limits, orders: Order, out: Array,
    sizes: Array,
) -> None:  # fmt: skip
    """Writes the nodes that one tree keeps, in XGBoost's order, as the words of `NODE` records.

    A categorical split is left for `_take_members`: its value is its one category, or its node.
    """
    root, nodes = tree * trees.capacity, out[tree]
    order = Order(orders.splits[worker], orders.sources[worker], orders.heap[worker])
    n_splits = order_splits(trees.gain[root:], trees.left[root:], limits, order)
    sizes[tree] = 2 * n_splits + 1
    for number in range(sizes[tree]):
        source, node = root + order.sources[number], nodes[number]
        node[0], node[1], node[2], node[3] = -1, -1, 0, 0
        node[4], node[5] = float_bits(trees.value[source]), float_bits(trees.weight[source])
        node[6], node[7], node[8] = 0, float_bits(trees.cover[source]), 0
    for split in range(n_splits):
        source, node = root + order.sources[order.splits[split]], nodes[order.splits[split]]
        node[0], node[1] = 2 * split + 1, 2 * split + 2
        node[2], node[3] = trees.feature[source], trees.missing_left[source]
        node[8] = bins.is_categorical[node[2]]
        if trees.bin[source] == IN_SET:
            node[4], node[8] = source, IN_SET
        else:
            node[4] = float_bits(lowest_in(bins, node[2], trees.bin[source] + 1 - node[8]))
        node[6] = float_bits(trees.gain[source])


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


class Archive:
    def __init__(
        self, buffer: Array, capacity: int, bins: Bins, limits: Limits, backend: Backend, most: int
    ) -> None:
        self._buffer, self._capacity, self._bins, self._limits = buffer, capacity, bins, limits
        self._backend, self.n_rounds = backend, 0
        room = max(min(MAX_ROUNDS, MAX_BYTES // buffer.nbytes, most), 1)
        self._rounds = backend.empty((room, *buffer.shape), np.int32)

    @property
    def is_full(self) -> bool:
        return self.n_rounds == len(self._rounds)

    def keep_round(self) -> None:
        self._backend.write(self._rounds[self.n_rounds], self._buffer)
        self.n_rounds += 1

    def collect(self, host: CpuBackend, n_rounds: int) -> Forest:
        """The first `n_rounds` rounds kept."""
        capacity, per_round = self._capacity, self._buffer.shape[1] // self._capacity
        stored = self._backend.to_host(self._rounds[:n_rounds]).swapaxes(0, 1)
        n_trees = n_rounds * per_round
        trees = trees_in(np.ascontiguousarray(stored).reshape(len(stored), -1), capacity)
        out, sizes = (
            np.empty((n_trees, capacity, NODE.itemsize // 4), np.int32),
            np.empty(n_trees, np.int64),
        )
        orders = make_order(capacity, host.n_threads)
        host.launch(_compact, n_trees, trees, self._bins, self._limits, orders, out, sizes)
        nodes = out[np.arange(capacity) < sizes[:, None]].view(NODE)[:, 0]
        targets = np.tile(np.arange(per_round, dtype=np.int32), n_rounds)
        members = _take_members(nodes, trees.sets, self._bins)
        return Forest(
            nodes,
            members,
            sizes,
            targets,
            np.full(n_rounds, per_round),
            np.ones(n_trees, np.float32),
            EMPTY.vectors,
        )
