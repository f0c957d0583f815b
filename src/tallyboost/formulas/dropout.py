"""Margins as integers, so that a tree's weight can change without walking the other trees."""

from collections.abc import Callable
from typing import Any, NamedTuple

from tallyboost.formulas.binning import decoded_at, value_at
from tallyboost.formulas.bundles import ALL_TARGETS, Walk
from tallyboost.formulas.primitives import (
    Array,
    Int,
    Real,
    at,
    compiled,
    f32,
    f64,
    fma,
    i64,
    load_four,
)
from tallyboost.formulas.routing import leaf_value, step_down

ABREAST = 4  # trees walked in step, so that their loads overlap


class Change(NamedTuple):
    """Trees with unscaled leaves, as many as a multiple of ABREAST, and their weights."""

    walk: Walk
    scales: Array  # float32 [tree, 2]: the old and the new
    units: Array  # float64 [target]: the powers of two that make leaves integers


@compiled
def _reweigh_leaf(change: Change, tree: Int, leaf: Int, totals: Array, row: Int) -> None:
    own = i64(change.walk.targets[at(tree)])
    old, new = change.scales[at(tree), 0], change.scales[at(tree), 1]
    for target in range(max(own, 0), totals.shape[0] if own == ALL_TARGETS else own + 1):
        value = leaf_value(change.walk, leaf, own == ALL_TARGETS, target)
        unit = change.units[at(target)]
        totals[at(target), at(row)] += i64(f64(value * new) * unit) - i64(f64(value * old) * unit)


def _reweigher(read: Callable[..., Real]) -> Callable[..., None]:
    @compiled
    def step(walk: Walk, node: Int, source: Any, row: Int) -> Int:
        words = load_four(walk.nodes, node)
        return step_down(walk, words, read(source, row, words[2] >> 2))

    @compiled
    def reweigh(_: Int, row: Int, change: Change, source: Any, start: Int, totals: Array) -> None:
        """The trees come deepest first."""
        walk = change.walk
        for tree in range(0, len(walk.roots), ABREAST):
            a, b = i64(walk.roots[at(tree)]), i64(walk.roots[at(tree + 1)])
            c, d = i64(walk.roots[at(tree + 2)]), i64(walk.roots[at(tree + 3)])
            for _ in range(walk.depths[at(tree)]):
                a, b = step(walk, a, source, row), step(walk, b, source, row)
                c, d = step(walk, c, source, row), step(walk, d, source, row)
            _reweigh_leaf(change, tree, a, totals, start + row)
            _reweigh_leaf(change, tree + 1, b, totals, start + row)
            _reweigh_leaf(change, tree + 2, c, totals, start + row)
            _reweigh_leaf(change, tree + 3, d, totals, start + row)

    return reweigh


reweigh_values, reweigh_codes = _reweigher(value_at), _reweigher(decoded_at)


@compiled
def total_margin(
    target: Int, row: Int, first: Array, totals: Array, steps: Array, margin: Array
) -> None:
    total, before = f64(totals[at(target), at(row)]), f64(first[at(target), at(row)])
    margin[at(target), at(row)] = f32(fma(total, steps[at(target)], before))
