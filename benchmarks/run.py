"""Times tallyboost beside its peers, and prints a Markdown table.

python benchmarks/run.py [--device cuda] [--threads N] [--repeats N] [--only PATTERN]
"""

import argparse
import importlib.util
import math
import re
import time

import numpy as np
import xgboost
from workloads import CASES, make_frame, make_sparse, make_table

import tallyboost

LOSS_ROWS = 200_000


def xgboost_style(library):
    """Returns a contestant: a function to bin a table, one to train, and one to predict."""

    def make_matrix(data, label, case, options):
        return library.QuantileDMatrix(data, label, nthread=options.threads)

    def train(matrix, case, rounds, options):
        params = {"eta": 0.1, "max_depth": case.depth, "objective": "binary:logistic"}
        params |= {"device": options.device, "nthread": options.threads}
        if case.leaves:
            params |= {"grow_policy": "lossguide", "max_leaves": case.leaves}
        if case.classes > 2:
            params |= {"objective": "multi:softprob", "num_class": case.classes}
        return library.train(params, matrix, rounds)

    return make_matrix, train, lambda booster, data: booster.inplace_predict(data)


def lightgbm_style():
    import lightgbm

    def params(case, options):
        """The same trees as XGBoost's defaults allow."""
        shape = {"max_depth": case.depth, "num_leaves": case.leaves or 2**case.depth}
        limits = {"min_data_in_leaf": 0, "min_sum_hessian_in_leaf": 1, "lambda_l2": 1}
        rest = {"objective": "binary", "learning_rate": 0.1, "num_threads": options.threads}
        return shape | limits | rest | {"verbose": -1}

    def make_matrix(data, label, case, options):
        return lightgbm.Dataset(data, label, params=params(case, options)).construct()

    def train(matrix, case, rounds, options):
        return lightgbm.train(params(case, options), matrix, rounds)

    return make_matrix, train, lambda booster, data: booster.predict(data)


def log_loss(chances, label):
    chances, label = (a.get() if hasattr(a, "get") else a for a in (chances, label))
    chances = np.c_[1 - chances, chances] if chances.ndim == 1 else chances
    return -np.log(chances[np.arange(len(label)), label.astype(int)]).mean()


def fit(contestant, data, label, case, rounds, options):
    """Seconds, and the model. `train` returns only when the device has finished."""
    make_matrix, train, _ = contestant
    start = time.perf_counter()
    matrix = make_matrix(data, label, case, options)
    start = start if case.whole_fit else time.perf_counter()
    booster = train(matrix, case, rounds, options)
    return time.perf_counter() - start, booster


def run_case(case, missing_share, contestants, options):
    """Prints the case's line and returns how long tallyboost's warm-up took."""
    columns = list(contestants)
    if case.form != "array":
        data, label = make_sparse(case) if case.form == "CSR" else make_frame(case, missing_share)
        contestants = {name: contestants[name] for name in ("tallyboost", "XGBoost")}
    elif options.device == "cpu":
        data, label = make_table(case, missing_share)
    else:
        cupy = importlib.import_module("cupy")
        data, label = make_table(case, missing_share, cupy)
        data, label = (data.get(), label.get()) if case.whole_fit else (data, label)
        cupy.get_default_memory_pool().free_all_blocks()
    few = min(case.rows, 100_000, 20_000_000 // case.columns)
    warm_up = {
        name: fit(contestant, data[:few], label[:few], case._replace(whole_fit=True), 2, options)[0]
        for name, contestant in contestants.items()
    }
    fit(contestants["tallyboost"], data, label, case, 1, options)  # kernels for large tables only
    best, losses = dict.fromkeys(contestants, math.inf), {}
    for _ in range(options.repeats):  # in turn, so that a noisy spell hits all alike
        for name, contestant in contestants.items():
            seconds, booster = fit(contestant, data, label, case, case.rounds, options)
            best[name] = min(best[name], seconds)
            losses[name] = log_loss(contestant[2](booster, data[:LOSS_ROWS]), label[:LOSS_ROWS])
    unit, scale = ("s", 1) if case.whole_fit else ("ms a round", 1000 / case.rounds)
    cells = [
        f"{best[name] * scale:.3g} ({losses[name]:.4f})" if name in best else "" for name in columns
    ]
    ours = best.pop("tallyboost")
    ratio = min(best.values()) / ours
    row = [
        case.name,
        f"{missing_share:.0%}",
        case.rounds,
        unit,
        *cells,
        f"{ratio:.1f}",
        case.target,
    ]
    print("| " + " | ".join(map(str, row)) + " |", flush=True)
    return warm_up["tallyboost"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=CASES, default="cpu")
    parser.add_argument("--threads", type=int, default=0, help="0 is all cores")
    parser.add_argument("--repeats", type=int, default=3, help="the fastest counts")
    parser.add_argument("--only", default="", help="a pattern for the names of cases")
    parser.add_argument("--missing", type=float, nargs="+", default=[0, 0.1])
    options = parser.parse_args()
    contestants = {"tallyboost": xgboost_style(tallyboost), "XGBoost": xgboost_style(xgboost)}
    if options.device == "cpu" and importlib.util.find_spec("lightgbm"):
        contestants["LightGBM"] = lightgbm_style()
    times = [f"{name} (loss)" for name in contestants]
    print(
        "| " + " | ".join(["Table", "Missing", "Rounds", "Unit", *times, "Ratio", "Target"]) + " |"
    )
    print("| --- | --: | --: | --- |" + " --: |" * (len(times) + 2))
    warm_up = sum(
        run_case(case, missing_share, contestants, options)
        for case in CASES[options.device]
        for missing_share in options.missing
        if re.search(options.only, case.name) and not (case.form == "CSR" and missing_share)
    )
    print(f"\nNot counted above: {warm_up:.1f} s of warm-up fits, which compile or load kernels.")


if __name__ == "__main__":
    main()
