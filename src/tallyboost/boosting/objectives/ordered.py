"""The objectives in which a row's gradient depends on other rows."""

import numpy as np

from tallyboost.boosting.ledger import Ledger, Link
from tallyboost.boosting.lineup import line_up
from tallyboost.boosting.objectives import rounded
from tallyboost.boosting.objectives.base import EDGE, Objective, OfOneLabel, Slope
from tallyboost.boosting.objectives.lambdas import RandomPairs, TopPairs, count_pairs
from tallyboost.boosting.relevance import check_binary, check_grades
from tallyboost.boosting.risk_sets import RiskSets
from tallyboost.boosting.sorting import Running
from tallyboost.formulas import hazards, links, losses
from tallyboost.formulas.bundles import Round
from tallyboost.formulas.primitives import Array
from tallyboost.params import FIELDS, Params
from tallyboost.tables.info import Floats


class Ranking(OfOneLabel):
    section = "lambdarank_param"
    parameters = (*sorted(name for name in FIELDS if "lambdarank" in name), "ndcg_exp_gain")

    def default_metric(self, params: Params) -> str:
        is_cut = params.lambdarank_pair_method == "topk"
        return f"{self._metric}@{count_pairs(params)}" if is_cut else self._metric

    def intercept(self, params: Params, ledger: Ledger) -> list[float]:
        return [0.0]

    def slope(self, params: Params, ledger: Ledger) -> Slope:
        measure, label = self.name.removeprefix("rank:"), ledger.require_label("Training")
        if measure == "map":
            check_binary(label, self.name)
        elif measure == "ndcg" and params.ndcg_exp_gain:
            check_grades(label, self.name)
        method = TopPairs if params.lambdarank_pair_method == "topk" else RandomPairs
        lambdas = method(measure, params, ledger, line_up(ledger, True))
        options = ledger.backend.zeros(1, np.float32)
        if params.lambdarank_unbiased:
            return Slope(losses.given, options, lambdas.write_unbiased, recordable=False)
        return Slope(losses.given, options, lambdas.write)


class Cox(OfOneLabel):
    link = Link(links.exp_link)

    def intercept(self, params: Params, ledger: Ledger) -> list[float]:
        return [1.0]

    def to_margin(self, base_score: Floats) -> Floats:
        return rounded.logs(np.maximum(super().to_margin(base_score), EDGE))

    def slope(self, params: Params, ledger: Ledger) -> Slope:
        sets, backend = ledger.keep(RiskSets, lambda: RiskSets(ledger)), ledger.backend
        lineup, label, weight = sets.lineup, sets.label, sets.weight
        hazard = Running(backend, 2, lineup.n_places, "hazard")

        def prepare(pairs: list[Array], _: Round) -> None:
            margin = sets.add_up([page.margin for page in ledger.pages], are_margins=True)
            steps = label, sets.last_tied, sets.at_risk, hazard.values
            backend.each(hazards.write_hazard, 1, lineup.n_places, *steps)
            hazard.add_up()
            lineup.deliver(pairs, hazards.write_cox_pair, margin, label, weight, hazard.values)

        return Slope(losses.given, backend.zeros(1, np.float32), prepare)


OBJECTIVES: list[Objective] = [
    Ranking("rank:ndcg", "ndcg"),
    Ranking("rank:map", "map"),
    Ranking("rank:pairwise", "ndcg"),
    Cox("survival:cox", "cox-nloglik"),
]
