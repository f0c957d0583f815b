"""The round: gradients, fixed point, trees, margins."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from tallyboost.backends.base import Backend
from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.boosting.constraints import directions
from tallyboost.boosting.gradients import Gradients
from tallyboost.boosting.grower import Ground, Grower
from tallyboost.boosting.harvest import Archive
from tallyboost.boosting.layout import Layout, categorical_features, choose_layout
from tallyboost.boosting.ledger import Ledger
from tallyboost.boosting.objectives.base import Objective, Slope
from tallyboost.boosting.schedules import OutOfNodes
from tallyboost.errors import XGBoostError
from tallyboost.formulas.bundles import Bins, ColumnSample, Page, Rules, Work
from tallyboost.formulas.nodes import next_round
from tallyboost.formulas.primitives import Array
from tallyboost.model.ensemble import Ensemble
from tallyboost.model.forest import Forest
from tallyboost.model.schema import Blanks
from tallyboost.params import Params
from tallyboost.tables.info import Floats

LEAST_FEATURE_WEIGHT = 1e-30
CELLS_AHEAD = 1 << 35  # how far the host may run ahead of a GPU: about half a second of rounds


def _rules(params: Params, model: Ensemble, bins: Bins, sparse: bool, backend: Backend) -> Rules:
    """Parameters are rounded to float32, as XGBoost's are."""
    given = params.reg_alpha, params.reg_lambda, params.min_child_weight, params.gamma
    l1, l2, min_hessian, min_gain, max_weight = np.array(
        [*given, params.max_delta_step], "f4"
    ).tolist()
    monotone = backend.adopt(np.array(directions(params, model), np.int32))
    features, keys = categorical_features(params, bins)
    categorical = backend.adopt(
        np.stack([features, np.cumsum(keys) - keys], axis=1).astype(np.int32)
    )
    bounded = max_weight > 0 or len(monotone) > 0
    return Rules(
        l1,
        l2,
        min_hessian,
        min_gain,
        max_weight or math.inf,
        bounded,
        monotone,
        categorical,
        params.max_cat_to_onehot,
        params.max_cat_threshold,
        sparse,
    )


def _column_sample(
    params: Params, weights: Floats, adopt: Callable[[Floats], Array]
) -> ColumnSample:
    counts = [len(weights)]
    for share in (params.colsample_bytree, params.colsample_bylevel, params.colsample_bynode):
        counts.append(max(int(np.float32(share) * np.float32(counts[-1])), 1))
    weights = np.maximum(weights / (weights.max() or 1), LEAST_FEATURE_WEIGHT)
    return ColumnSample(counts[1], counts[2], counts[3], adopt(weights))


