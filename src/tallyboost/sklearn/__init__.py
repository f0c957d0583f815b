"""XGBoost's scikit-learn estimators."""

# ruff: noqa: E402
from tallyboost import extras

extras.require("sklearn.base", "An estimator", "scikit-learn")

from tallyboost.sklearn.classifier import XGBClassifier
from tallyboost.sklearn.forests import XGBRFClassifier, XGBRFRegressor
from tallyboost.sklearn.model import XGBModel, XGBRegressor
from tallyboost.sklearn.ranker import XGBRanker

__all__ = [
    "XGBClassifier",
    "XGBModel",
    "XGBRFClassifier",
    "XGBRFRegressor",
    "XGBRanker",
    "XGBRegressor",
]
