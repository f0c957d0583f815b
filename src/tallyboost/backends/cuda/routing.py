"""Moves a page's rows down the new splits, and adds finished trees to their margins.

Rows stay in order and carry a node number, so routing streams through memory. The kernels are built
twice, as code for sparse pages and category sets takes registers even where it is not run.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from tallyboost.backends.cuda.listing import ROWS, TILE, Lists, load_nodes, to_jobs
from tallyboost.backends.cuda.loops import THREADS, place_in_grid, short
from tallyboost.backends.kernels import Kernel
from tallyboost.formulas.binning import code_at
from tallyboost.formulas.bundles import Level, Nodes, Page, Rules, Trees, Work
from tallyboost.formulas.primitives import (
    Array,
    Int,
    at,
    atomic_add,
    compiled,
    f32,
    i32,
    i64,
    load_four,
    team_lane,
)
from tallyboost.formulas.routing import child_for, child_in_order

if TYPE_CHECKING:
    from numba_cuda_mlir import cuda


class Routing(NamedTuple):
    route: Kernel
    add_trees: Kernel


@compiled
def _read_bytes(code: Array, rule: Array, first: Int, page: Page) -> None:
    """Replaces each row's feature by its code, on a page whose features are all narrow."""
    n_rows, origin = i64(short(page.columns.shape[1])), page.columns[0]
    for k in range(ROWS):
        if rule[k, 0] != 0:  # indexes past the first column, to keep the product 32 by 32 bits
            code[k] = i32(origin[at(i64(short(code[k])) * n_rows + first + k * THREADS)])


@compiled
def _read_any(code: Array, rule: Array, first: Int, page: Page) -> None:
    for k in range(ROWS):
        code[k] = code[k] if rule[k, 0] != 0 else i32(-1)
    for turn in range(ROWS):  # too long to unroll, so it rotates `code` to keep it in registers
        own = code[0]
        if own >= 0:
            own = i32(code_at(page, page.place[short(own)], first + turn * THREADS))
        for k in range(ROWS - 1):
            code[k] = code[k + 1]
        code[ROWS - 1] = own


def _routing(read: Callable[..., None], child: Callable[..., Int]) -> Routing:
    @compiled
    def step(node: Array, first: Int, root: Int, page: Page, nodes: Nodes, sets: Array) -> Int:
        """Moves each row down one split, if it is at one. Returns which moved, as bits."""
        rule, code = cuda.local.array((ROWS, 3), i32), cuda.local.array(ROWS, i32)
        for k in range(ROWS):
            left, feature, lowest, count = load_four(nodes.route, i64(short(node[k])))
            rule[k, 0], code[k], rule[k, 1], rule[k, 2] = left, feature, lowest, count
        read(code, rule, first, page)
        moved = 0
        for k in range(ROWS):
            if rule[k, 0] != 0:
                node[k] = root + child((rule[k, 0], 0, rule[k, 1], rule[k, 2]), code[k], sets)
                moved |= 1 << k
        return moved

    def route(
        page: Page, work: Work, level: Level, nodes: Nodes, trees: Trees, moves: Int, lists: Lists
    ) -> None:
        tally, n_jobs = cuda.shared.array(0, i32), level.jobs.shape[0]
        for job in range(cuda.threadIdx.x, n_jobs, THREADS):
            tally[at(job + 1)] = 0
        cuda.syncthreads()
        offset, first, stride = place_in_grid(level.n_trees, TILE)
        tree, node = level.first_tree + offset, cuda.local.array(ROWS, i32)
        root, node_of = i32(tree * trees.capacity), work.node_of[at(tree)]
        while first - team_lane() < len(node_of):
            load_nodes(node, node_of, first, root, i32(trees.capacity))
            moved = step(node, first, root, page, nodes, trees.sets) if moves else 0
            for k in range(ROWS):
                if moved & (1 << k):
                    node_of[at(first + k * THREADS)] = node[k] - root
            to_jobs(node, first, work.kept, nodes)
            for k in range(ROWS):
                cuda.atomic.add(tally, node[k], i32(1))  # the hardware merges a warp's increments
            first += stride
            cuda.syncwarp()
        cuda.syncthreads()
        for job in range(cuda.threadIdx.x, n_jobs, THREADS):
            count = tally[at(job + 1)]
            before = atomic_add(lists.counts, job, count) if count > 0 else 0
            lists.reserved[cuda.blockIdx.x, job] = i32(before)

    def add_trees(page: Page, trees: Trees, nodes: Nodes, node_of: Array, margin: Array) -> None:
        tree, first, _ = place_in_grid(margin.shape[0], TILE)
        root, sums = i32(tree * trees.capacity), margin[at(tree)]
        node, before = cuda.local.array(ROWS, i32), cuda.local.array(ROWS, f32)
        left_over, resumes = i32(len(sums) - first), node_of.shape[1] > 0
        for k in range(ROWS):
            before[k] = sums[at(first + k * THREADS)] if k * THREADS < left_over else f32(0)
            node[k] = root if k * THREADS < left_over else root + trees.capacity - 1
        if resumes:
            load_nodes(node, node_of[at(tree)], first, root, i32(trees.capacity))
        while step(node, first, root, page, nodes, trees.sets) != 0:
            pass
        for k in range(ROWS):
            before[k] += trees.value[short(node[k])]
        for k in range(ROWS):
            if k * THREADS < left_over:
                sums[at(first + k * THREADS)] = before[k]
                if resumes:
                    node_of[at(tree)][at(first + k * THREADS)] = 0

    return Routing(route, add_trees)


_PLAIN, _GENERAL = _routing(_read_bytes, child_in_order), _routing(_read_any, child_for)


def routing_for(page: Page, rules: Rules) -> Routing:
    is_plain = len(page.columns) == len(page.place) and len(rules.categorical) == 0
    return _PLAIN if is_plain else _GENERAL
