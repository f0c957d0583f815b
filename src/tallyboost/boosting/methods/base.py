"""What a session asks of a way to make rounds."""

from abc import ABC, abstractmethod
from typing import Protocol

import numpy as np

from tallyboost.boosting.gradients import Gradients
from tallyboost.boosting.ledger import Ledger
from tallyboost.boosting.objectives import Objective
from tallyboost.errors import XGBoostError
from tallyboost.formulas.primitives import Array
from tallyboost.model.ensemble import Ensemble
from tallyboost.model.forest import Forest
from tallyboost.params import Params


class Method(Protocol):
    """Adds rounds to a model, from the margins of `ledger`, which it may leave behind."""

    ledger: Ledger

    @property
    def n_waiting(self) -> int:
        """The finished rounds that are not in the model yet."""

    def boost(self, rate: float, pairs: Array | None = None) -> None:
        """One round, from the objective's gradients or from given [target, row, 2] pairs."""

    def collect(self) -> None:
        """Moves the waiting rounds into the model."""

    def share_last_round(self, ledger: Ledger) -> None:
        """Brings a ledger up to date, if it has a quicker way than predicting."""

    def forget(self, ledger: Ledger) -> None:
        """Drops what it keeps for a ledger."""


class Direct(ABC):
    """A method whose every round goes straight into the model. Its gradients are not sampled."""

    n_waiting = 0

    def __init__(
        self, params: Params, objective: Objective, model: Ensemble, ledger: Ledger
    ) -> None:
        self.params, self.model, self.ledger, self.backend = params, model, ledger, ledger.backend
        self.gradients = Gradients(params, objective, ledger, model.n_rounds)
        self.gradients.round = self.gradients.round._replace(subsample=1.0)

    @abstractmethod
    def boost(self, rate: float, pairs: Array | None = None) -> None: ...

    def differentiate(self, pairs: Array | None) -> None:
        gradients = self.gradients
        self.backend.write(gradients.round.number, np.array([self.model.n_rounds], np.int64))
        gradients.finish(gradients.begin(pairs))
        if self.backend.to_host(gradients.round.fault)[0]:
            self.backend.clear(gradients.round.fault)
            raise self.overflow()

    def overflow(self) -> XGBoostError:
        return XGBoostError(
            f"Round {self.model.n_rounds} has a value too large for float32. Scale down the label "
            "or the weights, or lower the learning rate."
        )

    def append(self, trees: Forest) -> None:
        if not np.isfinite(trees.nodes["value"][trees.nodes["left"] < 0]).all():
            raise self.overflow()
        self.model.forest = Forest.join([self.model.forest, trees])

    def collect(self) -> None:  # noqa: B027
        """Nothing ever waits."""

    def share_last_round(self, ledger: Ledger) -> None:  # noqa: B027
        """Predicting is as quick."""

    def forget(self, ledger: Ledger) -> None:  # noqa: B027
        """Nothing is kept."""
