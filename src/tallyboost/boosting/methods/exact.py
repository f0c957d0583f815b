"""tree_method="exact": every threshold between two values is tried, on columns sorted once."""

import dataclasses
import functools
import itertools

import numpy as np

from tallyboost.boosting.grower import empty_nodes, tree_draws_for
from tallyboost.boosting.harvest import N_FIELDS, join_turns, trees_in
from tallyboost.boosting.ledger import Ledger
from tallyboost.boosting.methods import columns, scanning
from tallyboost.boosting.methods.base import OnHost, plain_rules
from tallyboost.boosting.methods.revision import pruned
from tallyboost.boosting.methods.scanning import AHEAD, DOWNWARD, FIRST, STOP, TARGET, UPWARD
from tallyboost.boosting.objectives import Objective
from tallyboost.boosting.rules import make_column_sample
from tallyboost.errors import XGBoostError
from tallyboost.formulas.bundles import Level
from tallyboost.formulas.primitives import Array
from tallyboost.formulas.sampling import draw_features, draw_for_tree
from tallyboost.model.ensemble import Ensemble
from tallyboost.model.forest import EMPTY, NODE, Forest
from tallyboost.model.schema import Blanks
from tallyboost.params import Params

FEWEST_SLOTS = 64


class Exact(OnHost):
    samples_rows = True

    def __init__(
        self, params: Params, objective: Objective, model: Ensemble, ledger: Ledger
    ) -> None:
        super().__init__(params, objective, model, ledger)
        model.n_parallel_trees, host = params.num_parallel_tree, self.host
        if ledger.dataset.is_streamed:
            raise XGBoostError("tree_method='exact' needs a table that is in memory whole.")
        self._batches = list(columns.Batches(ledger))
        self._table = self._sort()
        self._sample = make_column_sample(params, model, ledger)
        size = 2 * min(1 << min(params.max_depth or 31, 31), ledger.total_rows)
        self._sapling = scanning.Sapling(
            np.zeros(3, np.int64),
            host.empty((ledger.total_rows, 4), np.int32),
            trees_in(np.zeros((N_FIELDS, size), np.int32), size),
            empty_nodes(size, host),
            plain_rules(params, model, host),
            self.gradients.round,
        )

    def _sort(self) -> scanning.Sorted:
        model, n_rows, batches = self.model, self.ledger.total_rows, columns.Batches(self.ledger)
        present, zeros = columns.count_values(batches, model.n_features, self.host)
        if model.n_rounds == 0 and model.schema.blanks is None:
            zeros[list(model.schema.origins)] = 0  # that zero was the origin
            blanks = Blanks(len(self._batches[0].starts) > 0, zeros > 0, present < n_rows)
            model.schema = dataclasses.replace(model.schema, blanks=blanks)
        modes = np.full(model.n_features, columns.KEEP_ALL)
        starts, rows, values = columns.gather(batches, present, modes, self.host)
        entries = np.zeros(len(values) + 2 * AHEAD, np.int64)
        self.host.each(scanning.pack, 1, len(values), values, rows, entries)
        for start, stop in itertools.pairwise((starts + AHEAD).tolist()):
            entries[start:stop].sort()
        varies = entries[AHEAD + starts[:-1]] >> 32 != entries[AHEAD + starts[1:] - 1] >> 32
        scans = {
            "learn": DOWNWARD + UPWARD * (varies & (present < n_rows)),
            "left": DOWNWARD,
            "right": UPWARD,
        }[self.params.default_direction]
        return scanning.Sorted(starts, entries, scans * (present > 0))

    def boost(self, rate: float, pairs: Array | None = None) -> None:
        """As in the histogram trainer, each parallel tree is a turn with its own draws."""
        gradients, n_turns, trees = self.gradients, self.params.num_parallel_tree, []
        share = gradients.round.rate[0] = np.float32(rate) / np.float32(n_turns)
        gradients.round.number[0] = self.model.n_rounds * n_turns
        slope = gradients.begin(pairs)
        if n_turns > 1:
            gradients.set_aside(slope)
        for _ in range(n_turns):
            self.finish(gradients.restore() if n_turns > 1 else slope)
            trees += [self._grow(target) for target in range(self.ledger.n_targets)]
            gradients.round.number[0] += 1
        turns = Forest(
            np.concatenate(trees),
            EMPTY.members,
            np.array([len(tree) for tree in trees]),
            np.tile(np.arange(self.ledger.n_targets, dtype=np.int32), n_turns),
            np.full(n_turns, self.ledger.n_targets),
            np.ones(len(trees), np.float32),
            EMPTY.vectors,
        )
        new = join_turns(turns, 1, n_turns)
        self.append(pruned(new, self.params, share) if self.params.gamma > 0 else new)

    def _grow(self, target: int) -> Array:
        """One tree's `NODE` records."""
        state, trees, max_depth = self._sapling.state, self._sapling.trees, self.params.max_depth
        state[TARGET] = target
        self.repeat("plant", self._plant)
        for depth in itertools.count(1):
            n_slots = max(1 << int(state[STOP] - state[FIRST] - 1).bit_length(), FEWEST_SLOTS)
            level = n_slots, depth == max_depth
            self.repeat(level, functools.partial(self._split_level, *level))
            if depth == max_depth or state[FIRST] == state[STOP]:
                break
        nodes = np.zeros(count := state[STOP], NODE)
        left = trees.left[:count]
        for name in ("feature", "missing_left"):
            nodes[name] = getattr(trees, name)[:count] * (left > 0)
        for name in ("weight", "gain", "cover"):
            nodes[name] = getattr(trees, name)[:count]
        nodes["left"], nodes["right"] = np.where(left > 0, [left, left + 1], -1)
        nodes["value"] = np.where(left > 0, trees.bin[:count].view(np.float32), trees.value[:count])
        return nodes

    def _plant(self) -> None:
        for rows, pairs in zip(self.ledger.ranges, self.gradients.pairs, strict=True):
            self.host.each(scanning.seat_row, 1, len(rows), pairs, rows.start, self._sapling)
        self.host.launch(scanning.plant, 1, self._sapling)

    def _split_level(self, n_slots: int, is_last: bool) -> None:
        host, sapling, sample = self.host, self._sapling, self._sample
        n_features, by_node = self.model.n_features, sample.by_node < sample.by_level
        n_items = n_slots if by_node or len(sample.groups) else 1
        n_draws = n_features if n_items > 1 or sample.by_node < n_features else 0
        level = Level(
            jobs=np.zeros((n_items // 2 + 1, 4), np.int32),
            nodes=np.empty(n_items, np.int32),
            best=np.empty(0, np.int64),
            candidates=np.empty((0, 0, 3), np.int64),
            draws=host.scratch("draws", (n_items, n_draws), np.int64),
            tree_draws=tree_draws_for(sample, self.ledger.n_targets, host),
            first_tree=0,
            n_trees=1,
        )
        slots = scanning.Slots(
            level,
            host.scratch("terms of slots", (n_slots, 8), np.float64),
            host.scratch("running", (host.n_threads, n_slots, 4), np.int64),
            host.scratch("best", (host.n_threads, n_slots, 8), np.int64),
        )
        host.launch(scanning.open_level, 1, sapling, slots)
        if level.tree_draws.shape[1] > 0:
            host.each_team(draw_for_tree, 1, level, sapling.round, sample)
        if n_draws:
            arguments = level, sapling.trees, sapling.nodes, sapling.round, sample
            host.each_team(draw_features, n_items, *arguments)
        host.launch(scanning.search, n_features, self._table, sapling, slots)
        host.launch(scanning.split, 1, sapling, slots)
        for batch in () if is_last else self._batches:
            host.each(scanning.route, 1, batch.n_rows, batch, sapling)
