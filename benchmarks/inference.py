"""Predictions and SHAP values from one model file, beside XGBoost and other predictors.

python benchmarks/inference.py [--device cuda] [--only predict load row shap pairs]
"""

import argparse
import functools
import importlib
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost
from workloads import Case, make_table

import tallyboost
from tallyboost.backends.devices import count_gpus

LIBRARIES = tallyboost, xgboost
MODELS = [
    f"{n}x{depth}x{width}" for width in (28, 500) for depth in (6, 8, 12) for n in (100, 1000)
]


def race(name, calls, tolerance):
    """The least time of each over a few turns, after a first call that gives the results."""
    found, times = [], [[] for _ in calls]
    for turn in range(4):
        for call, own in zip(calls, times, strict=True):
            if turn > (call is calls[0]) and own[-1] > 0.3:  # our first call may compile
                continue
            time.sleep(0.01)  # for the other library's threads to stop spinning
            count = 1 if turn < 2 else int(np.clip(0.02 / own[-1], 1, 500))
            start = time.perf_counter()
            for _ in range(count):
                result = call()
                if hasattr(result, "get"):
                    result.device.synchronize()
            own.append((time.perf_counter() - start) / count)
            found += [result.get() if hasattr(result, "get") else result] if turn == 0 else []
    ours, *others = map(min, times)
    gap = max(abs(found[0] - other.reshape(found[0].shape)).max() for other in found[1:])
    ratios = ", ".join(f"{other / ours:.1f}" for other in others)
    verdict = "" if gap <= tolerance else " DIFFERS"
    print(f"  {name}: {1e3 * ours:.3f} ms, ratio {ratios}, gap {gap:.0e}{verdict}", flush=True)


@functools.lru_cache(1)
def table_of(columns):
    return make_table(Case(100_000, columns, 0, 0), 0.05)


def model_file(name, folder):
    n_trees, depth, columns = map(int, name.split("x"))
    if not (path := Path(folder, f"{name}.ubj")).exists():
        params = {"objective": "binary:logistic", "max_depth": depth, "eta": 0.05}
        params |= {"device": "cuda" if count_gpus() else "cpu"}  # the model is the same
        matrix = tallyboost.QuantileDMatrix(*table_of(columns))
        tallyboost.train(params, matrix, n_trees).save_model(path)
    return path


def other_predictor(kind, path):
    if kind == "oneDAL":
        import daal4py

        model = daal4py.mb.convert_model(xgboost.Booster(model_file=path))
        return lambda rows: model.predict_proba(rows)[:, 1]
    import tl2cgen
    import treelite

    if not (library := path.with_suffix(".so")).exists():
        model, choices = (
            treelite.frontend.load_xgboost_model(path),
            {"parallel_comp": 8, "quantize": 1},
        )
        tl2cgen.export_lib(model, "gcc", library, choices, options=["-march=native"])
    predictor = tl2cgen.Predictor(library)
    return lambda rows: predictor.predict(tl2cgen.DMatrix(rows))


def count_rounds(library, path):
    return np.array([library.Booster(model_file=path).num_boosted_rounds()])


def run(name, options):
    path, columns = model_file(name, options.folder), int(name.split("x")[2])
    data, boosters = table_of(columns)[0], [own.Booster(model_file=path) for own in LIBRARIES]
    for booster in boosters:
        booster.set_param("device", options.device)
    print(f"{name}, {len(boosters[0]._state.model().forest.nodes):,} nodes")
    if "predict" in options.only:
        xp = np if options.device == "cpu" else importlib.import_module("cupy")
        predictors = [booster.inplace_predict for booster in boosters]
        predictors += [other_predictor(kind, path) for kind in options.peers]
        for rows in options.batches:
            part = xp.tile(xp.asarray(data[:rows]), (max(rows // len(data), 1), 1))
            race(f"{rows} rows", [partial(predict, part) for predict in predictors], 1e-5)
    if "load" in options.only:
        race("loading", [partial(count_rounds, own, path) for own in LIBRARIES], 0)
    if "row" in options.only:
        models = [own.XGBClassifier() for own in LIBRARIES]
        for model in models:
            model.load_model(path)
        for kind, row in {"NumPy": data[:1], "frame": pd.DataFrame(data[:1])}.items():
            race(f"a row, {kind}", [partial(m.predict_proba, row) for m in models], 1e-5)
    for kind, flag, rows in (
        ("shap", "pred_contribs", options.rows),
        ("pairs", "pred_interactions", options.pair_rows[columns > 100]),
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
    parser.add_argument("--only", nargs="+", default=["predict", "load", "row", "shap", "pairs"])
    parser.add_argument("--models", nargs="+", default=MODELS, help="TREESxDEPTHxCOLUMNS")
    parser.add_argument("--peers", nargs="+", default=[], choices=["oneDAL", "tl2cgen"])
    parser.add_argument("--rows", type=int, default=10_000, help="for SHAP values")
    parser.add_argument(
        "--pair-rows", type=int, nargs=2, default=[2000, 256], help="of narrow and of wide tables"
    )
    parser.add_argument("--batches", type=int, nargs="+", default=[10, 1000, 100_000, 1_000_000])
    parser.add_argument("--folder", help="keeps the models from one run to the next")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        options.folder = options.folder or folder
        for name in options.models:
            run(name, options)
