"""booster="gblinear": each round updates the bias, and then the weights one at a time."""

import numpy as np
from numpy.typing import NDArray

from tallyboost.backends.base import divide_up
from tallyboost.boosting import prediction
from tallyboost.boosting.gradients import overflow_in
from tallyboost.boosting.ledger import Ledger
from tallyboost.boosting.methods import columns, descent
from tallyboost.boosting.methods.base import OnHost
from tallyboost.boosting.methods.draws import FEATURES, draw
from tallyboost.boosting.objectives import Objective
from tallyboost.formulas.primitives import Array
from tallyboost.model.ensemble import Ensemble, Linear
from tallyboost.params import Params

PADDED_ONE_IN = 4  # a column with more than this share of values is quicker with its zeros
TILE_VALUES = 8192  # of an average column; fewer are not worth a meeting of the threads
MOST_TILES = 64  # each adds up the sums of all


class LinearMethod(OnHost):
    def __init__(
        self, params: Params, objective: Objective, model: Ensemble, ledger: Ledger
    ) -> None:
        super().__init__(params, objective, model, ledger)
        n_rows, n_features, n_targets = ledger.total_rows, model.n_features, ledger.n_targets
        batches = columns.Batches(ledger)
        present, zeros = columns.count_values(batches, n_features, self.host)
        is_padded = (present - zeros) * PADDED_ONE_IN > n_rows
        sizes = np.append(np.where(is_padded, n_rows, present - zeros), n_rows)
        modes = np.where(is_padded, columns.PAD, columns.KEEP_NONZERO)
        table = columns.gather(batches, sizes, modes, self.host)
        table.values[-n_rows:] = 1
        n_tiles = min(max(int(sizes.mean()) // TILE_VALUES, 1), MOST_TILES)
        tile = divide_up(n_rows, n_tiles * 64) * 64
        l1, l2 = np.array([params.reg_alpha, params.reg_lambda], np.float32).tolist()
        self._descent = descent.Descent(
            table,
            gradient=self.host.empty((n_targets, n_rows), np.float32),
            hessian=self.host.empty((n_targets, n_rows), np.float32),
            weights=np.empty((n_targets, n_features + 1), np.float32),
            rate=np.empty(1, np.float32),
            l1=l1 * ledger.total_weight,
            l2=l2 * ledger.total_weight,
            tile=tile,
            sums=self.host.empty((2, n_targets, divide_up(n_rows, tile), 8), np.float64),
            lanes=self.host.empty((self.host.n_threads, 2, descent.LANES), np.float64),
        )
        self._n_tasks = n_targets * divide_up(n_rows, tile)
        self._orders: dict[int, NDArray[np.int64]] = {}
        self._settled_at: float | None = None  # a rate at which every round would be left out

    def boost(self, rate: float, pairs: Array | None = None) -> None:
        """A round that moves no weight by more than the tolerance is left out, so that nothing but
        the weights decides when training has settled."""
        before, own = self.model.linear, self._descent
        assert before is not None
        weights = before.weights
        if pairs is not None or rate != self._settled_at:
            own.weights[...], own.rate[0] = weights.T, rate
            self.differentiate(pairs)
            self.repeat("take", self._take_pairs)
            self._descend()
            if not np.isfinite(own.weights).all():
                raise overflow_in(self.model.n_rounds)
            if abs(own.weights.T - weights).max() > self.params.tolerance:
                weights, self._settled_at = own.weights.T.copy(), None
            elif pairs is None and self._would_repeat():
                self._settled_at = rate
        is_current, self.ledger.rounds = weights is before.weights, None
        self.model.linear = Linear(weights, before.n_rounds + 1)
        if not is_current:
            prediction.start(self.ledger, self.model)
            if len(self.ledger.pages) > 1:
                return  # the session predicts for them
            self.repeat("margins", self._add_columns)
        self.ledger.rounds = self.model.n_rounds

    def _would_repeat(self) -> bool:
        """Whether nothing is drawn or learnt that could make the next round differ."""
        in_order = self.params.feature_selector not in ("shuffle", "random")
        return in_order and not self.params.objective.startswith("rank:")

    def _take_pairs(self) -> None:
        for rows, pairs in zip(self.ledger.ranges, self.gradients.pairs, strict=True):
            self.host.each(
                descent.take_pair, len(pairs), len(rows), pairs, rows.start, self._descent
            )

    def _add_columns(self) -> None:
        margin = self.ledger.pages[0].margin
        self.host.launch(descent.add_columns, self._n_tasks, self._descent, margin)

    def _descend(self) -> None:
        params, n_features = self.params, self.model.n_features
        n_best = min(params.top_k or n_features, max(n_features - 1, 1))  # as XGBoost takes
        self._sweep(np.array([n_features]))
        if params.feature_selector == "cyclic":
            self._sweep(np.arange(n_features))
        elif params.feature_selector == "shuffle":
            draws = draw(params.seed, self.model.n_rounds, FEATURES, n_features)
            self._sweep(np.argsort(draws, kind="stable"))
        elif params.feature_selector == "random":
            count = self.ledger.n_targets * n_features
            draws = draw(params.seed, self.model.n_rounds, FEATURES, count) * n_features
            self._sweep(draws.astype(np.int64).reshape(-1, n_features))
        elif params.feature_selector == "thrifty":
            self._sweep(np.argsort(-self._moves(), axis=1, kind="stable")[:, :n_best])
        else:
            for _ in range(n_best):
                self._sweep(self._moves().argmax(axis=1)[:, None])

    def _moves(self) -> Array:
        host, n_features = self.host, self.model.n_features
        moves = host.scratch("moves", (self.ledger.n_targets, n_features), np.float32)
        run = divide_up(n_features, 16 * host.n_threads)
        arguments = descent.propose, divide_up(n_features, run), self._descent, run, moves
        self.repeat("moves", lambda: host.launch(*arguments))
        return moves

    def _sweep(self, features: NDArray[np.int64]) -> None:
        """Updates these features in turn: [step], or [target, step]."""
        count, n_targets = features.shape[-1], self.ledger.n_targets
        order = self._orders.setdefault(count, np.empty((n_targets, count), np.int64))
        order[...], stride = features, count + 1 if self._n_tasks == n_targets else 1

        def steps() -> None:
            for step in range(0, count + 1, stride):
                arguments = self._descent, order, step, step + stride
                self.host.launch(descent.sweep, self._n_tasks, *arguments)

        self.repeat(count, steps)
