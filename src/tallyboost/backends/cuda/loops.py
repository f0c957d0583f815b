"""Loops that treat each row alone. Blocks that follow each other share their rows."""

import functools
from typing import TYPE_CHECKING, Any

from tallyboost.backends.base import Formula
from tallyboost.backends.kernels import Kernel
from tallyboost.formulas.bundles import Round, Rows
from tallyboost.formulas.fixed_point import EXPONENTS, LIMBS, add_exactly, exponent_of
from tallyboost.formulas.primitives import (
    Array,
    Int,
    at,
    atomic_add,
    compiled,
    f32,
    i32,
    i64,
    team_lane,
    team_sum,
)
from tallyboost.formulas.sampling import is_kept

if TYPE_CHECKING:
    from numba_cuda_mlir import cuda

THREADS = 256


@compiled
def short(index: Int) -> Int:
    """An index known to fit 32 bits, so that an address is one multiply-add."""
    return at(index & 0xFFFFFFFF)


@compiled
def place_in_grid(n_outer: Int, tile: Int) -> tuple[Int, Int, Int]:
    """This thread's outer index, its first row, and the rows that the whole grid covers."""
    block = i64(cuda.blockIdx.x) & 0x7FFFFFFF  # the masks allow a 32-bit division
    n_outer &= 0x7FFFFFFF
    first = block // n_outer * tile + cuda.threadIdx.x
    return block % n_outer, first, (i64(cuda.gridDim.x) & 0x7FFFFFFF) // n_outer * tile


@functools.cache
def each(formula: Formula) -> Kernel:
    def kernel(n_outer: Int, n_rows: Int, arguments: Any) -> None:
        outer, row, _ = place_in_grid(n_outer, THREADS)
        if row < n_rows:
            formula(outer, row, *arguments)

    return kernel


@functools.cache
def each_team(formula: Formula) -> Kernel:
    def kernel(arguments: Any) -> None:
        formula(i64(cuda.blockIdx.x), *arguments)

    return kernel


@functools.cache
def add_terms(term: Formula) -> Kernel:
    def kernel(rows: Rows, options: Array, limbs: Array) -> None:
        own = cuda.local.array(LIMBS, i64)
        for limb in range(LIMBS):
            own[limb] = 0
        target, row, stride = place_in_grid(limbs.shape[0], THREADS)
        while row < rows.label.shape[1]:
            add_exactly(own, term(target, row, rows, options))
            row += stride
        for limb in range(LIMBS):
            total = team_sum(own[limb])
            if team_lane() == 0 and total != 0:
                atomic_add(limbs[target], limb, total)

    return kernel


@functools.cache
def differentiate(loss: Formula) -> Kernel:
    def kernel(rows: Rows, pairs: Array, options: Array, kept: Array, round_: Round) -> None:
        counts, thread = cuda.shared.array(0, i32), i64(cuda.threadIdx.x)
        counts[thread] = counts[thread + EXPONENTS] = 0  # a block has a thread for each exponent
        cuda.syncthreads()
        target, row, stride = place_in_grid(rows.margin.shape[0], THREADS)
        while row < rows.margin.shape[1]:
            g, h = loss(target, row, rows, pairs, options)
            if not is_kept(kept, row):
                g = h = f32(0)
            cuda.vector.store(pairs, (target, 2 * row), cuda.float32x2(g, h), alignment=8)
            cuda.atomic.add(counts, exponent_of(g), i32(1))
            cuda.atomic.add(counts, EXPONENTS + exponent_of(h), i32(1))
            row += stride
        cuda.syncthreads()
        for part in range(2):
            if counts[part * EXPONENTS + thread] > 0:
                atomic_add(
                    round_.exponents[target, part], thread, counts[part * EXPONENTS + thread]
                )

    return kernel
