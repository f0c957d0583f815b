"""XGBoost's scikit-learn estimators."""

try:
    import sklearn.base  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError(
        "The estimators need the `scikit-learn` extra: pip install 'tallyboost[scikit-learn]'.",
        name="sklearn",
    ) from error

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
