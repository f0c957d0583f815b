import numpy as np
from scipy import sparse
from support import make_table

import tallyboost as tb
from tallyboost.backends.devices import open_backend
from tallyboost.formulas import layouts


def tour():
    data, label = make_table()
    tb.cv({"subsample": 0.5}, tb.DMatrix(sparse.csr_array(data * (data > 1)), label), 1)
    tb.train({"subsample": 0.5, "sampling_method": "gradient_based"}, tb.DMatrix(data, label), 1)
    backend, pairs = open_backend("cpu"), np.zeros((1, 2), np.float32)  # steps of a GPU's feed
    backend.each(layouts.to_planes, 1, 1, np.zeros((1, 1), "u1"), np.zeros((1, 1, 1), "u8"))
    backend.each(layouts.take_pair, 1, 1, np.zeros(1, np.int32), 0, pairs, pairs)
