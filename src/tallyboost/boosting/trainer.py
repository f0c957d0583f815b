"""The round: gradients, trees, margins.

A round of `num_parallel_tree` trees for each output is that many *turns*, which sample the same
gradients afresh. Draws and the archive count turns.
"""

import dataclasses

import numpy as np

from tallyboost.boosting.gradients import Gradients, overflow_in
from tallyboost.boosting.grower import Ground, Grower, Stock
from tallyboost.boosting.harvest import Archive, count_finite, join_turns
from tallyboost.boosting.layout import Layout, choose_layout
from tallyboost.boosting.ledger import Ledger
from tallyboost.boosting.objectives.base import Objective, Slope
from tallyboost.boosting.queued_grower import QueuedGrower
from tallyboost.boosting.rules import make_column_sample, make_rules
from tallyboost.boosting.sampled_pages import SampledPage
from tallyboost.boosting.schedules import OutOfNodes, OutOfSlots
from tallyboost.boosting.vector_grower import VectorGrower
from tallyboost.formulas.bundles import Bins, Work
from tallyboost.formulas.nodes import next_round
from tallyboost.formulas.primitives import Array
from tallyboost.model.ensemble import Ensemble
from tallyboost.model.forest import Forest
from tallyboost.model.schema import Blanks
from tallyboost.pages.feed import Feed, open_feed
from tallyboost.params import Params
from tallyboost.tables.info import Floats

LIST_BYTES = 12  # a row and target, for its node and its place in the lists
MOST_PARTS = 64  # that wait to be joined to the model, which copies it
CELLS_AHEAD = 1 << 35  # how far the host may run ahead of a GPU: about half a second of turns


