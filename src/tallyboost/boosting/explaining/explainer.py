"""Each feature's part in a margin, worked out for a block of rows at a time."""

import functools
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.base import Backend, divide_up, kept_in
from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.boosting.explaining.paths import Survey
from tallyboost.boosting.prediction import first_margins, for_linear, intercept_of, kept_walk
from tallyboost.errors import XGBoostError
from tallyboost.formulas import contributions, shapley
from tallyboost.formulas.bundles import Batch, Coded
from tallyboost.formulas.primitives import Array
from tallyboost.formulas.shapley import LANES, LEVEL, POINTS, Bands, Grove, Paths
from tallyboost.model.ensemble import Ensemble
from tallyboost.model.forest import EMPTY, Forest
from tallyboost.pages.dataset import Pages
from tallyboost.tables.info import Floats

GROVE_NODES = 1 << 20  # whose table takes 64 MB a walk
MAX_PATH = 1024  # features; the cost of the rule grows with their cube


@functools.cache
def _gauss_rule(path_length: int) -> NDArray[np.float64]:
    if path_length > MAX_PATH:
        raise XGBoostError(
            f"A path in a tree has {path_length} features; SHAP values allow {MAX_PATH}. "
            "Use approx_contribs."
        )
    points, weights = np.polynomial.legendre.leggauss(POINTS * divide_up(path_length, 2 * POINTS))
    return np.column_stack([(points + 1) / 2, weights / 2])


