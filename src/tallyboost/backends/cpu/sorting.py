"""Sorts queries by counting if they are short, and otherwise by radix; see `formulas/sorting.py`.

A task takes whole queries, except that all threads share the chunks of a very long one.
"""

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.base import divide_up
from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.formulas.primitives import Array, Int, at, compiled, i32
from tallyboost.formulas.sorting import Order, key_of, score_code

SHORT = 256
PADDING = 64  # a multiple of the vectors that one turn of the counting loop reads
NARROW, WIDE = 8, 11  # bits of a digit
WIDE_FROM = 2048  # rows
TASK_ROWS, LEAST_CHUNK = 2048, 8192


@compiled
def _digit(key: Int, shift: Int, bits: Int) -> Int:
    return at((((key >> 32) + 2**31) >> shift) & ((1 << bits) - 1))


@compiled
def _write_keys(scores: Array, start: Int, stop: Int, keys: Array) -> None:
    for place in range(start, stop):
        keys[at(place)] = key_of(score_code(scores[at(place)]), place)


@compiled
def _count(keys: Array, start: Int, stop: Int, shift: Int, bits: Int, counts: Array) -> None:
    for digit in range(1 << bits):
        counts[at(digit)] = 0
    for slot in range(start, stop):
        counts[_digit(keys[at(slot)], shift, bits)] += 1


@compiled
def _deal(
    source: Array, start: Int, stop: Int, shift: Int, bits: Int, slots: Array, target: Array
) -> None:
    for index in range(start, stop):
        key = source[at(index)]
        slot = slots[_digit(key, shift, bits)]
        target[at(slot)], slots[_digit(key, shift, bits)] = key, slot + 1


@compiled
def _radix_pass(
    source: Array, start: Int, stop: Int, shift: Int, bits: Int, counts: Array, target: Array
) -> None:
    _count(source, start, stop, shift, bits, counts)
    slot = start
    for digit in range(1 << bits):
        counts[at(digit)], slot = slot, slot + counts[at(digit)]
    _deal(source, start, stop, shift, bits, counts, target)


@compiled
def _sort_short(scores: Array, start: Int, size: Int, room: Array, keys: Array) -> None:
    """`room` holds the codes, and after them how many tied rows each slot has had."""
    padded = (size + PADDING - 1) & -PADDING
    for index in range(padded):
        room[at(index)], room[at(SHORT + index)] = 2**31 - 1, 0
    for index in range(size):
        room[at(index)] = score_code(scores[at(start + index)])
    for index in range(size):
        code, ahead = room[at(index)], i32(0)
        for other in range(padded):
            ahead = i32(ahead + i32(room[at(other)] < code))
        keys[at(start + ahead + room[at(SHORT + ahead)])] = key_of(code, start + index)
        room[at(SHORT + ahead)] += 1


def sort_queries(
    task: Int, worker: Int, edges: Array, longest: Int, order: Order, scores: Array, spare: Array,
    rooms: Array,
) -> None:  # fmt: skip
    room = rooms[worker]
    for query in range(edges[task], edges[task + 1]):
        start, stop = order.starts[query], order.starts[query + 1]
        if stop - start <= SHORT:
            _sort_short(scores, start, stop - start, room, order.keys)
        elif stop - start <= longest:
            bits = NARROW if stop - start < WIDE_FROM else WIDE
            source, target = (order.keys, spare) if bits == NARROW else (spare, order.keys)
            _write_keys(scores, start, stop, source)
            for shift in range(0, 32, bits):
                _radix_pass(source, start, stop, shift, bits, room, target)
                source, target = target, source


def count_chunk(
    chunk: Int, _: Int, chunks: Array, shift: Int, scores: Array, keys: Array, counts: Array
) -> None:
    if shift == 0:
        _write_keys(scores, chunks[chunk, 0], chunks[chunk, 1], keys)
    _count(keys, chunks[chunk, 0], chunks[chunk, 1], shift, WIDE, counts[chunk])


def deal_chunk(
    chunk: Int, worker: Int, chunks: Array, shift: Int, source: Array, counts: Array,
    rooms: Array, target: Array,
) -> None:  # fmt: skip
    """`chunks` lists a start and stop, and the start and stop of the chunks of the same query."""
    room, n_digits = rooms[worker], 1 << WIDE
    for index in range(2 * n_digits):
        room[index] = 0
    for other in range(chunks[chunk, 2], chunks[chunk, 3]):
        side = 0 if other < chunk else n_digits
        for digit in range(n_digits):
            room[at(side + digit)] += counts[at(other), at(digit)]
    slot = chunks[chunks[chunk, 2], 0]
    for digit in range(n_digits):
        room[digit] += slot
        slot = room[digit] + room[n_digits + digit]
    _deal(source, chunks[chunk, 0], chunks[chunk, 1], shift, WIDE, room, target)


class RadixSort:
    def __init__(self, backend: CpuBackend, starts: NDArray[np.int64]) -> None:
        self._backend, n_threads, sizes = backend, backend.n_threads, np.diff(starts)
        total = int(starts[-1])
        share = max(divide_up(total, 2 * n_threads), LEAST_CHUNK)
        self._longest = 2 * share
        marks = np.append(np.arange(0, total, TASK_ROWS), total)
        self._edges = np.unique(starts.searchsorted(marks))
        chunks: list[tuple[int, ...]] = []
        for query in np.flatnonzero(sizes > self._longest):
            count, first = divide_up(int(sizes[query]), share), len(chunks)
            cuts = starts[query] + np.arange(count + 1) * sizes[query] // count
            chunks += [(cuts[i], cuts[i + 1], first, first + count) for i in range(count)]
        self._chunks = np.array(chunks, np.int64).reshape(-1, 4)
        self._counts = backend.empty((len(chunks), 1 << WIDE), np.int32)
        self._rooms = backend.empty((n_threads, 2 << WIDE), np.int32)

    def __call__(self, order: Order, scores: Array, spare: Array) -> None:
        launch = self._backend.launch
        chunks = self._chunks
        counts = self._counts
        rooms = self._rooms
        n_tasks = len(self._edges) - 1
        launch(sort_queries, n_tasks, self._edges, self._longest, order, scores, spare, rooms)
        source, target = spare, order.keys
        for shift in range(0, 32, WIDE):
            launch(count_chunk, len(chunks), chunks, shift, scores, source, counts)
            launch(deal_chunk, len(chunks), chunks, shift, source, counts, rooms, target)
            source, target = target, source