class Trainer:
    """Adds rounds to `model` and to the ledger. New trees reach the model only on `collect`."""

    def __init__(
        self, params: Params, objective: Objective, model: Ensemble, ledger: Ledger
    ) -> None:
        self.params, self.ledger, self._model = params, ledger, model
        self._n_turns = model.n_parallel_trees = params.num_parallel_tree
        self._gradients = Gradients(
            params, objective, ledger, len(model.forest.rounds) * self._n_turns
        )
        self._rate, self._holds_last_round = 0.0, False
        self._archive: Archive | None = None
        self._fetched: list[Forest] = []  # turns that have left the archive
        self._hessians: Floats | None = None
        if params.tree_method != "approx":
            self._use_bins(ledger.dataset.bins(ledger.reading, params.max_bin))

    def _use_bins(self, bins: Bins) -> None:
        params, model, ledger = self.params, self._model, self.ledger
        backend, communicator = ledger.backend, ledger.dataset.communicator
        self._fetch()
        for name in ("_binned", "_feed", "_grower", "_stock", "_sampled"):  # frees earlier pages
            vars(self).pop(name, None)
        self._host_bins = bins
        # A dataset holds pages on another device only weakly, so it is this that keeps them.
        binned = self._binned = ledger.dataset.binned(ledger.reading, bins, backend)
        assert binned is not None
        if len(model.forest.rounds) == 0 and model.schema.blanks is None:
            sparse, zeros, missing = zip(*communicator.allgather(binned.blanks), strict=True)
            blanks = Blanks(sparse[0], np.any(zeros, axis=0), np.any(missing, axis=0))
            model.schema = dataclasses.replace(model.schema, blanks=blanks)
        has_sparse = any(communicator.allgather(len(binned.shelf.form.spans) > 0))
        reserve = LIST_BYTES * ledger.n_targets * ledger.dataset.n_rows
        self._feed = open_feed(binned.shelf, backend, reserve, params.subsample)
        self._sampled = SampledPage(self._feed, params.nthread) if self._feed.holds_sample else None
        layout = choose_layout(
            params, ledger.n_targets, bins, ledger.total_rows, backend, communicator,
            ledger.dataset.budget.pool_bytes, self._feed.is_resident,
        )  # fmt: skip
        self._ground = Ground(
            backend,
            communicator,
            bins=Bins(*map(backend.adopt, binned.bins)),
            rules=make_rules(params, model, bins, has_sparse, backend),
            columns=make_column_sample(params, model, ledger),
            round=self._gradients.round,
        )
        self._followers: dict[Ledger, Feed | None] = {}
        self._use_layout(layout)

    def _use_layout(self, layout: Layout) -> None:
        self._fetch()
        backend, gradients = self._ground.backend, self._gradients
        works = [
            Work(pairs, backend.zeros((layout.n_trees, len(rows)), layout.node_type), kept)
            for pairs, rows, kept in zip(
                gradients.pairs, self.ledger.ranges, gradients.kept, strict=True
            )
        ]
        self._stock = Stock(self._feed.pages, works, self._feed.is_resident)
        kind = QueuedGrower if layout.schedule == "queued" else Grower
        self._grower: Grower = (kind if layout.width == 1 else VectorGrower)(self._ground, layout)
        cells = self.ledger.total_rows * max(self._model.n_features, 32) * self.ledger.n_targets
        self._archive = Archive(
            self._grower.buffer, layout, self._host_bins, backend, CELLS_AHEAD // cells
        )

    @property
    def n_waiting(self) -> int:
        n_turns = sum(len(part.rounds) for part in self._fetched)
        return (n_turns + (self._archive.n_turns if self._archive else 0)) // self._n_turns

    def boost(self, rate: float, pairs: Array | None = None) -> None:
        """One round, from the objective's gradients or from given [target, row, 2] pairs."""
        gradients = self._gradients
        if rate != self._rate:
            share = np.array([rate], np.float32) / np.float32(self._n_turns)
            self.ledger.backend.write(gradients.round.rate, share)
            self._rate = rate
        if self._archive and self._archive.is_full:
            self._fetch()
            is_sound = count_finite(self._fetched[-1]) == len(self._fetched[-1].rounds)
            if self._fault or not is_sound or len(self._fetched) >= MOST_PARTS:
                self.collect()
        slope, rounds = gradients.begin(pairs), self.ledger.rounds
        assert rounds is not None
        self.ledger.rounds = None  # void if this round is cut short
        is_approx = self.params.tree_method == "approx"
        if self._n_turns == 1 and not is_approx:
            self._take_turn(slope)
        else:
            gradients.set_aside(slope)
            if is_approx:
                self._cut_by_hessian()
            for _ in range(self._n_turns):
                self._take_turn(gradients.restore())
        self.ledger.rounds = rounds + 1
        self._holds_last_round = self._n_turns == 1 and not is_approx

    def _cut_by_hessian(self) -> None:
        hessians, dataset = self._gradients.hessians(), self.ledger.dataset
        is_same = self._hessians is not None and np.array_equal(hessians, self._hessians)
        if not all(dataset.communicator.allgather(is_same)):
            self._use_bins(dataset.sketch(self.ledger.reading, self.params.max_bin, hessians))
            self._hessians = hessians

    def _take_turn(self, slope: Slope) -> None:
        if self._grower.layout.schedule == "fixed" and self._feed.is_resident:
            self._grower.repeat(id(slope), lambda: self._whole_turn(slope))
        else:
            self._grower.repeat(id(slope), lambda: self._gradients.finish(slope))
            self._grow_with_room()
            self._grower.repeat("finish", self._finish_turn, self._feed.is_resident)
        assert self._archive is not None
        if self._archive.is_full:
            self._fetch()
        self._archive.keep_turn()

    def _whole_turn(self, slope: Slope) -> None:
        self._gradients.finish(slope)
        self._grower.grow(self._stock)
        self._finish_turn()

    def _grow_with_room(self) -> None:
        while True:
            stock = self._sampled.fetch(self._stock.works) if self._sampled else self._stock
            try:
                return self._grower.grow(stock)
            except OutOfNodes:
                layout = self._grower.layout
                self._use_layout(layout._replace(capacity=2 * layout.capacity))
            except OutOfSlots:
                self._use_layout(self._grower.layout.with_fewer_at_once())

    def _finish_turn(self) -> None:
        self._add_trees(self.ledger, self._feed, None if self._sampled else self._stock.works)
        self._ground.backend.each(next_round, 1, 1, self._ground.round)

    def _add_trees(self, ledger: Ledger, feed: Feed, works: list[Work] | None) -> None:
        """Rows go on from where `works` have them, or else from the roots."""
        grower = self._grower
        used = None if feed.is_resident else grower.split_features(last_only=works is not None)
        nowhere = ledger.backend.scratch("nothing", (0, 0), grower.layout.node_type)
        for index, (page, rows) in enumerate(zip(feed.pages(used), ledger.pages, strict=True)):
            grower.add_trees(page, nowhere if works is None else works[index].node_of, rows.margin)

    def share_last_round(self, ledger: Ledger) -> None:
        """If another dataset lacks only the last round, adds it without leaving the device."""
        done = self.ledger.rounds
        if not self._holds_last_round or done is None or ledger.rounds != done - 1:
            return
        if ledger not in self._followers:
            binned = ledger.dataset.binned(ledger.reading, self._host_bins, ledger.backend)
            self._followers[ledger] = (
                None if binned is None else open_feed(binned.shelf, ledger.backend)
            )
        if (feed := self._followers[ledger]) is not None:
            ledger.rounds = None
            self._grower.repeat(
                ledger, lambda: self._add_trees(ledger, feed, None), feed.is_resident
            )
            ledger.rounds = done

    def forget(self, ledger: Ledger) -> None:
        if self._archive is not None:
            self._followers.pop(ledger, None)
            self._grower.forget(ledger)

    def _fetch(self) -> None:
        if self._archive is not None and self._archive.n_turns > 0:
            self._fetched.append(self._archive.drain())

    @property
    def _fault(self) -> int:
        return int(self.ledger.backend.to_host(self._gradients.round.fault)[0])

    def collect(self) -> None:
        """Moves the finished rounds into the model, up to any that overflowed."""
        if self.n_waiting == 0:
            return
        self._fetch()
        forest, turns = self._model.forest, Forest.join(self._fetched)
        n_sound = count_finite(turns)
        if fault := self._fault:
            n_sound = min(n_sound, fault - 1 - len(forest.rounds) * self._n_turns)
        new = join_turns(turns, n_sound // self._n_turns, self._n_turns)
        self._model.forest, self._fetched = Forest.join([forest, new]), []
        if n_sound < len(turns.rounds):
            self.ledger.rounds = None
            raise overflow_in(self._model.n_rounds)
