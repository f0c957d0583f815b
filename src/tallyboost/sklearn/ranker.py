"""`XGBRanker`."""

from collections.abc import Sequence
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np

from tallyboost.errors import XGBoostError
from tallyboost.matrix import DMatrix
from tallyboost.sklearn import functions
from tallyboost.sklearn.arguments import Function, documented
from tallyboost.sklearn.model import Earlier, XGBModel
from tallyboost.sklearn.parts import Part, list_parts, map_parts

QID = "qid"


def _split_qid(X: Any) -> tuple[Any, Any]:
    """A frame's other columns and its query ids, if it has a column of them."""
    if hasattr(X, "__dask_graph__"):
        return (X.drop(columns=QID), X[QID]) if QID in getattr(X, "columns", ()) else (X, None)
    frame = nw.from_native(X, pass_through=True)
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    if not isinstance(frame, nw.DataFrame):
        return X, None
    if QID not in frame.columns:
        return frame.to_native(), None
    return frame.drop(QID).to_native(), frame[QID].to_native()


def _with_queries(part: Part, index: int) -> Part:
    data, qid = _split_qid(part.data)
    count = sum(source is not None for source in (qid, part.qid, part.group))
    if count != 1:
        name, prefix = ("X", "") if index < 0 else (f"eval_set[{index}]", "eval_")
        raise XGBoostError(
            f"The queries of {name} must be given by one of `{prefix}group`, `{prefix}qid` and a "
            f"column named 'qid', but there are {count}."
        )
    return part._replace(data=data, qid=part.qid if qid is None else qid)


@documented
class XGBRanker(XGBModel):
    """Predicts scores that order the rows of each query."""

    def __init__(self, objective: str = "rank:ndcg", **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _kind(self) -> str:
        return "ranker"

    def _features(self, X: Any) -> Any:
        return _split_qid(X)[0]

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        group: Any = None,
        qid: Any = None,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        eval_group: Sequence[Any] | None = None,
        eval_qid: Sequence[Any] | None = None,
        verbose: bool | int | None = True,
        xgb_model: Earlier = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
    ) -> Self:
        """As `XGBModel.fit`, with queries.

        They are given by `group`, the sizes of runs of rows, or by an id of any type for each row,
        in `qid` or in a column of `X` with that name. A weight is a query's.
        """
        if not str(self.objective).startswith("rank:"):
            raise XGBoostError(f"XGBRanker needs a rank: objective, not {self.objective!r}.")
        parts = list_parts(
            Part(X, y, sample_weight, base_margin, group, qid),
            eval_set,
            sample_weight_eval_set=sample_weight_eval_set,
            base_margin_eval_set=base_margin_eval_set,
            eval_group=eval_group,
            eval_qid=eval_qid,
        )
        parts = map_parts(parts, _with_queries(parts[0], -1), _with_queries)
        return self._fit(parts, verbose, xgb_model)

    def _evaluate(self, metric: Function, predictions: Any, matrix: DMatrix) -> float:
        """The mean over queries. One of a single row counts as perfect, and scores 1."""
        label, weight = matrix.get_label(), matrix._dataset.info.weight
        order = np.argsort(matrix.get_uint_info("qid"), kind="stable")
        queries = [q for q in np.split(order, matrix.get_uint_info("group_ptr")[1:-1]) if len(q)]
        scores = [metric(label[q], predictions[q]) if len(q) > 1 else 1.0 for q in queries]
        weights = None if weight is None else [weight[rows].mean() for rows in queries]
        return float(np.average(scores, weights=weights))

    def score(self, X: Any, y: Any) -> float:
        """The last of the model's metrics. `X` is a frame with a column named "qid"."""
        booster, (data, qid) = self.get_booster(), _split_qid(X)
        if qid is None:
            raise XGBoostError("score needs X to be a frame with a column named 'qid'.")
        names, custom = functions.split_metrics(self.eval_metric, self._evaluate)
        booster = booster.copy() if (stop := self._rounds(None)[1]) == 0 else booster[:stop]
        booster.set_param("eval_metric", names)
        with self._verbosity():
            scores = booster.scores(self._matrix(data, label=y, qid=qid), custom)
        return dict(scores)[names[-1]] if names and custom is None else scores[-1][1]
