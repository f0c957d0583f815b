"""Whatever sorts rows gives equal bytes whatever the device, threads, pages or ranks."""

import functools

import numpy as np
import pytest
from ranked import make_queries, make_times

import tallyboost as tb
from tallyboost.backends.cpu import sorting as cpu_sorting
from tallyboost.boosting import sorting
from tallyboost.collective.threads import run_ranks
from tallyboost.pages import binned

MEAN = {"lambdarank_pair_method": "mean", "lambdarank_num_pair_per_sample": 2}
TASKS = {
    "ndcg": {"objective": "rank:ndcg", "eval_metric": ["ndcg@5", "auc"], "subsample": 0.8},
    "map": {"objective": "rank:map", "eval_metric": ["map", "pre@3", "aucpr"]},
    "unbiased": {"objective": "rank:pairwise", "lambdarank_unbiased": True},
    "mean": {"objective": "rank:ndcg", **MEAN},
    "unbiased mean": {"objective": "rank:map", "lambdarank_unbiased": True, **MEAN},
    "cox": {"objective": "survival:cox"},
    "binary": {"objective": "binary:logistic", "eval_metric": ["auc", "aucpr", "ams@0", "map"]},
    "classes": {"objective": "multi:softprob", "num_class": 3, "eval_metric": ["auc", "aucpr"]},
}
SIZES = 1, 20, 40, 17, 300, 5, 64, 33


def outcome(task, rows=slice(None), **more):
    """The model and the history. The ranking tables' last queries are interleaved."""
    params = {"max_depth": 2, "min_child_weight": 0.01, **TASKS[task], **more}
    data, label, qid = make_queries(
        SIZES, 2 if task == "binary" or "map" in params["objective"] else 3
    )
    qid[-100:] = np.random.default_rng(0).permutation(qid[-100:])
    info = {"label": make_times(len(qid))[1] if task == "cox" else label}
    if task != "binary":
        info["weight"] = (qid % 3 + 0.3) if "rank" in params["objective"] else data[:, 3] / 7
    if "rank" in params["objective"]:
        info["qid"] = qid + 2**60
    matrix, history = tb.DMatrix(data[rows], **{key: own[rows] for key, own in info.items()}), {}
    booster = tb.train(
        params, matrix, 3, evals=[(matrix, "own")], evals_result=history, verbose_eval=0
    )
    return booster.save_raw(), history


expected = functools.cache(lambda task: outcome(task, nthread=1))


@pytest.mark.parametrize("task", TASKS)
def test_threads_and_pages(monkeypatch, task):
    alone = expected(task)
    monkeypatch.setattr(cpu_sorting, "LEAST_CHUNK", 16)
    monkeypatch.setattr(binned, "PAGE_ROWS", 70)
    assert outcome(task, nthread=2) == alone


@pytest.mark.parametrize("task", TASKS)
def test_ranks_that_cut_queries_or_have_no_rows(task):
    shares = [slice(0), slice(100), slice(100, 200), slice(0), slice(200, 430), slice(430, None)]
    assert run_ranks(6, lambda rank: outcome(task, shares[rank])) == [expected(task)] * 6


@pytest.mark.parametrize("task", TASKS)
def test_the_formulas_for_a_gpu_equal_the_cpus_own_loops(monkeypatch, device, task):
    alone = expected(task)
    monkeypatch.setattr(sorting, "has_own_loops", lambda _: False)
    assert outcome(task, device=device) == alone


@pytest.mark.parametrize("options", [{}, MEAN])
def test_queries_that_threads_share(monkeypatch, device, options):
    data, label, qid = make_queries([30, 4500, 700])

    def train(**more):
        params = {
            "objective": "rank:ndcg",
            "max_depth": 2,
            "min_child_weight": 0,
            **options,
            **more,
        }
        return tb.train(params, tb.DMatrix(data, label, qid=qid), 2).save_raw()

    alone = train(nthread=1)
    assert train(nthread=2) == alone
    monkeypatch.setattr(sorting, "has_own_loops", lambda _: False)
    assert train(device=device) == alone


def test_group_sizes_are_a_ranks_own_and_ranks_must_agree_on_giving_them():
    data, label, _ = make_queries(SIZES)

    def train(rows, **info):
        matrix = tb.DMatrix(data[rows], label[rows], **info)
        return tb.train({"objective": "rank:ndcg"}, matrix, 2).save_raw()

    shares = [(slice(61), SIZES[:3]), (slice(61, None), SIZES[3:])]
    whole = train(slice(None), group=SIZES)
    assert run_ranks(2, lambda rank: train(shares[rank][0], group=shares[rank][1])) == [whole] * 2
    with pytest.raises(tb.XGBoostError, match="Every rank must give its queries alike"):
        run_ranks(2, lambda rank: train(slice(61), group=[61] if rank else None))
