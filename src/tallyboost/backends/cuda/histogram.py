"""Adds listed rows to histograms, through 32-bit sums in shared memory.

Shared memory adds 32-bit integers natively but not 64-bit ones. So a cell is allowed to wrap, and
the thread that wraps it adds the lost 2 ** 32 to the 64-bit total. With typical values near
2 ** 22 that is rare. The work of a pass (units of features by jobs by rows) is laid on one line
and cut evenly among blocks; a block flushes whenever it leaves a job.
"""

from typing import TYPE_CHECKING, Any

from tallyboost.backends.cuda.listing import FLUSH_ROWS, Lists
from tallyboost.backends.cuda.loops import short
from tallyboost.formulas.binning import code_at, count_up_to
from tallyboost.formulas.bundles import SLOT, TREE, Bins, Level, Page, Round, Work
from tallyboost.formulas.fixed_point import to_fixed
from tallyboost.formulas.primitives import Array, Int, at, atomic_add, compiled, f32, f64, i32, i64

if TYPE_CHECKING:
    from numba_cuda_mlir import cuda

THREADS = 512
BLOCKS = 2  # a multiprocessor
STRIP_SUMS = 256 * 2 * 32
STRIP_BYTES = 4 * STRIP_SUMS
BATCH = 2  # rows a thread loads before it adds any
MIN_SHARE = 1024  # of the line, for a block
LONG_ROW = 32  # sparse values, which are worth a whole warp
FEW_ROWS = 2048  # for a block, of whole planes: with fewer, narrow strips save more in flushing


@compiled
def _divide(count: Int, size: Int) -> Int:
    """Exact below 2 ** 52, and far shorter than a 64-bit integer division."""
    return i64(f64(count) / f64(size))


@compiled
def _share_of(lists: Lists, level: Level, n_units: Int, least: Int) -> tuple[Int, Int]:
    length = lists.marks[level.jobs.shape[0]] * n_units
    share = max(_divide(length, cuda.gridDim.x) + 1, least)
    return cuda.blockIdx.x * share, min((cuda.blockIdx.x + 1) * share, length)


@compiled
def _piece_at(lists: Lists, level: Level, here: Int, stop: Int) -> Any:
    """The unit, job and range of the job's rows at a point on the line, and the next point."""
    length = lists.marks[level.jobs.shape[0]]
    unit = _divide(here, length)
    mark = here - unit * length
    job = count_up_to(lists.marks, 0, level.jobs.shape[0], mark) - 1
    origin, end = lists.marks[job] + FLUSH_ROWS, min(lists.marks[job + 1], mark + stop - here)
    return unit, job, max(mark - origin, 0), end - origin, here + end - mark


@compiled
def _nearness(before: Int, value: Int) -> Int:
    """Above `_edge(value)` exactly if adding `value` to `before` wrapped, in either direction.

    So one test of the largest serves all eight cells that a thread adds `value` to.
    """
    return i32(before + min(value, i32(0)))


@compiled
def _edge(value: Int) -> Int:
    return i32(0x7FFFFFFF - abs(value))


@compiled
def _lost(value: Int) -> Int:
    return 1 << 32 if value > 0 else -(1 << 32)


@compiled
def _carry(totals: Array, index: Int, before: Int, value: Int) -> None:
    if _nearness(before, value) > _edge(value):
        atomic_add(totals, index, _lost(value))


@compiled
def _cells_of(page: Page, bins: Bins, place: Int) -> tuple[Int, Int]:
    """The first cell and the number of cells of a narrow feature; none for padding."""
    if place >= page.columns.shape[0]:
        return i64(0), i64(0)
    first = i64(bins.offsets[at(page.features[at(place)])])
    return first, bins.offsets[at(page.features[at(place)] + 1)] - first


