"""Prediction for a tile of rows at once, with a bit for each row.

A forest repeats its *tests* (a feature against a threshold), so each is made once a tile, by
vector compares, into a mask of the rows that go right. A *step* then divides a node's rows among
its grandchildren in a few vector operations, and notes those going right in each level's *plane*.
The planes spell each row's path, which indexes a table of the tree's *ends*. Below the *cut*, where
that table would be too large, rows walk on one by one.
"""

from typing import NamedTuple

import numpy as np

from tallyboost.backends.cpu.intrinsics import (
    add_where,
    bits_below,
    divide_bits,
    mark_at_least,
    mark_not_below,
    turn_square,
)
from tallyboost.backends.cpu.loader import bind
from tallyboost.backends.cpu.loops import walk_on
from tallyboost.formulas.binning import cleaned, stored_value, value_at
from tallyboost.formulas.bundles import ALL_TARGETS, Batch, Walk
from tallyboost.formulas.primitives import (
    Array,
    Int,
    at,
    bits_float,
    compiled,
    f32,
    load_four,
    prefetch,
)

WORDS, TILE = 8, 512  # of a mask; its rows
SQUARE, RUN = 16, TILE + 16  # columns read at once; floats from one to the next
MOST_LEVELS = 12
# Masks by number: all rows; none; from 4, four for each pair of levels; the planes; the tests
NO_ROWS, PLANES = 1, 2 * MOST_LEVELS + 4
N_MASKS = PLANES + MOST_LEVELS
AHEAD, CACHED_TESTS = 16, 1 << 13  # masks or steps; masks that the second-level cache holds
INFINITY = f32(np.inf)


class Sieve(NamedTuple):
    tests: Array  # int32 [test, 2]: the last two words of a node in a `Walk`, ordered by feature
    steps: Array  # int32 [4 * step]: the masks of a node's rows, its test and its children's tests
    trees: Array  # int64 [tree, 4]: its first and last step, its first end, and its cut
    ends: Array  # int32: the bits of a leaf's value if that is all there is to do, or else a node
    n_features: int  # that are tested
    n_compares: int
    n_walked: int  # levels below the cuts


class Room(NamedTuple):
    """Each worker's own."""

    masks: Array  # int64
    values: Array  # float32 [(1 + SQUARE) * RUN]
    paths: Array  # uint16 [TILE]
    nodes: Array  # int32 [TILE]


@compiled
def _is_whole(walk: Walk, tree: Int, cut: Int) -> Int:
    return cut == walk.depths[tree] and walk.targets[tree] != ALL_TARGETS


def _list_steps(_: Int, __: Int, walk: Walk, sieve: Sieve, stack: Array) -> None:
    """Depth first, with nodes, or -1, in place of tests. A leaf sends its rows left."""
    count = 0
    for tree in range(len(walk.roots)):
        own, height = sieve.trees[tree], 1
        own[0], stack[0, 0], stack[0, 1], stack[0, 2] = count, walk.roots[tree], 0, 0
        while height > 0:
            height -= 1
            node, mask, path = stack[height, 0], stack[height, 1], stack[height, 2]
            words, level = load_four(walk.nodes, node), 2 * (mask >> 2)
            if words[0] == node or level >= own[3]:
                sieve.ends[own[2] + path] = words[3] if _is_whole(walk, tree, own[3]) else node
                continue
            sieve.steps[4 * count], sieve.steps[4 * count + 1] = mask, node
            for side in range(1, -1, -1):
                child = words[side]
                splits = walk.nodes[4 * child] != child and level + 1 < own[3]
                sieve.steps[4 * count + 2 + side] = child if splits else -1
                for turn in range(1 if splits else 0, -1, -1):
                    stack[height, 0] = walk.nodes[4 * child + turn] if splits else child
                    stack[height, 1] = 2 * level + 4 + 2 * side + turn
                    stack[height, 2], height = path + ((side + 2 * turn) << level), height + 1
            count += 1
        own[1] = count


