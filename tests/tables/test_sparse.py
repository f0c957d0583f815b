import tracemalloc

import numpy as np
import pytest
import xgboost
from scipy import sparse
from support import OBJECTIVES, fit, trees_of

import tallyboost as tb
from tallyboost.backends.cpu import backend as cpu_backend
from tallyboost.collective.threads import run_ranks
from tallyboost.pages import binned, sparse_sketch
from tallyboost.tables import sparse as sparse_tables

EXACT = {"eta": 1, "lambda": 0}


def make_sparse(rows=3000, columns=60, levels=None, seed=0):
    """Columns from nearly empty to nearly full."""
    rng = np.random.default_rng(seed)
    dense = rng.integers(1, levels, (rows, columns)) if levels else rng.normal(size=(rows, columns))
    dense = dense * (rng.random((rows, columns)) < 0.9 / (1 + np.arange(columns))[::-1])
    label = dense @ np.random.default_rng(9).normal(size=columns) + rng.normal(size=rows)
    return sparse.csr_array(dense), label


def with_nan(matrix):
    return np.where(matrix.toarray() == 0, np.nan, matrix.toarray())


@pytest.mark.parametrize(
    "params",
    [{}, {"max_bin": 500, "subsample": 0.7}, {"max_leaves": 20, "max_cached_hist_node": 3}],
    ids=str,
)
def test_absent_values_train_as_missing_ones_do(device, params):
    matrix, label = make_sparse()
    weight = np.arange(len(label)) % 4
    found = fit(matrix, label, params | {"device": device}, weight=weight)
    assert trees_of(found) == trees_of(fit(with_nan(matrix), label, params, weight=weight))


def test_the_model_is_xgboosts_and_goes_both_ways(device):
    matrix, label = make_sparse(levels=6)
    params = {"max_depth": 4, "min_child_weight": 4}
    ours = fit(matrix, label, params | {"device": device})
    theirs = xgboost.train(params, xgboost.DMatrix(matrix, label), 4)
    expected = theirs.inplace_predict(matrix)
    for booster in (
        ours,
        xgboost.Booster(model_file=ours.save_raw()),
        tb.Booster(model_file=theirs.save_raw()),
    ):
        np.testing.assert_allclose(booster.inplace_predict(matrix), expected, atol=1e-4)


def test_pages_ranks_threads_and_blocks_do_not_matter(device, monkeypatch):
    matrix, score = make_sparse()
    label, params = np.digitize(score, [-1, 1]), OBJECTIVES["classes"]
    expected = fit(matrix, label, params | {"nthread": 1}).save_raw()
    monkeypatch.setattr(binned, "PAGE_ROWS", 700)
    monkeypatch.setattr(sparse_tables, "BATCH_ENTRIES", 900)
    monkeypatch.setattr(sparse_sketch, "MIN_BLOCK", 100)
    monkeypatch.setattr(cpu_backend, "MAX_SPARE", 0)
    shares = [slice(1000), slice(0), slice(1000, None)]

    def work(rank):
        own = tb.QuantileDMatrix(matrix[shares[rank]], label[shares[rank]])
        return tb.train(params | {"device": device}, own, 4).save_raw()

    assert run_ranks(3, work) == [expected] * 3


def test_evaluation_and_quantile_matrices_agree_with_prediction(device):
    train, (other, label) = tb.QuantileDMatrix(*make_sparse()), make_sparse(seed=1)
    valid, history = tb.QuantileDMatrix(other.copy(), label, ref=train, device=device), {}
    booster = tb.train(
        {"device": device}, train, 4, [(valid, "v")], evals_result=history, verbose_eval=0
    )
    np.testing.assert_array_equal(booster.predict(valid), booster.inplace_predict(other))
    assert history["v"]["rmse"][-1] == booster.scores(tb.DMatrix(other, label))[0][1]


def unsorted_with_duplicates(matrix):
    reverse = np.concatenate(
        [
            np.arange(b - 1, a - 1, -1)
            for a, b in zip(matrix.indptr, matrix.indptr[1:], strict=False)
        ]
    )
    arrays = (
        np.repeat(matrix.data[reverse] / 2, 2),
        np.repeat(matrix.indices[reverse], 2),
        matrix.indptr * 2,
    )
    return sparse.csr_matrix(arrays, matrix.shape)


