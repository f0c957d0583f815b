"""Whole fits of seeded random workloads, beside XGBoost.

python benchmarks/sweep.py [--device cuda] [--seed N] [--count 40] [--only NUMBER ...]
"""

import argparse
import math
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xgboost
from scipy import sparse

import tallyboost
from tallyboost import cli

OBJECTIVES = [
    *["reg:squarederror", "binary:logistic"] * 3,
    *["multi:softprob"] * 2,
    *["count:poisson", "reg:absoluteerror", "reg:tweedie", "rank:ndcg"],
]
KINDS = "normal", "skewed", "missing", "constant", "binary", "sorted", "few"
# Rough nanoseconds that XGBoost takes for a cell of the table at one level, and for one bin of
# one node; and the most cells.
COSTS = {"cpu": (0.35, 4, 10**8), "cuda": (0.004, 0.03, 4 * 10**8)}


class Workload(NamedTuple):
    rows: int
    columns: int
    form: str  # array, frame (with categories) or sparse
    density: float
    interface: str  # train, estimator or command
    evaluates: bool
    rounds: int
    params: dict
    seed: int

    def __str__(self):
        short = {"objective": "", "max_depth": "depth ", "num_class": "classes "}
        params = [f"{short.get(k, k + ' ')}{v}" for k, v in self.params.items()]
        form = f"sparse {self.density:.1%}" if self.form == "sparse" else self.form
        way = self.interface + " with evals" * self.evaluates
        return ", ".join(
            [f"{self.rows} x {self.columns} {form}", way, f"{self.rounds} rounds", *params]
        )


def draw(rng, device, seconds):
    """100 rounds, or down to 10 so that XGBoost takes about so many seconds. None if it cannot."""
    rows, columns = (round(math.exp(rng.uniform(*np.log(ends)))) for ends in [(100, 1e7), (1, 5e3)])
    params = {"objective": str(rng.choice(OBJECTIVES)), "max_depth": int(rng.integers(1, 17))}
    if params["objective"] == "multi:softprob":
        params["num_class"] = int(rng.choice([3, 5, 10]))
    for name, chance in [("subsample", 0.3), ("colsample_bytree", 0.2), ("colsample_bynode", 0.1)]:
        if rng.random() < chance:
            params[name] = round(rng.uniform(0.3, 0.9), 1)
    form = str(rng.choice(["array", "array", "frame", "sparse" if columns >= 20 else "array"]))
    density = max(10 ** rng.uniform(-2.5, -0.7), 2 / columns) if form == "sparse" else 1
    interface = str(rng.choice(["train", "estimator", "train" if form == "sparse" else "command"]))
    a_cell, a_bin, most_cells = COSTS[device]
    cells, depth = rows * columns * density, params["max_depth"]
    n_bins = min(2**depth, rows / 8) * columns * min(256, rows * density)
    cost = (a_cell * (cells + 20 * rows) * depth + a_bin * n_bins) * params.get("num_class", 1)
    rounds = min(int(seconds * 1e9 / cost), 100)
    evaluates = interface == "command" or rng.random() < 0.4
    workload = rows, columns, form, density, interface, evaluates, rounds, params
    return (
        Workload(*workload, int(rng.integers(2**31)))
        if rounds >= 10 and cells <= most_cells
        else None
    )


