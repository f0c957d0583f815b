import tracemalloc

import numpy as np
import pytest
from support import fit, host, make_table

import tallyboost as tb
from tallyboost.matrix import quantile

DATA, LABEL = make_table(200, 4, levels=8)


def read_only(data):
    data = data.copy()
    data.flags.writeable = False
    return data


class DLPackOnly:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("kind", [tb.DMatrix, tb.QuantileDMatrix])
@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        np.ma.masked_invalid,
        np.ndarray.tolist,
        read_only,
        lambda data: data.astype(">f8"),
        lambda data: data.astype(np.float16),
        lambda data: np.where(np.isnan(data), None, data),
        lambda data: np.repeat(data, 2, axis=1)[:, ::2],
        lambda data: data[::-1].copy()[::-1],
    ],
)
def test_any_form_of_array_is_as_a_plain_copy(kind, form):
    booster = tb.train({}, kind(form(DATA), LABEL), 4)
    assert booster.save_raw() == fit(DATA, LABEL).save_raw()
    np.testing.assert_array_equal(
        booster.inplace_predict(form(DATA)), booster.inplace_predict(DATA)
    )


@pytest.mark.parametrize("kind", [tb.DMatrix, tb.QuantileDMatrix])
def test_device_arrays_come_in_by_either_protocol_and_train_anywhere(device, xp, kind):
    data, expected = xp.asarray(DATA), fit(DATA, LABEL)
    for form in (data, DLPackOnly(data), xp.asfortranarray(data.astype("f8"))):
        for where in {device, "cpu"}:
            booster = tb.train({"device": where}, kind(form, xp.asarray(LABEL)), 4)
            assert booster.save_raw() == expected.save_raw()
        found = booster.inplace_predict(form)
        assert isinstance(found, xp.ndarray)
        np.testing.assert_array_equal(host(found), expected.inplace_predict(DATA))


def test_a_missing_marker_is_as_nan(device):
    marked = np.nan_to_num(DATA, nan=-999)
    booster = fit(marked, LABEL, {"device": device}, missing=-999)
    assert booster.save_raw() == fit(DATA, LABEL).save_raw()
    found = booster.inplace_predict(marked, missing=-999)
    np.testing.assert_array_equal(found, booster.inplace_predict(DATA))


def test_infinity_is_an_extreme_value(device):
    data = np.repeat([-np.inf, 0, np.inf, np.nan], 10)[:, None]
    label = np.repeat([1, 2, 3, 9], 10)
    booster = fit(data, label, {"eta": 1, "lambda": 0, "device": device}, 1)
    booster.load_model(booster.save_raw("json"))
    np.testing.assert_allclose(booster.inplace_predict(data), label, atol=1e-5)
    np.testing.assert_allclose(booster.inplace_predict([[-1e300], [1e300]]), [1, 3], atol=1e-5)


@pytest.mark.parametrize("kind", [tb.DMatrix, tb.QuantileDMatrix])
def test_a_matrix_does_not_follow_later_changes_to_the_arrays(kind):
    data, label = DATA.copy(), LABEL.copy()
    matrix = kind(data, label)
    data[:], label[:] = 0, 0
    assert tb.train({}, matrix, 4).save_raw() == fit(DATA, LABEL).save_raw()


def test_a_large_host_array_is_binned_on_the_device_that_trains(device, monkeypatch):
    monkeypatch.setattr(quantile, "WAIT_CELLS", 100)
    monkeypatch.setattr(quantile, "cuda_is_installed", lambda: True)
    data = DATA.copy()
    used, spoiled = tb.QuantileDMatrix(data, LABEL), tb.QuantileDMatrix(data, LABEL)
    at_once = tb.QuantileDMatrix(data, LABEL, device=device)
    expected = tb.train({"device": device}, used, 4).save_raw()
    assert used._dataset.device.startswith(device) and expected == fit(DATA, LABEL).save_raw()
    np.random.default_rng(0).shuffle(data)
    assert tb.train({}, at_once, 4).save_raw() == tb.train({}, used, 4).save_raw() == expected
    with pytest.raises(tb.XGBoostError, match="changed before its first use"):
        tb.train({"device": device}, spoiled, 4)