def add_strips(
    page: Page, halves: Array, strip: Int, gradient: Array, level: Level, bins: Bins, round_: Round,
    pool: Array, lists: Lists,
) -> None:  # fmt: skip
    """A unit is a `strip` of 8, 16 or 32 neighbouring features of a plane.

    Sums are [code][gradient or hessian][bank], and a bank serves one feature. Four neighbouring
    threads take eight codes each of one row (or of two or four rows of a narrower strip, whose
    features then have several banks). The eight such groups of a warp take their codes in different
    orders, so no two lanes ever want one bank. `halves` is the planes as int32; it and `gradient`
    are flat.
    """
    sums, thread = cuda.shared.array(0, i32), i64(cuda.threadIdx.x) & (THREADS - 1)
    shift, n_rows = strip >> 4, page.planes.shape[1]  # log2 of the threads that share a row
    here, stop = _share_of(
        lists, level, (page.columns.shape[0] + strip - 1) >> (3 + shift), MIN_SHARE
    )
    if here >= stop:
        return
    for k in range(STRIP_SUMS // THREADS):
        sums[at(k * THREADS + thread)] = 0
    step, row_halves = i32(THREADS >> shift), i64(short(page.planes.shape[2] >> 2))
    in_warp, rows = i32((thread & 31) >> shift), cuda.local.array(BATCH, i32)
    codes, pairs = cuda.local.array((BATCH, 2), i32), cuda.local.array((BATCH, 2), f32)
    while here < stop:
        unit, job, first, last, here = _piece_at(lists, level, here, stop)
        if first >= last:
            continue
        tree, totals = level.jobs[job, TREE], pool[level.jobs[job, SLOT]]
        scale_g, scale_h = round_.scale[tree, 0], round_.scale[tree, 1]
        listed, place = lists.rows[lists.starts[job] :], unit * strip
        count = lists.marks[job + 1] - lists.marks[job] - FLUSH_ROWS
        carried = not lists.all_rows and 2 * (lists.starts[job] + count) <= len(lists.pairs)
        source = lists.pairs if carried else gradient
        start = 2 * (lists.starts[job] if carried else tree * n_rows)
        origin = (place >> 5) * n_rows * 8 + ((place & 31) >> 2) + 2 * (thread & ((1 << shift) - 1))
        position, final = i32(first + (thread >> shift)), i32(last - 1)
        for k in range(BATCH):
            ahead = min(i32(position + k * step), final)
            rows[k] = ahead if lists.all_rows else listed[short(ahead)]
        cuda.syncthreads()
        while i32(position - in_warp) <= final:  # a warp stays whole; lanes past the end add zero
            for k in range(BATCH):
                row = i64(short(rows[k]))
                word = cuda.vector.load(halves, origin + row * row_halves, 2, alignment=8)
                own = i64(short(min(i32(position + k * step), final))) if carried else row
                pair = cuda.vector.load(source, start + 2 * own, 2, alignment=8)
                codes[k, 0], codes[k, 1], pairs[k, 0], pairs[k, 1] = word.x, word.y, pair.x, pair.y
                ahead = min(i32(position + (BATCH + k) * step), final)
                rows[k] = ahead if lists.all_rows else listed[short(ahead)]
            for k in range(BATCH):
                g, h = to_fixed(pairs[k, 0], pairs[k, 1], scale_g, scale_h)
                g, h = (g, h) if position <= final else (i32(0), i32(0))
                _add_row(sums, codes[k, 0], codes[k, 1], g, h, page, bins, place, strip, totals)
                position = i32(position + step)
        cuda.syncthreads()
        _flush_strip(sums, page, bins, place, strip, totals)


@compiled
def _code(low: Int, high: Int, byte: Int) -> Int:
    return cuda.libdevice.byte_perm(low if byte < 4 else high, i32(0), i32(0x4440 + (byte & 3)))


@compiled
def _add_row(
    sums: Array, first_four: Int, last_four: Int, g: Int, h: Int, page: Page, bins: Bins,
    place: Int, strip: Int, totals: Array,
) -> None:  # fmt: skip
    turn, before = (cuda.threadIdx.x >> 2) & 7, cuda.local.array(16, i32)
    bank = (cuda.threadIdx.x & 3) * 8 + turn
    low = cuda.libdevice.byte_perm(first_four, last_four, i32(0x3210 ^ turn * 0x1111))
    high = cuda.libdevice.byte_perm(first_four, last_four, i32(0x7654 ^ turn * 0x1111))
    for j in range(8):
        index = _code(low, high, j) * 64 + (bank ^ j)
        before[2 * j] = cuda.atomic.add(sums, index, g)
        before[2 * j + 1] = cuda.atomic.add(sums, index + 32, h)
    near_g, near_h = _nearness(before[0], g), _nearness(before[1], h)
    for j in range(1, 8):
        near_g = max(near_g, _nearness(before[2 * j], g))
        near_h = max(near_h, _nearness(before[2 * j + 1], h))
    if (near_g > _edge(g)) | (near_h > _edge(h)):
        wraps = 0  # as bits, so that no variable indexes `before` and it stays in registers
        for k in range(16):
            value = h if k & 1 else g
            wraps |= 1 << k if _nearness(before[k], value) > _edge(value) else 0
        while wraps != 0:
            k, wraps = cuda.ffs(i32(wraps)) - 1, wraps & (wraps - 1)
            first_cell, n_cells = _cells_of(page, bins, place + ((bank ^ (k >> 1)) & (strip - 1)))
            if n_cells > 0:
                cell = first_cell + _code(low, high, k >> 1)
                atomic_add(totals, 2 * cell + (k & 1), _lost(h if k & 1 else g))
    cuda.syncwarp()  # a loop with atomics splits the warp for good otherwise, tripling the time


@compiled
def _flush_strip(
    sums: Array, page: Page, bins: Bins, place: Int, strip: Int, totals: Array
) -> None:
    """Four threads take one 32-byte sector of the totals, and leave the sums at zero."""
    thread, shift = i64(cuda.threadIdx.x) & (THREADS - 1), 3 + (strip >> 4)
    bank = (thread >> 2) & (strip - 1)
    first_cell, n_cells = _cells_of(page, bins, place + bank)
    # Blocks start at different cells, or they would all queue for the same ones.
    entry = (thread >> (2 + shift)) * 4 + (thread & 3) + cuda.blockIdx.x * 20
    for _ in range(strip * (STRIP_SUMS // 32 // THREADS)):
        entry &= STRIP_SUMS // 32 - 1
        total = i64(0)
        for copy in range(4):
            if copy * strip < 32:
                total += cuda.atomic.exch(sums, entry * 32 + bank + copy * strip, i32(0))
        if (total != 0) & (entry < 2 * n_cells):
            atomic_add(totals, 2 * first_cell + entry, total)
        entry += THREADS >> shift
        cuda.syncwarp()


def add_groups(
    page: Page, groups: Array, room: Int, work: Work, level: Level, bins: Bins, round_: Round,
    pool: Array, lists: Lists,
) -> None:  # fmt: skip
    """Any features, a thread to a row. Group g is `page.features[groups[g] : groups[g + 1]]`.

    A group's cells lie side by side in `room` cells of shared memory. A feature with more cells
    than that is a group of its own, and adds straight to the totals.
    """
    sums, thread = cuda.shared.array(0, i32), i64(cuda.threadIdx.x)
    here, stop = _share_of(lists, level, len(groups) - 1, MIN_SHARE)
    if here >= stop:
        return
    for index in range(thread, 2 * room, THREADS):
        sums[at(index)] = 0
    while here < stop:
        group, job, first, last, here = _piece_at(lists, level, here, stop)
        if first >= last:
            continue
        tree, totals = level.jobs[job, TREE], pool[level.jobs[job, SLOT]]
        scale_g, scale_h = round_.scale[tree, 0], round_.scale[tree, 1]
        cuda.syncthreads()
        for position in range(first + thread, last, THREADS):
            row = position if lists.all_rows else i64(lists.rows[lists.starts[job] + position])
            pair = cuda.vector.load(work.gradient, (tree, 2 * row), 2, alignment=8)
            g, h = to_fixed(pair.x, pair.y, scale_g, scale_h)
            base = 0
            for member in range(groups[group], groups[group + 1]):
                feature = at(page.features[at(member)])
                code, first_cell = code_at(page, page.place[feature], row), bins.offsets[feature]
                n_cells, index = bins.offsets[feature + at(1)] - first_cell, 2 * (first_cell + code)
                if n_cells > room:
                    atomic_add(totals, index, g)
                    atomic_add(totals, index + 1, h)
                else:
                    _carry(totals, index, cuda.atomic.add(sums, base + code, g), g)
                    _carry(totals, index + 1, cuda.atomic.add(sums, room + base + code, h), h)
                base += n_cells
        cuda.syncthreads()
        base = 0
        for member in range(groups[group], groups[group + 1]):
            first_cell = bins.offsets[page.features[member]]
            n_cells = bins.offsets[page.features[member] + 1] - first_cell
            for entry in range(thread, 2 * n_cells if n_cells <= room else 0, THREADS):
                value = cuda.atomic.exch(sums, (entry & 1) * room + base + (entry >> 1), i32(0))
                if value != 0:
                    atomic_add(totals, 2 * first_cell + entry, value)
            base += n_cells


def add_sparse(
    page: Page, work: Work, level: Level, round_: Round, pool: Array, lists: Lists, shift: Int
) -> None:
    """Adds straight to the totals, 2 ** `shift` lanes to a row and two to a cell, one a sum."""
    thread, (here, stop) = i64(cuda.threadIdx.x), _share_of(lists, level, 1, THREADS >> shift)
    part, turn, n_turns = thread & 1, (thread & ((1 << shift) - 1)) >> 1, 1 << (shift - 1)
    while here < stop:
        _, job, first, last, here = _piece_at(lists, level, here, stop)
        tree, totals, own_rows = level.jobs[job, TREE], pool[level.jobs[job, SLOT]], i64(0)
        scale_g, scale_h = round_.scale[tree, 0], round_.scale[tree, 1]
        for base in range(first, last, THREADS >> shift):
            position = base + (thread >> shift)
            if position < last:
                row = position if lists.all_rows else i64(lists.rows[lists.starts[job] + position])
                pair = cuda.vector.load(work.gradient, (tree, 2 * row), 2, alignment=8)
                g, h = to_fixed(pair.x, pair.y, scale_g, scale_h)
                value = i64(h if part else g)
                own_rows += value if turn == 0 else 0
                if len(page.starts) > 0:
                    entry, end = page.starts[at(row)] + turn, page.starts[at(row + 1)]
                    while entry < end:
                        atomic_add(totals, 2 * page.cells[at(entry)] + part, value)
                        entry += n_turns
            cuda.syncwarp()
        for step in range(3, 5):
            own_rows += cuda.shfl_xor_sync(-1, own_rows, 1 << step)
        if thread & 31 < 2 and own_rows != 0:
            atomic_add(totals, len(totals) - 2 + part, own_rows)
