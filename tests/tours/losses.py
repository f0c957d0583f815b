"""Every row-wise objective and metric."""

from objective_cases import CASES, make_case

import tallyboost as tb


def tour():
    for name in CASES:
        data, info, params = make_case(name, 50)
        matrix = tb.DMatrix(data, **info)
        tb.train(params, matrix, 1, evals=[(matrix, "own")], verbose_eval=False).predict(matrix)
