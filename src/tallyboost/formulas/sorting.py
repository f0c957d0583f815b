"""Sorting the rows of each query by score, and sums along the result.

Rows lie in *places*, query after query. Sorting gives each a *slot* in the same range, best score
first and ties in order of place. A slot holds a key: the score's code, and below it the place.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from tallyboost.formulas.binning import count_up_to
from tallyboost.formulas.primitives import (
    Array,
    Int,
    Real,
    at,
    atomic_add,
    compiled,
    f32,
    float_bits,
    i32,
    i64,
    team_lane,
    team_size,
    team_sum,
)

PLACE = 2**32 - 1  # the bits of a key that hold the place
TILE = 256  # rows that are sorted by counting
FAN = 4  # sorted runs that one pass merges
CHUNK = 32  # values that one thread adds up in turn


class Order(NamedTuple):
    starts: Array  # int64 [query + 1]
    query_of: Array  # int32 [place or slot]
    keys: Array  # int64 [slot]


@compiled
def score_code(score: Real) -> Int:
    """An int32 that falls as the score rises, and is the same for both zeros."""
    bits = float_bits(score)
    return i32(0) if score == f32(0) else i32(bits & 0x7FFFFFFF if bits < 0 else -bits)


@compiled
def key_of(code: Int, place: Int) -> Int:
    return (i64(code) << 32) | place


@compiled
def place_at(order: Order, slot: Int) -> Int:
    return order.keys[at(slot)] & PLACE


@compiled
def bounds(order: Order, slot: Int) -> tuple[Int, Int, Int]:
    """The query of a slot or place, with its start and stop."""
    query = i64(order.query_of[at(slot)])
    return query, order.starts[at(query)], order.starts[at(query + 1)]


@compiled
def write_code(_: Int, place: Int, scores: Array, codes: Array) -> None:
    codes[at(place)] = score_code(scores[at(place)])


@compiled
def sort_tile(_: Int, place: Int, order: Order, codes: Array, unmerged: Array) -> None:
    """A row's slot in its tile is the count of rows ahead of it. Long queries go to `unmerged`."""
    _, start, stop = bounds(order, place)
    first = place - ((place - start) & (TILE - 1))
    key, slot = key_of(codes[at(place)], place), first
    for other in range(first, min(first + TILE, stop)):
        slot += 1 if key_of(codes[at(other)], other) < key else 0
    if stop - start > TILE:
        unmerged[at(slot)] = key
    else:
        order.keys[at(slot)] = key


@compiled
def merge_runs(
    _: Int, index: Int, order: Order, slots: Array, width: Int, source: Array, target: Array
) -> None:
    """Each key finds by bisection how many of its FAN sorted runs' keys are ahead of it."""
    slot = i64(slots[at(index)])
    _, start, stop = bounds(order, slot)
    first, own = slot - ((slot - start) & (FAN * width - 1)), slot - ((slot - start) & (width - 1))
    key, merged = source[at(slot)], first + slot - own
    for part in range(FAN):
        run = first + part * width
        if run != own and run < stop:
            merged += count_up_to(source, run, min(width, stop - run), key)
    target[at(merged)] = key


@compiled
def to_place(target: Int, row: Int, values: Array, places: Array, lined_up: Array) -> None:
    lined_up[at(target), at(places[at(row)])] = values[at(target), at(row)]


@compiled
def pair_from_place(_: Int, row: Int, pairs: Array, places: Array, lined_up: Array) -> None:
    for part in range(2):
        pairs[0, at(2 * row + part)] = lined_up[0, at(2 * i64(places[at(row)]) + part)]


@compiled
def run_along_chunk(channel: Int, chunk: Int, values: Array, totals: Array) -> None:
    total = 0.0
    for index in range(chunk * CHUNK, min((chunk + 1) * CHUNK, values.shape[1])):
        total += values[at(channel), at(index)]
        values[at(channel), at(index)] = total
    totals[at(channel), at(chunk)] = total


@compiled
def add_earlier_chunks(channel: Int, index: Int, values: Array, totals: Array) -> None:
    values[at(channel), at(index + CHUNK)] += totals[at(channel), at(index) // at(CHUNK)]


@compiled
def before(running: Array, channel: Int, slot: Int) -> Real:
    """The sum over all earlier slots."""
    return running[at(channel), at(slot - 1)] if slot > 0 else 0.0


@functools.cache
def adding(term: Callable[..., Real]) -> Callable[..., None]:
    """Adds the whole part of `term(slot, *arguments)` to a target's sum, or counts a NaN."""

    @compiled
    def add(item: Int, n_tiles: Int, tile: Int, n_slots: Int, sums: Array, arguments: Any) -> None:
        target, first = item // n_tiles, item % n_tiles * tile
        total = faults = 0
        for index in range(first + team_lane(), min(first + tile, n_slots), team_size()):
            value = term(target * n_slots + index, *arguments)
            total += i64(value if value == value else 0.0)
            faults += 0 if value == value else 1
        total, faults = team_sum(total), team_sum(faults)
        if team_lane() == 0 and total != 0:
            atomic_add(sums, 2 * target, total)
        if team_lane() == 0 and faults != 0:
            atomic_add(sums, 2 * target + 1, faults)

    return add