def test_a_quantile_matrix_predicts_exactly_or_asks_for_ref(device):
    train, other = tb.QuantileDMatrix(*make_table(3000)), make_table(500, seed=1)[0] * 2
    booster = tb.train({"device": device}, train, 5)
    expected = booster.inplace_predict(other)
    with_ref = tb.QuantileDMatrix(other.copy(), ref=train, device=device)
    np.testing.assert_array_equal(booster.predict(with_ref), expected)
    without_ref = tb.QuantileDMatrix(other, device=device)
    np.testing.assert_array_equal(booster.predict(without_ref), expected)
    other += 1
    for inexact in (without_ref, tb.QuantileDMatrix(other.copy())):
        with pytest.raises(tb.XGBoostError, match="ref="):
            booster.predict(inexact)


def test_max_bin_comes_from_a_quantile_matrix_and_must_not_contradict_it():
    matrix = tb.QuantileDMatrix(DATA, LABEL, max_bin=4)
    assert tb.train({}, matrix, 4).save_raw() == fit(DATA, LABEL, {"max_bin": 4}).save_raw()
    with pytest.raises(tb.XGBoostError, match=r"max_bin is 9.*built with 4"):
        tb.train({"max_bin": 9}, matrix, 1)


def test_new_labels_and_weights_take_effect():
    data, label = make_table(2000)
    matrix, weight = tb.DMatrix(data, label), np.exp(label)
    tb.train({}, matrix, 1)
    matrix.set_info(label=-label, weight=weight)
    assert tb.train({}, matrix, 4).save_raw() == fit(data, -label, weight=weight).save_raw()
    np.testing.assert_array_equal(matrix.get_label(), -label)


def spoiled(value):
    return np.r_[np.ones(7), value, np.ones(192)]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"data": DATA[0]}, r"rows by columns.*\(4,\)"),
        ({"data": DATA[:, :0]}, "rows by columns"),
        ({"data": DATA.astype(str)}, "real numbers"),
        ({"data": [[1, 2], [3]]}, "not an array of numbers"),
        ({"label": np.tile(LABEL, 2)}, r"label has shape \(400,\).*\(200,\)"),
        ({"label": spoiled(np.nan)}, "label must be finite.*row 7"),
        ({"label": spoiled(1e300)}, "label must be finite.*row 7"),
        ({"weight": spoiled(-1)}, "weight must not be negative.*row 7"),
        ({"weight": np.ones((200, 2))}, r"weight has shape.*\(200,\)"),
        ({"weight": np.zeros(200)}, "weight is zero for every"),
        ({"base_margin": spoiled(np.inf)}, "base_margin must be finite.*row 7"),
        ({"base_margin": np.ones((3, 200))}, r"base_margin has shape \(3, 200\)"),
        ({"base_margin": np.ones((200, 3))}, r"must have shape \(200, 1\)"),
        ({"feature_weights": [1, 2]}, r"feature_weights has shape.*\(4,\)"),
        ({"feature_names": list("abca")}, "repeats 'a'"),
        ({"feature_names": list("ab")}, "2 feature_names for 4"),
        ({"missing": "none"}, "missing must be a number"),
        ({"data": DATA[:0], "label": LABEL[:0]}, "no rows"),
        ({"label": None}, "needs a matrix with a label"),
    ],
)
@pytest.mark.parametrize("kind", [tb.DMatrix, tb.QuantileDMatrix])
def test_bad_input_is_refused_by_name(kind, arguments, complaint):
    with pytest.raises(tb.XGBoostError, match=complaint):
        tb.train({}, kind(**{"data": DATA, "label": LABEL} | arguments), 1)


@pytest.mark.parametrize("params", [{}, {"grow_policy": "lossguide", "max_leaves": 20}], ids=str)
def test_memory_grows_by_two_bytes_a_cell_and_32_a_row(params):
    def peak(rows):
        data, label = make_table(rows, 32, "binary")
        tracemalloc.start()
        matrix = tb.QuantileDMatrix(data, label, weight=label + 1, device="cpu")
        tb.train({"objective": "binary:logistic", "nthread": 2} | params, matrix, 2)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    fit(*make_table(70_000, 32, "binary"), {"objective": "binary:logistic"} | params)  # compiles
    assert peak(1_200_000) - peak(800_000) <= 400_000 * (2 * 32 + 32)


def test_training_continues_on_a_quantile_matrix_of_a_temporary_view(device):
    data, label = make_table(2000)
    first = tb.train({"device": device}, tb.QuantileDMatrix(data[:1000], label[:1000]), 2)
    continued = [
        tb.train({"device": device}, kind(data[1000:], label[1000:]), 2, xgb_model=first).save_raw()
        for kind in (tb.QuantileDMatrix, tb.DMatrix)
    ]
    assert continued[0] == continued[1]
