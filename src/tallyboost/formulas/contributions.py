"""Rows into bands and their cells out again, and contributions that need no Shapley sum.

A `result` is float32 [row, target, 1 or feature + 1, feature + 1]; the last feature is the bias.
"""

from collections.abc import Callable
from typing import Any

from tallyboost.formulas.binning import decoded_at, value_at
from tallyboost.formulas.bundles import Walk
from tallyboost.formulas.linear import finite
from tallyboost.formulas.primitives import Array, Int, Real, at, compiled, f32, f64, i64, load_four
from tallyboost.formulas.routing import step_down
from tallyboost.formulas.shapley import LANES, Bands, Paths


@compiled
def _index(bands: Bands, place: Int, row: Int) -> Int:
    return at((row // LANES * bands.n_used + place) * LANES + row % LANES)


def _loader(read: Callable[..., Real]) -> Callable[..., None]:
    @compiled
    def load(
        place: Int, row: Int, source: Any, first: Int, last: Int, used: Array, bands: Bands
    ) -> None:
        """Lanes past the `last` row repeat it."""
        value = read(source, min(first + row, last), used[at(place)])
        bands.values[_index(bands, place, row)] = value

    return load


load_values, load_codes = _loader(value_at), _loader(decoded_at)


@compiled
def _total(bands: Bands, cell: Int, row: Int) -> Int:
    index = (row // LANES * bands.n_copies * bands.n_cells + cell) * LANES + row % LANES
    total = bands.cells[at(index)]
    for copy in range(1, bands.n_copies):
        total += bands.cells[at(index + copy * bands.n_cells * LANES)]
    return total


@compiled
def _add_own(result: Array, row: Int, target: Int, feature: Int, value: Real) -> None:
    """Among interactions, on the diagonal."""
    line = feature if result.shape[2] > 1 else 0
    result[at(row), at(target), at(line), at(feature)] += value


@compiled
def write_cells(
    place: Int, row: Int, target: Int, unit: Real, bands: Bands, used: Array, result: Array
) -> None:
    """Two features share their interaction equally. `unit` is half of what a cell counts in."""
    feature, own = i64(used[at(place)]), 2 * _total(bands, place, row)
    line = feature if result.shape[2] > 1 else 0
    for other in range(bands.n_used if bands.n_cells > bands.n_used else 0):
        cell = i64(bands.pair_cells[at(place), at(other)])
        if cell > 0:
            both = _total(bands, cell, row)
            result[at(row), at(target), at(line), at(used[at(other)])] = f32(f64(both) * unit)
            own -= both
    result[at(row), at(target), at(line), at(feature)] = f32(f64(own) * unit)


@compiled
def add_path(
    _: Int, row: Int, walk: Walk, paths: Paths, trees: Array, means: Array, target: Int,
    bands: Bands, result: Array,
) -> None:  # fmt: skip
    """Credits each split on the row's own path with its change in the mean of the leaves below."""
    for own in range(trees.shape[0]):
        node = i64(walk.roots[at(trees[own])])
        while walk.nodes[at(4 * node)] != node:
            split = load_four(walk.nodes, node)
            place = paths.links[at(4 * split[0] + 2)]
            child = step_down(walk, split, bands.values[_index(bands, place, row)])
            _add_own(result, row, target, split[2] >> 2, means[at(child)] - means[at(node)])
            node = child


@compiled
def set_term(feature: Int, row: Int, weights: Array, bands: Bands, result: Array) -> None:
    """Of a linear model, whose `weights` are [feature + 1, target]."""
    value = finite(bands.values[_index(bands, feature, row)])
    for target in range(result.shape[1]):
        _add_own(result, row, target, feature, value * weights[at(feature), at(target)])
