"""The metrics that are a mean over queries, and Cox's."""

import dataclasses
import math
from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from tallyboost.boosting import relevance
from tallyboost.boosting.ledger import Ledger
from tallyboost.boosting.lineup import Lineup, line_up
from tallyboost.boosting.metrics.base import Ordered
from tallyboost.boosting.relevance import Doubles, Hits, ratio
from tallyboost.boosting.risk_sets import RiskSets
from tallyboost.boosting.sorting import FULL, Sorter, Tally, power_below
from tallyboost.formulas import curves, hazards
from tallyboost.formulas.primitives import Array
from tallyboost.params import Params
from tallyboost.tables.info import Checked

DIGITS = 12  # of a mean over queries; its terms' rounding would keep a perfect score from one


class QueryMean:
    """The weighted mean over all ranks' queries of a sum of terms, divided by a known amount.

    A query whose divisor is not positive scores `default`; no score is further than `reach` from 0.
    """

    def __init__(
        self,
        lineup: Lineup,
        weights: Doubles,
        divisors: Doubles,
        default: float = 0,
        reach: float = 1,
    ) -> None:
        self._lineup, self.tally = lineup, Tally(lineup.backend)
        total = lineup.total(weights)
        self._base = default * lineup.total(weights * (divisors <= 0)) / (total or math.nan)
        self._full = power_below(FULL / max(lineup.communicator.allgather(reach)))
        shares = weights * lineup.is_counted * (self._full / (total or 1))
        self.factors = lineup.backend.adopt(ratio(shares, np.maximum(divisors, 0)))

    def scorer(self, ledger: Ledger, add: Callable[[Array], None]) -> Callable[[], float]:
        """`add` is given the scores by place."""
        lineup, pages = self._lineup, [page.prediction for page in ledger.pages]
        steps = lineup.repeated(lambda: add(lineup.gather(pages)))

        def score() -> float:
            total = sum(lineup.communicator.allgather(self.tally.after(steps)[0]))
            return min(round(total / self._full + self._base, DIGITS), 1.0)

        return score


@dataclasses.dataclass
class OfTopRows(Ordered):
    name: str
    top: int
    is_strict: bool  # a query with nothing relevant scores zero, not one

    def scorer(self, ledger: Ledger, params: Params) -> Callable[[], float]:
        self.check(self.single_label(ledger), params)
        lineup = line_up(ledger, True)
        sorter = ledger.keep((Sorter, lineup), lambda: Sorter(ledger.backend, lineup.sizes))
        return self._scorer(ledger, params, lineup, sorter)

    def check(self, label: Checked, params: Params) -> None:
        relevance.check_binary(label, self.name)

    @abstractmethod
    def _scorer(
        self, ledger: Ledger, params: Params, lineup: Lineup, sorter: Sorter
    ) -> Callable[[], float]: ...


def _gain_scorer(
    ledger: Ledger, sorter: Sorter, mean: QueryMean, gain: Array, discounts: Doubles
) -> Callable[[], float]:
    known = *map(ledger.backend.adopt, (gain, discounts)), mean.factors

    def add(scores: Array) -> None:
        sorter.sort(scores)
        mean.tally.add(curves.discounted_gain, sorter.n_slots, sorter.order, *known)

    return mean.scorer(ledger, add)


class Ndcg(OfTopRows):
    def check(self, label: Checked, params: Params) -> None:
        if params.ndcg_exp_gain:
            relevance.check_grades(label, self.name)

    def _scorer(
        self, ledger: Ledger, params: Params, lineup: Lineup, sorter: Sorter
    ) -> Callable[[], float]:
        gain = relevance.gains(lineup.label[0], params.ndcg_exp_gain)
        count = min(self.top, int(lineup.sizes.max(initial=0)))
        discounts = relevance.discounts(ledger.backend, count)
        ideal = relevance.ideal_gains(lineup, sorter, gain, discounts)
        worst = ratio(-lineup.reduce(np.minimum, gain) * lineup.sizes, np.maximum(ideal, 0))
        reach = float(worst.max(initial=1))
        mean = QueryMean(lineup, lineup.query_weights(), ideal, not self.is_strict, reach)
        return _gain_scorer(ledger, sorter, mean, gain, discounts)


class Precision(OfTopRows):
    def _scorer(
        self, ledger: Ledger, params: Params, lineup: Lineup, sorter: Sorter
    ) -> Callable[[], float]:
        counts = np.minimum(lineup.sizes, self.top)
        mean = QueryMean(lineup, lineup.query_weights(), counts.astype(float))
        return _gain_scorer(ledger, sorter, mean, lineup.label[0], np.ones(counts.max(initial=0)))


class MeanPrecision(OfTopRows):
    def _scorer(
        self, ledger: Ledger, params: Params, lineup: Lineup, sorter: Sorter
    ) -> Callable[[], float]:
        hits = Hits(ledger, lineup, sorter)
        divisors = np.minimum(hits.totals, self.top)
        mean = QueryMean(lineup, lineup.query_weights(), divisors, not self.is_strict)

        def add(scores: Array) -> None:
            sorter.sort(scores)
            hits.count()
            known = sorter.order, hits.values, self.top, mean.factors
            mean.tally.add(curves.precision_at_hit, sorter.n_slots, *known)

        return mean.scorer(ledger, add)


class PartialLikelihood(Ordered):
    name = "cox-nloglik"

    def scorer(self, ledger: Ledger, params: Params) -> Callable[[], float]:
        self.single_label(ledger)
        sets, tally = ledger.keep(RiskSets, lambda: RiskSets(ledger)), Tally(ledger.backend)
        n_events = sets.n_events
        factor = power_below(FULL / 64 / max(n_events, 1))  # no term reaches 256
        pages = [page.prediction for page in ledger.pages]

        def add() -> None:
            risks = sets.add_up(pages, are_margins=False)
            known = sets.label, sets.last_tied, sets.at_risk, factor
            tally.add(hazards.event_surprise, len(risks), risks, *known)

        steps = sets.lineup.repeated(add)
        return lambda: tally.after(steps)[0] / factor / (n_events or math.nan)
