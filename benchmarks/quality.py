"""Holdout loss beside XGBoost's on real tables as they are, over several splits.

python benchmarks/quality.py FOLDER [--device cuda] [--seeds N]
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
}


def holdout_loss(library, frame, params, seed):
    """A third of the rows are held out. XGBoost takes text only as `category` columns."""
    data, label = frame.drop(columns="target"), frame["target"].to_numpy()
    label = np.unique(label, return_inverse=True)[1] if "objective" in params else label
    if library is xgboost:
        text = data.select_dtypes(exclude=["number", "bool"]).columns
        data = data.astype(dict.fromkeys(text, "category"))
    train, test = np.split(np.random.default_rng(seed).permutation(len(label)), [-len(label) // 3])
    matrix = library.QuantileDMatrix(data.iloc[train], label[train])
    booster = library.train({"eta": 0.1, "seed": seed} | params, matrix, 100)
    return float(booster.eval(library.DMatrix(data.iloc[test], label[test])).split(":")[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Categories that training never saw")
    print("| Table | tallyboost | XGBoost | Ratio | Its standard error |")
    print("| --- | --: | --: | --: | --: |")
    for name, params in TABLES.items():
        frame = pandas.read_parquet(options.folder / f"{name}.parquet")
        params = params | {"device": options.device}
        ours, theirs = (
            np.array([holdout_loss(library, frame, params, seed) for seed in range(options.seeds)])
            for library in (tallyboost, xgboost)
        )
        error = np.std(ours / theirs, ddof=1) / options.seeds**0.5
        losses = f"{ours.mean():.5g} | {theirs.mean():.5g}"
        print(f"| {name} | {losses} | {np.mean(ours / theirs):.4f} | {error:.4f} |", flush=True)


if __name__ == "__main__":
    main()
