"""process_type="update": a model's rounds are taken in turn, and refreshed or pruned."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.boosting import prediction
from tallyboost.boosting.ledger import Ledger
from tallyboost.boosting.methods.base import Direct, plain_rules
from tallyboost.boosting.methods.choice import steps_of
from tallyboost.boosting.objectives import Objective
from tallyboost.boosting.values import kept_pages
from tallyboost.errors import XGBoostError
from tallyboost.formulas.bundles import Rules
from tallyboost.formulas.gains import best_weight, gain_unit, penalties_of, score_at, units_of
from tallyboost.formulas.leaves import STRIPES, add_to_leaf
from tallyboost.formulas.nodes import weight_and_cover
from tallyboost.formulas.primitives import FLOAT_MAX, Array, Int, compiled, f32, f64
from tallyboost.model.ensemble import Ensemble
from tallyboost.model.forest import Forest
from tallyboost.model.writing import DELETED
from tallyboost.params import Params

Indexes = NDArray[np.int64]


def _levels(trees: Forest) -> Iterator[tuple[Indexes, Indexes, Indexes]]:
    """From the roots down, each level's splits and their left and right children."""
    nodes, roots, level = trees.nodes, np.repeat(trees.roots, trees.sizes), trees.roots
    while len(splits := level[nodes["left"][level] >= 0]):
        left, right = (roots[splits] + nodes[side][splits] for side in ("left", "right"))
        yield splits, left, right
        level = np.concatenate([left, right])


def pruned(trees: Forest, params: Params, rate: np.float32) -> Forest:
    """From the leaves up, undoes each split that gains less than gamma or lies too deep.

    As in XGBoost, the nodes cut off stay in place, so that the others keep their numbers.
    """
    nodes = trees.nodes.copy()
    for depth, (splits, left, right) in reversed(list(enumerate(_levels(trees), 1))):
        is_deep = 0 < params.max_depth < depth
        is_weak = (nodes["gain"][splits] < np.float32(params.gamma)) | is_deep
        is_cut = is_weak & (nodes["left"][left] < 0) & (nodes["left"][right] < 0)
        leaves, gone = splits[is_cut], np.concatenate([left[is_cut], right[is_cut]])
        nodes["value"][leaves] = nodes["weight"][leaves] * rate
        nodes["left"][leaves] = nodes["right"][leaves] = -1
        nodes["feature"][gone], nodes["missing_left"][gone] = DELETED, 1
    members = trees.members[np.repeat(nodes["left"] >= 0, nodes["n_members"])]
    nodes["n_members"][nodes["left"] < 0] = 0
    return dataclasses.replace(trees, nodes=nodes, members=members)


class _Scales(NamedTuple):
    """All of a `Round` that weights and gains read."""

    scale: Array


@compiled
def _weigh(
    _: Int, node: Int, sums: Array, targets: Array, rules: Rules, round_: Any, facts: Array
) -> None:
    """Fills float64 [3, node] with its weight, cover and score."""
    units, highest = units_of(round_, targets[node]), f32(rules.max_weight)
    penalties = penalties_of(-highest, highest, rules, units)
    gradient, hessian = f64(sums[node, 0]), f64(sums[node, 1])
    weight = best_weight(gradient, hessian, penalties)
    facts[0, node], facts[1, node] = weight_and_cover(weight, sums[node, 1], units)
    score = score_at(gradient, hessian, weight, penalties)
    facts[2, node] = score * gain_unit(round_, targets[node], 1)


class Revision(Direct):
    """`source` has the trees as they were; the model has the rounds done so far."""

    def __init__(
        self, params: Params, objective: Objective, model: Ensemble, ledger: Ledger, source: Forest
    ) -> None:
        super().__init__(params, objective, model, ledger)
        self._source, self._host = source, CpuBackend(1)
        self._rules = plain_rules(params, model, self._host)

    def boost(self, rate: float, pairs: Array | None = None) -> None:
        done = self.model.n_rounds
        if done >= len(self._source.rounds):
            raise XGBoostError(
                f"process_type='update' has been through all the model's {done} rounds; ask for "
                "no more than it has."
            )
        trees = self._source.select(range(done, done + 1))
        share = np.float32(rate) / np.float32(np.bincount(trees.targets, minlength=1).max() or 1)
        with np.errstate(over="ignore"):
            for step in steps_of(self.params) if len(trees.sizes) else ():
                if step == "refresh":
                    trees = self._refreshed(trees, share, pairs)
                else:
                    trees = pruned(trees, self.params, share)
        self.append(trees)

    def _leaf_sums(self, trees: Forest) -> Indexes:
        """Of the fixed-point pairs of all ranks' rows, [node, 2]."""
        backend, n_trees = self.backend, len(trees.sizes)
        sums = backend.scratch("leaf sums", (STRIPES, 2 * len(trees.nodes)), np.int64)
        backend.clear(sums)
        roots = backend.stage("roots", trees.roots)
        targets = backend.stage("targets", trees.targets)
        pages = kept_pages(self.ledger, trees)
        for batches, pairs in zip(pages, self.gradients.pairs, strict=True):
            leaves = backend.scratch("leaves", (n_trees, pairs.shape[1] // 2), np.float32)
            prediction.find_leaves(trees, batches, leaves, backend)
            scale = self.gradients.round.scale
            backend.each(add_to_leaf, *leaves.shape, leaves, roots, targets, pairs, scale, sums)
        own = backend.to_host(sums).sum(axis=0).reshape(-1, 2)
        return self.communicator.allreduce(own)

    def _refreshed(self, trees: Forest, rate: np.float32, pairs: Array | None) -> Forest:
        self.differentiate(pairs)
        sums, levels, nodes = self._leaf_sums(trees), list(_levels(trees)), trees.nodes.copy()
        for splits, left, right in reversed(levels):
            sums[splits] = sums[left] + sums[right]
        round_ = _Scales(self.backend.to_host(self.gradients.round.scale))
        facts, targets = np.empty((3, len(nodes))), np.repeat(trees.targets, trees.sizes)
        self._host.each(_weigh, 1, len(nodes), sums, targets, self._rules, round_, facts)
        nodes["weight"], nodes["cover"], scores = facts
        for splits, left, right in levels:
            gains = scores[left] + scores[right] - scores[splits]
            nodes["gain"][splits] = gains.clip(-FLOAT_MAX, FLOAT_MAX)
        if self.params.refresh_leaf:
            is_leaf = nodes["left"] < 0
            nodes["value"][is_leaf] = nodes["weight"][is_leaf] * rate
        return dataclasses.replace(trees, nodes=nodes)
