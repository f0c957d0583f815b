"""Random forests: one round of many trees."""

from typing import Any

from tallyboost.params import Params
from tallyboost.sklearn.arguments import documented
from tallyboost.sklearn.classifier import XGBClassifier
from tallyboost.sklearn.model import XGBModel, XGBRegressor

RATE, L2 = 1.0, 1e-5


class _Forest(XGBModel):
    def __init__(
        self,
        learning_rate: float = RATE,
        subsample: float = 0.8,
        colsample_bynode: float = 0.8,
        reg_lambda: float = L2,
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
        """A forest's own defaults give way to their parameters' other names."""
        params = super().get_xgb_params()
        for name, alias, default in ("learning_rate", "eta", RATE), ("reg_lambda", "lambda", L2):
            if params.get(alias) is not None and params[name] == default:
                params[name] = None
        return params | {"num_parallel_tree": super().get_num_boosting_rounds()}

    def get_num_boosting_rounds(self) -> int:
        return 1

    def _training_params(self) -> dict[str, Any]:
        if self.early_stopping_rounds is not None or self.callbacks is not None:
            raise NotImplementedError(
                "A forest is a single round, so it takes no early_stopping_rounds or callbacks."
            )
        params = super()._training_params()
        if self.num_parallel_tree not in (None, 1, params["num_parallel_tree"]):
            Params(verbosity=self.verbosity).warn(
                "num_parallel_tree is not used by a forest, which has n_estimators trees."
            )
        return params


@documented
class XGBRFRegressor(_Forest, XGBRegressor):
    """A random forest of `n_estimators` trees that predicts numbers."""


@documented
class XGBRFClassifier(_Forest, XGBClassifier):
    """A random forest of `n_estimators` trees that predicts classes."""
