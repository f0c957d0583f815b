"""Sums of gradients by the leaves of saved trees."""

from tallyboost.formulas.fixed_point import to_fixed
from tallyboost.formulas.primitives import Array, Int, at, atomic_add, compiled, i64

STRIPES = 61  # copies of the sums, so that threads in different runs of rows seldom meet


@compiled
def add_to_leaf(
    tree: Int, row: Int, leaves: Array, roots: Array, targets: Array, pairs: Array, scale: Array,
    sums: Array,
) -> None:  # fmt: skip
    """`leaves` are numbers within a tree, as float32 [tree, row]. `sums` are [stripe, 2 * node]."""
    target, node = targets[tree], roots[tree] + i64(leaves[at(tree), at(row)])
    gradient, hessian = pairs[target, 2 * row], pairs[target, 2 * row + 1]
    g, h = to_fixed(gradient, hessian, scale[target, 0], scale[target, 1])
    own = sums[(row >> 8) % STRIPES]
    atomic_add(own, 2 * node, i64(g))
    atomic_add(own, 2 * node + 1, i64(h))
