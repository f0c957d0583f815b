from support import make_table

import tallyboost as tb


def tour():
    tb.cv({}, tb.DMatrix(*make_table()), 1, nfold=2, as_pandas=False)
