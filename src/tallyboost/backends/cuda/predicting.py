"""Prediction with a block for every 32 rows, whose values wait in shared memory by feature.

A lane keeps to one row, so its reads never clash with another's. The warps share out the trees,
which keeps the device busy with few rows too, and each takes four down in step so that their loads
overlap. The leaves are then added in order.
"""

import functools
from typing import TYPE_CHECKING, Any

from tallyboost.backends.base import Formula
from tallyboost.backends.cuda.loops import THREADS, short
from tallyboost.backends.kernels import Kernel
from tallyboost.formulas.binning import value_at
from tallyboost.formulas.bundles import ALL_TARGETS, Batch, Walk
from tallyboost.formulas.primitives import (
    Array,
    Int,
    at,
    bits_float,
    compiled,
    f32,
    float_bits,
    i64,
    load_four,
)

if TYPE_CHECKING:
    from numba_cuda_mlir import cuda

ROWS, WARPS = 32, THREADS // 32
TREES = 4 * WARPS  # between two summings
VALUES = TREES * ROWS  # shared memory has the leaves, then the values, then the margins


def shared_bytes(n_features: int, n_targets: int) -> int:
    return 4 * (VALUES + ROWS * (n_features + n_targets))


@compiled
def _root(walk: Walk, tree: Int) -> tuple[Any, Int]:
    """Its words and depth. The last tree stands in for any after it."""
    own = short(min(tree, walk.roots.shape[0] - 1))
    return load_four(walk.nodes, short(walk.roots[own])), walk.depths[own]


@compiled
def _value(lane: Int, words: Any) -> Any:
    return cuda.shared.array(0, f32)[short(VALUES + lane + 8 * (words[2] & -4))]


@compiled
def _add_leaves(walk: Walk, first: Int, n_targets: Int, sums: Int, lane: Int, warp: Int) -> None:
    shared, count = cuda.shared.array(0, f32), min(TREES, walk.roots.shape[0] - first)
    if n_targets == 1 and walk.vectors.shape[0] == 0:
        if warp == 0:
            total = shared[short(sums + lane)]
            for tree in range(TREES):
                leaf = shared[short(tree * ROWS + lane)]
                total = total + leaf if tree < count else total
            shared[short(sums + lane)] = total
    else:
        for tree in range(count):
            own, leaf = i64(walk.targets[at(first + tree)]), shared[short(tree * ROWS + lane)]
            if own == ALL_TARGETS:
                for target in range(warp, n_targets, WARPS):
                    part = walk.vectors[short(float_bits(leaf)), at(target)]
                    shared[short(sums + target * ROWS + lane)] += part
            elif own & (WARPS - 1) == warp:
                shared[short(sums + own * ROWS + lane)] += leaf


@functools.cache
def predict(step: Formula) -> Kernel:
    def kernel(walk: Walk, batch: Batch, n_features: Int, margin: Array) -> None:
        shared, thread = cuda.shared.array(0, f32), i64(cuda.threadIdx.x)
        lane, warp, start = thread & 31, thread >> 5, i64(cuda.blockIdx.x) * ROWS
        sums, n_targets = VALUES + n_features * ROWS, margin.shape[0]
        for feature in range(thread & 7, n_features, 8):  # eight threads read a sector of a row
            value = value_at(batch, min(start + (thread >> 3), batch.n_rows - 1), feature)
            shared[short(VALUES + feature * ROWS + (thread >> 3))] = value
        row = batch.start + min(start + lane, batch.n_rows - 1)
        for target in range(warp, n_targets, WARPS):
            shared[short(sums + target * ROWS + lane)] = margin[at(target), at(row)]
        cuda.syncthreads()
        for first in range(0, walk.roots.shape[0], TREES):
            tree = first + 4 * warp
            (a, deep_a), (b, deep_b) = _root(walk, tree), _root(walk, tree + 1)
            (c, deep_c), (d, deep_d) = _root(walk, tree + 2), _root(walk, tree + 3)
            depth = max(max(deep_a, deep_b), max(deep_c, deep_d))
            for _ in range(depth if tree < walk.roots.shape[0] else 0):
                a = load_four(walk.nodes, short(step(walk, a, _value(lane, a))))
                b = load_four(walk.nodes, short(step(walk, b, _value(lane, b))))
                c = load_four(walk.nodes, short(step(walk, c, _value(lane, c))))
                d = load_four(walk.nodes, short(step(walk, d, _value(lane, d))))
            cuda.syncthreads()
            own = 4 * warp * ROWS + lane
            shared[short(own)], shared[short(own + ROWS)] = bits_float(a[3]), bits_float(b[3])
            shared[short(own + 2 * ROWS)] = bits_float(c[3])
            shared[short(own + 3 * ROWS)] = bits_float(d[3])
            cuda.syncthreads()
            _add_leaves(walk, first, n_targets, sums, lane, warp)
        for target in range(warp, n_targets if start + lane < batch.n_rows else 0, WARPS):
            margin[at(target), at(row)] = shared[short(sums + target * ROWS + lane)]

    return kernel
