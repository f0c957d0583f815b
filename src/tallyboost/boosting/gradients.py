"""Each round's gradients: the objective's or the user's, sampled, with their fixed-point scale."""

import numpy as np

from tallyboost.backends.base import Formula
from tallyboost.boosting.ledger import Ledger
from tallyboost.boosting.objectives.base import Objective, Slope
from tallyboost.boosting.runner import Runner
from tallyboost.errors import XGBoostError
from tallyboost.formulas import losses
from tallyboost.formulas.bundles import Round
from tallyboost.formulas.fixed_point import EXPONENTS, choose_scale
from tallyboost.formulas.primitives import Array
from tallyboost.params import Params
from tallyboost.tables.info import Floats


def overflow_in(round_: int) -> XGBoostError:
    return XGBoostError(
        f"Round {round_} has a value too large for float32. Scale down the label or the weights, "
        "or lower the learning rate."
    )


class Gradients:
    """`pairs` holds each page's `Work.gradient`. `number` is the first round's, for its draws."""

    def __init__(self, params: Params, objective: Objective, ledger: Ledger, number: int) -> None:
        self._params, self._objective, self._ledger = params, objective, ledger
        backend, n_targets = ledger.backend, len(ledger.pages[0].margin)
        self._runner = Runner(backend, ledger.dataset.communicator)
        self.pairs = [
            backend.empty((n_targets, 2 * rows.margin.shape[1]), np.float32)
            for rows in ledger.pages
        ]
        self.round = Round(
            number=backend.adopt(np.array([number], np.int64)),
            fault=backend.zeros(1, np.int64),
            rate=backend.zeros(1, np.float32),
            exponents=backend.zeros((n_targets, 2, EXPONENTS), np.int64),
            scale=backend.empty((n_targets, 2), np.float32),
            seed=params.seed,
            subsample=params.subsample,
        )
        self._given = Slope(losses.given, backend.zeros(1, np.float32))
        self._own: Slope | None = None
        self._kept: list[Array] = []

    def begin(self, given: Array | None) -> Slope:
        """The part of a round that cannot be recorded. `given` pairs are [target, row, 2]."""
        backend = self._ledger.backend
        if given is not None:
            for rows, pairs in zip(self._ledger.ranges, self.pairs, strict=True):
                whole = len(rows) == given.shape[1]
                for target in [slice(None)] if whole else range(len(pairs)):  # contiguous parts
                    part = backend.stage("given pairs", given[target, rows.start : rows.stop])
                    backend.write(pairs[target], part)
            backend.synchronize()  # the caller may free `given`
            return self._given
        if self._own is None:
            self._own = self._objective.slope(self._params, self._ledger)
        if self._own.prepare is not None and not self._own.recordable:
            self._own.prepare(self.pairs, self.round)
        return self._own

    def finish(self, slope: Slope) -> None:
        """Leaves `pairs`, zero outside the row sample, and `round.scale`. It can be recorded."""
        self._prepare(slope)
        self._differentiate(slope.loss, slope.options, self.round)

    def keep(self, slope: Slope) -> None:
        """In place of `finish`: sets aside the pairs of all rows, for several trees to sample."""

        def find() -> None:
            self._prepare(slope)
            self._differentiate(slope.loss, slope.options, self.round._replace(subsample=1.0))

        backend = self._ledger.backend
        self._runner.repeat(id(slope), find)
        self._kept = self._kept or [backend.empty(pairs.shape, np.float32) for pairs in self.pairs]
        for kept, pairs in zip(self._kept, self.pairs, strict=True):
            backend.write(kept, pairs)

    def restore(self) -> Slope:
        """In place of `begin`: brings back the pairs that were kept."""
        for kept, pairs in zip(self._kept, self.pairs, strict=True):
            self._ledger.backend.write(pairs, kept)
        return self._given

    def hessians(self) -> Floats:
        """Each row's largest over the targets, on the host."""
        to_host = self._ledger.backend.to_host
        return np.concatenate([to_host(pairs)[:, 1::2].max(axis=0) for pairs in self.pairs])

    def _prepare(self, slope: Slope) -> None:
        if slope.prepare is not None and slope.recordable:
            slope.prepare(self.pairs, self.round)

    def _differentiate(self, loss: Formula, options: Array, round_: Round) -> None:
        backend, n_targets = self._ledger.backend, len(round_.scale)
        for rows, pairs in zip(self._ledger.pages, self.pairs, strict=True):
            backend.differentiate(loss, rows, pairs, options, round_)
        self._runner.allreduce(round_.exponents, np.arange(n_targets, dtype=np.int32))
        backend.each_team(choose_scale, 2 * n_targets, round_)
