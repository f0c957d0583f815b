"""Adds listed rows to histograms.

A task takes one *piece* (a job's rows in a run of tiles) and one *unit* of features (a strip of a
plane, or other features). It gathers a chunk of rows into a small buffer, prefetching ahead, then
streams it past eight features at a time, whose cells (32 KB) stay in the first-level cache.

A job's first piece adds straight into its slot. A large job has more pieces, so that all threads
have work; those add into spare histograms, which `merge` then sums.
"""

from typing import NamedTuple

from tallyboost.backends.cpu.intrinsics import add_to_cells
from tallyboost.backends.cpu.listing import Lists
from tallyboost.backends.cpu.loops import first_above
from tallyboost.formulas.binning import WORD
from tallyboost.formulas.bundles import SLOT, TREE, Bins, Level, Page, Round, Work
from tallyboost.formulas.fixed_point import to_fixed
from tallyboost.formulas.primitives import Array, Int, at, compiled, i64, prefetch, u64

CHUNK = 4096
AHEAD = 128  # rows; at 24, a gather from memory took a quarter longer
WIDE_UNIT = 4
JOB, FIRST_TILE, STOP_TILE, SPARE = range(4)


class Pieces(NamedTuple):
    table: Array  # int64 [piece, 4]; JOB is -1 past the last, SPARE is -1 for a job's first
    spares: Array  # int64 [spare, 2 * cell]


class Units(NamedTuple):
    """How many units there are of each kind. The last sparse one also keeps the slot's total."""

    strip: int  # features in a narrow one
    narrow: int
    wide: int
    sparse: int


class Buffers(NamedTuple):
    rows: Array  # int32 [worker, CHUNK + AHEAD]
    words: Array  # uint64 [worker, word of the plane, CHUNK]
    pairs: Array  # int64 [worker, 2 * CHUNK]


