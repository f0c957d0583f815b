"""Which way a row goes: by its codes while a tree grows, by its values in a saved tree."""

from typing import Any

from tallyboost.formulas.binning import code_at, value_at
from tallyboost.formulas.bundles import Batch, Nodes, Page, Trees, Walk, Work
from tallyboost.formulas.primitives import (
    Array,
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
def add_leaf(
    tree: Int, row: Int, page: Page, trees: Trees, nodes: Nodes, node_of: Array, margin: Array
) -> None:
    """Adds a new tree to a row's margin. Training rows go on from `node_of`, which is reset."""
    root, node, before = tree * trees.capacity, 0, margin[at(tree), at(row)]
    if node_of.shape[1] > 0:
        node = i64(node_of[at(tree), at(row)])
        node_of[at(tree), at(row)] = 0
    route = load_four(nodes.route, root + node)
    while route[0] != 0:
        node = child_for(route, code_at(page, page.place[at(route[1])], row))
        route = load_four(nodes.route, root + node)
    margin[at(tree), at(row)] = before + trees.value[at(root + node)]


@compiled
def step_down(walk: Walk, node: Int, batch: Batch, row: Int) -> Int:
    left, right, feature, threshold = load_four(walk.nodes, node)
    value = value_at(batch, row, feature >> 1)
    goes_left = (value < bits_float(threshold)) | ((value != value) & ((feature & 1) == 1))
    return either(goes_left, left, right)


@compiled
def leaf_value(walk: Walk, node: Int) -> Real:
    return bits_float(walk.nodes[at(4 * node + 3)])
