"""A booster's working state: one backend, the datasets it follows, and its method."""

import numpy as np

from tallyboost.backends.devices import count_gpus, open_backend
from tallyboost.boosting import prediction, settings
from tallyboost.boosting.ledger import Ledger
from tallyboost.boosting.methods import choice
from tallyboost.boosting.methods.base import Method
from tallyboost.boosting.methods.dart import Dart
from tallyboost.boosting.methods.exact import Exact
from tallyboost.boosting.methods.linear import LinearMethod
from tallyboost.boosting.methods.revision import Revision
from tallyboost.boosting.objectives import Objective, find_objective
from tallyboost.boosting.objectives.lambdas import LEARNT
from tallyboost.boosting.trainer import Trainer
from tallyboost.errors import XGBoostError
from tallyboost.formulas.primitives import Array
from tallyboost.model.ensemble import Ensemble
from tallyboost.model.forest import Forest
from tallyboost.pages.dataset import Dataset
from tallyboost.params import Params
from tallyboost.tables.recoding import Reading


class Session:
    def __init__(self, params: Params, model: Ensemble) -> None:
        device = params.wanted_device if model.linear is None else "cpu"
        if device != "cpu" and count_gpus() == 0:
            params.warn(
                f"device is {device!r}, but no GPU is visible. The CPU gives the same model."
            )
            device = "cpu"
        self.backend = open_backend(device, params.nthread)
        self.model = model
        self.objective: Objective = find_objective(model.objective)
        self._learnt = settings.learnt_by_objective(model)  # which it updates in place
        self._ledgers: dict[Dataset, Ledger] = {}
        self._method: Method | None = None
        self._dart = Dart(model) if choice.drops_trees(params) else None

    @property
    def n_rounds(self) -> int:
        return self.model.n_rounds + (self._method.n_waiting if self._method else 0)

    def collect(self) -> None:
        """Brings `model` up to date."""
        if self._method is not None:
            try:
                self._method.collect()
                self.model.objective_options = self.model.objective_options | self._learnt
            except XGBoostError:
                self._method, self._ledgers = None, {}
                raise
            finally:
                if self._dart is not None:
                    self._dart.end_round()

    def drop_method(self) -> None:
        self.collect()
        self._method = None

    def follows(self, dataset: Dataset) -> bool:
        """Whether its margins for the dataset are, to the bit, what predicting would give."""
        return dataset in self._ledgers and self._dart is None

    def _ledger(self, dataset: Dataset) -> Ledger:
        for dropped in [other for other in self._ledgers if not other.is_wanted()]:
            ledger = self._ledgers.pop(dropped)
            if self._method is not None:
                self._method.forget(ledger)
        known = self._ledgers.get(dataset)
        if known is None or known.info is not dataset.info or known.ranges is not dataset.ranges:
            reading = Reading(self.model.schema, self.model.feature_names)
            n_targets = len(self.model.base_score)
            self._ledgers[dataset] = Ledger(
                dataset, reading, n_targets, self.objective.link, self.backend
            )
        return self._ledgers[dataset]

    def current(self, dataset: Dataset, training: Params | None = None) -> Ledger:
        """The dataset's ledger with every round added, less what DART drops in `training`."""
        ledger, method = self._ledger(dataset), self._method
        if ledger.rounds is None:
            if method is not None and method.ledger is ledger:
                self.drop_method()  # its round was cut short
            prediction.start(ledger, self.model)
            if self._dart is not None:
                self._dart.start(ledger)
        if self._dart is not None:
            self.collect()
            self._dart.set_margins(ledger, training)
            return ledger
        if self._method is not None:
            self._method.share_last_round(ledger)
        if ledger.rounds != self.n_rounds:
            self.collect()
            prediction.catch_up(ledger, self.model, again=self._method is not None)
        return ledger

    def _require_rows(self, ledger: Ledger) -> None:
        if ledger.total_rows == 0:
            raise XGBoostError("The training data has no rows.")
        if ledger.total_weight == 0:
            raise XGBoostError("weight is zero for every training row.")

    def _check(self, ledger: Ledger) -> None:
        ledger.keep(self.objective, lambda: self.objective.check(ledger))

    def estimate_intercept(self, dataset: Dataset, params: Params) -> None:
        self._ledgers.clear()
        ledger = self._ledger(dataset)
        self._require_rows(ledger)
        self._check(ledger)
        intercept = self.objective.intercept(params, ledger)
        if not np.isfinite(intercept).all():
            raise XGBoostError("label times weight is too large for float32; scale them down.")
        self.model.base_score = np.array(intercept, np.float32)

    def _make_method(self, params: Params, ledger: Ledger, to_revise: Forest | None) -> Method:
        choice.check(params, self.model, ledger.dataset)
        ledger.keep(LEARNT, lambda: self._learnt)
        kind, arguments = choice.kind_of(params), (params, self.objective, self.model, ledger)
        if to_revise is not None:
            return Revision(*arguments, to_revise)
        if kind == "gblinear":
            return LinearMethod(*arguments)
        return Exact(*arguments) if kind == "exact" else Trainer(*arguments)

    def boost(
        self, dataset: Dataset, params: Params, pairs: Array | None, drops: bool,
        to_revise: Forest | None,
    ) -> None:  # fmt: skip
        ledger = self.current(dataset, params if drops else None)
        if pairs is None:
            self._check(ledger)
        if self._method is None or self._method.ledger is not ledger:
            self.drop_method()
            self._require_rows(ledger)
            self._method = self._make_method(params, ledger, to_revise)
        if self._dart is not None and drops:
            self._dart.begin_round(params)
        self._method.boost(params.learning_rate, pairs)
