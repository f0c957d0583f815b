"""Lists the rows that each job wants.

Once `routing.route` has counted each job's rows and reserved room for each block's, `prepare` lays
the jobs end to end, and `fill`, on the same grid as `route`, writes the list.

A thread takes several rows in separate phases, so that their loads are in flight together. Nodes
are numbered across trees here, and a row past the end sits on its tree's last node, never used.
"""

from typing import TYPE_CHECKING, NamedTuple

from tallyboost.backends.cuda.loops import THREADS, place_in_grid, short
from tallyboost.formulas.bundles import SLOT, Level, Nodes, Work
from tallyboost.formulas.primitives import (
    Array,
    Int,
    at,
    bits_float,
    compiled,
    f32,
    float_bits,
    i32,
    i64,
    team_lane,
    team_pick,
    team_scan,
)

if TYPE_CHECKING:
    from numba_cuda_mlir import cuda

ROWS = 8  # a thread
TILE = THREADS * ROWS
FLUSH_ROWS = 1024  # rows that take as long to add as a shared histogram takes to flush
CLEAR_CELLS = 8  # a thread


class Lists(NamedTuple):
    rows: Array  # int32
    pairs: Array  # float32 [2 * position]: gradient and hessian, for as many rows as it holds
    reserved: Array  # int32 [block, job]: where the block's rows begin among the job's
    counts: Array  # int64 [job]; all zero between passes
    starts: Array  # int64 [job of the fan]: where the job's rows begin in `rows`
    marks: Array  # int64 [job of the fan + 1]: their running cost, each FLUSH_ROWS plus its rows
    all_rows: bool  # every job wants every row, and nothing is listed
    width: int  # jobs of the fan that share each list


@compiled
def load_nodes(node: Array, node_of: Array, first: Int, root: Int, capacity: Int) -> None:
    left_over = i32(len(node_of) - first)
    for k in range(ROWS):
        node[k] = i32(node_of[at(first + k * THREADS)]) if k * THREADS < left_over else capacity - 1
    for k in range(ROWS):
        node[k] += root


@compiled
def to_jobs(node: Array, first: Int, kept: Array, nodes: Nodes) -> None:
    """Replaces each row's node by 1 + the job that wants the row, or by 0."""
    for k in range(ROWS):
        node[k] = nodes.job[short(node[k])]
    if len(kept) > 0:
        for k in range(ROWS):
            if node[k] != 0 and kept[at(first + k * THREADS)] == 0:
                node[k] = 0


def prepare(fan: Level, pool: Array, lists: Lists, n_rows: Int, chunks: Int) -> None:
    """One warp lays out the list, while `chunks` blocks clear each slot that is to be built."""
    (chunk, first, _), n_jobs = place_in_grid(max(chunks, 1), THREADS), fan.jobs.shape[0]
    job = first // THREADS
    if chunks > 0 and fan.nodes[2 * job] >= 0:
        cells = pool[fan.jobs[job, SLOT]]
        for k in range(CLEAR_CELLS):
            cell = (chunk * CLEAR_CELLS + k) * THREADS + cuda.threadIdx.x
            if 2 * cell < len(cells):
                cuda.vector.store(cells, 2 * cell, cuda.int64x2(i64(0), i64(0)), alignment=16)
    if cuda.blockIdx.x > 0 or cuda.threadIdx.x >= 32:
        return
    listed = marked = 0
    for base in range(0, n_jobs, 32):
        job, count = base + team_lane(), 0
        own = (job & 0x7FFFFFFF) // (lists.width & 0x7FFFFFFF)
        is_last = job + 1 == (own + 1) * lists.width  # of the jobs that share a list
        if job < n_jobs:
            count = n_rows if lists.all_rows else lists.counts[own]
        end = listed + team_scan(count if is_last else 0)
        mark = marked + team_scan(count + FLUSH_ROWS if count > 0 else 0)
        if job < n_jobs:
            lists.starts[job], lists.marks[job + 1] = end - count if is_last else end, mark
            if is_last:
                lists.counts[own] = 0
        listed, marked = team_pick(end, 31), team_pick(mark, 31)


