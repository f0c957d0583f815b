from support import fit, make_table

import tallyboost as tb


def tour():
    data, label = make_table()
    booster = tb.train({}, binned := tb.QuantileDMatrix(data, label), 1)
    booster.predict(binned, pred_contribs=True)
    booster.predict(tb.DMatrix(data), pred_contribs=True, approx_contribs=True)
    fit(data, label, {"booster": "gblinear"}, 1).predict(tb.DMatrix(data), pred_contribs=True)
    coded = tb.DMatrix(label[:, None] > 0, label, feature_types=["c"])
    tb.train({}, coded, 1).predict(coded)
    booster.predict(tb.DMatrix(data), pred_leaf=True)
