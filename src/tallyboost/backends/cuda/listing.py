"""Moves a page's rows down the new splits, and lists the rows each job wants.

Rows stay in order and carry a node number, so routing streams through memory. `route` also counts
each job's rows, `prepare` turns the counts into stretches of one list, and `fill` writes it.
Each thread takes several rows in separate phases, so that their loads are in flight together.
"""

from typing import TYPE_CHECKING, NamedTuple

from tallyboost.backends.cuda.loops import THREADS, place_in_grid, short
from tallyboost.formulas.binning import code_at
from tallyboost.formulas.bundles import SLOT, Level, Nodes, Page, Work
from tallyboost.formulas.primitives import (
    Array,
    Int,
    at,
    atomic_add,
    compiled,
    i32,
    i64,
    load_four,
    team_lane,
)
from tallyboost.formulas.routing import child_for, is_in_sample

if TYPE_CHECKING:
    from numba_cuda_mlir import cuda

ROWS = 8  # a thread
FLUSH_ROWS = 1024  # rows that take as long to add as a shared histogram takes to flush
CLEAR_CELLS = 8  # a thread


class Lists(NamedTuple):
    rows: Array  # int32
    counts: Array  # int64 [job]; all zero between passes
    starts: Array  # int64 [job]: where the job's rows begin in `rows`
    cursors: Array  # int64 [job]
    marks: Array  # int64 [job + 1]: running cost of the jobs, each FLUSH_ROWS plus its rows
    all_rows: bool  # every job wants every row, and nothing is listed
    sampled: bool


@compiled
def running_sum(value: Int) -> Int:
    """The sum of an int64 over this lane of the warp and those before it."""
    total = i64(value)
    for step in range(5):
        before = cuda.shfl_up_sync(-1, total, 1 << step)
        total += before if team_lane() >= 1 << step else 0
    return total


@compiled
def _jobs_for(node: Array, tree: Int, first: Int, n_own: Int, work: Work, jobs: Array,
              lists: Lists) -> None:  # fmt: skip
    """Replaces the nodes of a thread's rows by the jobs that want those rows, or by -1."""
    for k in range(ROWS):
        node[k] = jobs[short(node[k])] - 1 if k < n_own else -1
    if lists.sampled:
        for k in range(ROWS):
            if k < n_own and not is_in_sample(work, tree, first + k * THREADS):
                node[k] = -1


@compiled
def _load_nodes(node: Array, node_of: Array, first: Int, n_own: Int) -> None:
    for k in range(ROWS):
        node[k] = i32(node_of[at(first + k * THREADS)]) if k < n_own else i32(0)


@compiled
def _move(node: Array, node_of: Array, first: Int, n_own: Int, page: Page, routes: Array) -> None:
    code, narrow = cuda.local.array(ROWS, i32), page.wide.shape[1] == 0
    for k in range(ROWS):
        rule = cuda.vector.load(routes, 4 * i64(short(node[k])), 2, alignment=8)
        code[k] = rule.y if k < n_own and rule.x != 0 else i32(-1)  # first the feature
    if narrow:  # places are then the features themselves
        for k in range(ROWS):
            if code[k] >= 0:
                code[k] = i32(page.columns[short(code[k]), at(first + k * THREADS)])
    else:
        for k in range(ROWS):
            if code[k] >= 0:
                code[k] = code_at(page, page.place[short(code[k])], first + k * THREADS)
    for k in range(ROWS):
        if code[k] >= 0:
            node[k] = child_for(load_four(routes, i64(short(node[k]))), code[k])
            node_of[at(first + k * THREADS)] = node[k]


