from support import fit, make_table

import tallyboost as tb


def tour():
    data, label = make_table(50, 3)
    for matrix in (tb.DMatrix(data, label), tb.QuantileDMatrix(data, label)):
        booster = tb.train({"one_drop": True}, matrix, 3)
    tb.train({"process_type": "update", "updater": "refresh"}, matrix, 1, xgb_model=booster)
    fit(data, label, {"booster": "gblinear"}, 1).inplace_predict(data)