@compiled
def _span(lists: Lists, tile: Int, job: Int, n_rows: Int) -> tuple[Int, Int]:
    if lists.all_rows:
        return tile * lists.tile, min((tile + 1) * lists.tile, n_rows)
    span = lists.spans[tile, job // lists.width if lists.width > 1 else job]
    return span[0], span[1]


def cut_pieces(
    _: Int, __: Int, level: Level, lists: Lists, n_rows: Int, pieces: Pieces, sizes: Array
) -> None:
    """Shares the spares among jobs by their number of rows, and orders the jobs largest first."""
    n_tiles, n_jobs, total = len(lists.spans), len(level.jobs), 0
    for job in range(n_jobs):
        sizes[job] = -1
        if level.nodes[2 * job] >= 0:
            sizes[job] = 0
            for tile in range(n_tiles):
                start, stop = _span(lists, tile, job, n_rows)
                sizes[job] += stop - start
            total += sizes[job]
    share = total // (len(pieces.spares) + 1) + 1
    piece = spare = 0
    for eighths in range(4, -1, -1):  # roughly sorted is enough to keep the last tasks short
        for job in range(n_jobs):
            if sizes[job] >= 0 and sizes[job] * 8 >= share * eighths:
                parts = max(min(sizes[job] // share + 1, n_tiles), 1)
                for part in range(parts):
                    row = pieces.table[piece + part]
                    row[JOB], row[SPARE] = job, spare + part - 1 if part else -1
                    row[FIRST_TILE] = part * n_tiles // parts
                    row[STOP_TILE] = (part + 1) * n_tiles // parts
                piece, spare, sizes[job] = piece + parts, spare + parts - 1, -1
    for unused in range(piece, len(pieces.table)):
        pieces.table[unused, JOB] = -1


@compiled
def _first_cell(page: Page, bins: Bins, place: Int) -> Int:
    return i64(bins.offsets[at(page.features[at(place)])])


@compiled
def _add_word(
    cells: Array, page: Page, bins: Bins, place: Int, words: Array, pairs: Array, n_rows: Int
) -> None:
    """Adds a chunk to the features from `place` on whose codes are in `words`."""
    count, byte = min(len(page.columns) - place, WORD), 0
    if count >= 4:
        a, b = _first_cell(page, bins, place), _first_cell(page, bins, place + 1)
        c, d = _first_cell(page, bins, place + 2), _first_cell(page, bins, place + 3)
        if count == WORD:
            e, f = _first_cell(page, bins, place + 4), _first_cell(page, bins, place + 5)
            g, h = _first_cell(page, bins, place + 6), _first_cell(page, bins, place + 7)
            for row in range(n_rows):
                word = words[at(row)]
                add_to_cells(cells, pairs, row, word, (a, b, c, d, e, f, g, h))
            return
        for row in range(n_rows):
            add_to_cells(cells, pairs, row, words[at(row)], (a, b, c, d))
        byte = 4
    if count - byte >= 2:
        two = _first_cell(page, bins, place + byte), _first_cell(page, bins, place + byte + 1)
        for row in range(n_rows):
            add_to_cells(cells, pairs, row, words[at(row)] >> u64(8 * byte), two)
    if count & 1:
        only = (_first_cell(page, bins, place + count - 1),)
        for row in range(n_rows):
            add_to_cells(cells, pairs, row, words[at(row)] >> u64(8 * (count - 1)), only)


@compiled
def _places_of(page: Page, unit: Int, units: Units) -> tuple[Int, Int]:
    """A unit's stretch of `page.features`."""
    n_narrow, n_sparse = len(page.columns), len(page.spans)
    n_dense = n_narrow + page.wide.shape[1]
    if unit < units.narrow:
        last = n_narrow if units.wide > 0 else n_dense
        return unit * units.strip, (unit + 1) * units.strip if unit + 1 < units.narrow else last
    if unit < units.narrow + units.wide:
        low = n_narrow + (unit - units.narrow) * WIDE_UNIT
        return low, min(low + WIDE_UNIT, n_dense)
    unit -= units.narrow + units.wide
    low, high = unit * n_sparse // units.sparse, (unit + 1) * n_sparse // units.sparse
    return n_dense + low, n_dense + high


@compiled
def _add_wide(
    cells: Array,
    low: Int,
    high: Int,
    page: Page,
    bins: Bins,
    rows: Array,
    n_rows: Int,
    pairs: Array,
) -> None:
    """Two features at a time. Their codes were prefetched with the chunk."""
    for place in range(low, high, 2):
        a, column = _first_cell(page, bins, place), place - len(page.columns)
        if place + 1 == high:
            for index in range(n_rows):
                code = page.wide[at(rows[at(index)]), at(column)]
                add_to_cells(cells, pairs, index, u64(0), (a + code,))
            return
        b = _first_cell(page, bins, place + 1)
        for index in range(n_rows):
            row = at(rows[at(index)])
            both = a + page.wide[row, at(column)], b + page.wide[row, at(column + 1)]
            add_to_cells(cells, pairs, index, u64(0), both)


@compiled
def _add_sparse(
    cells: Array,
    low: Int,
    high: Int,
    page: Page,
    bins: Bins,
    rows: Array,
    n_rows: Int,
    pairs: Array,
) -> None:
    lowest, whole = _first_cell(page, bins, low), high - low == len(page.spans)
    highest = bins.offsets[page.features[high - 1] + 1] - 1
    for index in range(n_rows):
        prefetch(page.starts, rows[at(min(index + 16, n_rows - 1))])
        prefetch(page.cells, page.starts[at(rows[at(min(index + 8, n_rows - 1))])])
        start, stop = page.starts[at(rows[at(index)])], page.starts[at(rows[at(index)] + 1)]
        if not whole:
            stop = first_above(page.cells, start, stop, highest)
            start = first_above(page.cells, start, stop, lowest - 1)
        for entry in range(start, stop):
            add_to_cells(cells, pairs, index, u64(0), (i64(page.cells[at(entry)]),))


@compiled
def _add_chunk(
    cells: Array, low: Int, high: Int, page: Page, planes: Array, bins: Bins, gradient: Array,
    scale: Array, rows: Array, n_rows: Int, words: Array, pairs: Array,
) -> None:  # fmt: skip
    """`planes` is the page's, as flat uint64."""
    n_words = (max(min(high, len(page.columns)) - low, 0) + WORD - 1) // WORD
    origin = (low >> 5) * page.planes.shape[1] * 4 + (low & 31) // WORD
    row_words = page.planes.shape[2] // WORD
    scale_g, scale_h, first_wide = scale[0], scale[1], max(low - len(page.columns), 0)
    has_wide = len(page.columns) < high <= len(page.features) - len(page.spans)
    for index in range(n_rows):
        row, later = rows[at(index)], rows[at(index + AHEAD)]
        prefetch(gradient, 2 * later)
        prefetch(planes, origin + later * row_words)
        if has_wide:
            prefetch(page.wide, later * page.wide.shape[1] + first_wide)
        g, h = to_fixed(gradient[at(2 * row)], gradient[at(2 * row + 1)], scale_g, scale_h)
        pairs[at(2 * index)], pairs[at(2 * index + 1)] = g, h
        for word in range(4):
            if word < n_words:
                words[word, at(index)] = planes[at(origin + row * row_words + word)]
    for word in range(n_words):
        _add_word(cells, page, bins, low + word * WORD, words[word], pairs, n_rows)
    if high > max(low, len(page.features) - len(page.spans)):
        _add_sparse(cells, low, high, page, bins, rows, n_rows, pairs)
    elif has_wide:
        _add_wide(cells, max(low, len(page.columns)), high, page, bins, rows, n_rows, pairs)


def accumulate(
    task: Int, worker: Int, page: Page, planes: Array, units: Units, work: Work,
    level: Level, bins: Bins, round_: Round, pool: Array, lists: Lists, pieces: Pieces,
    buffers: Buffers, first: Int,
) -> None:  # fmt: skip
    n_units = units.narrow + units.wide + units.sparse
    piece, (low, high) = pieces.table[task // n_units], _places_of(page, task % n_units, units)
    keeps_total = units.sparse > 0 and task % n_units == n_units - 1
    job = piece[JOB]
    if job < 0:
        return
    tree = level.jobs[job, TREE]
    cells = pool[level.jobs[job, SLOT]] if piece[SPARE] < 0 else pieces.spares[piece[SPARE]]
    for place in range(low, high if first or piece[SPARE] >= 0 else low):
        feature = page.features[place]
        for index in range(2 * bins.offsets[feature], 2 * bins.offsets[feature + 1]):
            cells[at(index)] = 0
    if keeps_total and (first or piece[SPARE] >= 0):
        cells[len(cells) - 2] = cells[len(cells) - 1] = 0

    rows, tile, position, stop = buffers.rows[worker], piece[FIRST_TILE], 0, 0
    while position < stop or tile < piece[STOP_TILE]:
        n_rows = 0
        while n_rows < CHUNK and (position < stop or tile < piece[STOP_TILE]):
            if position == stop:
                position, stop = _span(lists, tile, job, work.node_of.shape[1])
                tile += 1
            count = min(stop - position, CHUNK - n_rows)
            for index in range(count):
                listed = position + index
                rows[at(n_rows + index)] = listed if lists.all_rows else lists.rows[at(listed)]
            position, n_rows = position + count, n_rows + count
        _add_chunk(
            cells, low, high, page, planes, bins, work.gradient[tree], round_.scale[tree],
            rows, n_rows, buffers.words[worker], buffers.pairs[worker],
        )  # fmt: skip
        for index in range(n_rows if keeps_total else 0):
            add_to_cells(cells, buffers.pairs[worker], index, u64(0), (len(bins.cuts),))


def merge(task: Int, _: Int, n_tasks: Int, level: Level, pool: Array, pieces: Pieces) -> None:
    """Adds one stretch of every spare histogram in use to its job's slot."""
    start, stop = task * pool.shape[1] // n_tasks, (task + 1) * pool.shape[1] // n_tasks
    for index in range(len(pieces.table)):
        piece = pieces.table[index]
        if piece[JOB] >= 0 and piece[SPARE] >= 0:
            cells, spare = pool[level.jobs[piece[JOB], SLOT]], pieces.spares[piece[SPARE]]
            for cell in range(start, stop):
                cells[at(cell)] += spare[at(cell)]
