"""The objective for times that are known only to lie between two bounds."""

import numpy as np

from tallyboost.boosting.ledger import Ledger, Link
from tallyboost.boosting.objectives import rounded
from tallyboost.boosting.objectives.base import OfOneLabel, Slope
from tallyboost.errors import XGBoostError
from tallyboost.formulas import aft, links, losses
from tallyboost.formulas.bundles import Round, Rows
from tallyboost.formulas.primitives import Array
from tallyboost.params import Params
from tallyboost.tables.info import Floats, refuse_where

NOISES = {"normal": aft.NORMAL, "logistic": aft.LOGISTIC, "extreme": aft.EXTREME}


def bounded_pages(ledger: Ledger, user: str) -> list[Rows]:
    """The ledger's pages, with the checked bounds as their two label columns."""

    def make() -> list[Rows]:
        lower, upper = ledger.info.label_lower_bound, ledger.info.label_upper_bound
        if lower is None or upper is None:
            raise XGBoostError(
                f"{user} needs a matrix with label_lower_bound and label_upper_bound."
            )
        bounds = np.stack([lower, upper])
        lower, upper = bounds[:1], bounds[1:]
        refuse_where(upper <= 0, upper, "label_upper_bound", "be positive")
        bad = (lower > upper) | (lower == np.inf)
        refuse_where(bad, lower, "label_lower_bound", "be finite and at most label_upper_bound")
        parts = [np.ascontiguousarray(bounds[:, rows.start : rows.stop]) for rows in ledger.ranges]
        return [
            page._replace(label=ledger.backend.adopt(part))
            for page, part in zip(ledger.pages, parts, strict=True)
        ]

    return ledger.keep(bounded_pages, make)


class Aft(OfOneLabel):
    """Predicts times, though its metrics judge their logarithms."""

    output_link = Link(links.exp_link)
    section = "aft_loss_param"
    parameters = "aft_loss_distribution", "aft_loss_distribution_scale"

    def check(self, ledger: Ledger) -> None:
        bounded_pages(ledger, self.name)

    def slope(self, params: Params, ledger: Ledger) -> Slope:
        backend, pages = ledger.backend, bounded_pages(ledger, self.name)
        noise, scale = NOISES[params.aft_loss_distribution], params.aft_loss_distribution_scale

        def prepare(all_pairs: list[Array], _: Round) -> None:
            for rows, pairs in zip(pages, all_pairs, strict=True):
                backend.each(aft.aft_pairs, *rows.margin.shape, rows, pairs, noise, scale)

        return Slope(losses.given, backend.zeros(1, np.float32), prepare)

    def intercept(self, params: Params, ledger: Ledger) -> list[float]:
        """XGBoost estimates none."""
        return [0.5]

    def to_margin(self, base_score: Floats) -> Floats:
        self.require_above(base_score, 0)
        return rounded.logs(base_score)


OBJECTIVES = [Aft("survival:aft", "aft-nloglik")]
