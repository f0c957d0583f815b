"""Seconds for a fresh process to import, fit 10k x 20 for 100 rounds and predict.

python benchmarks/startup.py [--device cuda] [--warm]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

TABLE = """
import numpy as np, {library} as xgb
X = np.random.default_rng(0).normal(size=(10_000, 20)).astype("float32")
y = X[:, 0] * X[:, 1] + X[:, 2] > 0
"""
FIT = """
params = dict(objective="binary:logistic", device="{device}")
booster = xgb.train(params, xgb.QuantileDMatrix(X, y), 100)
booster.inplace_predict(X)
booster.save_model("{model}")
"""
ESTIMATE = 'xgb.XGBClassifier(device="{device}").fit(X, y).predict(X)'
LOAD = 'xgb.Booster(model_file="{model}").inplace_predict(X)'


def run(script, library, device, folder, cache=None):
    code = (TABLE + script).format(library=library, device=device, model=f"{folder}/model.ubj")
    environment = os.environ | ({"TALLYBOOST_CACHE_DIR": f"{folder}/{cache}"} if cache else {})
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--warm", action="store_true", help="leaves out the runs with no cache")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        where = options.device, folder
        for name, script in [] if options.warm else [("fit", FIT), ("load", LOAD)]:
            print(f"{name}, with no kernels cached: {run(script, 'tallyboost', *where, name):.1f}")
        for name, script in [("fit", FIT), ("estimator", ESTIMATE), ("load", LOAD)]:
            turns = [[run(script, own, *where) for own in ("tallyboost", "xgboost")] for _ in "123"]
            ours, theirs = map(min, zip(*turns, strict=True))
            print(f"{name}: {ours:.2f}, XGBoost {theirs:.2f}", flush=True)
