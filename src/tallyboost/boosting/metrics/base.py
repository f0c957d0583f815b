"""What a metric is that depends on the order of the predictions."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from tallyboost.boosting.ledger import Ledger
from tallyboost.boosting.relevance import check_single
from tallyboost.params import Params
from tallyboost.tables.info import Checked


class Ordered(ABC):
    name: str  # as it appears in the history

    @abstractmethod
    def scorer(self, ledger: Ledger, params: Params) -> Callable[[], float]:
        """Checks the labels, and returns what scores the ledger's predictions after each round."""

    def single_label(self, ledger: Ledger) -> Checked:
        """Refuses several label columns or outputs."""
        label = ledger.require_label("Evaluation")
        check_single(label, ledger.n_targets, self.name)
        return label
