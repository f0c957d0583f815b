"""Matrices from iterators, files and under a limit give the model that memory gives."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from batches import Batches, any_limit
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from support import OBJECTIVES, fit, make_table

import tallyboost as tb
from tallyboost.collective.threads import run_ranks

KINDS = [tb.DMatrix, tb.QuantileDMatrix]
LIMIT = 100_000


@pytest.fixture(autouse=True)
def small_limits():
    with any_limit():
        yield


def make_frame(rows=3000):
    data, label = make_table(rows)
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(data).add_prefix("x")
    frame["town"] = np.sort(rng.choice([f"t{k}" for k in range(300)], rows))[::-1]
    frame["grade"] = pd.Categorical(rng.choice(list("cab"), rows), list("cadb"))
    frame["late"] = pd.Series(rng.choice(["u", "v"], rows), dtype=object).where(frame.index > 1200)
    frame["day"] = 20240100 + rng.integers(9, size=rows)
    return frame, label + frame["day"].to_numpy() % 2 + (frame["grade"] == "a").to_numpy()


def make_sparse(rows=3000):
    data, label = make_table(rows, 40, missing=0.85)
    data[:, 0] = label + np.arange(rows) % 3
    return sparse.csr_array(np.nan_to_num(data)), label


FORMS = {"dense": lambda: make_table(3000, 12), "frame": make_frame, "sparse": make_sparse}


def place_of(matrix):
    return matrix._dataset._binned().shelf.place


@pytest.mark.filterwarnings("ignore:The columns")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("limit", [None, LIMIT])
def test_batches_give_the_model_and_predictions_of_the_whole(kind, form, limit, device, tmp_path):
    data, label = FORMS[form]()
    weight, params = np.arange(3000) % 4, {"device": device, "max_depth": 4}
    expected = fit(data, label, {"max_depth": 4}, 3, weight=weight)
    batches = Batches(data, [1, 1, 1100, 1150], tmp_path, label=label, weight=weight)
    matrix, history = kind(batches, memory_limit=limit), {}
    booster = tb.train(
        params, matrix, 3, [(matrix, "own")], evals_result=history, verbose_eval=False
    )
    assert booster.save_raw() == expected.save_raw()
    assert batches.passes <= (1 if kind is tb.DMatrix else 2 if form == "dense" else 3)
    np.testing.assert_array_equal(booster.predict(matrix), expected.inplace_predict(data))
    np.testing.assert_array_equal(booster.inplace_predict(batches), expected.inplace_predict(data))
    assert history["own"]["rmse"][-1] == expected.scores(tb.DMatrix(data, label, weight))[0][1]
    assert matrix.num_nonmissing() == tb.DMatrix(data).num_nonmissing()
    assert limit is None or len(matrix._dataset.ranges) > 4


SETTINGS = [
    {"subsample": 0.2},
    {"subsample": 0.2, "sampling_method": "gradient_based", **OBJECTIVES["classes"]},
    {"subsample": 0.95, "sampling_method": "gradient_based"},
    {"subsample": 0.1, "max_leaves": 20, "max_depth": 0, "grow_policy": "lossguide"},
    {"subsample": 0.2, "multi_strategy": "multi_output_tree", **OBJECTIVES["classes"]},
    {"subsample": 0.2, "num_parallel_tree": 2, "max_bin": 400},
    {"max_leaves": 9},
    {"rate_drop": 0.5},
    {"tree_method": "approx", "objective": "count:poisson"},
]


@pytest.mark.parametrize("params", SETTINGS)
@pytest.mark.parametrize("form", ["dense", "sparse"])
def test_every_method_gives_its_model_from_pages_that_are_not_resident(params, form, device):
    data, label = FORMS[form]()
    label, params = np.digitize(label, [-0.6, 0.6]), {"max_depth": 3} | params
    histories, models = [{}, {}], []
    for limit, history in zip([None, LIMIT], histories, strict=True):
        matrix, other = (
            tb.DMatrix(own, y, memory_limit=limit)
            for own, y in [(data, label), (data[500:], label[500:])]
        )
        own = params | {"device": device if limit else "cpu"}
        models.append(
            tb.train(own, matrix, 3, [(other, "x")], evals_result=history, verbose_eval=False)
        )
    assert place_of(matrix) == "disk"
    assert models[0].save_raw() == models[1].save_raw()
    assert histories[0] == histories[1]


@given(st.data())
def test_any_batch_sizes_and_limit_give_the_same_bytes(draws):
    data, label = make_table(700, 5, seed=draws.draw(st.integers(0, 3)))
    edges = sorted(draws.draw(st.lists(st.integers(0, 700), max_size=6)))
    limit = draws.draw(st.sampled_from([None, 30_000, 60_000]))
    method = draws.draw(st.sampled_from(["uniform", "gradient_based"]))
    params = {"subsample": draws.draw(st.sampled_from([0.01, 0.3, 1])), "sampling_method": method}
    params |= {"max_depth": 3, "verbosity": 0}
    matrix = tb.ExtMemQuantileDMatrix(Batches(data, edges, label=label), memory_limit=limit)
    assert tb.train(params, matrix, 2).save_raw() == fit(data, label, params, 2).save_raw()


@pytest.mark.parametrize("limit", [None, 2_000_000, 16_000_000])
def test_a_sampled_table_gets_the_cuts_of_the_whole(limit):
    """With a rare value, with 256 values and a late gap, and with a sample that may not fit."""
    data, label = make_table(150_000, 5)
    data[77_777, 1], data[:, 2] = 99, np.arange(150_000) % 256
    data[-1, 2] = np.nan
    matrix = tb.QuantileDMatrix(Batches(data, [40_000, 130_001], label=label), memory_limit=limit)
    np.testing.assert_equal(matrix.get_quantile_cut(), tb.DMatrix(data).get_quantile_cut())
    assert tb.train({}, matrix, 1).save_raw() == fit(data, label, rounds=1).save_raw()


def test_ranks_stream_their_own_shares():
    data, label = make_table(150_000, 3)
    shares, params = [slice(0, 70_001), slice(70_001, None)], SETTINGS[2] | {"subsample": 0.1}

    def work(rank):
        batches = Batches(data[shares[rank]], [9000], label=label[shares[rank]])
        return tb.train(params, tb.QuantileDMatrix(batches, memory_limit=[2e6, None][rank]), 2)

    expected = fit(data, label, params, 2).save_raw()
    assert [booster.save_raw() for booster in run_ranks(2, work)] == [expected] * 2


def test_raw_values_on_disk_serve_gblinear_and_any_max_bin(tmp_path):
    data, label = make_table(3000, 12)
    matrix = tb.DMatrix(Batches(data, [700], tmp_path, label=label), memory_limit=LIMIT)
    for params in ({"booster": "gblinear"}, {"max_bin": 8}, {"max_bin": 32}):
        assert tb.train(params, matrix, 3).save_raw() == fit(data, label, params, 3).save_raw()
    for refused in (lambda: tb.train({"tree_method": "exact"}, matrix), lambda: matrix.slice([0])):
        with pytest.raises(tb.XGBoostError, match="in memory"):
            refused()


def test_an_evaluation_set_takes_its_cuts_from_ref_and_needs_no_iterator_later(device):
    data, label = make_table(4000, 12)
    whole, history = tb.DMatrix(data[3000:], label[3000:]), {}
    train = tb.ExtMemQuantileDMatrix(
        Batches(data[:3000], [9], label=label), cache_host_ratio=0.5, memory_limit=LIMIT
    )
    valid = tb.ExtMemQuantileDMatrix(
        Batches(data[3000:], [9], on_host=False, label=label[3000:]), ref=train
    )
    sets = [(valid, "a"), (whole, "b")]
    booster = tb.train({"device": device}, train, 3, sets, evals_result=history, verbose_eval=False)
    assert history["a"] == history["b"] and place_of(valid) == "disk"
    np.testing.assert_array_equal(
        booster.predict(valid, pred_leaf=True), booster.predict(whole, pred_leaf=True)
    )
    with pytest.raises(tb.XGBoostError, match="ref="):
        booster.predict(tb.QuantileDMatrix(Batches(data[3000:], [9])))


def test_queries_may_span_batches_and_cv_divides_pages_on_disk():
    data, label = make_table(3000, 12, "classes")
    qid, params = np.arange(3000) // 70, {"objective": "rank:ndcg", "max_depth": 2}
    matrices = [
        tb.DMatrix(data, label, qid=qid),
        tb.QuantileDMatrix(Batches(data, [1000], label=label, qid=qid), memory_limit=LIMIT),
    ]
    assert len({bytes(tb.train(params, matrix, 2).save_raw()) for matrix in matrices}) == 1
    first, second = (tb.cv(params, matrix, 2, as_pandas=False) for matrix in matrices)
    assert first == second


@pytest.mark.filterwarnings("ignore:The columns")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_folder_of_files_streams(kind, suffix, tmp_path):
    frame, label = make_frame()
    for part, rows in enumerate([slice(0, 1700), slice(1700, None)]):
        own = frame.assign(y=label, grade=frame["grade"].astype(str))[rows]
        getattr(own, f"to_{suffix}")(tmp_path / f"part-{part}.{suffix}", index=False)
    matrix = kind(tmp_path, label="y", memory_limit=LIMIT)
    assert matrix._dataset.is_streamed
    assert (
        tb.train({}, matrix, 2).save_raw() == tb.train({}, kind(tmp_path, label="y"), 2).save_raw()
    )


def test_an_iterator_written_for_xgboost_trains_the_same_trees(tmp_path):
    data, label = make_table(900, levels=9)

    def predictions(library):
        class Source(library.DataIter):
            def __init__(self):
                self.rest = []
                super().__init__(cache_prefix=str(tmp_path / "cache"))

            def reset(self):
                self.rest = [slice(400, None), slice(0, 400)]

            def next(self, input_data):
                if not self.rest:
                    return False
                rows = self.rest.pop()
                input_data(data=data[rows], label=label[rows], feature_names=list("abcdef"))
                return True

        source = Source()
        source.reset()
        matrix = library.ExtMemQuantileDMatrix(source, max_bin=64)
        assert (matrix.num_row(), matrix.feature_names) == (900, list("abcdef"))
        return library.train({"max_bin": 64, "max_depth": 3}, matrix, 3).predict(matrix)

    np.testing.assert_allclose(predictions(tb), predictions(xgboost), atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_batches_on_the_gpu_give_the_same_model(kind, gpu):
    import cupy

    data, label = make_table(3000, 12)
    for limit in (None, LIMIT):
        matrix = kind(
            Batches(cupy.asarray(data), [900], label=cupy.asarray(label)), memory_limit=limit
        )
        assert (
            tb.train({"device": gpu}, matrix, 2).save_raw() == fit(data, label, rounds=2).save_raw()
        )


@pytest.mark.parametrize("ratio", [0.5, 1])
@pytest.mark.parametrize("subsample", [0.2, 1])
def test_pages_stream_from_pinned_memory(gpu, ratio, subsample, monkeypatch):
    monkeypatch.setattr("tallyboost.storage.budget.LARGEST_PAGE", 30_000)
    data, label = make_table(3000, 40)
    matrix = tb.ExtMemQuantileDMatrix(
        Batches(data, [900], label=label), cache_host_ratio=ratio, device=gpu
    )
    params = {"subsample": subsample, "max_depth": 3}
    assert (
        tb.train(params | {"device": gpu}, matrix, 2).save_raw()
        == fit(data, label, params, 2).save_raw()
    )
    shelf = matrix._dataset._binned().shelf
    assert shelf.is_pinned(len(shelf.sizes) - 1) and shelf.is_pinned(0) == (ratio == 1)


@pytest.mark.parametrize("built_on", ["cpu", "cuda", None])
def test_a_gpu_that_is_short_of_memory_spills(gpu, built_on, monkeypatch):
    from tallyboost.backends.cuda.backend import CudaBackend

    monkeypatch.setattr("tallyboost.storage.budget.SMALL", 0)
    data, label = make_table(20_000, 64)
    matrix = (
        tb.QuantileDMatrix(data, label, device=built_on) if built_on else tb.DMatrix(data, label)
    )
    monkeypatch.setattr(CudaBackend, "free_bytes", lambda _: 800_000)
    booster = tb.train({"device": gpu, "max_depth": 2}, matrix, 1)
    assert place_of(matrix) == "cpu" and len(matrix._dataset.ranges) > 8
    assert booster.save_raw() == fit(data, label, {"max_depth": 2}, 1).save_raw()
