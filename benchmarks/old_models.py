"""Checks that other XGBoost versions' models predict the same here, and their configs load.

    pip install --no-deps --target old/2.1.4 xgboost-cpu==2.1.4
    python benchmarks/old_models.py old/*

Each version trains every kind of model that it has, and saves it in every format. Put
pandas 2 in the folder of 3.1, and in that of 1.7 also NumPy 1 with SciPy and scikit-learn to match.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

CLASSES, VECTOR = {"num_class": 3}, {"multi_strategy": "multi_output_tree"}
SOFTPROB, DART = {"objective": "multi:softprob"} | CLASSES, {"booster": "dart", "rate_drop": 0.5}
LABELS = {
    "real": "reg:squarederror reg:pseudohubererror reg:absoluteerror reg:normal",
    "positive": "reg:squaredlogerror reg:gamma reg:tweedie count:poisson survival:cox survival:aft",
    "binary": "reg:logistic binary:logistic binary:logitraw binary:hinge rank:map",
    "classes": "rank:ndcg rank:pairwise",
}
KINDS = {name: (label, {"objective": name}) for label in LABELS for name in LABELS[label].split()}
KINDS |= {
    "softprob": ("classes", SOFTPROB),
    "softmax": ("classes", {"objective": "multi:softmax"} | CLASSES),
    "softprob base_score": ("classes", SOFTPROB | {"base_score": 0.2}),
    "logitraw base_score": ("binary", {"objective": "binary:logitraw", "base_score": 0.2}),
    "quantile": ("real", {"objective": "reg:quantileerror", "quantile_alpha": 0.3}),
    "quantiles": ("real", {"objective": "reg:quantileerror", "quantile_alpha": [0.4, 0.45, 0.5]}),
    "expectiles": ("real", {"objective": "reg:expectileerror", "expectile_alpha": [0.2, 0.8]}),
    "unbiased": ("binary", {"objective": "rank:ndcg", "lambdarank_unbiased": True}),
    "dart": ("real", DART),
    "dart classes": ("classes", DART | SOFTPROB),
    "linear": ("real", {"booster": "gblinear"}),
    "linear binary": ("binary", {"booster": "gblinear", "objective": "binary:logistic"}),
    "linear classes": ("classes", {"booster": "gblinear"} | SOFTPROB),
    "linear targets": ("targets", {"booster": "gblinear"}),
    "pruned": ("real", {"tree_method": "exact", "gamma": 2}),
    "forest": ("classes", {"num_parallel_tree": 3, "subsample": 0.5} | SOFTPROB),
    "targets": ("targets", {}),
    "labels": ("labels", {"objective": "binary:logistic"}),
    "vector": ("targets", VECTOR),
    "vector classes": ("classes", VECTOR | SOFTPROB),
    "frame one-hot": ("real", {"max_cat_to_onehot": 99}),
    "frame partition": ("real", {"max_cat_to_onehot": 1}),
    "frame accents": ("real", {}),
    "frame vector": ("targets", VECTOR),
    "XGBRegressor": ("real", {}),
    "XGBClassifier": ("classes", {}),
    "XGBRFClassifier": ("binary", {}),
    "XGBRanker": ("classes", {}),
}


def table(kind: str, seed: int):
    rng = np.random.default_rng(seed)
    data, codes = rng.normal(size=(400, 4)).astype(np.float32), rng.integers(12, size=400)
    real = data[:, 0] + data[:, 1] * data[:, 2] + codes % 3 - 0.5
    data[rng.random(data.shape) < 0.1] = np.nan
    if kind.startswith("frame"):
        data = pd.DataFrame(data, columns=list("abcd"))
        names = [f"{'é' if 'accents' in kind else 'e'}{code}" for code in codes]
        data["e"] = pd.Categorical(names)
    targets = np.column_stack([real, -real, real**2])
    labels = {"real": real, "positive": np.exp(real / 2), "binary": real > 0, "targets": targets}
    labels |= {"classes": np.digitize(real, [0, 1]), "labels": targets > 1}
    return data, labels[KINDS[kind][0]].astype(np.float32)


def predictions(library, booster, kind: str) -> np.ndarray:
    """Values and margins on new rows, and those of a range of rounds."""
    data, types = table(kind, 1)[0], {}
    if "accents" in kind and library.__name__ == "xgboost":  # 3.1 to 3.3 confuse such names
        types = {"feature_names": list(data), "feature_types": booster.feature_types}
        data = data.assign(e=data["e"].cat.codes).to_numpy()
    matrix = library.DMatrix(data, enable_categorical=True, **types)
    asked = [{}, {"output_margin": True}, {} if "linear" in kind else {"iteration_range": (0, 1)}]
    results = [booster.predict(matrix, **options) for options in asked]
    if kind == "quantiles" and library.__name__ == "xgboost":  # as it does itself from 3.4
        results[::2] = map(np.sort, results[::2])
    return np.concatenate(results, axis=None)


def train(xgboost, kind: str):
    (data, label), params = table(kind, 0), {"tree_method": "hist", "nthread": 1} | KINDS[kind][1]
    groups = {"group": [20] * 20} if "rank" in (kind + str(params)).lower() else {}
    if kind.startswith("XGB"):
        estimator = getattr(xgboost, kind)(n_estimators=4, n_jobs=1)
        if not hasattr(estimator, "_estimator_type"):  # scikit-learn used to supply it
            estimator._estimator_type = kind.removeprefix("XGB").removeprefix("RF").lower()
        return estimator.fit(data, label, **groups)
    bounds = {"label_lower_bound": label, "label_upper_bound": label * 2} if "aft" in kind else {}
    matrix = xgboost.DMatrix(data, label, enable_categorical=True, **groups, **bounds)
    lists = {name: str(value) for name, value in params.items() if isinstance(value, list)}
    return xgboost.train(params | lists, matrix, 4)


def write(folder: Path) -> None:
    import xgboost

    for kind in KINDS:
        stem = folder / kind.replace(":", "_")
        try:
            model = train(xgboost, kind)
        except ValueError:
            continue
        booster = model.get_booster() if kind.startswith("XGB") else model
        np.save(stem, predictions(xgboost, booster, kind))
        for suffix in ("json", "ubj", "deprecated"):
            try:
                model.save_model(f"{stem}.{suffix}")
            except ValueError:  # the binary format has no categories or vectors
                Path(f"{stem}.{suffix}").unlink(missing_ok=True)
        Path(f"{stem}-config").write_text(booster.save_config())


def check(folder: Path) -> bool:
    import tallyboost

    tallyboost.set_config(verbosity=0)
    gaps, absent = {}, []
    for kind in KINDS:
        stem = folder / kind.replace(":", "_")
        if not (paths := [p for p in folder.glob(f"{stem.name}.*") if p.suffix != ".npy"]):
            absent.append(kind)
        for path in paths:
            try:
                booster = tallyboost.Booster(model_file=path)
                found, expected = predictions(tallyboost, booster, kind), np.load(f"{stem}.npy")
                booster.load_config(Path(f"{stem}-config").read_text())
                gaps[path.name] = (abs(found - expected) / np.maximum(abs(expected), 1)).max()
            except ValueError as error:
                gaps[path.name] = np.inf
                print(f"  {error}"[:200])
    wrong = {name: f"{gap:.2g}" for name, gap in gaps.items() if not gap <= 1e-5}
    largest = max((gap for name, gap in gaps.items() if name not in wrong), default=0)
    print(f"  {len(gaps) - len(wrong)} files agree to {largest:.2g}; it lacks {absent}")
    print(f"  wrong: {wrong}\n" if wrong else "", end="")
    return bool(gaps) and not wrong


def main(installations: list[str]) -> int:
    passed = True
    for installation in installations:
        print(installation, flush=True)
        if not Path(installation, "xgboost").is_dir():
            sys.exit(f"There is no XGBoost in {installation}.")
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, __file__, "--write", folder]
            environment = os.environ | {"PYTHONPATH": installation}
            subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
            passed &= check(Path(folder))
    return 0 if passed else 1


if __name__ == "__main__":
    if sys.argv[1:2] == ["--write"]:
        warnings.simplefilter("ignore")
        write(Path(sys.argv[2]))
    else:
        sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
