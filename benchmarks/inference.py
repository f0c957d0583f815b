"""Predictions and SHAP values from one model file, beside XGBoost.

python benchmarks/inference.py [--device cuda] [--only predict row shap pairs] [--models 100x6x28]
"""

import argparse
import importlib
import time
from functools import partial

import numpy as np
import pandas as pd
import xgboost
from workloads import Case, make_table

import tallyboost
from tallyboost.backends.devices import count_gpus

LIBRARIES = tallyboost, xgboost
MODELS = ["100x6x28", "1000x6x28", "100x8x500", "1000x8x28", "100x12x28", "1000x12x500"]


def race(name, calls, tolerance):
    """The least time of each over a few turns, after a first call that gives the results."""
    found, times = [], [[], []]
    for turn in range(4):
        for call, own in zip(calls, times, strict=True):
            count = 1 if turn < 2 else int(np.clip(0.02 / own[-1], 1, 500))
            start = time.perf_counter()
            for _ in range(count):
                result = call()
                if hasattr(result, "get"):
                    result.device.synchronize()
            own.append((time.perf_counter() - start) / count)
            found += [result.get() if hasattr(result, "get") else result] if turn == 0 else []
        if turn > 0 and sum(times[1]) > 1.5:
            break
    ours, theirs, gap = min(times[0]), min(times[1]), abs(found[0] - found[1]).max()
    verdict = "" if gap <= tolerance else " DIFFERS"
    print(
        f"  {name}: {1e3 * ours:.3f} ms against {1e3 * theirs:.3f}, ratio {theirs / ours:.1f}, "
        f"gap {gap:.0e}{verdict}"
    )


def run(name, options):
    n_trees, depth, columns = map(int, name.split("x"))
    data, label = make_table(Case(100_000, columns, n_trees, 0), 0.05)
    params = {"objective": "binary:logistic", "max_depth": depth, "eta": 0.05}
    params |= {"device": "cuda" if count_gpus() else "cpu"}  # the model is the same
    raw = tallyboost.train(params, tallyboost.QuantileDMatrix(data, label), n_trees).save_raw()
    boosters = [own.Booster({"device": options.device}, model_file=raw) for own in LIBRARIES]
    for booster in boosters:
        booster.set_param("device", options.device)
    print(f"{n_trees} trees of depth {depth}, {columns} columns")
    if "predict" in options.only:
        xp = np if options.device == "cpu" else importlib.import_module("cupy")
        for rows in options.batches:
            part = xp.tile(xp.asarray(data[:rows]), (max(rows // len(data), 1), 1))
            race(f"{rows} rows", [partial(b.inplace_predict, part) for b in boosters], 1e-5)
    if "row" in options.only:
        models = [own.XGBClassifier() for own in LIBRARIES]
        for model in models:
            model.load_model(raw)
        for kind, row in {"NumPy": data[:1], "frame": pd.DataFrame(data[:1])}.items():
            race(f"a row, {kind}", [partial(m.predict_proba, row) for m in models], 1e-5)
    for kind, flag, rows in (
        ("shap", "pred_contribs", options.rows),
        ("pairs", "pred_interactions", options.rows // (1 if columns < 100 else 40)),
    ):
        if kind in options.only:
            calls = [
                partial(b.predict, own.DMatrix(data[:rows]), **{flag: True})
                for own, b in zip(LIBRARIES, boosters, strict=True)
            ]
            race(f"{flag}, {rows} rows", calls, 1e-4)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", nargs="+", default=["predict", "row", "shap", "pairs"])
    parser.add_argument("--models", nargs="+", default=MODELS, help="TREESxDEPTHxCOLUMNS")
    parser.add_argument("--rows", type=int, default=10_000, help="for SHAP values")
    parser.add_argument("--batches", type=int, nargs="+", default=[10, 1000, 100_000, 1_000_000])
    options = parser.parse_args()
    for name in options.models:
        run(name, options)
