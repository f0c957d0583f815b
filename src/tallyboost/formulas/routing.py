"""Which way a row goes: by its codes while a tree grows, by its values in a saved tree."""

from typing import Any

from tallyboost.formulas.binning import value_at
from tallyboost.formulas.bundles import Batch, Walk, Work
from tallyboost.formulas.primitives import (
    Int,
    Real,
    at,
    bits_float,
    compiled,
    either,
    f32,
    i64,
    load_four,
    u32,
)


@compiled
def child_for(route: Any, code: Int) -> Int:
    """Missing is the highest code, so the codes that go right are always one run."""
    left, _, first, count = route
    return left + i64(u32(code - first) < u32(count))


@compiled
def is_in_sample(work: Work, tree: Int, row: Int) -> Int:
    g, h = work.gradient[at(tree), at(2 * row)], work.gradient[at(tree), at(2 * row + 1)]
    return (g != f32(0)) | (h != f32(0))


@compiled
def step_down(walk: Walk, node: Int, batch: Batch, row: Int) -> Int:
    left, right, feature, threshold = load_four(walk.nodes, node)
    value = value_at(batch, row, feature >> 1)
    goes_left = (value < bits_float(threshold)) | ((value != value) & ((feature & 1) == 1))
    return either(goes_left, left, right)


@compiled
def leaf_value(walk: Walk, node: Int) -> Real:
    return bits_float(walk.nodes[at(4 * node + 3)])
