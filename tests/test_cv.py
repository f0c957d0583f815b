import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from sklearn.model_selection import GroupKFold, KFold
from support import OBJECTIVES, make_table

import tallyboost as tb
from tallyboost.callback import EarlyStopping, LearningRateScheduler, TrainingCallback
from tallyboost.collective.threads import run_ranks
from tallyboost.pages import binned, dataset
from tallyboost.training import cv

ROWS = 900


def both(params, task="regression", rounds=4, info=(), device="cpu", **options):
    data, label = make_table(ROWS, task=task, levels=6)
    params = OBJECTIVES[task] | {"max_depth": 2} | params
    ours = cv(params | {"device": device}, tb.DMatrix(data, label, **dict(info)), rounds, **options)
    return ours, xgboost.cv(params, xgboost.DMatrix(data, label, **dict(info)), rounds, **options)


def squared(margin, matrix):
    return margin - matrix.get_label(), np.ones_like(margin)


def worst(prediction, matrix):
    return "worst", float(abs(prediction - matrix.get_label()).max())


def balanced(dtrain, dtest, params):
    return dtrain, dtest, params | {"scale_pos_weight": 1 / dtrain.get_label().mean() - 1}


class Boosters(TrainingCallback):
    def after_training(self, model):
        self.folds = model.cvfolds
        return model


@pytest.mark.parametrize(
    ("task", "params", "options"),
    [
        ("regression", {"eval_metric": ["mae", "rmse"]}, {"nfold": 4, "seed": 7}),
        ("regression", {"eval_metric": "rmse"}, {"metrics": "mae", "shuffle": False}),
        ("regression", {}, {"obj": squared, "custom_metric": worst}),
        ("regression", {}, {"folds": KFold(2), "info": {"weight": np.arange(ROWS) % 3 + 1}}),
        ("regression", {}, {"folds": [(np.arange(600)[::-1], np.arange(500, 700))]}),
        ("binary", {}, {"fpreproc": balanced, "metrics": ["error", "logloss"]}),
        ("classes", {}, {"stratified": True, "seed": 3}),
    ],
)
def test_the_results_are_xgboosts(device, task, params, options):
    ours, theirs = both(params, task, device=device, **options)
    pd.testing.assert_frame_equal(ours, theirs, atol=2e-5, rtol=0)


def test_queries_stay_whole_and_keep_their_weights(device):
    info = {"group": np.full(45, 20), "weight": np.arange(45) % 4 + 1}
    params = {"objective": "rank:ndcg", "eval_metric": ["ndcg@5-", "map"]}
    ours, theirs = both(params, "binary", info=info, device=device)
    pd.testing.assert_frame_equal(ours, theirs, atol=2e-3, rtol=0)


def test_a_splitter_is_told_the_queries():
    seen, matrix = Boosters(), tb.DMatrix(*make_table(), qid=np.arange(600) % 20)
    cv({}, matrix, 1, folds=GroupKFold(4), callbacks=[seen])
    assert [fold.dtest.get_group().tolist() for fold in seen.folds] == [[30] * 5] * 4


