import numpy as np
from support import fit, make_table


def tour():
    data, label = make_table()
    params = {"multi_strategy": "multi_output_tree", "max_cat_to_onehot": 1}
    fit(np.rint(abs(data)), np.c_[label, label], params, 1, feature_types="c")
