"""What `tallyboost warmup` does: small fits and predictions that between them need most kernels.

Kernels are specialised by objective, metric and type of table. Sizes and parameters only choose
among kernels, so the usual choices each have a case here.
"""

from typing import Any
from unittest import mock

import numpy as np
import scipy.sparse

from tallyboost.backends import cache, kernels
from tallyboost.backends.cpu import team
from tallyboost.backends.devices import open_backend
from tallyboost.booster import Booster
from tallyboost.cli.console import say
from tallyboost.errors import XGBoostError
from tallyboost.matrix import DMatrix, QuantileDMatrix
from tallyboost.params import Params, check
from tallyboost.storage.checksum import checksum
from tallyboost.training import cv, train

ROWS, MANY_ROWS, COLUMNS, ROUNDS = 2000, 70_000, 6, 8

OBJECTIVES: list[dict[str, Any]] = [
    {"objective": "reg:squarederror", "eval_metric": ["rmse", "mae", "mape"]},
    {"objective": "reg:absoluteerror"},
    {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]},
    {"objective": "reg:pseudohubererror"},
    {"objective": "reg:logistic"},
    {"objective": "reg:tweedie"},
    {"objective": "count:poisson"},
    {"objective": "binary:logistic", "eval_metric": ["logloss", "error", "auc", "aucpr"]},
    {"objective": "multi:softprob", "num_class": 3, "eval_metric": ["mlogloss", "merror", "auc"]},
    {"objective": "multi:softmax", "num_class": 3},
    {"objective": "rank:ndcg", "eval_metric": ["ndcg", "map"]},
    {"objective": "rank:pairwise"},
]
GROWTH: list[dict[str, Any]] = [
    {"subsample": 0.5, "colsample_bytree": 0.9, "colsample_bylevel": 0.9, "colsample_bynode": 0.9},
    {"subsample": 0.2, "sampling_method": "gradient_based"},
    {"max_depth": 0, "max_leaves": 31, "grow_policy": "lossguide"},
    {"monotone_constraints": "(1)", "interaction_constraints": "[[0,1],[2,3]]"},
    {"num_parallel_tree": 2},
]


def _table(n_rows: int, n_classes: int = 2) -> tuple[Any, Any]:
    """Continuous, discrete and incomplete columns, and labels that any objective can take."""
    data = np.random.default_rng(0).random((n_rows, COLUMNS), np.float32)
    label = np.floor(data[:, 3:].sum(axis=1) * 2) % n_classes
    data[:, 1], data[::7, 2] = np.floor(data[:, 1] * 9), np.nan
    return data, label


def _forms(data: Any, device: str) -> list[Any]:
    """Every table reaches the kernels as one of these. Small ones on the host stay on the CPU."""
    forms = [scipy.sparse.csr_array(data * (data > 0.9)), data, np.asfortranarray(data)]
    return forms if device == "cpu" else [*forms, open_backend(device).adopt(data)]


def _fit(params: dict[str, Any], matrix: DMatrix, held_out: DMatrix) -> Booster:
    evals = [(matrix, "train"), (held_out, "test")]
    booster = train(params, matrix, ROUNDS, evals=evals, verbose_eval=False)
    booster.predict(matrix)
    return booster


def _use(booster: Booster, table: Any, types: list[str] | None = None) -> None:
    for n_rows in (1, 100, None):
        booster.inplace_predict(table[:n_rows])
    matrix = DMatrix(table[:100], feature_types=types)
    booster.predict(matrix, output_margin=True)
    booster.predict(matrix, pred_leaf=True)
    booster.predict(matrix, pred_contribs=True)
    booster.predict(matrix, pred_contribs=True, approx_contribs=True)
    booster.predict(matrix, pred_interactions=True)


def _try_tables(own: dict[str, Any]) -> None:
    """The depth decides how many bytes a row's node takes, and `max_bin` how many its codes do."""
    for n_rows, types, max_bin in (MANY_ROWS, None, 256), (ROWS, list("qcqqqq"), 512):
        data, label = _table(n_rows)
        about: dict[str, Any] = {"feature_types": types, "weight": types and label + 1}
        for table in _forms(data, own["device"]):
            binned = QuantileDMatrix(table, label, max_bin=max_bin, **own, **about)
            raw = DMatrix(table[:ROWS], label[:ROWS], feature_types=types)
            for depth in (16, 10, 6):
                params = own | {"max_depth": depth, "max_bin": max_bin, "max_cat_to_onehot": 4}
                booster = _fit(params, binned, raw)
            _use(booster, table, types)
    cv(own, DMatrix(*_table(ROWS)), 1, nfold=2, as_pandas=False)


def _try_params(params: dict[str, Any]) -> None:
    data, label = _table(ROWS, params.get("num_class", 2))
    qid = np.arange(ROWS) // 20 if params.get("objective", "").startswith("rank:") else None
    booster = _fit(params, DMatrix(data, label, qid=qid), DMatrix(data, label, qid=qid))
    for table in _forms(data, params["device"]):
        _use(booster, table)


def warm_up(device: str) -> None:
    device = Params(device=check("device", device)).wanted_device
    open_backend(device)  # a GPU that is not there is refused before any work
    edition = kernels.edition_folder()
    if not (edition and cache.is_writable(edition)):
        raise XGBoostError(
            f"Cannot keep kernels in {cache.find_folder() or 'a home folder, as there is none'}; "
            "set TALLYBOOST_CACHE_DIR to a folder that can be written."
        )
    # An image built on one core needs the kernels that merge several threads' work all the same.
    with mock.patch.object(team, "usable_cores", lambda: 2):
        for own in ({"device": name, "nthread": 2} for name in sorted({"cpu", device})):
            _try_tables(own)
            for params in (*OBJECTIVES, *GROWTH):
                _try_params(own | params)
    # Two steps of reading a table that only its number of bytes decides: over 1 MB, and odd.
    host, block = open_backend("cpu"), np.zeros((1 << 20) + 1, np.uint8)
    host.write(block.copy(), block)
    checksum(block, host)
    say(f"{edition.parent} has {len(list(edition.iterdir()))} kernels.")
