"""Random forests: one round of many trees."""

from typing import Any

from tallyboost.sklearn.arguments import documented
from tallyboost.sklearn.classifier import XGBClassifier
from tallyboost.sklearn.model import XGBModel, XGBRegressor


class _Forest(XGBModel):
    def __init__(
        self,
        learning_rate: float = 1.0,
        subsample: float = 0.8,
        colsample_bynode: float = 0.8,
        reg_lambda: float = 1e-5,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            learning_rate=learning_rate,
            subsample=subsample,
            colsample_bynode=colsample_bynode,
            reg_lambda=reg_lambda,
            **kwargs,
        )

    def get_xgb_params(self) -> dict[str, Any]:
        return super().get_xgb_params() | {"num_parallel_tree": super().get_num_boosting_rounds()}

    def get_num_boosting_rounds(self) -> int:
        return 1

    def _training_params(self) -> dict[str, Any]:
        if self.early_stopping_rounds is not None or self.callbacks is not None:
            raise NotImplementedError(
                "A forest is a single round, so it takes no early_stopping_rounds or callbacks."
            )
        return super()._training_params()


@documented
class XGBRFRegressor(_Forest, XGBRegressor):
    """A random forest of `n_estimators` trees that predicts numbers."""


@documented
class XGBRFClassifier(_Forest, XGBClassifier):
    """A random forest of `n_estimators` trees that predicts classes."""
