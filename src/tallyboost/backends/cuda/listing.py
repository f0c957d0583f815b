"""Moves a page's rows down the new splits, and lists the rows each job wants.

Rows stay in order and carry a node number, so routing streams through memory. `route` also counts
each job's rows, `prepare` turns the counts into stretches of one list, and `fill` writes it.
Each thread takes several rows in separate phases, so that their loads are in flight together.
"""

from typing import TYPE_CHECKING, NamedTuple

from tallyboost.backends.cuda.loops import THREADS, place_in_grid
from tallyboost.formulas.binning import code_at
from tallyboost.formulas.bundles import MAX_JOBS, SLOT, Level, Nodes, Page, Work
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

ROUTE_ROWS, FILL_ROWS = 8, 16  # a thread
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
def _job_for(node: Int, tree: Int, row: Int, work: Work, nodes: Nodes, lists: Lists) -> Int:
    job = nodes.job[at(node)] - 1
    return -1 if lists.sampled and not is_in_sample(work, tree, row) else job


def route(page: Page, work: Work, level: Level, nodes: Nodes, capacity: Int, moves: Int,
          lists: Lists) -> None:  # fmt: skip
    tally, n_jobs = cuda.shared.array(MAX_JOBS, i32), len(level.jobs)
    for job in range(cuda.threadIdx.x, n_jobs, THREADS):
        tally[at(job)] = 0
    cuda.syncthreads()
    offset, first, stride = place_in_grid(level.n_trees, THREADS * ROUTE_ROWS)
    tree, n_rows = level.first_tree + offset, work.node_of.shape[1]
    root, node_of = tree * capacity, work.node_of[tree]
    node, code = cuda.local.array(ROUTE_ROWS, i32), cuda.local.array(ROUTE_ROWS, i32)
    while first < n_rows:
        for k in range(ROUTE_ROWS):
            node[k] = i32(node_of[at(min(first + k * THREADS, n_rows - 1))])
        if moves:
            for k in range(ROUTE_ROWS):
                left, feature, _, _ = load_four(nodes.route, root + node[k])
                code[k] = page.place[at(feature)] if left != 0 else 0
            for k in range(ROUTE_ROWS):
                code[k] = code_at(page, code[k], min(first + k * THREADS, n_rows - 1))
            for k in range(ROUTE_ROWS):
                rule = load_four(nodes.route, root + node[k])
                if rule[0] != 0 and first + k * THREADS < n_rows:
                    node[k] = child_for(rule, code[k])
                    node_of[at(first + k * THREADS)] = node[k]
        for k in range(ROUTE_ROWS):
            if first + k * THREADS < n_rows:
                job = _job_for(root + node[k], tree, first + k * THREADS, work, nodes, lists)
                if job >= 0:
                    cuda.atomic.add(tally, job, i32(1))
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
    for base in range(0, len(level.jobs), 32):
        job, count = base + team_lane(), 0
        if job < len(level.jobs):
            count = n_rows if lists.all_rows else lists.counts[job]
        start = listed + running_sum(count)
        mark = marked + running_sum(count + FLUSH_ROWS if count > 0 else 0)
        if job < len(level.jobs):
            lists.starts[job] = lists.cursors[job] = start - count
            lists.marks[job + 1], lists.counts[job] = mark, 0
        listed, marked = cuda.shfl_sync(-1, start, 31), cuda.shfl_sync(-1, mark, 31)


def fill(work: Work, level: Level, nodes: Nodes, capacity: Int, lists: Lists) -> None:
    """A block numbers its rows within each job, reserves that many places, and writes them."""
    tally, bases = cuda.shared.array(MAX_JOBS, i32), cuda.shared.array(MAX_JOBS, i64)
    for job in range(cuda.threadIdx.x, len(level.jobs), THREADS):
        tally[at(job)] = 0
    cuda.syncthreads()
    offset, first, _ = place_in_grid(level.n_trees, THREADS * FILL_ROWS)
    tree, n_rows = level.first_tree + offset, work.node_of.shape[1]
    ticket = cuda.local.array(FILL_ROWS, i32)  # the node, then the job, then job and number
    for k in range(FILL_ROWS):
        ticket[k] = i32(work.node_of[at(tree), at(min(first + k * THREADS, n_rows - 1))])
    for k in range(FILL_ROWS):
        row = min(first + k * THREADS, n_rows - 1)
        job = _job_for(tree * capacity + ticket[k], tree, row, work, nodes, lists)
        ticket[k] = job if first + k * THREADS < n_rows else -1
    for k in range(FILL_ROWS):
        if ticket[k] >= 0:
            ticket[k] = (ticket[k] << 16) + cuda.atomic.add(tally, ticket[k], i32(1))
    cuda.syncthreads()
    for job in range(cuda.threadIdx.x, len(level.jobs), THREADS):
        if tally[at(job)] > 0:
            bases[at(job)] = atomic_add(lists.cursors, job, tally[at(job)])
    cuda.syncthreads()
    for k in range(FILL_ROWS):
        if ticket[k] >= 0:
            lists.rows[at(bases[at(ticket[k] >> 16)] + (ticket[k] & 0xFFFF))] = first + k * THREADS
