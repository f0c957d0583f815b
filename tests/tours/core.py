"""Each module here has a `tour` of small fits that between them reach every kernel."""

import numpy as np
from scipy import sparse
from support import OBJECTIVES, fit, make_table

import tallyboost as tb


def tour():
    extras = {
        "regression": {"max_bin": 300, "eval_metric": ["rmse", "mae"]},
        "binary": {"eval_metric": ["logloss", "error"]},
        "classes": {"objective": "multi:softmax", "eval_metric": ["mlogloss", "merror"]},
    }
    for task, params in OBJECTIVES.items():
        data, label = make_table(70_000, 3, task)
        params = params | extras[task] | {"colsample_bynode": 0.7, "colsample_bytree": 0.7}
        matrix = tb.QuantileDMatrix(data, label, weight=label**2 + 1, max_bin=params.get("max_bin"))
        booster = tb.train(params, matrix, 1, evals=[(matrix, "own")], verbose_eval=False)
        booster.predict(matrix)
        booster.predict(matrix, output_margin=True)
    tb.train({"max_leaves": 3}, matrix, 1, obj=lambda margin, _: (margin - label, margin))
    fit(data[:99], label[:99], {"max_depth": 0}, 1)
    codes = sparse.csr_array(np.eye(50) * 3)
    booster = fit(codes, np.arange(50), {"max_cat_to_onehot": 1}, feature_types="c")
    booster.inplace_predict(codes)
