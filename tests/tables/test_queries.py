"""Query groups and their weights."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost

import tallyboost as tb

DATA = np.arange(12.0).reshape(6, 2)
PATTERN = [0, 1, 0, 2, 1, 0]
TEXT = ["z", "a", "z", "m", "a", "z"]


@pytest.mark.parametrize(
    "qid",
    [
        np.array([2**62 + 1, 2**62, -4])[PATTERN],
        [[2**64 - 1, 2**64 - 2, 0][query] for query in PATTERN],
        np.array([0.5, 0.25, 7])[PATTERN],
        TEXT,
        pd.Series(TEXT),
        pd.Series(TEXT, dtype="category"),
        pl.Series(TEXT),
    ],
)
def test_ids_of_any_type_and_order_are_grouped_and_saved(tmp_path, qid):
    tb.DMatrix(DATA, qid=qid, weight=[5, 6, 7]).save_binary(tmp_path / "saved")
    matrix = tb.DMatrix(tmp_path / "saved")
    assert matrix.get_uint_info("qid").tolist() == PATTERN
    assert (matrix.get_group().tolist(), matrix.get_weight().tolist()) == ([3, 2, 1], [5, 6, 7])


def test_a_column_can_hold_the_ids():
    matrix = tb.DMatrix(pd.DataFrame({"x": DATA[:, 0], "query": TEXT}), qid="query")
    assert (matrix.num_col(), matrix.get_group().tolist()) == (1, [3, 2, 1])


def test_a_slice_keeps_the_queries_of_its_rows_with_their_weights():
    part = tb.DMatrix(DATA, group=[2, 0, 1, 3], weight=[5, 6, 7, 8]).slice([4, 0, 5], True)
    assert (part.get_group().tolist(), part.get_weight().tolist()) == ([2, 1], [8, 5])


def test_weights_stay_with_their_queries_if_those_are_as_many_and_else_with_their_rows():
    matrix = tb.DMatrix(DATA, group=[2, 4], weight=[5, 6])
    matrix.set_group([3, 3])
    assert matrix.get_weight().tolist() == [5, 6]
    matrix.set_group([1, 2, 3])
    assert matrix.get_weight().tolist() == [5, 5, 5, 6, 6, 6]


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ({"qid": ["a", None, "a", "b", "b", "b"]}, "row 1 has None"),
        ({"qid": np.array([1, 1, np.nan, 2, 2, 2])}, "row 2 has nan"),
        ({"qid": [1, 2]}, r"shape \(6,\)"),
        ({"group": [2.5, 3.5]}, "number of rows in each query"),
        ({"group": [7, -1]}, "number of rows in each query"),
        ({"group": [3, 3], "weight": [1, 2, 3]}, "2 queries and 6 rows"),
        ({"group": [3, 3], "weight": [1, -2]}, "not be negative"),
    ],
)
def test_bad_queries_are_explained(info, message):
    with pytest.raises(tb.XGBoostError, match=message):
        tb.DMatrix(DATA, **info)


@pytest.mark.filterwarnings("ignore:.*Text file input")
def test_libsvm_query_ids_read_as_in_xgboost(tmp_path):
    path = tmp_path / "table.txt"
    path.write_text("1 qid:3 1:2\n0 qid:3 0:1 2:5\n\n2 qid:9 1:4 # qid:1\n")
    ours, theirs = (library.DMatrix(f"{path}?format=libsvm") for library in (tb, xgboost))
    assert ours.get_group().tolist() == theirs.get_group().tolist() == [2, 1]
    np.testing.assert_array_equal(ours.get_data().toarray(), theirs.get_data().toarray())
    assert tb.DMatrix(f"{path}?format=libsvm", group=[1, 2]).get_group().tolist() == [1, 2]
    path.write_text("1 qid:3 1:2\n0 0:1\n")
    with pytest.raises(tb.XGBoostError, match="qid on 1 of its 2 rows"):
        tb.DMatrix(f"{path}?format=libsvm")
