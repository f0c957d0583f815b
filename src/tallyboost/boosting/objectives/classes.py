"""Objectives for two classes, for several labels of two classes each, and for many classes."""

import math

import numpy as np

from tallyboost.boosting.ledger import Ledger, Link
from tallyboost.boosting.objectives import rounded
from tallyboost.boosting.objectives.base import (
    EDGE,
    Objective,
    Slope,
    check_classes,
    check_shares,
    mean_label,
)
from tallyboost.boosting.relevance import check_binary
from tallyboost.boosting.tallies import class_shares
from tallyboost.errors import XGBoostError
from tallyboost.formulas import links, losses
from tallyboost.params import Params
from tallyboost.tables.info import Checked, Floats

TOP_CLASS = Link(links.class_link, whole_rows=True, spares=(np.float32,))


class Logistic(Objective):
    loss = staticmethod(losses.logistic)
    link: Link | None = Link(links.sigmoid_link)
    section, parameters = "reg_loss_param", ("scale_pos_weight",)

    def options(self, params: Params) -> tuple[float, ...]:
        return (params.scale_pos_weight,)

    def check_label(self, label: Checked, n_targets: int) -> None:
        super().check_label(label, n_targets)
        check_shares(label, self.name)

    def intercept(self, params: Params, ledger: Ledger) -> list[float]:
        return mean_label(ledger, ledger.n_targets, params.scale_pos_weight)

    def to_margin(self, base_score: Floats) -> Floats:
        if not ((base_score >= 0) & (base_score <= 1)).all():
            raise XGBoostError(f"base_score must be in [0, 1] for {self.name}, not {base_score}.")
        odds_against = 1 / base_score.clip(EDGE, 1 - np.float32(EDGE)) - 1  # float32, as XGBoost
        return -rounded.logs(odds_against)


class LogitRaw(Logistic):
    """Its predictions and its `base_score` are margins."""

    link = None

    def intercept(self, params: Params, ledger: Ledger) -> list[float]:
        chances = np.array(super().intercept(params, ledger), np.float32)
        return (super().to_margin(chances) if np.isfinite(chances).all() else chances).tolist()

    def to_margin(self, base_score: Floats) -> Floats:
        return Objective.to_margin(self, base_score)


class Hinge(Objective):
    loss = staticmethod(losses.hinge)
    link = Link(links.step_link)

    def check_label(self, label: Checked, n_targets: int) -> None:
        super().check_label(label, n_targets)
        check_binary(label, self.name)

    def intercept(self, params: Params, ledger: Ledger) -> list[float]:
        return np.sign(np.array(super().intercept(params, ledger), np.float32) - 0.5).tolist()


class Softmax(Objective):
    loss = staticmethod(losses.softmax)
    link = Link(links.softmax_link, whole_rows=True, spares=(np.float32, np.float64))
    section, parameters = "softmax_multiclass_param", ("num_class",)
    has_classes = True

    def slope(self, params: Params, ledger: Ledger) -> Slope:
        return super().slope(params, ledger)._replace(prepare=lambda *_: ledger.apply_link())

    def count_targets(self, params: Params, n_label_columns: int) -> int:
        if params.num_class < 1:
            raise XGBoostError(f"{self.name} needs num_class, the number of classes.")
        return params.num_class

    def check_label(self, label: Checked, n_targets: int) -> None:
        check_classes(label, n_targets)

    def intercept(self, params: Params, ledger: Ledger) -> list[float]:
        logs = [rounded.log(share + EDGE) for share in class_shares(ledger)]
        mean = math.fsum(logs) / len(logs)
        return [value - mean for value in logs]


class TopClass(Softmax):
    output_link = TOP_CLASS
    predicts_class = True


OBJECTIVES = [
    Logistic("reg:logistic", "rmse"),
    Logistic("binary:logistic", "logloss"),
    LogitRaw("binary:logitraw", "logloss"),
    Hinge("binary:hinge", "error"),
    Softmax("multi:softprob", "mlogloss"),
    TopClass("multi:softmax", "mlogloss"),
]
