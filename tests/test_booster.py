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


@pytest.mark.parametrize(
    ("task", "n_parallel"), [("regression", 1), ("classes", 1), ("classes", 5)]
)
@pytest.mark.parametrize("strict_shape", [False, True])
def test_leaves_have_xgboosts_shapes_and_numbers(xp, monkeypatch, task, n_parallel, strict_shape):
    data, label = make_table(90, task=task)
    params = OBJECTIVES[task] | {"num_parallel_tree": n_parallel, "subsample": 0.8}
    theirs = xgboost.train(params, xgboost.DMatrix(data, label), 5)
    ours = tb.Booster(model_file=theirs.save_raw())
    monkeypatch.setattr(binned, "PAGE_ROWS", 50)
    for stop in (0, 1, np.int64(3)):
        options = {"pred_leaf": True, "strict_shape": strict_shape, "iteration_range": (0, stop)}
        expected = theirs.predict(xgboost.DMatrix(data), **options)
        found = ours.predict(tb.DMatrix(xp.asarray(data)), **options)
        np.testing.assert_array_equal(found, expected, strict=True)


def test_leaves_are_the_same_from_a_quantile_matrix_and_in_any_range(device):
    data, label = make_table(90)
    matrix = tb.QuantileDMatrix(data, label, device=device)
    booster = tb.train({"device": device}, matrix, 3)
    expected = booster.predict(tb.DMatrix(data), pred_leaf=True)
    found = booster.predict(matrix, pred_leaf=True, iteration_range=(1, 3))
    np.testing.assert_array_equal(found, expected[:, 1:])


def test_predictions_that_cannot_be_given_are_refused():
    data, label = make_table()
    booster, matrix = fit(data, label), tb.DMatrix(data)
    for names, complaint in {
        ("pred_leaf", "output_margin"): "pred_leaf cannot",
        ("pred_leaf", "pred_contribs"): "pred_leaf cannot",
        ("pred_contribs", "pred_interactions"): "not both",
        ("pred_interactions", "approx_contribs"): "pred_contribs alone",
    }.items():
        with pytest.raises(tb.XGBoostError, match=complaint):
            booster.predict(matrix, **dict.fromkeys(names, True))


def test_indexes_mean_what_they_do_in_xgboost():
    ours = fit(*make_table(), rounds=5)
    theirs = xgboost.Booster(model_file=ours.save_raw())
    for index in (..., np.int32(2), slice(..., 3), slice(np.int64(1), ..., 2), slice(0, 0)):
        assert trees_of(ours[index]) == trees_of(tb.Booster(model_file=theirs[index].save_raw()))
    errors = [(5, IndexError), (slice(3, 1), ValueError), (slice(2, 2), ValueError)]
    for index, error in (*errors, ((0, 1), ValueError), ("1", TypeError)):
        for booster in (ours, theirs):
            with pytest.raises(error):
                booster[index]


def test_boost_from_average_decides_whether_the_intercept_is_estimated():
    data, label = make_table()
    assert fit(data, label, {"boost_from_average": 0}, 0).inplace_predict(data)[0] == 0.5
    with pytest.warns(UserWarning, match="base_score is not used"):
        booster = fit(data, label, {"boost_from_average": 1, "base_score": 9}, 0)
    assert booster.inplace_predict(data)[0] == pytest.approx(label.mean())


def test_own_gradients_may_lie_on_either_device_with_any_strides(device, xp):
    data, label = make_table(60)
    labels = np.stack([label, -2 * label], axis=1)
    matrix = tb.DMatrix(data, labels)
    expected = tb.train({"base_score": 0.5}, matrix, 2).save_raw()

    def strided(margin, _):
        assert margin.shape == labels.shape
        return xp.asarray((margin - labels).T.copy()).T, xp.ones((120, 6))[::2, ::3]

    for where in {device, "cpu"}:
        assert tb.train({"device": where}, matrix, 2, obj=strided).save_raw() == expected
    booster, hess = tb.Booster({"device": device}), np.ones((60, 2))
    with pytest.raises(tb.XGBoostError, match=r"grad has shape \(2, 60\)"):
        booster.boost(matrix, 0, grad=xp.ones((2, 60)), hess=xp.asarray(hess))
    hess[[7, 9], [1, 0]] = np.nan
    with pytest.raises(tb.XGBoostError, match=r"hess must be finite.* row 7"):
        booster.boost(matrix, 0, grad=xp.ones((60, 2)), hess=xp.asarray(hess))


def test_an_objective_follows_its_parameters_between_rounds():
    matrix = tb.DMatrix(*make_table(task="binary"))
    booster = tb.Booster(OBJECTIVES["binary"])
    booster.update(matrix, 0)
    expected = tb.train({"scale_pos_weight": 3}, matrix, 1, xgb_model=booster.save_raw())
    booster.set_param("scale_pos_weight", 3)
    booster.update(matrix, 1)
    assert booster.save_raw() == expected.save_raw()


def test_xgboosts_own_objects_are_refused_by_their_full_names():
    matrix = xgboost.DMatrix(*make_table())
    with pytest.raises(TypeError, match=r"not xgboost\.core\.DMatrix"):
        tb.train({}, matrix)
    with pytest.raises(TypeError, match=r"xgboost\.core\.Booster.*save_raw"):
        tb.Booster(model_file=xgboost.train({}, matrix, 1))
