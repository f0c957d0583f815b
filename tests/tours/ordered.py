"""Ranking, Cox and the metrics that sort, by the formulas that a GPU runs."""

from unittest import mock

from ranked import make_queries

import tallyboost as tb
from tallyboost.boosting import sorting


def tour():
    data, label, qid = make_queries(grades=2)
    with mock.patch.object(sorting, "has_own_loops", lambda _: False):
        for params, ids in [
            ({"objective": "rank:map", "lambdarank_unbiased": True, "eval_metric": "map"}, qid % 2),
            ({"objective": "rank:ndcg", "lambdarank_pair_method": "mean"}, qid),
            ({"objective": "rank:ndcg", "eval_metric": ["auc", "aucpr"]}, qid),
            ({"objective": "survival:cox", "eval_metric": ["cox-nloglik", "auc", "ams@0"]}, None),
        ]:
            matrix = tb.DMatrix(data, label, qid=ids)
            tb.train(params, matrix, 1, evals=[(matrix, "own")], verbose_eval=False)
