"""Who is still at risk at each time, for Cox's objective and metric."""

import numpy as np

from tallyboost.boosting.ledger import Ledger
from tallyboost.boosting.lineup import line_up
from tallyboost.boosting.sorting import Running
from tallyboost.formulas import hazards
from tallyboost.formulas.primitives import Array
from tallyboost.tables.info import Floats


def _latest_first(label: Floats) -> Array:
    """Rows of one time are reversed too, so that backwards they are in the table's order."""
    return -((abs(label).view(np.int32).astype(np.int64) << 32) + np.arange(len(label)))


class RiskSets:
    """A label is a time, which is negative if the row was censored then.

    A row of weight zero is never at risk.
    """

    def __init__(self, ledger: Ledger) -> None:
        self.lineup = lineup = line_up(ledger, False, _latest_first)
        times = abs(lineup.label[0])
        ends = np.flatnonzero(np.append(times[1:] != times[:-1], len(times) > 0))
        last_tied = np.repeat(ends, np.diff(ends, prepend=-1)).astype(np.int32)
        label = np.where(lineup.weight > 0, lineup.label[0], -times)
        self.n_events = int((label > 0).sum())
        self.label, self.weight, self.last_tied = map(
            ledger.backend.adopt, (label, lineup.weight, last_tied)
        )
        self._running = Running(ledger.backend, 1, lineup.n_places)
        self.at_risk = self._running.values

    def add_up(self, pages: list[Array], *, are_margins: bool) -> Array:
        """Fills `at_risk`, and returns the scores by place."""
        lineup, scores = self.lineup, self.lineup.gather(pages)
        lineup.backend.each(
            hazards.write_risk, 1, lineup.n_places, scores, are_margins, self.weight, self.at_risk
        )
        self._running.add_up()
        return scores
