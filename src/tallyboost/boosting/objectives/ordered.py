"""The objectives in which a row's gradient depends on other rows."""

from tallyboost.boosting.objectives.base import Objective

OBJECTIVES: list[Objective] = []
