"""Which way a row goes: by its codes while a tree grows, by its values in a saved tree."""

from collections.abc import Callable
from typing import Any

from tallyboost.formulas.binning import MAX_CODE, count_up_to, decoded_at, value_at
from tallyboost.formulas.bundles import ALL_TARGETS, Walk
from tallyboost.formulas.primitives import (
    Array,
    Int,
    Real,
    at,
    bits_float,
    compiled,
    either,
    f32,
    i32,
    i64,
    load_four,
    u32,
)


@compiled
def is_in_run(code: Int, first: Int, count: Int) -> Int:
    return i64(u32(code - first) < u32(count))


@compiled
def child_in_order(route: Any, code: Int, _: Array) -> Int:
    """`child_for` where no feature is categorical."""
    return route[0] + is_in_run(code, route[2], route[3])


@compiled
def child_for(route: Any, code: Int, sets: Array) -> Int:
    """`count` codes from `first` go right: missing is the highest code, so one run covers it.

    A negative count is a one-hot split that sends `first` and the missing code, -count, right.
    A negative first names the node, ~first, whose set of codes goes right.
    """
    left, _, first, count = route
    if first < 0:
        return left + ((sets[at(code >> 5), at(-1 - first)] >> (code & 31)) & 1)
    return left + (is_in_run(code, first, max(count, i32(1))) | i64(i32(code + count) == 0))


@compiled
def is_below(node: Any, value: Real) -> Int:
    """Whether a value goes left at a numeric split."""
    return (value < bits_float(node[3])) | ((value != value) & ((node[2] & 1) == 1))


@compiled
def is_member(sets: Array, place: Int, value: Real) -> Int:
    """As in XGBoost, a fraction is dropped, and what is no category is in no set."""
    category = f32(i32(value)) if (value >= f32(0)) & (value < f32(MAX_CODE)) else f32(-1)
    found = count_up_to(sets, place + 1, i64(sets[at(place)]), category)
    return (found > 0) & (sets[at(place + found)] == category)


@compiled
def step_down(walk: Walk, node: Any, value: Real) -> Int:
    """`node` is its four words, and `value` that of its feature, `node[2] >> 2`."""
    left, right, feature, threshold = node
    goes_left = is_below(node, value)
    if feature & 2 and value == value:
        goes_left = not is_member(walk.sets, threshold, value)
    return either(goes_left, left, right)


@compiled
def leaf_value(walk: Walk, node: Int, is_vector: Int, target: Int) -> Real:
    word = walk.nodes[at(4 * node + 3)]
    return walk.vectors[at(word), at(target)] if is_vector else bits_float(word)


def _walker(read: Callable[..., Real]) -> Callable[..., None]:
    @compiled
    def add_walks(
        target: Int, row: Int, walk: Walk, source: Any, start: Int, margin: Array
    ) -> None:
        """Adds one target's trees to one row's margin."""
        total = margin[target, start + row]
        for tree in range(len(walk.roots)):
            is_vector = walk.targets[at(tree)] == ALL_TARGETS
            if is_vector or walk.targets[at(tree)] == target:
                node = i64(walk.roots[at(tree)])
                for _ in range(walk.depths[at(tree)]):
                    words = load_four(walk.nodes, node)
                    node = step_down(walk, words, read(source, row, words[2] >> 2))
                total += leaf_value(walk, node, is_vector, target)
        margin[target, start + row] = total

    return add_walks


walk_values, walk_codes = _walker(value_at), _walker(decoded_at)