@compiled
def _own_rows(first: Int, n_rows: Int) -> Int:
    return i32(min((n_rows - first + THREADS - 1) // THREADS, ROWS))


def route(
    page: Page, work: Work, level: Level, nodes: Nodes, capacity: Int, moves: Int, lists: Lists
) -> None:
    tally, n_jobs = cuda.shared.array(0, i32), level.jobs.shape[0]
    for job in range(cuda.threadIdx.x, n_jobs, THREADS):
        tally[at(job)] = 0
    cuda.syncthreads()
    offset, first, stride = place_in_grid(level.n_trees, THREADS * ROWS)
    tree, node = level.first_tree + offset, cuda.local.array(ROWS, i32)
    routes, jobs = nodes.route[4 * tree * capacity :], nodes.job[tree * capacity :]
    node_of = work.node_of[tree]
    while first < len(node_of):
        n_own = _own_rows(first, len(node_of))
        _load_nodes(node, node_of, first, n_own)
        if moves:
            _move(node, node_of, first, n_own, page, routes)
        _jobs_for(node, tree, first, n_own, work, jobs, lists)
        for k in range(ROWS):
            if node[k] >= 0:
                cuda.atomic.add(tally, node[k], i32(1))
        first += stride
    cuda.syncthreads()
    for job in range(cuda.threadIdx.x, n_jobs, THREADS):
        if tally[at(job)] > 0:
            atomic_add(lists.counts, job, tally[at(job)])


def prepare(level: Level, pool: Array, lists: Lists, n_rows: Int, clears: Int) -> None:
    """One warp lays out the list, while the grid (cells by jobs) clears the slots to be built."""
    job = i64(cuda.blockIdx.y)
    if clears and level.nodes[2 * job] >= 0:
        cells = pool[level.jobs[job, SLOT]]
        for k in range(CLEAR_CELLS):
            cell = (cuda.blockIdx.x * CLEAR_CELLS + k) * THREADS + cuda.threadIdx.x
            if 2 * cell < len(cells):
                cuda.vector.store(cells, 2 * cell, cuda.int64x2(i64(0), i64(0)), alignment=16)
    if job > 0 or cuda.blockIdx.x > 0 or cuda.threadIdx.x >= 32:
        return
    listed = marked = 0
    for base in range(0, level.jobs.shape[0], 32):
        job, count = base + team_lane(), 0
        if job < level.jobs.shape[0]:
            count = n_rows if lists.all_rows else lists.counts[job]
        start = listed + running_sum(count)
        mark = marked + running_sum(count + FLUSH_ROWS if count > 0 else 0)
        if job < level.jobs.shape[0]:
            lists.starts[job] = lists.cursors[job] = start - count
            lists.marks[job + 1], lists.counts[job] = mark, 0
        listed, marked = cuda.shfl_sync(-1, start, 31), cuda.shfl_sync(-1, mark, 31)


def fill(work: Work, level: Level, nodes: Nodes, capacity: Int, lists: Lists) -> None:
    """A block numbers its rows within each job, reserves that many places, and writes them."""
    tally, n_jobs = cuda.shared.array(0, i32), level.jobs.shape[0]
    for job in range(cuda.threadIdx.x, n_jobs, THREADS):
        tally[at(job)] = 0
    cuda.syncthreads()
    offset, first, _ = place_in_grid(level.n_trees, THREADS * ROWS)
    tree, n_own = level.first_tree + offset, _own_rows(first, work.node_of.shape[1])
    jobs, numbers = cuda.local.array(ROWS, i32), cuda.local.array(ROWS, i32)
    _load_nodes(jobs, work.node_of[tree], first, n_own)
    _jobs_for(jobs, tree, first, n_own, work, nodes.job[tree * capacity :], lists)
    for k in range(ROWS):
        numbers[k] = cuda.atomic.add(tally, jobs[k], i32(1)) if jobs[k] >= 0 else i32(0)
    cuda.syncthreads()
    for job in range(cuda.threadIdx.x, n_jobs, THREADS):
        if tally[at(job)] > 0:
            tally[at(job)] = atomic_add(lists.cursors, job, tally[at(job)])
    cuda.syncthreads()
    for k in range(ROWS):
        if jobs[k] >= 0:
            lists.rows[short(tally[short(jobs[k])] + numbers[k])] = first + k * THREADS
