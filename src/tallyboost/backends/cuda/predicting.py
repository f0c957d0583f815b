"""Prediction with a block for every 32 rows, whose values wait in shared memory by feature.

A lane keeps to one row, so its reads never clash with another's. The warps share out the trees,
which keeps the device busy with few rows too, and the leaves are then added in order.
"""

from typing import TYPE_CHECKING

from tallyboost.backends.cuda.loops import short
from tallyboost.formulas.binning import value_at
from tallyboost.formulas.bundles import ALL_TARGETS, Batch, Walk
from tallyboost.formulas.primitives import (
    Array,
    Int,
    at,
    bits_float,
    float_bits,
    i32,
    i64,
    load_four,
)
from tallyboost.formulas.routing import step_down

if TYPE_CHECKING:
    from numba_cuda_mlir import cuda

ROWS, TREES = 32, 64  # of a block; between two summings


def shared_bytes(n_features: int) -> int:
    return 4 * ROWS * (TREES + n_features)


def predict(walk: Walk, batch: Batch, n_features: Int, margin: Array) -> None:
    shared, thread = cuda.shared.array(0, i32), i64(cuda.threadIdx.x)
    lane, warp, n_warps = thread & 31, thread >> 5, i64(cuda.blockDim.x) >> 5
    start, n_trees = i64(cuda.blockIdx.x) * ROWS, walk.roots.shape[0]
    for cell in range(thread, ((n_features + 7) >> 3) << 8, n_warps << 5):  # a sector of a row each
        feature, row = (cell >> 8 << 3) + (cell & 7), (cell >> 3) & 31
        if feature < n_features:
            value = value_at(batch, min(start + row, batch.n_rows - 1), feature)
            shared[short((TREES + feature) * ROWS + row)] = float_bits(value)
    for first in range(0, n_trees, TREES):
        cuda.syncthreads()
        count = min(TREES, n_trees - first)
        for tree in range(warp, count, n_warps):
            words = load_four(walk.nodes, short(walk.roots[at(first + tree)]))
            for _ in range(walk.depths[at(first + tree)]):
                value = bits_float(shared[short((TREES + (words[2] >> 2)) * ROWS + lane)])
                words = load_four(walk.nodes, short(step_down(walk, words, value)))
            shared[short(tree * ROWS + lane)] = words[3]
        cuda.syncthreads()
        for target in range(warp, margin.shape[0] if start + lane < batch.n_rows else 0, n_warps):
            total = margin[target, batch.start + start + lane]
            for tree in range(count):
                own, word = walk.targets[at(first + tree)], shared[short(tree * ROWS + lane)]
                if own == target:
                    total += bits_float(word)
                elif own == ALL_TARGETS:
                    total += walk.vectors[at(word), at(target)]
            margin[target, batch.start + start + lane] = total