def make_sieve(walk: Walk) -> Sieve:
    nodes, trees = walk.nodes.reshape(-1, 4), np.zeros((len(walk.roots), 4), np.int64)
    sizes = np.diff(walk.roots, append=len(nodes))
    trees[:, 3] = np.minimum(walk.depths, np.log2(8 * sizes).clip(0, MOST_LEVELS).astype(int))
    n_ends = 1 << trees[:, 3]
    trees[:, 2] = np.cumsum(n_ends) - n_ends
    steps = np.empty((len(nodes) // 2, 4), np.int32)
    sieve = Sieve(nodes[:0], steps.ravel(), trees, np.zeros(n_ends.sum(), np.int32), 0, 0, 0)
    bind(_list_steps, walk, sieve, np.empty((2 * MOST_LEVELS, 3), np.int64))()
    steps = steps[: trees[-1, 1]].copy()
    splits, is_split = steps[:, 1:], steps[:, 1:] >= 0
    tests = nodes[splits[is_split], 2:].astype(np.int64)
    keys, with_set = tests[:, 1].copy(), np.flatnonzero(tests[:, 0] & 2)
    alone = with_set[walk.sets[keys[with_set]] == 1]
    keys[alone] = -1 - walk.sets[keys[alone] + 1].astype(np.int64)
    _, firsts, numbers = np.unique((tests[:, 0] << 33) + keys, True, True)
    tests = tests[firsts].astype(np.int32)
    splits[is_split], splits[~is_split] = N_MASKS + numbers, NO_ROWS
    return sieve._replace(
        tests=tests,
        steps=steps.ravel(),
        n_features=len(np.unique(tests[:, 0] >> 2)),
        n_compares=len(tests) + 2 * int(walk.sets[tests[tests[:, 0] & 2 > 0, 1]].sum()),
        n_walked=int((walk.depths - trees[:, 3]).sum()),
    )


def is_faster(sieve: Sieve, walk: Walk, batch: Batch, tile: int) -> bool:
    """Than climbing. The costs are a row's, in nanoseconds, as fitted on an AMD EPYC."""
    n_levels, is_sparse = int(walk.depths.sum()), len(batch.starts) > 0
    sifted = 0.1 * n_levels + 0.9 * len(sieve.steps) / tile + sieve.n_compares * (0.015 + 3 / tile)
    sifted += (6 * (sieve.n_features + sieve.n_walked) if is_sparse else 0) + 2 * sieve.n_walked
    climbed = n_levels * ((0.9 if sieve.n_features > 128 else 0.65) + (len(walk.sets) > 0))
    return len(sieve.tests) < 1 << 20 and sifted < climbed


@compiled
def _turn(batch: Batch, feature: Int, start: Int, n_rows: Int, values: Array) -> None:
    """Copies SQUARE columns of a table that lies by row, each to its own run after the first."""
    step, first = batch.row_step, start * batch.row_step + feature
    for index in range(0, n_rows, SQUARE):
        row = min(index, n_rows - SQUARE)
        turn_square(batch.values, first + row * step, step, values, RUN + row, RUN)
        for later in range(row, row + SQUARE):  # the CPU does not foresee reads so far apart
            prefetch(batch.values, first + later * step + 3 * SQUARE - 1)


@compiled
def _read(batch: Batch, feature: Int, turned: Int, start: Int, n_rows: Int, values: Array) -> Int:
    """Into the first run of `values`. `turned` is the first feature in the others."""
    if batch.column_step == 1 and min(batch.row_step, n_rows) >= SQUARE:
        if feature >= turned + SQUARE:
            turned = min(feature, batch.row_step - SQUARE)
            _turn(batch, turned, start, n_rows, values)
        for index in range(n_rows):
            values[at(index)] = cleaned(batch, values[at((feature - turned + 1) * RUN + index)])
    elif len(batch.starts) == 0:
        first = start * batch.row_step + feature * batch.column_step
        for index in range(n_rows):
            values[at(index)] = stored_value(batch, first + index * batch.row_step)
    else:
        for index in range(n_rows):
            values[at(index)] = value_at(batch, start + index, feature)
    return turned


@compiled
def _make_tests(
    sieve: Sieve, sets: Array, batch: Batch, start: Int, n_rows: Int, masks: Array, values: Array
) -> None:
    feature, turned, n_words = -1, -SQUARE, (n_rows + 63) >> 6
    for test in range(len(sieve.tests)):
        flags, word = sieve.tests[at(test), 0], sieve.tests[at(test), 1]
        first, threshold = WORDS * (N_MASKS + test), bits_float(word)
        prefetch(masks, first + AHEAD * WORDS)
        if flags >> 2 != feature:
            feature = flags >> 2
            turned = _read(batch, feature, turned, start, n_rows, values)
        if flags & 3 == 0:
            for part in range(n_words):
                mark_not_below(masks, first + part, values, 64 * part, threshold)
        elif flags & 3 == 1:
            threshold = threshold if threshold == threshold else -INFINITY
            for part in range(n_words):
                mark_at_least(masks, first + part, values, 64 * part, threshold)
        for part in range(n_words if flags & 2 else 0):
            right = 0 if flags & 1 else ~bits_below(values, 64 * part, INFINITY)
            for member in sets[word + 1 : word + 1 + int(sets[word])]:
                below = bits_below(values, 64 * part, member)
                right |= bits_below(values, 64 * part, member + f32(1)) & ~below
            masks[at(first + part)] = right


def sift(
    task: Int, worker: Int, tile: Int, sieve: Sieve, walk: Walk, batch: Batch, margin: Array,
    room: Room,
) -> None:  # fmt: skip
    start = task * tile
    masks = room.masks[worker]
    paths = room.paths[worker]
    nodes = room.nodes[worker]
    n_rows = min(tile, batch.n_rows - start)
    _make_tests(sieve, walk.sets, batch, start, n_rows, masks, room.values[worker])
    masks[:WORDS], masks[WORDS : 2 * WORDS] = -1, 0
    for tree in range(len(walk.roots)):
        first, last, first_end, cut = sieve.trees[tree]
        for index in range(WORDS * (cut + (cut & 1))):
            masks[at(WORDS * PLANES + index)] = 0
        for index in range(first, last):
            step = load_four(sieve.steps, index)
            if len(sieve.tests) > CACHED_TESTS and 4 * (index + AHEAD) < len(sieve.steps):
                for later in load_four(sieve.steps, index + AHEAD)[1:]:
                    prefetch(masks, WORDS * later)
            pair = step[0] >> 2
            divide_bits(masks, step, 4 * pair + 4, PLANES + 2 * pair)
        for index in range(TILE):
            paths[at(index)] = 0
        for level in range(cut):
            for part in range((n_rows + 63) >> 6):
                add_where(paths, 64 * part, masks[at(WORDS * (PLANES + level) + part)], 1 << level)
        ends = sieve.ends[first_end:]
        if _is_whole(walk, tree, cut):
            sums = margin[walk.targets[tree]][batch.start + start :]
            for index in range(n_rows):
                sums[at(index)] += bits_float(ends[at(paths[at(index)])])
        else:
            for index in range(n_rows):
                nodes[at(index)] = ends[at(paths[at(index)])]
            walk_on(walk, tree, walk.depths[tree] - cut, batch, start, nodes[:n_rows], margin)
