"""The promise: equal bytes whatever the device, threads, pages, ranks or pool."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import OBJECTIVES, make_table

import tallyboost as tb
from tallyboost.backends.cpu import backend as cpu_backend
from tallyboost.backends.cpu import team
from tallyboost.collective.threads import run_ranks
from tallyboost.pages import binned

OPTIONS = {
    "eta": [0.05, 1.0],
    "max_depth": [0, 1, 3, 9, 14],
    "max_leaves": [1, 2, 7, 40],
    "grow_policy": ["lossguide"],
    "max_bin": [2, 17, 700],
    "gamma": [0.5],
    "lambda": [0.0, 10.0],
    "alpha": [0.3],
    "min_child_weight": [0.0, 3.0],
    "max_delta_step": [0.4],
    "monotone_constraints": [(1,)],
    "subsample": [0.3, 0.8],
    "colsample_bytree": [0.6],
    "colsample_bylevel": [0.6],
    "colsample_bynode": [0.6],
    "seed": [1, -5, 2**40],
}


def draw_problem(seed, rows=None):
    rng = np.random.default_rng(seed)

    def pick(values):
        return values[rng.integers(len(values))]

    task, rows = pick(list(OBJECTIVES)), rows or pick([3, 40, 700, 5000])
    data, label = make_table(rows, pick([1, 5, 13, 37]), task, missing=pick([0, 0.3]), seed=seed)
    params = {name: pick(values) for name, values in OPTIONS.items() if rng.random() < 0.35}
    info = {"label": label}
    if rng.random() < 0.5:
        info["weight"] = rng.choice([0, 0.01, 1, 1, 30], rows) + (np.arange(rows) == 0)
    return data, info, {"verbosity": 0, **OBJECTIVES[task], **params}


problems = st.integers(0, 2**32 - 1).map(draw_problem)


def model_bytes(problem, rows=slice(None), matrix=tb.DMatrix, **more):
    """The model holds `best_score`, so the metrics must be exact too."""
    data, info, params = problem
    info = {name: values[rows] for name, values in info.items()}
    train = matrix(data[rows], **info)
    evals = [(tb.DMatrix(data[rows] + 0.1, **info), "shifted")]
    booster = tb.train(
        params | more, train, 3, evals=evals, early_stopping_rounds=5, verbose_eval=0
    )
    return booster.save_raw()


def on_three_ranks(problem, devices):
    """The middle rank has no rows."""
    cut = len(problem[0]) // 3
    shares = [slice(cut), slice(0), slice(cut, None)]
    return run_ranks(3, lambda rank: model_bytes(problem, shares[rank], device=devices[rank]))


@given(problems)
def test_one_thread_equals_many(problem):
    with mock.patch.object(team, "usable_cores", lambda: 5):
        with mock.patch.multiple(cpu_backend, MIN_TILE=64, MIN_PIECE=64, MIN_RUN=16):
            many = model_bytes(problem, nthread=5)
        assert many == model_bytes(problem, nthread=1)


@given(problem=problems)
def test_the_gpu_equals_the_cpu(gpu, problem):
    assert model_bytes(problem, device=gpu) == model_bytes(problem)


@given(problem=problems)
def test_several_pages_equal_one(device, problem):
    with mock.patch.object(binned, "PAGE_ROWS", len(problem[0]) // 3 + 1):
        paged = model_bytes(problem, device=device)
    assert paged == model_bytes(problem)


@given(problem=problems)
def test_three_ranks_equal_one(device, problem):
    assert on_three_ranks(problem, [device, device, "cpu"]) == [model_bytes(problem)] * 3


@given(problem=problems, slots=st.sampled_from([1, 3, 8]))
def test_a_small_histogram_pool_equals_a_large_one(device, problem, slots):
    problem[2]["max_depth"] = min(problem[2].get("max_depth") or 6, 6)
    assert model_bytes(problem, device=device, max_cached_hist_node=slots) == model_bytes(problem)


@given(problem=problems)
def test_a_quantile_matrix_on_the_device_equals_a_plain_one(device, xp, problem):
    def quantile_matrix(data, **info):
        return tb.QuantileDMatrix(xp.asarray(data), max_bin=problem[2].get("max_bin"), **info)

    assert model_bytes(problem, matrix=quantile_matrix, device=device) == model_bytes(problem)


@pytest.mark.parametrize("seed", range(3))
def test_tables_large_enough_to_be_sampled_and_to_wrap_32_bit_sums(device, seed):
    data, info, params = draw_problem(seed, rows=150_000)
    data[np.random.default_rng(seed).random(len(data)) > 0.002, -1] = np.nan
    problem = data, info, params | {"max_depth": 4}
    expected = model_bytes(problem, nthread=1)
    assert model_bytes(problem, device=device) == expected
    assert on_three_ranks(problem, [device] * 3) == [expected] * 3


@given(problem=problems)
def test_resuming_from_a_saved_model_equals_an_unbroken_run(device, problem):
    data, info, params = problem
    matrix = tb.QuantileDMatrix(data, max_bin=params.get("max_bin"), **info)
    saved = tb.train(params | {"device": device}, matrix, 2).save_raw("json")
    resumed = tb.train({"device": device, "verbosity": 0}, matrix, 2, xgb_model=saved)
    assert resumed.save_raw() == tb.train(params, matrix, 4).save_raw()


def test_an_error_on_one_rank_stops_them_all():
    data, label = make_table(task="binary")

    def work(rank):
        return tb.train(OBJECTIVES["binary"], tb.DMatrix(data, label * (1 + rank)), 2)

    with pytest.raises(tb.XGBoostError, match=r"label must be in \[0, 1\]"):
        run_ranks(2, work)