def make_features(workload, xp):
    """The table, and a few of its columns as numbers. `xp` draws the large arrays."""
    rows, columns, rng = workload.rows, workload.columns, np.random.default_rng(workload.seed)
    if workload.form == "sparse":
        size = int(rows * columns * workload.density)
        places = rng.integers(rows, size=size), (columns * rng.random(size) ** 2).astype(int)
        values = rng.standard_exponential(size, np.float32)
        data = sparse.csr_matrix((values, places), (rows, columns))
        return data, data[:, :12].toarray()
    data = xp.random.default_rng(workload.seed).standard_normal((rows, columns), dtype=np.float32)
    shares = rng.dirichlet([3, 1, 1, 0.3, 1, 0.3, 1])
    for index, kind in enumerate(["normal", *rng.choice(KINDS, columns - 1, p=shares)]):
        column = data[:, index]
        column[...] = {
            "skewed": xp.exp,
            "missing": lambda x: xp.where(xp.roll(x, 1) > rng.normal(), np.nan, x),
            "constant": xp.ones_like,
            "binary": lambda x: x > rng.normal(),
            "sorted": xp.sort,
            "few": lambda x: xp.rint(3 * x),
        }.get(kind, lambda x: x)(column)
    data = data.get() if xp is not np else data
    drivers = np.nan_to_num(data[:, :12])
    if workload.form == "frame":
        data = pd.DataFrame(data).add_prefix("x")
        for index in range(1, min(columns, 40), 4):
            count = int(min(10 ** rng.uniform(0.4, 2.5), rows // 10))
            codes = (count * rng.random(rows) ** 2).astype(int)
            data[f"x{index}"] = pd.Categorical.from_codes(codes, [f"c{k}" for k in range(count)])
            drivers[:, index : index + 1] = rng.normal(size=(count, 1))[codes]
    return data, drivers


def make_label(workload, drivers):
    rng, objective = np.random.default_rng(workload.seed), workload.params["objective"]
    score = rng.standard_normal(workload.rows, np.float32)
    for smooth, gate in rng.integers(drivers.shape[1], size=(6, 2)):
        score += np.tanh(drivers[:, smooth]) * (drivers[:, gate] > rng.normal() / 2)
    if objective in ("reg:squarederror", "reg:absoluteerror"):
        return score
    if objective in ("count:poisson", "reg:tweedie"):
        return np.floor(np.exp(score / 2))
    count = workload.params.get("num_class", 5 if objective == "rank:ndcg" else 2)
    return np.digitize(score, np.quantile(score, np.arange(1, count) / count)).astype(np.float32)


def fit(library, workload, params, data, label, qid, rounds, folder):
    """Returns the booster, or for our command its file. XGBoost's command is pandas and `train`."""
    if workload.interface == "command" and library is tallyboost:
        words = ["train", f"{folder}/table.parquet", f"--out={folder}/model.ubj", "--label=label"]
        words += [f"--rounds={rounds}", "--quiet", *["--qid=qid"] * (qid is not None)]
        cli.main(words + [f"--param={name}={value}" for name, value in params.items()])
        return Path(folder, "model.ubj")
    if workload.interface == "command":
        data = pd.read_parquet(f"{folder}/table.parquet")
        label, qid = data.pop("label"), data.pop("qid") if "qid" in data else None
    if workload.interface == "estimator":
        kind = {"binary": "Classifier", "multi": "Classifier", "rank": "Ranker"}
        kind = kind.get(params["objective"].split(":")[0], "Regressor")
        options = {} if qid is None else {"qid": qid}
        if workload.evaluates:
            part = slice(len(label) // 4)
            options |= {"eval_set": [(data[part], label[part])], "verbose": False}
            options |= {} if qid is None else {"eval_qid": [qid[part]]}
        model = getattr(library, f"XGB{kind}")(n_estimators=rounds, **params)
        return model.fit(data, label, **options).get_booster()
    matrix = library.QuantileDMatrix(data, label, qid=qid)
    evals = [(matrix, "train")] * workload.evaluates
    booster = library.train(params, matrix, rounds, evals=evals, verbose_eval=False)
    if workload.interface == "command":
        booster.save_model(f"{folder}/peer.ubj")
    return booster


def prepare(workload, device, folder):
    """A function of a library and the rounds that fits, and a sample on which to score."""
    data, drivers = make_features(workload, np if device == "cpu" else __import__("cupy"))
    label, params = make_label(workload, drivers), workload.params | {"device": device}
    qid = np.arange(workload.rows) // 20 if params["objective"] == "rank:ndcg" else None
    if workload.interface == "command":
        data = data if workload.form == "frame" else pd.DataFrame(data).add_prefix("x")
        others = {"label": label} | ({} if qid is None else {"qid": qid})
        pd.concat([data, pd.DataFrame(others)], axis=1).to_parquet(f"{folder}/table.parquet")
    part = slice(20_000)
    sample = tallyboost.DMatrix(data[part], label[part], qid=None if qid is None else qid[part])
    arguments = workload, params | {"learning_rate": 0.1}, data, label, qid
    return lambda library, rounds: fit(library, *arguments, rounds, folder), sample


def race(workload, device, folder):
    """Seconds and the training score of each library. Fits that are brief get three turns."""
    run, sample = prepare(workload, device, folder)
    run(tallyboost, 2)  # compiles
    times, scores = [math.inf] * 2, [0, 0]
    for turn in range(3):
        for index, library in enumerate([tallyboost, xgboost]):
            if turn == 0 or times[index] < 0.4:
                start = time.perf_counter()
                model = run(library, workload.rounds)
                times[index] = min(times[index], time.perf_counter() - start)
            if turn == 0:
                saved = model if isinstance(model, Path) else model.save_raw()
                scores[index] = tallyboost.Booster({"device": "cpu"}, model_file=saved).scores(
                    sample
                )[0][1]
    return times, scores


def workloads(device, seed, count, seconds):
    rng = np.random.default_rng(seed)
    draws = iter(partial(draw, rng, device, seconds), ...)
    return [next(filter(None, draws)) for _ in range(count)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--seconds", type=float, default=5, help="for XGBoost's longest fits")
    parser.add_argument("--only", type=int, nargs="+", help="numbers of workloads")
    options, ratios = parser.parse_args(), []
    drawn = workloads(options.device, options.seed, options.count, options.seconds)
    for number in options.only or range(options.count):
        with tempfile.TemporaryDirectory() as folder:
            (ours, theirs), scores = race(drawn[number], options.device, folder)
        ratios.append(theirs / ours)
        result = f"{ours:.3f} s, scores {scores[0]:.3g} and {scores[1]:.3g}"
        print(f"{number:2} {ratios[-1]:5.1f}  {drawn[number]}: {result}", flush=True)
    print(f"Geometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
