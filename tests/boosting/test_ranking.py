"""The ranking and Cox objectives, beside XGBoost's."""

import json

import numpy as np
import pytest
import xgboost
from ranked import make_queries, make_times
from support import SANITIZING, real_table

import tallyboost as tb

REAL_ROUNDS = 5 if SANITIZING else 30
WEIGHTS = [1, 2, 0.5, 3, 1, 0.25, 4, 0.1]
OBJECTIVES = ["rank:ndcg", "rank:map", "rank:pairwise"]


def queries_for(objective, **options):
    return make_queries(grades=2 if objective == "rank:map" else 4, **options)


def both_predict(params, data, label, device, rounds=3, **info):
    return [
        library.train(params | {"device": where, "max_depth": 2}, matrix, rounds).predict(matrix)
        for library, where in ((tb, device), (xgboost, "cpu"))
        for matrix in [library.DMatrix(data, label, **info)]
    ]


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lambdarank_num_pair_per_sample": 5, "ndcg_exp_gain": False},
        {"lambdarank_num_pair_per_sample": 1000, "lambdarank_normalization": False},
        {"lambdarank_score_normalization": False},
        {"lambdarank_unbiased": True},
        {
            "lambdarank_unbiased": True,
            "lambdarank_bias_norm": 3,
            "lambdarank_num_pair_per_sample": 7,
        },
    ],
)
def test_top_pairs_train_as_in_xgboost(device, objective, options):
    data, label, qid = queries_for(objective)
    params = {"objective": objective, "min_child_weight": 0.01, **options}
    ours, theirs = both_predict(params, data, label, device, qid=qid, weight=WEIGHTS)
    assert ours.std() > 0.01
    np.testing.assert_allclose(ours, theirs, atol=2e-5)


@pytest.mark.parametrize("spread", [1, 40])
def test_a_table_without_queries_is_one_however_far_apart_its_scores(device, spread):
    data, label, _ = make_queries([1200])
    margin = np.random.default_rng(0).normal(size=1200) * spread
    params = {"objective": "rank:pairwise", "min_child_weight": 0}
    ours, theirs = both_predict(params, data, label, device, base_margin=margin)
    np.testing.assert_allclose(ours - margin, theirs - margin, atol=1e-4)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("unbiased", [False, True])
def test_many_random_pairs_approach_xgboosts(device, objective, unbiased):
    data, label, qid = queries_for(objective, sizes=[30, 9, 40, 4])
    params = {"objective": objective, "lambdarank_pair_method": "mean"}
    params |= {"lambdarank_num_pair_per_sample": 2000, "lambdarank_unbiased": unbiased}
    params |= {"min_child_weight": 0}
    margin = np.random.default_rng(0).normal(size=len(qid))
    ours, theirs = both_predict(params, data[:, :1] > 3, label, device, qid=qid, base_margin=margin)
    np.testing.assert_allclose(ours - margin, theirs - margin, rtol=0.05, atol=0.003)


def test_random_pairs_follow_the_seed_and_resume_exactly():
    data, label, qid = make_queries()
    matrix = tb.DMatrix(data, label, qid=qid)
    params = {"objective": "rank:ndcg", "lambdarank_pair_method": "mean"}
    whole = tb.train(params, matrix, 4)
    half = tb.Booster(model_file=tb.train(params, matrix, 2).save_raw())
    assert tb.train({}, matrix, 2, xgb_model=half).save_raw() == whole.save_raw()
    assert (
        tb.train(params | {"seed": 1}, matrix, 4).predict(matrix) != whole.predict(matrix)
    ).any()


def test_interleaved_queries_with_text_ids_train_as_sorted_ones(device):
    data, label, qid = make_queries()
    mixed = np.argsort(np.arange(len(qid)) - qid.searchsorted(qid), kind="stable")
    params = {"objective": "rank:ndcg", "device": device}
    plain = tb.DMatrix(data, label, qid=qid, weight=WEIGHTS)
    ids = np.array(list("qwertyui"))[qid]
    matrix = tb.DMatrix(data[mixed], label[mixed], qid=ids[mixed], weight=WEIGHTS)
    expected = tb.train(params, plain, 3).predict(plain)[mixed]
    np.testing.assert_array_equal(tb.train(params, matrix, 3).predict(matrix), expected)


@pytest.mark.parametrize("weighted", [False, True])
def test_cox_trains_as_in_xgboost(device, weighted):
    data, label = make_times()
    weight = np.random.default_rng(0).choice([0.5, 1, 3], len(label)) if weighted else None
    ours, theirs = both_predict({"objective": "survival:cox"}, data, label, device, weight=weight)
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "rank:ndcg", "ndcg_exp_gain": False, "lambdarank_num_pair_per_sample": 3},
        {"objective": "rank:map", "lambdarank_pair_method": "mean"},
        {"objective": "rank:pairwise", "lambdarank_normalization": False},
        {"objective": "rank:ndcg", "lambdarank_unbiased": True},
        {"objective": "survival:cox"},
    ],
)
def test_models_go_to_and_from_xgboost(params):
    data, label, qid = make_queries(grades=2)
    info = (
        {"label": label + data[:, 0]}
        if "cox" in params["objective"]
        else {"label": label, "qid": qid}
    )
    learners = []
    for maker, reader in ((tb, xgboost), (xgboost, tb)):
        made = maker.train(params, maker.DMatrix(data, **info), 2)
        read = reader.Booster(model_file=made.save_raw())
        np.testing.assert_allclose(read.inplace_predict(data), made.inplace_predict(data), 1e-6)
        learner = json.loads(read.save_raw("json"))["learner"]
        metric = made.eval(maker.DMatrix(data, **info)).split(":")[0]
        base_score = json.loads(learner["learner_model_param"]["base_score"])
        options = {k: v for k, v in learner["objective"].items() if k not in ("ti+", "tj-")}
        learners.append((options, base_score, metric))
    assert learners[0] == learners[1]


