"""DART: each round's gradients are found without some trees, which then share their weight with
the new ones.

Float sums would have to be redone over all trees whenever one changes its weight. So a ledger's
margins are kept as integers, which depend only on the present weights, and a round walks only the
trees whose weights have changed.
"""

import dataclasses
import math

import numpy as np
from numpy.typing import NDArray

from tallyboost.boosting.ledger import Ledger
from tallyboost.boosting.methods.choice import drops_trees
from tallyboost.boosting.methods.draws import DROPS, draw
from tallyboost.boosting.prediction import staged
from tallyboost.boosting.values import kept_pages
from tallyboost.formulas import dropout
from tallyboost.formulas.bundles import ALL_TARGETS, Coded
from tallyboost.model.ensemble import Ensemble
from tallyboost.model.forest import Forest
from tallyboost.params import Params
from tallyboost.tables.info import Floats

TOTAL_BITS, UNIT_STRIDE = 62, 8  # units move in strides, since each move walks every tree again


def choose_dropped(forest: Forest, params: Params) -> NDArray[np.bool_]:
    """The trees that the next round drops."""
    n_trees = len(forest.sizes)
    draws = draw(params.seed, len(forest.rounds), DROPS, n_trees + 2)
    weights = abs(forest.scales) if params.sample_type == "weighted" else np.ones(n_trees)
    running = np.cumsum(weights, dtype=np.float64)
    if not running[-1:].any() or draws[0] < params.skip_drop:
        return np.zeros(n_trees, bool)
    dropped = draws[2:] * running[-1] < params.rate_drop * n_trees * weights.astype(np.float64)
    if params.one_drop and not dropped.any():
        dropped[np.searchsorted(running, draws[1] * running[-1])] = True
    return dropped


def without_dropped(forest: Forest, params: Params | None) -> Forest:
    if params is None or not drops_trees(params):
        return forest
    return dataclasses.replace(forest, scales=forest.scales * ~choose_dropped(forest, params))


def _normalized(scales: Floats, dropped: NDArray[np.bool_], params: Params) -> Floats:
    """The weights after a round; the trees past the end of `dropped` are its own."""
    rate, count = np.float32(params.learning_rate), int(dropped.sum())
    if params.normalize_type == "forest":
        old = new = 1 / (1 + float(rate))
    else:
        old, new = (over / float(np.float32(count) + rate) for over in (count, 1))
    scales = scales.copy()
    scales[: len(dropped)][dropped] *= np.float32(old)
    scales[len(dropped) :] = new
    return scales


class _Totals:
    """One ledger's sums of trees, at the weights `scales`, in `units`."""

    def __init__(self, ledger: Ledger) -> None:
        backend, shapes = ledger.backend, [page.margin.shape for page in ledger.pages]
        self.first = [backend.empty(shape, np.float32) for shape in shapes]
        self.sums = [backend.empty(shape, np.int64) for shape in shapes]
        self.scales, self.units = np.empty(0, np.float32), np.empty(0)


class Dart:
    def __init__(self, model: Ensemble) -> None:
        self._model = model
        self._round: tuple[NDArray[np.bool_], Params] | None = None
        self._peaks, self._n_seen = np.zeros(len(model.base_score), np.float32), 0

    def begin_round(self, params: Params) -> None:
        self._round = choose_dropped(self._model.forest, params), params

    def end_round(self) -> None:
        """Sets the weights, if the round that began has reached the model."""
        forest = self._model.forest
        if self._round and self._round[0].any() and len(forest.sizes) > len(self._round[0]):
            scales = _normalized(forest.scales, *self._round)
            self._model.forest = dataclasses.replace(forest, scales=scales)
        self._round = None

    def _units(self) -> NDArray[np.float64]:
        """As fine as leaves room for the sum of all trees, whatever was dropped before."""
        forest, peaks = self._model.forest, self._peaks
        if self._n_seen < len(forest.rounds):
            new = forest.select(range(self._n_seen, len(forest.rounds)))
            is_leaf, targets = new.nodes["left"] < 0, np.repeat(new.targets, new.sizes)
            scalar = is_leaf & (targets != ALL_TARGETS)
            np.maximum.at(peaks, targets[scalar], abs(new.nodes["value"][scalar]))
            if len(new.vectors):
                leaves = new.node_vectors[is_leaf[new.has_vector], 0]
                np.maximum(peaks, abs(leaves).max(axis=0), out=peaks)
            self._n_seen = len(forest.rounds)
        bound = len(forest.sizes) * float(abs(forest.scales).max(initial=1))
        bits = np.frexp(peaks)[1] + math.frexp(bound)[1]
        return np.ldexp(1.0, TOTAL_BITS + -bits // UNIT_STRIDE * UNIT_STRIDE)

    def start(self, ledger: Ledger) -> None:
        """Takes the ledger's margins as those before any tree."""
        totals = ledger.keep(Dart, lambda: _Totals(ledger))
        for first, page in zip(totals.first, ledger.pages, strict=True):
            ledger.backend.write(first, page.margin)
        totals.units = np.empty(0)

    def set_margins(self, ledger: Ledger, training: Params | None) -> None:
        """To those of all trees, or with `training` of those that the next round keeps."""
        totals, backend = ledger.keep(Dart, lambda: _Totals(ledger)), ledger.backend
        forest, units = without_dropped(self._model.forest, training), self._units()
        ledger.rounds = None
        if not np.array_equal(units, totals.units):
            totals.scales, totals.units = totals.scales[:0], units
            for sums in totals.sums:
                backend.clear(sums)
        scales = np.zeros((len(forest.sizes), 2), np.float32)
        scales[: len(totals.scales), 0], scales[:, 1] = totals.scales, forest.scales
        if len(changed := np.flatnonzero(scales[:, 0] != scales[:, 1])):
            trees = forest.take(changed, np.array([len(changed)]))
            _reweigh(ledger, totals, trees, scales[changed])
        steps = backend.stage("steps", 1 / units)
        for first, sums, page in zip(totals.first, totals.sums, ledger.pages, strict=True):
            backend.each(dropout.total_margin, *sums.shape, first, sums, steps, page.margin)
        totals.scales, ledger.rounds = forest.scales, len(forest.rounds)


def _reweigh(ledger: Ledger, totals: _Totals, trees: Forest, scales: Floats) -> None:
    backend = ledger.backend
    walk = dataclasses.replace(trees, scales=np.ones_like(trees.scales)).walk
    order = np.argsort(-walk.depths)
    order = np.append(order, order[-1:].repeat(-len(order) % dropout.ABREAST))
    scales = scales[order]
    scales[len(trees.sizes) :] = 0
    walk = walk._replace(
        roots=walk.roots[order], depths=walk.depths[order], targets=walk.targets[order]
    )
    change = dropout.Change(
        staged(walk, backend), backend.stage("scales", scales), backend.stage("units", totals.units)
    )
    for batches, sums in zip(kept_pages(ledger, trees), totals.sums, strict=True):
        for batch in batches:
            if isinstance(batch, Coded):
                backend.each(dropout.reweigh_codes, 1, sums.shape[1], change, batch, 0, sums)
            else:
                backend.each(
                    dropout.reweigh_values, 1, batch.n_rows, change, batch, batch.start, sums
                )
