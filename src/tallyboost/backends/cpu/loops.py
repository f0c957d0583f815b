"""Loops that treat each row alone. A task is one tile of rows for one target or column."""

import functools
from typing import Any

from tallyboost.backends.base import Formula
from tallyboost.backends.kernels import Kernel
from tallyboost.formulas.binning import count_up_to, value_at
from tallyboost.formulas.bundles import ALL_TARGETS, Batch, Round, Rows, Walk
from tallyboost.formulas.fixed_point import EXPONENTS, LIMBS, add_exactly, exponent_of
from tallyboost.formulas.primitives import Array, Int, at, atomic_add, compiled, f32, load_four
from tallyboost.formulas.routing import leaf_value, step_down

COUNTERS = 4  # neighbouring rows count apart, or each increment would wait for the one before
WALK_ROWS = 64


@compiled
def first_above(values: Array, start: Int, stop: Int, value: Int) -> Int:
    """Where the first of a run of sorted values that is > `value` lies, or `stop`."""
    return start + count_up_to(values, start, stop - start, value) if stop > start else start


@compiled
def tile_of(task: Int, n_outer: Int, n_rows: Int, tile: Int) -> tuple[Int, Int, Int]:
    """A task's outer index and range of rows; tasks that follow each other share their rows."""
    start = task // n_outer * tile
    return task % n_outer, start, min(start + tile, n_rows)


@functools.cache
def each(formula: Formula) -> Kernel:
    def kernel(task: Int, _: Int, n_outer: Int, n_rows: Int, tile: Int, arguments: Any) -> None:
        outer, start, stop = tile_of(task, n_outer, n_rows, tile)
        for row in range(start, stop):
            formula(outer, row, *arguments)

    return kernel


@functools.cache
def each_team(formula: Formula) -> Kernel:
    def kernel(task: Int, _: Int, arguments: Any) -> None:
        formula(task, *arguments)

    return kernel


@functools.cache
def add_terms(term: Formula) -> Kernel:
    def kernel(
        task: Int, worker: Int, tile: Int, rows: Rows, options: Array, limbs: Array, terms: Array,
        partial: Array,
    ) -> None:  # fmt: skip
        target, start, stop = tile_of(task, len(limbs), rows.label.shape[1], tile)
        values, own = terms[worker], partial[worker]
        for index in range(stop - start):  # apart from the sum, so that it vectorises
            values[at(index)] = term(target, start + index, rows, options)
        for limb in range(LIMBS):
            own[limb] = 0
        for index in range(stop - start):
            add_exactly(own, values[at(index)])
        for limb in range(LIMBS):
            if own[limb] != 0:
                atomic_add(limbs[target], limb, own[limb])

    return kernel


@functools.cache
def differentiate(loss: Formula) -> Kernel:
    def kernel(
        task: Int,
        worker: Int,
        tile: Int,
        rows: Rows,
        all_pairs: Array,
        options: Array,
        kept: Array,
        round_: Round,
        counters: Array,
    ) -> None:
        target, start, stop = tile_of(task, len(rows.margin), rows.margin.shape[1], tile)
        pairs = all_pairs[target]
        for row in range(start, stop):
            g, h = loss(target, row, rows, all_pairs, options)
            pairs[at(2 * row)], pairs[at(2 * row + 1)] = g, h
        for row in range(start, stop if len(kept) > 0 else start):
            for part in range(2):
                pairs[at(2 * row + part)] = pairs[at(2 * row + part)] if kept[at(row)] else f32(0)
        _count_exponents(pairs, start, stop, counters[worker], round_.exponents[target])

    return kernel


@compiled
def _count_exponents(pairs: Array, start: Int, stop: Int, counts: Array, totals: Array) -> None:
    for index in range(len(counts)):
        counts[index] = 0
    for row in range(start, stop):
        for part in range(2):
            exponent = part * EXPONENTS + exponent_of(pairs[at(2 * row + part)])
            counts[at(exponent * COUNTERS + (row & (COUNTERS - 1)))] += 1
    for part in range(2):
        for exponent in range(EXPONENTS):
            count = 0
            for counter in range(COUNTERS):
                count += counts[at((part * EXPONENTS + exponent) * COUNTERS + counter)]
            if count > 0:
                atomic_add(totals[part], exponent, count)


@compiled
def _step(walk: Walk, batch: Batch, row: Int, node: Int) -> Int:
    words = load_four(walk.nodes, node)
    return step_down(walk, words, value_at(batch, row, words[2] >> 2))


@compiled
def _add_leaves(walk: Walk, tree: Int, start: Int, nodes: Array, margin: Array) -> None:
    own, is_vector = walk.targets[at(tree)], walk.targets[at(tree)] == ALL_TARGETS
    for target in range(max(own, 0), len(margin) if is_vector else own + 1):
        for index in range(len(nodes)):
            value = leaf_value(walk, nodes[at(index)], is_vector, target)
            margin[at(target), at(start + index)] += value


@compiled
def walk_on(
    walk: Walk, tree: Int, n_levels: Int, batch: Batch, start: Int, nodes: Array, margin: Array
) -> None:
    """Takes a few rows down from their `nodes` in step, so that their loads overlap."""
    for _ in range(n_levels):
        for index in range(len(nodes)):
            nodes[at(index)] = _step(walk, batch, start + index, nodes[at(index)])
    _add_leaves(walk, tree, batch.start + start, nodes, margin)


def predict(task: Int, worker: Int, walk: Walk, batch: Batch, margin: Array, places: Array) -> None:
    start = task * WALK_ROWS
    nodes = places[worker][: min(WALK_ROWS, batch.n_rows - start)]
    for tree in range(len(walk.roots)):
        for index in range(len(nodes)):
            nodes[at(index)] = walk.roots[tree]
        walk_on(walk, tree, walk.depths[tree], batch, start, nodes, margin)


def copy_bytes(task: Int, _: Int, tile: Int, target: Array, source: Array) -> None:
    for index in range(task * tile, min((task + 1) * tile, len(source))):
        target[at(index)] = source[at(index)]
