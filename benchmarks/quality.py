"""Holdout loss beside XGBoost's on real tables as they are, over several splits.

python benchmarks/quality.py FOLDER [--device cuda] [--seeds N] [--tables NAME ...]
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas
import xgboost

import tallyboost

BINARY = {"objective": "binary:logistic"}
TABLES = {
    "higgs_sample": BINARY,
    "adult": BINARY,
    "amazon_access": BINARY,
    "agaricus": BINARY,
    "letter": {"objective": "multi:softprob", "num_class": 26},
    "california_housing": {},
    "ames": {},
    "california_housing, absolute error": {"objective": "reg:absoluteerror"},
    "california_housing, quantiles": {
        "objective": "reg:quantileerror",
        "quantile_alpha": [0.1, 0.5, 0.9],
    },
    "bemtpl97": {"objective": "count:poisson", "max_depth": 4},
    "aus_auto_tweedie": {"objective": "reg:tweedie", "max_depth": 3},
    "flchain": {"objective": "survival:aft", "max_depth": 3},
}
LABELS = {
    "target": "label",
    "target_lower": "label_lower_bound",
    "target_upper": "label_upper_bound",
}


def holdout_loss(library, frame, params, seed, rounds=100):
    """A third of the rows are held out. XGBoost takes text only as `category` columns."""
    labels = {role: frame[name].to_numpy() for name, role in LABELS.items() if name in frame}
    data = frame.drop(columns=list(LABELS), errors="ignore")
    if params.get("objective", "").startswith(("binary:", "multi:")):
        labels["label"] = np.unique(labels["label"], return_inverse=True)[1]
    if library is xgboost:
        text = data.select_dtypes(exclude=["number", "bool"]).columns
        data = data.astype(dict.fromkeys(text, "category"))
    train, test = np.split(np.random.default_rng(seed).permutation(len(data)), [-len(data) // 3])

    def part(kind, rows):
        return kind(data.iloc[rows], **{role: values[rows] for role, values in labels.items()})

    matrix = part(library.QuantileDMatrix, train)
    booster = library.train({"eta": 0.1, "seed": seed} | params, matrix, rounds)
    return float(booster.eval(part(library.DMatrix, test)).split(":")[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES, metavar="NAME")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Categories that training never saw")
    print("| Table | tallyboost | XGBoost | Ratio | Its standard error |")
    print("| --- | --: | --: | --: | --: |")
    for name in options.tables:
        frame = pandas.read_parquet(options.folder / f"{name.partition(',')[0]}.parquet")
        params = TABLES[name] | {"device": options.device}
        ours, theirs = (
            np.array([holdout_loss(library, frame, params, seed) for seed in range(options.seeds)])
            for library in (tallyboost, xgboost)
        )
        error = np.std(ours / theirs, ddof=1) / options.seeds**0.5
        losses = f"{ours.mean():.5g} | {theirs.mean():.5g}"
        print(f"| {name} | {losses} | {np.mean(ours / theirs):.4f} | {error:.4f} |", flush=True)


if __name__ == "__main__":
    main()