class Trainer:
    """Adds rounds to `model` and to the ledger. New trees reach the model only on `collect`."""

    def __init__(
        self, params: Params, objective: Objective, model: Ensemble, ledger: Ledger
    ) -> None:
        self.params, self.ledger, self._model = params, ledger, model
        dataset, backend, n_trees = ledger.dataset, ledger.backend, len(model.base_score)
        bins = self._host_bins = dataset.bins(ledger.reading, params.max_bin)
        binned = self._binned = dataset.binned(ledger.reading, bins, backend)
        assert binned is not None
        gather = dataset.communicator.allgather
        if len(model.forest.rounds) == 0 and model.schema.blanks is None:
            sparse, zeros, missing = zip(*gather(binned.blanks), strict=True)
            blanks = Blanks(sparse[0], np.any(zeros, axis=0), np.any(missing, axis=0))
            model.schema = dataclasses.replace(model.schema, blanks=blanks)
        has_sparse = any(gather(any(len(page.spans) for page in binned.pages)))
        layout = choose_layout(
            params, n_trees, bins, ledger.total_rows, backend, dataset.communicator
        )
        weights, order = np.ones(model.n_features, np.float32), binned.plan.order
        if (given := ledger.info.feature_weights) is not None:
            weights[: len(given)] = given[list(order)] if order else given
        self._rate = 0.0
        self._gradients = Gradients(params, objective, ledger, len(model.forest.rounds))
        self._ground = Ground(
            backend,
            dataset.communicator,
            pages=binned.pages_on(backend),
            work=[Work(pairs, None) for pairs in self._gradients.pairs],
            bins=Bins(*map(backend.adopt, binned.bins)),
            rules=_rules(params, model, bins, has_sparse, backend),
            columns=_column_sample(params, weights, backend.adopt),
            round=self._gradients.round,
        )
        self._followers: dict[Ledger, list[Page] | None] = {}
        self._use_layout(layout)

    def _use_layout(self, layout: Layout) -> None:
        backend, works = self._ground.backend, self._ground.work
        for index, rows in enumerate(self.ledger.pages):
            works[index] = Work(
                works[index].gradient, backend.zeros(rows.margin.shape, layout.node_type)
            )
        self._grower = grower = Grower(self._ground, layout)
        cells = self.ledger.total_rows * max(self._model.n_features, 32) * layout.n_trees
        self._archive = Archive(
            grower.buffer,
            layout.capacity,
            self._host_bins,
            layout.limits,
            backend,
            CELLS_AHEAD // cells,
        )
        self._holds_last_round = False

    @property
    def n_waiting(self) -> int:
        return self._archive.n_rounds

    def boost(self, rate: float, pairs: Floats | None = None) -> None:
        """One round, from the objective's gradients or from given [target, row, 2] pairs."""
        ground = self._ground
        if rate != self._rate:
            ground.backend.write(ground.round.rate, np.array([rate], np.float32))
            self._rate = rate
        if self._archive.is_full:
            self.collect()

        rounds, self.ledger.rounds = self.ledger.rounds, None  # void if this round is cut short
        slope = self._gradients.begin(pairs)
        if self._grower.layout.fixed:
            self._grower.repeat(id(slope), lambda: self._whole_round(slope))
        else:
            self._grower.repeat(id(slope), lambda: self._gradients.finish(slope))
            self._grow_with_room()
            self._grower.repeat("finish", self._finish_round)
        self._archive.keep_round()
        assert rounds is not None
        self.ledger.rounds, self._holds_last_round = rounds + 1, True

    def _whole_round(self, slope: Slope) -> None:
        self._gradients.finish(slope)
        self._grower.grow()
        self._finish_round()

    def _grow_with_room(self) -> None:
        while True:
            try:
                return self._grower.grow()
            except OutOfNodes:
                self.collect()
                self._use_layout(
                    self._grower.layout._replace(capacity=2 * self._grower.layout.capacity)
                )

    def _finish_round(self) -> None:
        ground = self._ground
        self._add_trees(self.ledger, ground.pages, [work.node_of for work in ground.work])
        ground.backend.each(next_round, 1, 1, ground.round)

    def _add_trees(self, ledger: Ledger, pages: list[Page], starts: list[Array]) -> None:
        for page, rows, node_of in zip(pages, ledger.pages, starts, strict=True):
            ledger.backend.add_trees(page, self._grower.growth, node_of, rows.margin)

    def share_last_round(self, ledger: Ledger) -> None:
        """If another dataset lacks only the last round, adds it without leaving the device."""
        done = self.ledger.rounds
        if not self._holds_last_round or done is None or ledger.rounds != done - 1:
            return
        if ledger not in self._followers:
            binned = ledger.dataset.binned(ledger.reading, self._host_bins, ledger.backend)
            self._followers[ledger] = None if binned is None else binned.pages_on(ledger.backend)
        if (pages := self._followers[ledger]) is not None:

            def from_roots() -> None:
                nowhere = ledger.backend.empty((0, 0), self._grower.layout.node_type)
                self._add_trees(ledger, pages, [nowhere] * len(pages))

            ledger.rounds = None
            self._grower.repeat(ledger, from_roots)
            ledger.rounds = done

    def forget(self, ledger: Ledger) -> None:
        self._followers.pop(ledger, None)
        self._grower.forget(ledger)

    def collect(self) -> None:
        """Moves the waiting rounds into the model, up to any that overflowed."""
        if self.n_waiting == 0:
            return
        forest = self._model.forest
        fault = int(self._ground.backend.to_host(self._ground.round.fault)[0])
        sound = min(fault - 1 - len(forest.rounds), self.n_waiting) if fault else self.n_waiting
        new = self._archive.collect(CpuBackend(self.params.nthread), sound)
        if not (finite := np.isfinite(new.nodes["value"]) | (new.nodes["left"] >= 0)).all():
            sound = int(
                np.repeat(np.arange(len(new.sizes)), new.sizes)[finite.argmin()] // new.rounds[0]
            )
            new, fault = new.select(range(sound)), len(forest.rounds) + sound + 1
        self._model.forest, self._archive.n_rounds = Forest.join([forest, new]), 0
        if fault:
            self.ledger.rounds = None
            raise XGBoostError(
                f"Round {fault - 1} has a value too large for float32. Scale down the label or "
                "the weights, or lower the learning rate."
            )