@pytest.mark.parametrize(
    ("objective", "info", "message"),
    [
        ("rank:ndcg", {"label": [0, 1, 32, 2]}, "from 0 to 31.*ndcg_exp_gain.*row 2"),
        ("rank:ndcg", {"label": [0, 0.5, 1, 2]}, "whole number.*row 1"),
        ("rank:map", {"label": [0, 1, 1, 2]}, "0 or 1 for rank:map, but row 3"),
        ("rank:pairwise", {"label": np.eye(4, 2)}, "one label column"),
        ("rank:pairwise", {"label": [0, 1, 1, 2], "weight": [1, 2, 3, 3]}, "one weight for each"),
    ],
)
def test_unsuitable_labels_and_weights_are_explained(objective, info, message):
    with pytest.raises(tb.XGBoostError, match=message):
        tb.train({"objective": objective}, tb.DMatrix(np.eye(4), group=[2, 2], **info), 1)


def holdout_ratio(params, data, device, units, **info):
    """Our metric over XGBoost's, in a three-fold split that keeps each unit's rows together."""
    scores = {tb: [], xgboost: []}
    folds = np.random.default_rng(0).integers(3, size=units.max() + 1)[units]
    for fold in range(3):
        for library, where in ((tb, device), (xgboost, "cpu")):
            train, test = (
                library.DMatrix(data[rows], **{key: own[rows] for key, own in info.items()})
                for rows in (folds != fold, folds == fold)
            )
            own = {"eta": 0.1, "max_depth": 4, "device": where} | params
            booster = library.train(own, train, REAL_ROUNDS)
            scores[library].append(float(booster.eval(test).split(":")[1]))
    return np.mean(scores[tb]) / np.mean(scores[xgboost])


@pytest.mark.parametrize(
    "params",
    [
        *({"objective": objective} for objective in OBJECTIVES),
        {"objective": "rank:ndcg", "lambdarank_pair_method": "mean"},
    ],
)
def test_real_queries_rank_as_well_as_in_xgboost(device, params):
    table = real_table("lightgbm_rank")
    label, qid = table.pop("target").to_numpy(), table.pop("qid").to_numpy()
    label = label > 1 if params["objective"] == "rank:map" else label
    ratio = holdout_ratio(params, table.to_numpy("f4"), device, qid, label=label, qid=qid)

    assert ratio > 0.985


def test_real_survival_times_fit_as_well_as_in_xgboost(device):
    table = real_table("flchain")
    lower, upper = table["target_lower"].to_numpy(), table["target_upper"].to_numpy()
    data = table.loc[:, ~table.columns.str.startswith("target")].select_dtypes("number")
    label, rows = np.where(np.isinf(upper), -lower, lower), np.arange(len(lower))
    ratio = holdout_ratio(
        {"objective": "survival:cox"}, data.to_numpy("f4"), device, rows, label=label
    )

    assert ratio < 1.002


@pytest.mark.parametrize("objective", ["rank:ndcg", "survival:cox"])
def test_rows_of_weight_zero_are_as_if_absent(objective, device):
    data, label, qid = make_queries()
    kept, params = qid % 2 == 0, {"objective": objective, "device": device, "max_depth": 3}
    label = label if objective == "rank:ndcg" else (label + 1) * np.where(data[:, 0] > 1, -1, 1)
    matrices = (
        tb.DMatrix(data, label, qid=qid, weight=kept),
        tb.DMatrix(data[kept], label[kept], qid=qid[kept]),
    )
    boosters = [tb.train(params, matrix, 3) for matrix in matrices]
    np.testing.assert_allclose(*(each.inplace_predict(data) for each in boosters), rtol=1e-5)
    scores = [each.scores(own)[0][1] for each, own in zip(boosters, matrices, strict=True)]
    assert scores[0] == pytest.approx(scores[1])


def test_queries_of_weight_zero_do_not_move_the_position_biases(device):
    data, label, qid = make_queries()
    kept = qid % 2 == 0
    params = {"objective": "rank:ndcg", "lambdarank_unbiased": True, "device": device}
    weighted = tb.train(params, tb.DMatrix(data, label, qid=qid, weight=kept), 3)
    cut = tb.train(params, tb.DMatrix(data[kept], label[kept], qid=qid[kept]), 3)
    np.testing.assert_allclose(weighted.inplace_predict(data), cut.inplace_predict(data), rtol=1e-5)