class Explainer:
    def __init__(
        self, model: Ensemble, forest: Forest, backend: Backend, *, pairs: bool, approximate: bool
    ) -> None:
        self._model, self._forest, self._backend = model, forest, backend
        self._approximate, self._n_targets = approximate, len(model.base_score)
        self._shape = self._n_targets, model.n_features + 1 if pairs else 1, model.n_features + 1
        layouts, host = {} if forest is EMPTY else forest.layouts, CpuBackend(backend.n_threads)
        self._survey = survey = kept_in(
            layouts, f"survey {pairs}", Survey, forest, model.n_features, host, pairs
        )
        used = survey.used if model.linear is None else np.arange(model.n_features)
        links, shares, self._used, self._pair_cells = kept_in(
            layouts, f"survey {pairs} on {backend.device}", backend.share,
            (*survey.paths, used, survey.pair_cells),
        )  # fmt: skip
        self._walk, self._paths = kept_walk(forest, backend), Paths(links, shares)
        self._n_cells, self._n_levels = survey.n_cells, int(forest.walk.depths.max(initial=0)) + 1
        self._room = backend.pool_bytes()
        self._stack_bytes = 4 * self._n_levels * LEVEL

    def _groves(self, target: int) -> Iterator[Grove]:
        """Each overwrites the last."""
        backend, sizes = self._backend, self._forest.sizes
        all_trees = self._survey.trees_of(target)
        all_trees = all_trees[self._survey.lengths[all_trees] > 0]
        edges = np.flatnonzero(np.diff(np.cumsum(sizes[all_trees]) // GROVE_NODES)) + 1
        for trees in np.split(all_trees, edges) if len(all_trees) else ():
            rule = _gauss_rule(int(self._survey.lengths[trees].max()))
            starts = np.append(0, np.cumsum(sizes[trees]))
            grove = Grove(
                backend.stage("trees", trees),
                backend.stage("tree starts", starts),
                backend.scratch("edges", (4 * len(rule) * int(starts[-1]),), np.int32),
                backend.stage("rule", rule),
                target,
                self._survey.scale,
            )
            largest = int(sizes[trees].max())
            backend.each(shapley.tabulate, len(trees), largest, self._walk, self._paths, grove)
            yield grove

    def _bands(self, n_bands: int) -> Bands:
        """Strands give idle teams work, but not if their own cells would cost more than it."""
        backend, n_used, sizes = self._backend, len(self._used), self._forest.sizes
        n_strands = min(divide_up(2 * backend.n_teams, n_bands), len(sizes) // self._n_targets)
        if not backend.shares_tallies:
            worth = len(self._forest.nodes) // (self._n_targets * max(self._n_cells, 100))
            n_strands = min(n_strands, divide_up(2 * backend.n_threads, n_bands), worth)
        n_strands = max(min(n_strands, self._room[1] // (n_bands * self._stack_bytes)), 1)
        n_copies = 1 if backend.shares_tallies else n_strands
        return Bands(
            backend.scratch("band values", (n_bands * n_used * LANES,), np.float32),
            backend.scratch("band stacks", (n_bands * n_strands * self._n_levels * LEVEL,), "f4"),
            backend.scratch("band cells", (n_bands * n_copies * self._n_cells * LANES,), np.int64),
            self._pair_cells,
            n_used,
            self._n_levels,
            self._n_cells,
            n_strands,
            n_copies,
        )

    def _add_trees(self, target: int, bands: Bands, result: Array) -> None:
        backend, n_items = self._backend, divide_up(len(result), LANES) * bands.n_strands
        backend.wipe(bands.cells)
        for grove in self._groves(target):
            backend.each_team(shapley.explain, n_items, self._walk, self._paths, grove, bands)
        arguments = target, 0.5 / self._survey.scale, bands, self._used, result
        backend.each(contributions.write_cells, bands.n_used, len(result), *arguments)

    def _fill(self, source: Batch | Coded, rows: range, result: Array) -> None:
        backend, n_bands = self._backend, divide_up(len(rows), LANES)
        bands, tables = self._bands(n_bands), (self._walk, self._paths)
        load = contributions.load_codes if isinstance(source, Coded) else contributions.load_values
        backend.each(
            load, bands.n_used, n_bands * LANES, source, rows[0], rows[-1], self._used, bands
        )
        if self._model.linear is not None:
            weights = backend.stage("weights", np.ascontiguousarray(self._model.linear.weights))
            backend.each(contributions.set_term, bands.n_used, len(rows), weights, bands, result)
            return
        for target in range(self._n_targets):
            if self._approximate:
                trees = backend.stage("trees", self._survey.trees_of(target))
                own = trees, backend.stage("means", self._survey.means(target)), target
                backend.each(contributions.add_path, 1, len(rows), *tables, *own, bands, result)
            else:
                self._add_trees(target, bands, result)

    def _block_rows(self) -> int:
        """Enough for every team, and for the tables' cost to vanish, if memory allows."""
        n_floats = len(self._used) + 2 * self._n_cells
        n_floats += 0 if self._backend.device == "cpu" else math.prod(self._shape)
        band_bytes = self._stack_bytes + 4 * LANES * n_floats
        best, most = self._room
        wanted = max(self._backend.n_teams, 4 * best // band_bytes)
        return LANES * max(min(wanted, most // band_bytes), 1)

    def _biases(self, base_margin: Floats | None, n_rows: int) -> Floats:
        margin = np.empty((self._n_targets, n_rows), np.float32)
        first_margins(intercept_of(self._model), base_margin, range(n_rows), margin, CpuBackend(1))
        for target, own in enumerate(margin):
            own += self._survey.bias(target)
            own += 0 if self._model.linear is None else self._model.linear.weights[-1, target]
        return margin.T

    def explain(self, pages: Pages, ranges: list[range], base_margin: Floats | None) -> Floats:
        """[row, target, 1 or feature + 1, feature + 1], on the host."""
        backend, step = self._backend, self._block_rows()
        biases = self._biases(base_margin, ranges[-1].stop)
        result, done = np.zeros((len(biases), *self._shape), np.float32), 0
        sources = ((r, batch) for r, page in zip(ranges, pages, strict=True) for batch in page)
        for page_rows, batch in sources:
            source = batch if self._model.linear is None else for_linear(batch)
            rows = range(len(page_rows) if isinstance(source, Coded) else source.n_rows)
            for block in (rows[first : first + step] for first in rows[::step]):
                own, done = result[done : done + len(block)], done + len(block)
                if backend.device == "cpu":
                    self._fill(source, block, own)
                else:
                    backend.clear(away := backend.scratch("parts", own.shape, np.float32))
                    self._fill(source, block, away)
                    backend.read(own, away)
        result[:, :, -1, -1] = biases
        return result
