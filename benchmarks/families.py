"""Times whole fits of each family of task through the estimators, beside XGBoost.

python benchmarks/families.py [--device cuda] [--threads N] [--repeats N] [--only PATTERN]
"""

import argparse
import math
import re
import time
from typing import NamedTuple

import numpy as np
import xgboost
from workloads import Case, make_scores

import tallyboost

QUERY_ROWS = 100  # on average


class Family(NamedTuple):
    estimator: str  # or "cv"
    params: dict
    columns: int = 28
    outputs: int = 1
    slowness: int = 1  # the large table has this many times fewer rows
    rounds: int = 100


GROUPS = [list(range(first, first + 12)) for first in (0, 8, 16)]
FAMILIES = {
    "ranking": Family("XGBRanker", {"eval_metric": "ndcg@10"}, columns=100),
    "AUC": Family("XGBClassifier", {"eval_metric": "auc"}),
    "quantile": Family(
        "XGBRegressor", {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.5, 0.9]}
    ),
    "100 classes": Family("XGBClassifier", {}, outputs=100, slowness=5, rounds=20),
    "vector leaves": Family(
        "XGBRegressor", {"multi_strategy": "multi_output_tree"}, outputs=8, rounds=50
    ),
    "constraints": Family(
        "XGBRegressor",
        {"monotone_constraints": (1, 0, -1, 0) * 7, "interaction_constraints": str(GROUPS)},
    ),
    "cv": Family("cv", {"objective": "binary:logistic"}, rounds=50),
}


def make_task(family, rows):
    """The arguments of `fit`, with an evaluation set a quarter the size."""
    data, scores = make_scores(Case(rows + rows // 4, family.columns, 0, 0, classes=family.outputs))
    if family.estimator == "XGBRegressor":
        label = scores.T.squeeze().copy()
    elif family.estimator == "XGBRanker":
        label = np.digitize(scores[0], np.quantile(scores[0], [0.5, 0.8, 0.93, 0.98]))
    elif family.outputs > 1:
        label = (scores / scores.std(axis=1, keepdims=True)).argmax(axis=0)
        label[: family.outputs] = range(family.outputs)
    else:
        label = (scores[0] > np.median(scores[0])).astype(int)
    task = {"X": data[:rows], "y": label[:rows], "eval_set": [(data[rows:], label[rows:])]}
    if family.estimator == "XGBRanker":
        qid = np.cumsum(np.random.default_rng(0).random(len(data)) < 1 / QUERY_ROWS)
        task |= {"qid": qid[:rows], "eval_qid": [qid[rows:]]}
    return task


def fit(library, family, task, rounds, options):
    """Seconds, and the last value of the metric."""
    params = {"learning_rate": 0.1, "device": options.device, "n_jobs": options.threads}
    params, start = params | family.params, time.perf_counter()
    if family.estimator == "cv":
        matrix = library.DMatrix(task["X"], task["y"], nthread=options.threads)
        history = library.cv(params, matrix, rounds, nfold=5, as_pandas=False)["test-logloss-mean"]
    else:
        model = getattr(library, family.estimator)(n_estimators=rounds, **params)
        (history,) = model.fit(**task, verbose=False).evals_result()["validation_0"].values()
    return time.perf_counter() - start, history[-1]


def run_case(name, family, rows, options):
    task, libraries = make_task(family, rows), (tallyboost, xgboost)
    fit(tallyboost, family, task, 1, options)
    fit(xgboost, family, make_task(family, 2000), 1, options)
    best, values = [math.inf] * 2, [0, 0]
    for _ in range(options.repeats):  # in turn, so that a noisy spell hits both alike
        for index, library in enumerate(libraries):
            seconds, values[index] = fit(library, family, task, family.rounds, options)
            best[index] = min(best[index], seconds)
    cells = [f"{seconds:.3g} ({value:.4f})" for seconds, value in zip(best, values, strict=True)]
    shape = f"{rows:,} x {family.columns}"
    row = [name, shape, str(family.rounds), *cells, f"{best[1] / best[0]:.1f}"]
    print("| " + " | ".join(row) + " |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=0, help="0 is all cores")
    parser.add_argument("--repeats", type=int, default=2, help="the fastest counts")
    parser.add_argument("--only", default="", help="a pattern for the names of families")
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000])
    options = parser.parse_args()
    print("| Family | Table | Rounds | tallyboost (metric) | XGBoost (metric) | Ratio |")
    print("| --- | --- |" + " --: |" * 4)
    for name, family in FAMILIES.items():
        for rows in options.rows if re.search(options.only, name) else ():
            run_case(name, family, max(rows // family.slowness, min(rows, 10_000)), options)


if __name__ == "__main__":
    main()
