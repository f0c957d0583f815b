"""Objectives for the mean of an amount or a count."""

import numpy as np

from tallyboost.boosting.ledger import Ledger, Link
from tallyboost.boosting.objectives import rounded
from tallyboost.boosting.objectives.base import (
    EDGE,
    Objective,
    OfOneLabel,
    Slope,
    mean_label,
    ratios,
)
from tallyboost.boosting.sums import Term
from tallyboost.formulas import links, losses
from tallyboost.formulas.primitives import FLOAT_MAX
from tallyboost.params import Params
from tallyboost.tables.info import Checked, Floats, refuse_where


class SquaredLog(Objective):
    loss = staticmethod(losses.squared_log)

    def check_label(self, label: Checked, n_targets: int) -> None:
        super().check_label(label, n_targets)
        if label.lowest <= -1:
            refuse_where(label.values <= -1, label.values, "label", f"be above -1 for {self.name}")

    def intercept(self, params: Params, ledger: Ledger) -> list[float]:
        (sums,) = ledger.add_up([Term(losses.weighted_log1p, ledger.n_targets)])
        means = [rounded.expm1(total / ledger.total_weight) for total in sums]
        return np.clip(means, links.ABOVE_MINUS_ONE, FLOAT_MAX).tolist()


class SquaredLog1p(SquaredLog):
    loss = staticmethod(losses.squared_log1p)
    link = Link(links.expm1_link)

    def to_margin(self, base_score: Floats) -> Floats:
        self.require_above(base_score, -1)
        return np.array([rounded.log1p(value) for value in base_score.tolist()], np.float32)


class PseudoHuber(Objective):
    section, parameters = "pseudo_huber_param", ("huber_slope",)

    def slope(self, params: Params, ledger: Ledger) -> Slope:
        slopes = np.full(ledger.n_targets, params.huber_slope, np.float32)
        return Slope(losses.pseudo_huber, ledger.backend.adopt(slopes))

    def intercept(self, params: Params, ledger: Ledger) -> list[float]:
        """One Newton step from zero."""
        options = (params.huber_slope, 1.0), (params.huber_slope, 0.0)
        return ratios(ledger, *(Term(losses.huber_pull, ledger.n_targets, own) for own in options))


class Poisson(Objective):
    loss = staticmethod(losses.tweedie)
    link = Link(links.exp_link)

    def options(self, params: Params) -> tuple[float, ...]:
        """The variance power."""
        return (1.0,)

    def check_label(self, label: Checked, n_targets: int) -> None:
        super().check_label(label, n_targets)
        if label.lowest < 0:
            rule = f"not be negative for {self.name}"
            refuse_where(label.values < 0, label.values, "label", rule)

    def to_margin(self, base_score: Floats) -> Floats:
        return rounded.logs(np.maximum(super().to_margin(base_score), EDGE))


class Tweedie(Poisson):
    section, parameters = "tweedie_regression_param", ("tweedie_variance_power",)

    def default_metric(self, params: Params) -> str:
        return f"{self._metric}@{params.tweedie_variance_power}"

    def options(self, params: Params) -> tuple[float, ...]:
        return (params.tweedie_variance_power,)


class Gamma(Objective):
    loss = staticmethod(losses.tweedie)
    link = Link(links.exp_link)

    def options(self, params: Params) -> tuple[float, ...]:
        return (2.0,)

    def check_label(self, label: Checked, n_targets: int) -> None:
        super().check_label(label, n_targets)
        refuse_where(label.values <= 0, label.values, "label", f"be positive for {self.name}")

    def to_margin(self, base_score: Floats) -> Floats:
        self.require_above(base_score, 0)
        return rounded.logs(base_score)


class Normal(OfOneLabel):
    """Predicts the mean and the logarithm of the variance."""

    loss = staticmethod(losses.normal)

    def count_outputs(self, params: Params) -> int:
        return 2

    def intercept(self, params: Params, ledger: Ledger) -> list[float]:
        (mean,) = mean_label(ledger, 1)
        ((squares,),) = ledger.add_up([Term(losses.squared_deviation, 1, (mean,))])
        return [mean, rounded.log(squares / ledger.total_weight + losses.LEAST_VARIANCE)]


OBJECTIVES = [
    Objective("reg:squarederror", "rmse"),
    SquaredLog("reg:squaredlogerror", "rmsle"),
    SquaredLog1p("reg:squaredlog1perror", "rmsle"),
    PseudoHuber("reg:pseudohubererror", "mphe"),
    Normal("reg:normal", "normal-nloglik"),
    Gamma("reg:gamma", "gamma-deviance"),
    Tweedie("reg:tweedie", "tweedie-nloglik"),
    Poisson("count:poisson", "poisson-nloglik"),
]