@pytest.mark.parametrize(
    "form", [sparse.csc_array, sparse.coo_matrix, sparse.lil_array, unsorted_with_duplicates]
)
def test_any_format_is_read_as_scipy_reads_it_and_left_alone(form):
    matrix, label = make_sparse(300)
    given = form(matrix)
    stored = given.nnz
    assert fit(given, label).save_raw() == fit(matrix, label).save_raw() and given.nnz == stored


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("index", [-1, 10**6])
def test_indices_out_of_range_are_refused(form, index):
    matrix = form(make_sparse(300)[0])
    matrix.indices[5] = index
    with pytest.raises(tb.XGBoostError, match="not a sound"):
        tb.DMatrix(matrix)


COLUMN = np.tile([0.0, 1, 2], 10)[:, None]
LABEL = 10.0 * (COLUMN[:, 0] == 0) + COLUMN[:, 0]


@pytest.mark.parametrize("trained", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("asked", [np.asarray, sparse.csr_array])
def test_a_table_predicts_the_same_sparse_or_dense(device, trained, asked):
    booster = tb.Booster(model_file=fit(trained(COLUMN), LABEL, EXACT, 1).save_raw())
    np.testing.assert_allclose(booster.inplace_predict(asked(COLUMN)), LABEL, atol=1e-5)
    more = tb.train({"device": device}, tb.DMatrix(asked(COLUMN), -LABEL), 1, xgb_model=booster)
    np.testing.assert_allclose(more.inplace_predict(trained(COLUMN)), -LABEL, atol=1e-5)


def test_a_column_with_both_zeros_and_missing_values_cannot_switch_form():
    dense = np.tile([0, np.nan, 2], 10)[:, None]
    stored = sparse.csr_array(np.nan_to_num(dense + 1))
    stored.data -= 1
    for trained, asked in ((dense, stored), (stored, dense)):
        booster = fit(trained, LABEL, EXACT, 1, feature_names=["dose"])
        np.testing.assert_allclose(booster.inplace_predict(trained), LABEL, atol=1e-5)
        with pytest.raises(tb.XGBoostError, match="'dose' had both zeros and missing"):
            booster.inplace_predict(asked)


def test_a_model_from_xgboost_keeps_absent_as_missing():
    theirs = xgboost.train(EXACT, xgboost.DMatrix(sparse.csr_array(COLUMN), LABEL), 1)
    found = tb.Booster(model_file=theirs.save_raw()).inplace_predict(COLUMN)
    np.testing.assert_allclose(found, theirs.inplace_predict(COLUMN), atol=1e-5)


def test_a_narrower_sparse_table_stores_nothing_in_the_last_columns():
    matrix, label = make_sparse()
    booster, narrow = fit(matrix, label), matrix[:, :57]
    padded = sparse.hstack([narrow, sparse.csr_array((3000, 3))])
    np.testing.assert_array_equal(booster.inplace_predict(narrow), booster.inplace_predict(padded))


@pytest.mark.filterwarnings("ignore:The columns")
def test_sparse_columns_may_hold_categories_and_dates(device):
    rng = np.random.default_rng(0)
    dense = np.c_[rng.integers(1, 9, 900), rng.integers(20240101, 20240105, 900)]
    matrix = sparse.csr_array(dense * (rng.random(dense.shape) < 0.1))
    label, kinds = (matrix.toarray() % 2).sum(axis=1), ["c", "q"]
    for params in ({}, {"max_cat_to_onehot": 2}):
        found = fit(matrix, label, params | {"device": device}, feature_types=kinds)
        assert trees_of(found) == trees_of(
            fit(with_nan(matrix), label, params, feature_types=kinds)
        )
    assert np.corrcoef(found.inplace_predict(matrix), label)[0, 1] > 0.95


def test_memory_follows_the_non_zeros():
    rng = np.random.default_rng(0)
    matrix = sparse.random_array((100_000, 100_000), density=1e-5, format="csr", rng=rng)
    fit(matrix[:99], np.arange(99), rounds=1)  # compiles
    tracemalloc.start()
    fit(matrix, rng.normal(size=100_000), {"max_depth": 3}, 1).inplace_predict(matrix)
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert most < 150e6  # a byte a cell would be 10 GB


def test_sparse_columns_of_more_than_a_byte_of_codes_train_as_dense_ones(device):
    rng = np.random.default_rng(0)
    values = rng.integers(1, 600, (20_000, 4)) * (rng.random((20_000, 4)) < 0.1)
    dense, label = np.where(values == 0, np.nan, values), (values > 450).sum(axis=1)
    params, stored = {"max_bin": 700, "device": device}, sparse.csr_array(values)
    assert trees_of(fit(stored, label, params)) == trees_of(fit(dense, label, params))
