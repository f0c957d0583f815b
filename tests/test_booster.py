import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import xgboost
from support import OBJECTIVES, fit, host, make_table, trees_of

import tallyboost as tb
from tallyboost.pages import binned
from tallyboost.tables import features


@pytest.mark.parametrize(
    ("task", "params"),
    [*OBJECTIVES.items(), ("classes", {"objective": "multi:softmax", "num_class": 3})],
)
@pytest.mark.parametrize("strict_shape", [False, True])
@pytest.mark.parametrize("rows", [1, 130])
def test_predictions_have_xgboosts_shapes_and_values(xp, task, params, strict_shape, rows):
    data, label = make_table(task=task)
    ours = fit(data, label, params)
    theirs, data = xgboost.Booster(model_file=ours.save_raw()), data[:rows]
    for margin in (False, True):
        options = {"strict_shape": strict_shape, "iteration_range": (1, 3)}
        expected = theirs.predict(xgboost.DMatrix(data), output_margin=margin, **options)
        found = ours.predict(tb.DMatrix(xp.asarray(data)), output_margin=margin, **options)
        np.testing.assert_allclose(found, expected, atol=1e-5, strict=True)
        kind = "margin" if margin else "value"
        direct = ours.inplace_predict(xp.asarray(data), predict_type=kind, **options)
        np.testing.assert_array_equal(host(direct), found, strict=True)


def test_batches_and_pages_do_not_change_predictions(xp, monkeypatch):
    data, label = make_table(task="classes")
    booster, margin = (
        fit(data, label, OBJECTIVES["classes"]),
        np.cos(np.arange(1800)).reshape(-1, 3),
    )
    expected = booster.inplace_predict(data, base_margin=margin)
    monkeypatch.setattr(binned, "PAGE_ROWS", 250)
    monkeypatch.setattr(features, "HOST_BATCH_CELLS", 400)
    monkeypatch.setattr(features, "GPU_BATCH_CELLS", 400)
    found = booster.inplace_predict(xp.asarray(data), base_margin=margin.ravel())
    np.testing.assert_array_equal(host(found), expected)
    assert booster.inplace_predict(xp.asarray(data[:0])).shape == (0, 3)


def test_wrong_columns_names_and_ranges_are_refused():
    data, label = make_table(columns=3)
    booster = fit(data, label, feature_names=["a", "b", "c"])
    with pytest.raises(tb.XGBoostError, match="2 columns, but the model has 3"):
        booster.inplace_predict(data[:, :2])
    with pytest.raises(tb.XGBoostError, match=r"lacks \['b'\] and also has \['d'\]"):
        booster.predict(tb.DMatrix(data, feature_names=["a", "c", "d"]))
    with pytest.raises(tb.XGBoostError, match="the model has 4 rounds"):
        booster.inplace_predict(data, iteration_range=(0, 5))
    with pytest.raises(tb.XGBoostError, match="no model yet"):
        tb.Booster().inplace_predict(data)


def test_updating_by_hand_equals_train_whatever_is_asked_in_between(device):
    data, label = make_table(task="binary")
    matrix, params = tb.DMatrix(data, label), OBJECTIVES["binary"] | {"subsample": 0.7}
    booster = tb.Booster(params | {"device": device}, [matrix])
    assert booster.predict(matrix)[0] == 0.5
    for index in range(4):
        booster.update(matrix, index)
        assert booster.num_boosted_rounds() == index + 1
        np.testing.assert_array_equal(booster.predict(matrix), booster.inplace_predict(data))
        booster = pickle.loads(pickle.dumps(booster)) if index == 1 else booster
    assert booster.save_raw() == fit(data, label, params).save_raw()


def test_parameters_and_data_may_change_between_rounds(device):
    first, second = tb.DMatrix(*make_table()), tb.DMatrix(*make_table(seed=1))
    booster, expected = tb.Booster({"device": device}), None
    for matrix, params in (
        (first, {}),
        (first, {"max_depth": 2}),
        (second, {}),
        (first, {"max_bin": 9}),
    ):
        booster.set_param(params)
        booster.update(matrix, 0)
        expected = tb.train(params, matrix, 1, xgb_model=expected and expected.save_raw())
    assert booster.save_raw() == expected.save_raw()


def test_slices_and_copies_are_models_of_their_own():
    data, label = make_table(task="classes")
    booster = fit(data, label, OBJECTIVES["classes"], 5)
    expected = booster.inplace_predict(data, iteration_range=(1, 4))
    np.testing.assert_array_equal(booster[1:4].inplace_predict(data), expected)
    assert [len(trees_of(part)) for part in (*booster, booster[::2])] == [3] * 5 + [9]
    with pytest.raises(IndexError):
        booster[2:9]
    twin = copy.deepcopy(booster)
    twin.update(tb.DMatrix(data, label), 5)
    twin.set_attr(owner="twin")
    assert (booster.num_boosted_rounds(), booster.attributes()) == (5, {})


def test_a_booster_does_not_keep_a_dropped_matrix_alive(device):
    data, label = make_table()
    train = tb.DMatrix(data, label)
    booster = tb.train({"device": device}, train, 2)
    held = tb.DMatrix(data, label)
    booster.eval(held)
    first = weakref.ref(held._dataset)
    del held
    booster.eval(train)
    gc.collect()
    assert first() is None


def test_a_model_is_saved_alike_under_any_print_options():
    booster = fit(*make_table())
    expected = booster.save_raw("json")
    with np.printoptions(legacy="1.13", precision=2):
        assert booster.save_raw("json") == expected


def test_a_split_on_missing_alone_holds_for_values_of_any_size(device):
    data = np.tile([1.0, 2.0, np.nan, np.nan], 10)[:, None]
    booster = fit(data, np.isnan(data[:, 0]), {"device": device})
    assert len(set(booster.inplace_predict(np.array([[-np.inf], [1], [1e30], [np.inf]])))) == 1
