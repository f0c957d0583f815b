import pickle

import numpy as np
import pytest
import xgboost
from scipy import sparse
from support import make_table

import tallyboost as tb

pd = pytest.importorskip("pandas")
DATA, LABEL = make_table(120, 4, levels=7)
FRAME = pd.DataFrame(
    {
        "x": DATA[:, 0],
        "town": np.tile(["b", "a", None], 40),
        "shop": pd.Categorical(np.tile([5, 9], 60), [9, 5]),
        "day": 20240103 + np.arange(120) % 2,
    }
)
TABLES = {
    "dense": DATA,
    "frame": FRAME,
    "sparse": sparse.csr_array(np.nan_to_num(DATA) * (DATA > 1)),
}
INFO = {
    "label": np.c_[LABEL, -LABEL],
    "weight": np.arange(120) % 3 + 1,
    "base_margin": np.cos(np.arange(240)).reshape(-1, 2),
    "label_lower_bound": LABEL,
    "label_upper_bound": np.full(120, np.inf),
    "feature_weights": [1, 2, 3, 4],
}


def trained(matrix):
    return pickle.dumps(tb.train({"colsample_bynode": 0.5}, matrix, 3))


@pytest.mark.parametrize("field", INFO)
def test_each_field_can_be_set_read_and_cleared(field):
    matrix = tb.DMatrix(DATA)
    matrix.set_float_info(field, INFO[field])
    np.testing.assert_array_equal(matrix.get_float_info(field), np.float32(INFO[field]))
    matrix.get_float_info(field)[:] = 0
    assert matrix.get_float_info(field).any()
    matrix.set_info(**{field: []})
    assert matrix.get_float_info(field).shape == (0,)


def test_groups_and_query_ids_are_kept():
    matrix = tb.DMatrix(DATA, qid=np.repeat([2**40, 3], [20, 100]))
    assert matrix.get_group().tolist() == [20, 100]
    matrix.set_group([50, 70])
    assert matrix.get_uint_info("group_ptr").tolist() == [0, 50, 120]
    with pytest.raises(tb.XGBoostError, match="sum to 120, not to 7"):
        matrix.set_group([7])
    with pytest.raises(tb.XGBoostError, match="allow_groups"):
        matrix.slice([1])


@pytest.mark.parametrize("kind", TABLES)
def test_a_slice_is_a_matrix_of_those_rows(kind):
    rows, data = np.random.default_rng(0).integers(120, size=90), TABLES[kind]
    info = {key: value if key == "feature_weights" else value[rows] for key, value in INFO.items()}
    expected = tb.DMatrix(data.iloc[rows] if kind == "frame" else data[rows], **info)
    assert trained(tb.DMatrix(data, **INFO).slice(rows)) == trained(expected)
    with pytest.raises(tb.XGBoostError, match="from 0 to 119"):
        tb.DMatrix(data).slice([120])


@pytest.mark.parametrize("kind", TABLES)
def test_a_saved_matrix_opens_whole_and_a_damaged_one_is_refused(tmp_path, kind):
    matrix, path = (
        tb.DMatrix(TABLES[kind], missing=-2, group=[60, 60], **INFO),
        tmp_path / "a.buffer",
    )
    matrix.feature_names = list("abcd")
    matrix.save_binary(path)
    for opened in (tb.DMatrix(path), tb.QuantileDMatrix(str(path))):
        assert trained(opened) == trained(matrix) and opened.get_group().tolist() == [60, 60]
        for field in INFO:
            np.testing.assert_array_equal(
                opened.get_float_info(field), matrix.get_float_info(field)
            )
    content = path.read_bytes()
    for damaged in (content[:-30], content[:900] + b"?" * 9 + content[909:]):
        path.write_bytes(damaged)
        with pytest.raises(tb.XGBoostError, match="Cannot load the matrix"):
            tb.DMatrix(path)


@pytest.mark.parametrize("data", [DATA, TABLES["sparse"], FRAME[["x", "shop"]]], ids=list(TABLES))
def test_values_and_cuts_come_back_as_xgboosts_do(data):
    ours, theirs = tb.DMatrix(data), xgboost.DMatrix(data)
    assert (ours.get_data() != theirs.get_data()).nnz == 0
    assert (
        ours.num_nonmissing()
        == tb.QuantileDMatrix(data).num_nonmissing()
        == theirs.num_nonmissing()
    )
    edges, cuts = tb.QuantileDMatrix(data).get_quantile_cut()
    their_edges, their_cuts = xgboost.QuantileDMatrix(data).get_quantile_cut()
    np.testing.assert_array_equal(edges, their_edges, strict=True)
    np.testing.assert_array_equal(cuts[cuts < 1e38], their_cuts[cuts < 1e38])
    binned = tb.QuantileDMatrix(data).get_data()
    finite = np.isfinite(binned.data)
    np.testing.assert_array_equal(binned.data[finite], ours.get_data().data[finite])
