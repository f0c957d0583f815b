"""AUC and the other metrics that sort the predictions, beside XGBoost's."""

import math

import numpy as np
import pytest
import xgboost
from ranked import make_queries, make_times

import tallyboost as tb
from tallyboost.boosting.metrics import areas

SIZES = 1, 2, 40, 17, 300, 5, 1100, 33


def scores(library, params, metrics, margin, **info):
    """The metrics of given margins."""
    matrix = library.DMatrix(np.zeros((len(margin), 1)), base_margin=margin, **info)
    booster = library.train(params | {"eval_metric": metrics, "eta": 0}, matrix, 1)
    words = [word.split(":") for word in booster.eval(matrix).split()[1:]]
    return {name: float(value) for name, value in words}


def assert_as_xgboost(device, params, metrics, margin, tolerance=1e-9, **info):
    ours = scores(tb, params | {"device": device}, metrics, margin, **info)
    assert len(ours) == len(metrics)
    assert ours == pytest.approx(scores(xgboost, params, metrics, margin, **info), rel=tolerance)


def noisy(signal, tied):
    margin = signal + np.random.default_rng(1).normal(size=np.shape(signal))
    return np.rint(margin) if tied else margin  # rounding also gives zeros of both signs


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("weight", [None, [1, 2, 0.5, 3, 1, 7, 4, 0.25]])
def test_metrics_of_queries(device, tied, weight):
    for grades, metrics in [
        (5, ["ndcg", "ndcg-", "ndcg@3", "ndcg@400-", "auc"]),
        (2, ["map", "map-", "map@4", "map@35-", "pre", "pre@6", "aucpr"]),
    ]:
        _, label, qid = make_queries(SIZES, grades)
        info = {"label": label, "qid": qid, "weight": weight}
        params = {"objective": "rank:pairwise"}
        assert_as_xgboost(device, params, metrics, noisy(label, tied), 1e-7, **info)


def test_linear_gains_may_be_fractions_and_negative(device):
    _, label, qid = make_queries(SIZES)
    params, info = {"ndcg_exp_gain": False}, {"label": label - 0.75, "qid": qid}
    assert_as_xgboost(device, params, ["ndcg", "ndcg@9-"], noisy(-label, False), **info)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("task", ["binary", "soft", "classes", "labels"])
def test_areas(device, monkeypatch, task, tied, weighted):
    monkeypatch.setattr(areas, "MOST_TOGETHER", 2)
    rng, params = np.random.default_rng(0), {}
    signal = label = rng.integers(2, size=(1100, 3) if task == "labels" else 1100)
    if task == "soft":
        signal = label = rng.integers(5, size=1100) / 4
    elif task == "classes":
        label, params = (
            rng.choice(3, 1100, p=[0.1, 0.3, 0.6]),
            {"objective": "multi:softprob", "num_class": 3},
        )
        signal = np.eye(3)[label]
    weight = rng.choice([0, 2**-10, 1, 1024], 1100) if weighted else None
    tolerance = 1e-2 if task == "classes" and tied else 1e-8  # softmaxes that round ties apart
    info = {"label": label, "weight": weight}
    assert_as_xgboost(device, params, ["auc", "aucpr"], noisy(signal, tied), tolerance, **info)


@pytest.mark.parametrize("threads", [1, 2])
def test_the_auc_of_a_long_table_is_the_exact_share_of_pairs(threads):
    label = np.random.default_rng(0).integers(2, size=70_000)
    margin = noisy(label, False).astype(np.float32).round(3)
    negatives, positives = np.sort(margin[label == 0]), margin[label == 1]
    twice = sum(int(negatives.searchsorted(positives, side).sum()) for side in ("left", "right"))
    (auc,) = scores(tb, {"nthread": threads}, ["auc"], margin, label=label).values()
    assert auc == pytest.approx(twice / (2 * len(negatives) * len(positives)), abs=2e-16)


def test_a_perfect_order_scores_exactly_one():
    _, label, qid = make_queries(SIZES, 2)
    assert set(scores(tb, {}, ["auc", "aucpr"], label, label=label).values()) == {1}
    assert set(scores(tb, {}, ["ndcg", "map", "aucpr"], label, label=label, qid=qid).values()) == {
        1
    }


def test_significance(device):
    label = np.random.default_rng(0).integers(2, size=500)
    info = {"label": label, "weight": np.random.default_rng(2).random(500)}
    metrics = ["ams@0", "ams@0.15", "ams@1", "ams@3"]
    assert_as_xgboost(device, {}, metrics, noisy(label, False), 1e-6, **info)
    assert_as_xgboost(device, {}, ["ams@0"], noisy(label, True), 1e-6, **info)


def test_cox(device):
    data, label = make_times(1100)
    params = {"objective": "survival:cox"}
    assert_as_xgboost(device, params, ["cox-nloglik"], noisy(data[:, 0], False), 1e-7, label=label)
    (of_margins,) = scores(
        tb, {"device": device}, ["cox-nloglik"], -data[:, 0], label=label
    ).values()
    assert math.isnan(of_margins)


@pytest.mark.parametrize("metric", ["auc", "aucpr"])
def test_one_class_has_no_area(metric):
    with pytest.warns(UserWarning, match="both positive and negative"):
        (area,) = scores(tb, {}, [metric], np.arange(4), label=np.ones(4)).values()
    assert math.isnan(area)


@pytest.mark.parametrize("info", [{}, {"qid": []}])
def test_no_rows_score_nan(device, info):
    metrics = ["auc", "aucpr", "ndcg@2", "map", "pre", "ams@0", "cox-nloglik"]
    params = {"eval_metric": metrics, "verbosity": 0, "device": device}
    booster = tb.train(params, tb.DMatrix(np.eye(2), [0, 1]), 1)
    assert booster.eval(tb.DMatrix(np.empty((0, 2)), [], **info)).count(":nan") == len(metrics)


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("auc", r"in \[0, 1\] for auc, but row 2"),
        ("map@2", "0 or 1 for map@2"),
        ("pre", "0 or 1 for pre"),
        ("ndcg", "whole number"),
        ("ndcg@0", "not one of"),
        ("ams", "ams@share"),
    ],
)
def test_unsuitable_labels_and_names_are_explained(metric, message):
    with pytest.raises(tb.XGBoostError, match=message):
        scores(tb, {}, [metric], np.arange(4), label=[0, 1, 2.5, 1])
