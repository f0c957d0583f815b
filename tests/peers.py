"""Models of every shape, for the tests of files and descriptions."""

import functools

import numpy as np
import pandas as pd
import xgboost
from support import make_table

import tallyboost as tb

VECTOR = {"multi_strategy": "multi_output_tree"}
CLASSES = {"objective": "multi:softprob", "num_class": 3}
# The table, the label's columns, and the parameters of each stage of training.
KINDS = {
    "plain": ("array", 1, [{}]),
    "stumps": ("array", 1, [{"gamma": 1e9}]),
    "typed": ("frame", 1, [{"max_cat_to_onehot": 4}]),
    "classes": ("array", 1, [CLASSES]),
    "forest": ("array", 2, [{"num_parallel_tree": 2, "subsample": 0.5}]),
    "pruned": ("array", 1, [{"tree_method": "exact", "gamma": 3, "max_depth": 6}]),
    "dart": ("array", 1, [{"rate_drop": 0.5, "one_drop": True}]),
    "vector": ("frame", 3, [VECTOR]),
    "long vector": ("array", 5, [VECTOR]),
    "vector classes": ("array", 1, [VECTOR | CLASSES]),
    "vector forest": ("array", 2, [VECTOR | {"num_parallel_tree": 2, "subsample": 0.5}]),
    "vector dart": ("array", 2, [VECTOR | {"rate_drop": 0.5, "one_drop": True}]),
    "mixed": ("array", 2, [VECTOR, {"multi_strategy": "one_output_per_tree"}, VECTOR]),
    "linear": ("array", 1, [{"booster": "gblinear"}]),
    "linear classes": ("array", 1, [{"booster": "gblinear"} | CLASSES]),
}
TREES = [kind for kind in KINDS if "linear" not in kind]


def typed_table(rows=600):
    """Floats, integers, flags and categories, all of which the label follows."""
    rng = np.random.default_rng(0)
    codes = rng.integers(9, size=rows)
    frame = pd.DataFrame(
        {
            "size é": make_table(rows)[0][:, 0],
            "count": rng.integers(-5, 5, rows),
            "flag": rng.random(rows) < 0.5,
            "town": pd.Categorical([f"town {code}" for code in codes]),
        }
    )
    label = frame["size é"].fillna(3) + frame["count"] / 3 + 2 * frame["flag"] + 2 * (codes % 3)
    return frame, label.to_numpy(np.float32)


@functools.cache
def peer(kind, library=xgboost):
    """The library's booster, and the table it learnt."""
    form, width, stages = KINDS[kind]
    task = "classes" if "num_class" in stages[0] else "regression"
    data, label = typed_table() if form == "frame" else make_table(task=task)
    if width > 1:
        label = np.column_stack([np.sin(label * (1 + k) / 2) + label for k in range(width)])
    booster, matrix = None, library.DMatrix(data, label)
    with xgboost.config_context(verbosity=0):
        for params in stages:
            base = {"nthread": 1} | ({} if "booster" in params else {"max_depth": 4})
            booster = library.train(base | params, matrix, 3, xgb_model=booster)
    return booster, data


def both(kind):
    theirs, _ = peer(kind)
    return tb.Booster(model_file=theirs.save_raw()), theirs