def test_early_stopping_and_its_log_are_xgboosts(capsys):
    options = {"early_stopping_rounds": 2, "verbose_eval": 3, "as_pandas": False}
    ours, theirs = both({"eta": 1}, "binary", 50, **options)
    lines = capsys.readouterr().out.splitlines()
    assert lines[: len(lines) // 2] == lines[len(lines) // 2 :] and "+" in lines[0]
    assert list(ours) == list(theirs) and len(ours["test-logloss-mean"]) < 50
    np.testing.assert_allclose(list(ours.values()), list(theirs.values()), atol=2e-5)


def test_a_schedule_reaches_every_fold():
    matrix = tb.DMatrix(*make_table())
    scheduled = cv({}, matrix, 3, callbacks=[LearningRateScheduler([0.7] * 3)])
    pd.testing.assert_frame_equal(scheduled, cv({"eta": 0.7}, matrix, 3))


def mixed_table():
    """Narrow features in two planes, wide ones and sparse ones."""
    data, label = make_table(400, 40, levels=9, missing=0)
    data[:, 0] += np.arange(400) / 1000
    data[:, 35:][np.random.default_rng(0).random((400, 5)) < 0.9] = 0
    return sparse.csr_array(data), label + 5 * data[:, 37]


@pytest.mark.parametrize("kind", [tb.DMatrix, tb.QuantileDMatrix])
@pytest.mark.parametrize("page_rows", [binned.PAGE_ROWS, 150])
def test_a_fold_trains_as_its_rows_would_with_the_wholes_cuts(device, kind, page_rows, monkeypatch):
    monkeypatch.setattr(binned, "PAGE_ROWS", page_rows)
    (data, label), seen = mixed_table(), Boosters()
    whole = kind(data, label, **({} if kind is tb.DMatrix else {"max_bin": 400}))
    params = {"max_bin": 400, "subsample": 0.8, "max_depth": 3, "device": device}
    rest, held = np.arange(400)[:99:-1], np.arange(100)
    result = cv(params, whole, 2, folds=[(rest, held)], callbacks=[seen])
    alone = tb.train(params, tb.QuantileDMatrix(data[rest], label[rest], ref=whole), 2)
    expected, [fold] = alone.inplace_predict(data[held]), seen.folds
    np.testing.assert_array_equal(fold.bst.predict(fold.dtest), expected)
    assert result["test-rmse-mean"][1] == alone.scores(tb.DMatrix(data[held], label[held]))[0][1]


def test_a_quantile_matrix_brings_its_bins_and_serves_dart():
    (data, label), params = make_table(), {"rate_drop": 0.5, "one_drop": True}
    pd.testing.assert_frame_equal(
        cv(params, tb.QuantileDMatrix(data, label, max_bin=16), 3),
        cv(params | {"max_bin": 16}, tb.DMatrix(data, label), 3),
        check_exact=True,
    )


def test_a_missing_value_in_a_later_page_widens_its_column_in_all(monkeypatch):
    data, label = np.append(np.arange(599) % 256, np.nan)[:, None], make_table()[1]
    expected = cv({}, tb.DMatrix(data, label), 2, as_pandas=False)
    monkeypatch.setattr(binned, "PAGE_ROWS", 300)
    for kind in (tb.DMatrix, tb.QuantileDMatrix):
        assert cv({}, kind(data, label), 2, as_pandas=False) == expected


def test_the_table_is_sketched_and_binned_once(device, monkeypatch):
    calls = []
    for owner, name in ((dataset, "find_bins"), (binned, "_Binner")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, f=real: calls.append(f.__name__) or f(*a))
    cv({"device": device}, tb.DMatrix(*make_table()), 2, nfold=5)
    assert calls == ["find_bins", "_Binner"]


def test_pages_and_ranks_change_nothing(monkeypatch):
    data, label = make_table(task="binary")
    params = {"objective": "binary:logistic", "subsample": 0.7}

    def run(rows=slice(None)):
        return cv(params, tb.DMatrix(data[rows], label[rows]), 3, stratified=True, as_pandas=False)

    expected, shares = run(), [slice(0, 250), slice(250, None)]
    assert run_ranks(2, lambda rank: run(shares[rank])) == [expected] * 2
    monkeypatch.setattr(binned, "PAGE_ROWS", 128)
    assert run() == expected


@pytest.mark.parametrize(
    "params", [{"tree_method": "exact"}, {"tree_method": "approx"}, {"booster": "gblinear"}]
)
def test_methods_that_read_raw_values_get_those_of_their_fold(params):
    data, label = make_table(levels=6)
    result = cv(params, tb.DMatrix(data, label), 3, folds=[(range(400), range(400, 600))])
    alone = tb.train(params, tb.DMatrix(data[:400], label[:400]), 3)
    assert result["test-rmse-mean"][2] == alone.scores(tb.DMatrix(data[400:], label[400:]))[0][1]
    with pytest.raises(tb.XGBoostError, match="DMatrix"):
        cv(params, tb.QuantileDMatrix(data, label), 1)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"nfold": 1}, "nfold must be from 2 to the 600 rows"),
        ({"folds": [([0, 1], [600])]}, "numbered from 0 to 599"),
        ({"folds": [([0, 1], [])]}, "rows to test on"),
        ({"callbacks": [EarlyStopping(rounds=1, save_best=True)]}, "does not apply to cv"),
    ],
)
def test_bad_arguments_are_refused(options, complaint):
    with pytest.raises(tb.XGBoostError, match=complaint):
        cv({}, tb.DMatrix(*make_table()), **options)
