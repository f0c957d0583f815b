"""A forest laid out so that a step down a tree is two loads, one compare and one add.

A node is one int64, its *rung*. From the lowest bit: a float32 limit; whether the value is negated;
the feature's *slot* among those used; whether the limit is instead a place in `sets`; and, in the
top 16 bits, how far ahead the children are. The second child takes missing values and those below
the limit; a split that sends missing values right gets that by negating both sides. A leaf's limit
is NaN, and it is its own second child.

Eight trees, a *flight*, go down in step, so that their loads overlap.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from tallyboost.formulas.primitives import (
    Array,
    Int,
    Real,
    at,
    bits_float,
    compiled,
    i32,
    i64,
    load_four,
)
from tallyboost.formulas.routing import is_member

FLIGHT = 8
NEGATED, SLOT_SHIFT, HAS_SET, AHEAD_SHIFT = 1 << 32, 33, 1 << 47, 48
MOST_SLOTS, MOST_AHEAD = 1 << 14, 1 << 15
SURE_LEVELS = 12  # below which a flight checks whether any of its trees is still moving


class Ladder(NamedTuple):
    """Trees that add -0.0, which changes no sum, fill up the last flight."""

    rungs: Array  # int64 [node]
    leaves: Array  # int32 [node]: the bits of a leaf's value, or its place in `vectors`
    roots: Array  # int32 [tree]
    targets: Array  # int32 [tree]
    depths: Array  # int32 [flight]
    used: Array  # int32 [slot]: its feature, ascending
    slots: Array  # int32 [feature]: or -1; it ends with the last that is used
    sets: Array  # these two are the `Walk`'s
    vectors: Array


@compiled
def child_by_limit(value: Real, limit: Real) -> Int:
    """Which child a row goes to. `value` is already negated if the rung says so."""
    return i64(not value >= limit)


@compiled
def child_by_rung(sets: Array, rung: Int, value: Real) -> Int:
    """`child_by_limit` where a split may be categorical."""
    child = child_by_limit(value, bits_float(rung))
    if rung & HAS_SET:
        is_negated = rung & NEGATED != 0
        is_in = is_member(sets, rung & 0xFFFFFFFF, -value if is_negated else value)
        child = i64((value != value) | (is_in == is_negated))
    return child


@functools.cache
def climber(step: Callable[..., Int]) -> Callable[..., Any]:
    """`step(ladder, row, node)` gives the next node, for a row kept as its backend likes."""

    @compiled
    def step_four(ladder: Ladder, row: Any, nodes: Any) -> Any:
        return (
            step(ladder, row, nodes[0]), step(ladder, row, nodes[1]),
            step(ladder, row, nodes[2]), step(ladder, row, nodes[3]),
        )  # fmt: skip

    @compiled
    def climb(ladder: Ladder, row: Any, flight: Int) -> Any:
        """The eight leaves that a row reaches, as in `Ladder.leaves`."""
        a = step_four(ladder, row, load_four(ladder.roots, 2 * flight))
        b = step_four(ladder, row, load_four(ladder.roots, 2 * flight + 1))
        depth = i64(ladder.depths[at(flight)])
        while depth > 1:
            before_a, before_b = _total(a), _total(b)
            for _ in range(min(depth, SURE_LEVELS) - 1):
                a, b = step_four(ladder, row, a), step_four(ladder, row, b)
            has_moved = (_total(a) != before_a) | (_total(b) != before_b)
            depth = depth - SURE_LEVELS + 1 if has_moved else 0
        return leaves_at(ladder, a, b)

    return climb


@compiled
def _total(nodes: Any) -> Int:
    return i32(nodes[0] + nodes[1] + nodes[2] + nodes[3])


@compiled
def _leaf(ladder: Ladder, node: Int) -> Real:
    return bits_float(ladder.leaves[at(node)])


@compiled
def leaves_at(ladder: Ladder, a: Any, b: Any) -> Any:
    """Of a flight's first four nodes and its last four."""
    return (
        _leaf(ladder, a[0]), _leaf(ladder, a[1]), _leaf(ladder, a[2]), _leaf(ladder, a[3]),
        _leaf(ladder, b[0]), _leaf(ladder, b[1]), _leaf(ladder, b[2]), _leaf(ladder, b[3]),
    )  # fmt: skip


@compiled
def add_flight(total: Real, leaves: Any) -> Real:
    """In order, for a forest with one target."""
    total = total + leaves[0] + leaves[1] + leaves[2] + leaves[3]
    return total + leaves[4] + leaves[5] + leaves[6] + leaves[7]
