"""What a metric is."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from tallyboost.boosting.ledger import Ledger
from tallyboost.params import Params


class Metric(ABC):
    name: str  # as it appears in the history

    @abstractmethod
    def scorer(self, ledger: Ledger, params: Params) -> Callable[[], float]:
        """Checks the labels, and returns what scores the ledger's predictions after each round."""