def fill_words(n_jobs: int) -> int:
    """The int32 words of shared memory that `fill` needs."""
    return 3 * TILE + 3 * (n_jobs + 2)


def fill(work: Work, level: Level, nodes: Nodes, capacity: Int, lists: Lists) -> None:
    """Sorts each tile by job in shared memory, so that it is written out in runs.

    A histogram pass is bound by the number of scattered loads, and carrying the pairs in the list
    spares it every second one.
    """
    shared, thread, n_jobs = cuda.shared.array(0, i32), cuda.threadIdx.x, level.jobs.shape[0]
    tally, edges, cursors = 3 * TILE, 3 * TILE + n_jobs + 2, 3 * TILE + 2 * (n_jobs + 2)
    for job in range(thread, n_jobs, THREADS):  # each of the three is indexed by 1 + job
        shared[short(tally + job + 1)] = 0
        start = lists.starts[job * lists.width] + lists.reserved[cuda.blockIdx.x, job]
        shared[short(cursors + job + 1)] = start
    offset, first, stride = place_in_grid(level.n_trees, TILE)
    tree = level.first_tree + offset
    jobs = cuda.local.array(ROWS, i32)
    numbers = cuda.local.array(ROWS, i32)
    root = i32(tree * capacity)
    node_of = work.node_of[at(tree)]
    pairs = cuda.local.array((ROWS, 2), f32)
    gradient = work.gradient[at(tree)]
    while first - thread < len(node_of):
        load_nodes(jobs, node_of, first, root, i32(capacity))
        to_jobs(jobs, first, work.kept, nodes)
        cuda.syncthreads()
        for k in range(ROWS):
            if jobs[k] != 0:
                pair = cuda.vector.load(gradient, 2 * (first + k * THREADS), 2, alignment=8)
                pairs[k, 0], pairs[k, 1] = pair.x, pair.y
                numbers[k] = cuda.atomic.add(shared, tally + jobs[k], i32(1))
        cuda.syncthreads()
        if thread < 32:
            _lay_out_tile(shared, tally, edges, cursors, n_jobs)
        cuda.syncthreads()
        for k in range(ROWS):
            if jobs[k] != 0:
                entry = shared[short(edges + jobs[k])] + numbers[k]
                shared[short(entry)] = (jobs[k] << 16) + k * THREADS + thread
                shared[short(entry + TILE)] = float_bits(pairs[k, 0])
                shared[short(entry + 2 * TILE)] = float_bits(pairs[k, 1])
        cuda.syncthreads()
        for entry in range(thread, shared[short(edges + n_jobs + 1)], THREADS):
            job, in_tile = shared[short(entry)] >> 16, shared[short(entry)] & 0xFFFF
            # The cursor has already passed this tile's run, which ends where the next begins.
            place = i64(
                short(shared[short(cursors + job)] - shared[short(edges + job + 1)] + entry)
            )
            lists.rows[at(place)] = first - thread + in_tile
            if 2 * place < len(lists.pairs):
                g, h = shared[short(entry + TILE)], shared[short(entry + 2 * TILE)]
                both = cuda.float32x2(bits_float(g), bits_float(h))
                cuda.vector.store(lists.pairs, 2 * place, both, alignment=8)
        first += stride


@compiled
def _lay_out_tile(shared: Array, tally: Int, edges: Int, cursors: Int, n_jobs: Int) -> None:
    """One warp turns a tile's counts into the edges of its runs, and advances the cursors."""
    passed = i64(0)
    for base in range(1, n_jobs + 2, 32):
        job, count = base + team_lane(), i64(0)
        if job <= n_jobs:
            count, shared[short(tally + job)] = i64(shared[short(tally + job)]), 0
            shared[short(cursors + job)] += count
        end = passed + team_scan(count)
        if job <= n_jobs + 1:
            shared[short(edges + job)] = end - count
        passed = team_pick(end, 31)
