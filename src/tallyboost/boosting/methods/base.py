"""What a session asks of a way to make rounds."""

from abc import ABC, abstractmethod
from typing import Protocol

import msgspec
import numpy as np

from tallyboost.backends.base import Backend
from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.boosting.gradients import Gradients, overflow_in
from tallyboost.boosting.ledger import Ledger
from tallyboost.boosting.objectives import Objective
from tallyboost.boosting.objectives.base import Slope
from tallyboost.boosting.rules import make_rules
from tallyboost.boosting.runner import Runner
from tallyboost.formulas.bundles import Bins, Rules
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


def plain_rules(params: Params, model: Ensemble, backend: Backend) -> Rules:
    """For a method that has no bins."""
    bins = Bins(np.zeros(1, np.int32), np.empty(0, np.float32), np.empty(0, np.uint8))
    return make_rules(params, model, bins, False, backend)


class Direct(Runner, ABC):
    """A method whose every round goes straight into the model."""

    n_waiting = 0
    samples_rows = False

    def __init__(
        self, params: Params, objective: Objective, model: Ensemble, ledger: Ledger
    ) -> None:
        super().__init__(ledger.backend, ledger.dataset.communicator)
        self.params, self.model, self.ledger = params, model, ledger
        sampling = params if self.samples_rows else msgspec.structs.replace(params, subsample=1.0)
        self.gradients = Gradients(sampling, objective, ledger, model.n_rounds)

    @abstractmethod
    def boost(self, rate: float, pairs: Array | None = None) -> None: ...

    def differentiate(self, pairs: Array | None) -> None:
        """Leaves the next round's pairs and scales in `gradients`."""
        self.backend.write(self.gradients.round.number, np.array([self.model.n_rounds], np.int64))
        self.finish(self.gradients.begin(pairs))

    def finish(self, slope: Slope) -> None:
        gradients = self.gradients
        self.repeat(("slope", id(slope)), lambda: gradients.finish(slope))
        if self.backend.to_host(gradients.round.fault)[0]:
            self.backend.clear(gradients.round.fault)
            raise overflow_in(self.model.n_rounds)

    def append(self, trees: Forest) -> None:
        if not np.isfinite(trees.nodes["value"][trees.nodes["left"] < 0]).all():
            raise overflow_in(self.model.n_rounds)
        self.model.forest = Forest.join([self.model.forest, trees])

    def collect(self) -> None:
        """Nothing ever waits."""

    def share_last_round(self, ledger: Ledger) -> None:
        """Predicting is as quick."""


class OnHost(Direct):
    """One that runs on the CPU of one machine."""

    @property
    def host(self) -> CpuBackend:
        assert isinstance(self.backend, CpuBackend)
        return self.backend
