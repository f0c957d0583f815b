"""Each round's gradients: the objective's or the user's, sampled, with their fixed-point scale."""

import numpy as np

from tallyboost.backends.base import divide_up
from tallyboost.boosting.ledger import Ledger
from tallyboost.boosting.objectives.base import Objective, Slope
from tallyboost.boosting.runner import Runner
from tallyboost.errors import XGBoostError
from tallyboost.formulas import losses, sized_sampling
from tallyboost.formulas.bundles import Round
from tallyboost.formulas.fixed_point import EXPONENTS, choose_scale
from tallyboost.formulas.primitives import Array
from tallyboost.formulas.sampling import draw_evenly
from tallyboost.params import Params
from tallyboost.tables.info import Floats

PROBE_ROWS = 1 << 15  # a sample of a tenth then misses its size by about 2% in a round


def overflow_in(round_: int) -> XGBoostError:
    return XGBoostError(
        f"Round {round_} has a value too large for float32. Scale down the label or the weights, "
        "or lower the learning rate."
    )


class Gradients:
    """`pairs` and `kept` hold each page's part of `Work`. `number` is the first round's."""

    def __init__(self, params: Params, objective: Objective, ledger: Ledger, number: int) -> None:
        self._params, self._objective, self._ledger = params, objective, ledger
        backend, n_targets = ledger.backend, len(ledger.pages[0].margin)
        self.runner = Runner(backend, ledger.dataset.communicator)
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
        self._none = backend.empty(0, np.uint8)
        self.kept = [
            backend.empty(len(rows), np.uint8) if params.subsample < 1 else self._none
            for rows in ledger.ranges
        ]
        self._given = Slope(losses.given, backend.zeros(1, np.float32))
        self._own: Slope | None = None
        self._spare: list[Array] = []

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
        if self._params.subsample < 1 and self._params.sampling_method == "gradient_based":
            self._differentiate(slope, sampled=False)
            self._draw_by_size()
            slope = self._given
        elif self._params.subsample < 1:
            for rows, kept in zip(self._ledger.pages, self.kept, strict=True):
                self._ledger.backend.each(
                    draw_evenly, 1, len(kept), rows.first_row, self.round, kept
                )
        self._differentiate(slope, sampled=True)

    def _draw_by_size(self) -> None:
        backend, total = self._ledger.backend, self._ledger.total_rows
        stride = divide_up(total, PROBE_ROWS)
        probe = backend.scratch("probe", (1, divide_up(total, stride)), np.int64)
        threshold = backend.scratch("threshold", (1,), np.float32)
        pages = list(
            zip(self.pairs, [rows.first_row for rows in self._ledger.pages], self.kept, strict=True)
        )
        backend.wipe(probe)
        for pairs, first, kept in pages:
            n_runs = divide_up(first + len(kept), stride) - first // stride
            backend.each(
                sized_sampling.probe_row, 1, n_runs, pairs, first, stride, total, self.round, probe
            )
        self.runner.allreduce(probe, np.zeros(1, np.int32))
        backend.each_team(sized_sampling.find_threshold, 1, probe, self.round, threshold)
        for pairs, first, kept in pages:
            backend.each(
                sized_sampling.draw_by_size, 1, len(kept), pairs, first, self.round, threshold, kept
            )

    def set_aside(self, slope: Slope) -> None:
        """In place of `finish`: sets aside the pairs of all rows, for several trees to sample."""

        def find() -> None:
            self._prepare(slope)
            self._differentiate(slope, sampled=False)

        backend = self._ledger.backend
        self.runner.repeat(("set aside", id(slope)), find)
        self._spare = self._spare or [
            backend.empty(pairs.shape, np.float32) for pairs in self.pairs
        ]
        for spare, pairs in zip(self._spare, self.pairs, strict=True):
            backend.write(spare, pairs)

    def restore(self) -> Slope:
        """In place of `begin`: brings back the pairs that were set aside."""
        for spare, pairs in zip(self._spare, self.pairs, strict=True):
            self._ledger.backend.write(pairs, spare)
        return self._given

    def hessians(self) -> Floats:
        """Each row's largest over the targets, on the host."""
        to_host = self._ledger.backend.to_host
        return np.concatenate([to_host(pairs)[:, 1::2].max(axis=0) for pairs in self.pairs])

    def _prepare(self, slope: Slope) -> None:
        if slope.prepare is not None and slope.recordable:
            slope.prepare(self.pairs, self.round)

    def _differentiate(self, slope: Slope, *, sampled: bool) -> None:
        backend, round_, n_targets = self._ledger.backend, self.round, self._ledger.n_targets
        for rows, pairs, kept in zip(self._ledger.pages, self.pairs, self.kept, strict=True):
            kept = kept if sampled else self._none
            backend.differentiate(slope.loss, rows, pairs, slope.options, kept, round_)
        self.runner.allreduce(round_.exponents, np.arange(n_targets, dtype=np.int32))
        backend.each_team(choose_scale, 2 * n_targets, round_)
