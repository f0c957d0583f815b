"""A booster's working state: one backend, the datasets it follows, and its trainer."""

import numpy as np

from tallyboost.backends.devices import count_gpus, open_backend
from tallyboost.boosting import prediction
from tallyboost.boosting.ledger import Ledger
from tallyboost.boosting.objectives import Objective, find_objective
from tallyboost.boosting.trainer import Trainer
from tallyboost.errors import XGBoostError
from tallyboost.model.ensemble import Ensemble
from tallyboost.pages.dataset import Dataset
from tallyboost.params import Params
from tallyboost.tables.info import Floats
from tallyboost.tables.recoding import Reading


class Session:
    def __init__(self, params: Params, model: Ensemble) -> None:
        device = params.wanted_device
        if device != "cpu" and count_gpus() == 0:
            params.warn(
                f"device is {device!r}, but no GPU is visible. The CPU gives the same model."
            )
            device = "cpu"
        self.backend = open_backend(device, params.nthread)
        self.model = model
        self.objective: Objective = find_objective(model.objective)
        self._ledgers: dict[Dataset, Ledger] = {}
        self._trainer: Trainer | None = None

    @property
    def n_rounds(self) -> int:
        return len(self.model.forest.rounds) + (self._trainer.n_waiting if self._trainer else 0)

    def collect(self) -> None:
        """Brings `model` up to date."""
        if self._trainer is not None:
            try:
                self._trainer.collect()
            except XGBoostError:
                self._trainer, self._ledgers = None, {}
                raise

    def drop_trainer(self) -> None:
        self.collect()
        self._trainer = None

    def follows(self, dataset: Dataset) -> bool:
        return dataset in self._ledgers

    def _ledger(self, dataset: Dataset) -> Ledger:
        for dropped in [other for other in self._ledgers if not other.is_wanted()]:
            ledger = self._ledgers.pop(dropped)
            if self._trainer is not None:
                self._trainer.forget(ledger)
        if dataset not in self._ledgers or self._ledgers[dataset].info is not dataset.info:
            reading, n_targets = (
                Reading(self.model.schema, self.model.feature_names),
                len(self.model.base_score),
            )
            self._ledgers[dataset] = Ledger(
                dataset, reading, n_targets, self.objective.link, self.backend
            )
        return self._ledgers[dataset]

    def current(self, dataset: Dataset) -> Ledger:
        """The dataset's ledger, with every round added."""
        ledger = self._ledger(dataset)
        if ledger.rounds is None:
            if self._trainer is not None and self._trainer.ledger is ledger:
                self.drop_trainer()  # its round was cut short
            prediction.start(ledger, self.objective.to_margin(self.model.base_score))
        if self._trainer is not None:
            self._trainer.share_last_round(ledger)
        if ledger.rounds != self.n_rounds:
            self.collect()
            prediction.catch_up(ledger, self.model.forest)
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

    def boost(self, dataset: Dataset, params: Params, pairs: Floats | None) -> None:
        ledger = self.current(dataset)
        if pairs is None:
            self._check(ledger)
        if self._trainer is None or self._trainer.ledger is not ledger:
            self.drop_trainer()
            self._require_rows(ledger)
            self._trainer = Trainer(params, self.objective, self.model, ledger)
        self._trainer.boost(params.learning_rate, pairs)
