"""The host kernels behind `sketch`: from sorted values to cuts."""

from typing import Any, NamedTuple

import numpy as np

from tallyboost.backends.cpu.loader import bind
from tallyboost.formulas.binning import value_at
from tallyboost.formulas.bundles import Batch
from tallyboost.formulas.elementary import flip
from tallyboost.formulas.primitives import (
    Array,
    Int,
    Real,
    at,
    bits_float,
    compiled,
    f32,
    f64,
    float_bits,
    i32,
    i64,
)

ABSENT = 2**63 - 1
GROUP_CELLS = 1 << 18  # keys that one thread sorts at a time


class Summary(NamedTuple):
    """Of a column. The last two are given only if each distinct value has a bin."""

    cuts: Array
    values: Array = None  # ascending
    weights: Array = None


@compiled
def key_of(value: Real, weight: Real) -> Int:
    """Value and weight in one integer, so that sorting leaves equal values in one order."""
    key = (flip(i64(float_bits(value + f32(0)))) << 32) + float_bits(weight)  # one zero, not two
    return key if (value == value) & (weight > f32(0)) else ABSENT


@compiled
def make_key(column: Int, row: Int, batch: Batch, weight: Array, keys: Array) -> None:
    keys[at(column), at(row)] = key_of(value_at(batch, row, column), weight[at(row)])


@compiled
def merge_equal(keys: Array, values: Array, weights: Array) -> Int:
    """From sorted keys to the distinct values and their total weights. Returns how many."""
    count, last = 0, ABSENT
    for index in range(len(keys)):
        key = keys[at(index)]
        if key == ABSENT:
            break
        if key >> 32 != last:
            count, last = count + 1, key >> 32
            values[at(count - 1)], weights[at(count - 1)] = bits_float(flip(last)), 0.0
        weights[at(count - 1)] += f64(bits_float(i32(key)))
    return count


def _summarize(
    _: Int, __: Int, keys: Array, max_bin: Int, n_cuts: Int, room: Any, found: Any
) -> None:
    """Writes each column's cuts, or its distinct values and their weights, and counts them."""
    (values, weights), (chosen, totals, counts, are_few) = room, found
    for column in range(len(keys)):
        n_values = merge_equal(keys[column], values, weights)
        counts[column], are_few[column] = n_values, n_values <= max_bin
        if n_values > max_bin:
            counts[column] = choose_cuts(values[:n_values], weights, chosen[column][:n_cuts])
        for index in range(n_values if n_values <= max_bin else 0):
            chosen[column, index], totals[column, index] = values[index], weights[index]


def summarize(keys: Array, max_bin: int) -> list[Summary]:
    """Of int64 [column, key], which it sorts. On this thread, and mostly without the GIL."""
    keys.sort()
    (n_columns, n_keys), most = keys.shape, min(keys.shape[1], max_bin)
    values, weights = np.empty((n_columns, most), np.float32), np.empty((n_columns, most))
    counts, are_few = np.empty((2, n_columns), np.int64)
    room = (np.empty(n_keys, np.float32), np.empty(n_keys))
    found = (values, weights, counts, are_few)
    bind(_summarize, keys, max_bin, bins_within(max_bin) - 1, room, found)()
    return [
        Summary(own[1:count], own[:count], totals[:count]) if is_few else Summary(own[:count])
        for own, totals, count, is_few in zip(
            values, weights, counts.tolist(), are_few.tolist(), strict=True
        )
    ]


def bins_within(max_bin: int) -> int:
    """For a column with more values than that. One bin fewer than 256 leaves room for missing."""
    return 255 if max_bin == 256 else max_bin


@compiled
def choose_cuts(values: Array, weights: Array, cuts: Array) -> Int:
    """Writes weighted quantiles of the values, and returns how many differ.

    A value counts for one bin's worth at most, so a column that is mostly one value still spreads
    the rest over all the other bins.
    """
    n_bins, worth, n_heavy = len(cuts) + 1, np.inf, -1
    while True:
        light, heavy = 0.0, 0
        for index in range(len(values)):
            light += weights[index] if weights[index] < worth else 0.0
            heavy += weights[index] >= worth
        if heavy <= n_heavy or heavy >= n_bins:
            break
        worth, n_heavy = light / (n_bins - heavy), heavy
    passed, n_cuts = 0.0, 0
    for index in range(len(values)):
        size = min(weights[index] / worth, 1.0)
        if index > 0 and n_cuts < len(cuts) and passed + size / 2 >= n_cuts + 1:
            cuts[n_cuts], n_cuts = values[index], n_cuts + 1
        passed += size
    return n_cuts
