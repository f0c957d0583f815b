"""Inputs and habits that commonly go wrong in boosting libraries."""

import multiprocessing
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import mean_squared_error, r2_score
from support import make_table

import tallyboost as tb
from tallyboost.callback import EarlyStopping, TrainingCallback
from tallyboost.cli import main
from tallyboost.collective.threads import run_ranks
from tallyboost.sklearn import XGBClassifier, XGBRegressor, XGBRFRegressor

DATA, LABEL = make_table()
VALID = {"eval_set": [make_table(seed=1)], "verbose": False}


def reloaded(model, folder):
    model.save_model(folder / "model.ubj")
    (twin := type(model)()).load_model(folder / "model.ubj")
    return twin


@pytest.mark.parametrize(
    "classes",
    [
        np.array(["n", "y"]),
        np.array(["a", "b", "ç"], object),
        np.array([b"n", b"y"]),
        np.array([-1, 1], np.int8),
        np.array([-1, 1], np.float32),
        np.array([False, True]),
        np.array([1, 2, 5]),
        np.array([2**63 + 1, 2**63 + 2], np.uint64),
        np.array(["only"]),
        np.array([0]),
        np.array([1]),
    ],
    ids=str,
)
def test_classes_keep_their_values_and_type_also_in_files(tmp_path, classes):
    codes = np.arange(300) % len(classes)
    data, labels = codes[:, None] * 1.0, classes[codes]
    model = XGBClassifier(n_estimators=3).fit(data, labels, eval_set=[(data[:1], labels[:1])])
    for each in (model, reloaded(model, tmp_path), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(each.classes_, classes, strict=True)
        np.testing.assert_array_equal(each.predict(data), labels, strict=True)
        assert each.predict_proba(data).shape == (300, len(classes)) == (300, each.n_classes_)


@pytest.mark.parametrize(
    "wrap",
    [list, pd.Series, pd.Categorical, pd.DataFrame, pl.Series, lambda y: pl.LazyFrame({"y": y})],
)
def test_labels_come_in_any_container(wrap):
    labels = np.where(LABEL > 0, "y", "n")
    model = XGBClassifier(n_estimators=20).fit(DATA, wrap(labels.tolist()))
    assert model.classes_.tolist() == ["n", "y"] and model.score(DATA, labels) > 0.9


@pytest.mark.parametrize(
    ("labels", "complaint"),
    [
        ([0, 1, np.nan], "finite, but row 2"),
        (["a", None, "b"], "row 1 has None"),
        (pd.array([1, 0, None], "boolean"), "row 2"),
        ([0, 0.5, 1], "continuous.*row 1 has 0.5"),
        ([[0, 1], [2, 0], [1, 1]], "two values"),
        ([0, 1], r"must have shape \(3,\)"),
    ],
)
def test_labels_that_are_no_classes_are_refused(labels, complaint):
    with pytest.raises(tb.XGBoostError, match=complaint):
        XGBClassifier().fit(DATA[:3], labels)


def test_further_training_keeps_the_classes_even_if_some_are_absent():
    labels = np.array(["a", "b", "c"])[make_table(task="classes")[1].astype(int)]
    first, some = XGBClassifier(n_estimators=2).fit(DATA, labels), labels != "a"
    more = XGBClassifier(n_estimators=2).fit(DATA[some], labels[some], xgb_model=first)
    assert more.classes_.tolist() == ["a", "b", "c"] and more.score(DATA[some], labels[some]) > 0.7
    with pytest.raises(tb.XGBoostError, match="the model's classes"):
        more.fit(DATA, LABEL > 0, xgb_model=first)


def test_ranks_agree_on_classes_held_out_rows_and_when_to_stop():
    order = np.argsort(LABEL)  # so that no rank has every class
    data, labels = DATA[order], np.array(["a", "b", "c"])[np.digitize(LABEL[order], [-1, 1])]

    def fit(rows=slice(None)):
        model = XGBClassifier(learning_rate=1, validation_fraction=0.2, early_stopping_rounds=1)
        return model.fit(data[rows], labels[rows]).get_booster().save_raw()

    assert run_ranks(2, lambda rank: fit(slice(300 * rank, 300 * rank + 300))) == [fit()] * 2


def test_the_command_line_and_the_estimator_read_each_others_classes(tmp_path):
    frame = pd.DataFrame({"x": np.arange(90) % 3, "y": ["cat", "dog", "eel"] * 30})
    table, path, out = (str(tmp_path / name) for name in ("t.csv", "m.json", "p.csv"))
    frame.to_csv(table, index=False)
    main(["train", table, "--label", "y", "--out", path, "--quiet"])
    (model := XGBClassifier()).load_model(path)
    assert model.score(frame[["x"]], frame["y"]) == 1
    XGBClassifier(n_estimators=3).fit(frame[["x"]], frame["y"]).save_model(path)
    main(["predict", path, table, "--out", out, "--quiet"])
    assert pd.read_csv(out)["prediction"].tolist() == frame["y"].tolist()


def test_rounds_added_after_early_stopping_count(tmp_path):
    first = XGBRegressor(learning_rate=0.9, early_stopping_rounds=2).fit(DATA, LABEL, **VALID)
    best = first.predict(DATA, iteration_range=(0, first.best_iteration + 1))
    np.testing.assert_array_equal(first.predict(DATA), best)
    first.save_model(tmp_path / "first.json")
    for earlier in (first, first.get_booster(), tmp_path / "first.json"):
        more = XGBRegressor(n_estimators=20).fit(DATA, LABEL, xgb_model=earlier)
        assert more.get_booster().num_boosted_rounds() == first.best_iteration + 3 + 20
        np.testing.assert_array_equal(more.predict(DATA), more.get_booster().inplace_predict(DATA))


def test_one_early_stopping_object_starts_afresh_in_each_fit():
    model = XGBRegressor(callbacks=[EarlyStopping(rounds=2)])
    first, second = (model.fit(DATA, LABEL, **VALID).evals_result() for _ in range(2))
    assert first == second and 3 < len(first["validation_0"]["rmse"]) < 100


def test_scikit_learns_scores_are_maximised_and_other_functions_minimised():
    def brier_score(label, prediction):
        return mean_squared_error(label, prediction)

    best = {
        XGBRegressor(eval_metric=metric, early_stopping_rounds=3)
        .fit(DATA, LABEL, **VALID)
        .best_iteration
        for metric in ("rmse", r2_score, mean_squared_error, brier_score)
    }
    assert len(best) == 1 and best.pop() > 0


def test_the_missing_value_survives_saving_and_further_training(tmp_path):
    marked = np.nan_to_num(DATA, nan=-999)
    model = XGBRegressor(n_estimators=3, missing=-999).fit(marked, LABEL)
    plain = XGBRegressor(n_estimators=3).fit(DATA, LABEL)
    np.testing.assert_array_equal(reloaded(model, tmp_path).predict(marked), plain.predict(DATA))
    more = XGBRegressor(n_estimators=2).fit(marked, LABEL, xgb_model=tmp_path / "model.ubj")
    plain.set_params(n_estimators=5).fit(DATA, LABEL)
    np.testing.assert_array_equal(more.predict(marked), plain.predict(DATA))


def test_five_rounds_saved_and_five_more_are_ten(tmp_path, device):
    labels = np.where(LABEL > 0, "y", "n")
    params = {"subsample": 0.6, "colsample_bynode": 0.5, "max_bin": 32, "random_state": 4}
    half = reloaded(XGBClassifier(n_estimators=5, **params).fit(DATA, labels), tmp_path)
    half.set_params(n_estimators=5, device=device).fit(DATA, labels, xgb_model=half)
    whole = XGBClassifier(n_estimators=10, **params).fit(DATA, labels)
    assert half.get_booster().save_raw() == whole.get_booster().save_raw()


@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:pseudohubererror"])
def test_tiny_labels_give_the_same_fit_scaled(objective):
    plain, tiny = (
        XGBRegressor(n_estimators=3, max_depth=3, objective=objective)
        .set_params(huber_slope=scale if "huber" in objective else None)
        .fit(DATA, LABEL * scale)
        .predict(DATA)
        / scale
        for scale in (1, 1e-5)
    )
    np.testing.assert_allclose(tiny, plain, atol=1e-4)


def test_typos_and_light_weights_get_one_warning_each():
    with pytest.warns(UserWarning) as caught:
        XGBRegressor(n_estimators=2, max_dept=3).fit(DATA, LABEL, sample_weight=[1 / 600] * 600)
    typo, light = (str(warning.message) for warning in caught)
    assert "Did you mean 'max_depth'" in typo and "min_child_weight is 1" in light
    XGBRegressor(n_estimators=2, max_dept=3, verbosity=0).fit(DATA, LABEL)
    XGBRegressor(n_estimators=2, booster="gblinear").fit(DATA, LABEL, sample_weight=[1e-4] * 600)


@pytest.mark.parametrize("delay", [0, 0.003, 0.02])
def test_ctrl_c_leaves_the_estimator_its_finished_rounds(device, delay):
    class Press(TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            if epoch == 2:
                threading.Timer(delay, signal.raise_signal, [signal.SIGINT]).start()

    model, labels = XGBClassifier(n_estimators=10**9, device=device), np.where(LABEL > 0, "y", "n")
    with pytest.raises(KeyboardInterrupt):
        model.set_params(callbacks=[Press()]).fit(DATA, labels, eval_set=[(DATA, labels)])
    rounds = model.get_booster().num_boosted_rounds()
    assert rounds >= len(model.evals_result()["validation_0"]["logloss"]) >= 3
    whole = XGBClassifier(n_estimators=rounds).fit(DATA, labels)
    assert model.get_booster().save_raw() == whole.get_booster().save_raw()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning", "ignore:.*fork.*:RuntimeWarning")
def test_predictions_are_right_from_eight_threads_and_after_a_fork():
    data, label = make_table(20_000, task="classes")
    model = XGBClassifier(n_estimators=5, n_jobs=2).fit(data, label)
    expected = model.predict_proba(data)
    with ThreadPoolExecutor(8) as pool:
        parts = list(pool.map(model.predict_proba, np.array_split(data, 16)))
    np.testing.assert_array_equal(np.concatenate(parts), expected)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(model.predict_proba(data), expected),
        daemon=True,
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize(
    ("model", "unused"),
    [
        (XGBRegressor(booster="gblinear", max_depth=2), "max_depth"),
        (XGBRegressor(skip_drop=0.5), "skip_drop"),
        (XGBClassifier(scale_pos_weight=3), "scale_pos_weight"),
        (XGBRFRegressor(num_parallel_tree=5), "num_parallel_tree"),
    ],
)
def test_a_parameter_without_effect_gets_one_warning(model, unused):
    with pytest.warns(UserWarning, match=f"{unused} is not used") as caught:
        model.set_params(n_estimators=2).fit(*make_table(task="classes"))
    assert len(caught) == 1


def test_a_forests_defaults_give_way_to_other_spellings():
    short, long = (
        XGBRFRegressor(n_estimators=2, **params).fit(DATA, LABEL).predict(DATA)
        for params in ({"eta": 0.5, "lambda": 9}, {"learning_rate": 0.5, "reg_lambda": 9})
    )
    np.testing.assert_array_equal(short, long)


def test_a_default_objective_does_not_replace_the_models_silently():
    first = XGBRegressor(n_estimators=1, objective="count:poisson").fit(DATA, abs(LABEL))
    with pytest.warns(UserWarning, match="pass objective='count:poisson'"):
        XGBRegressor(n_estimators=1).fit(DATA, abs(LABEL), xgb_model=first)


@pytest.mark.parametrize(
    ("former", "given"), [("multi:softprob", "binary:logistic"), ("binary:hinge", None)]
)
def test_a_classifier_goes_on_with_the_models_objective(former, given):
    half, whole = (
        XGBClassifier(n_estimators=n, objective=former).fit(DATA, LABEL > 0) for n in (1, 2)
    )
    more = XGBClassifier(n_estimators=1, objective=given).fit(DATA, LABEL > 0, xgb_model=half)
    assert more.get_booster().save_raw() == whole.get_booster().save_raw()


def test_a_fitted_classifiers_parameters_train_the_same_model():
    data, label = make_table(task="classes")
    model, matrix = XGBClassifier(n_estimators=2).fit(data, label), tb.DMatrix(data, label)
    booster = tb.train(model.get_xgb_params() | {"num_class": model.n_classes_}, matrix, 2)
    np.testing.assert_array_equal(booster.predict(matrix), model.predict_proba(data))
    assert model.fit(data, label > 0).get_booster().predict(matrix).ndim == 1


def test_a_classifier_may_be_wrapped_round_a_booster():
    model = XGBClassifier()
    model._Booster = tb.train({"objective": "binary:logistic"}, tb.DMatrix(DATA, LABEL > 0), 2)
    expected = model._Booster.inplace_predict(DATA)
    np.testing.assert_array_equal(model.predict_proba(DATA)[:, 1], expected)
    np.testing.assert_array_equal(model.predict(DATA), expected > 0.5)


def test_further_training_names_the_features_of_a_model_without_names():
    frame, model = pd.DataFrame(DATA).add_prefix("x"), XGBRegressor(n_estimators=1)
    model.fit(frame, LABEL, xgb_model=model.fit(DATA, LABEL))
    assert model.feature_names_in_.tolist() == list(frame)
    np.testing.assert_array_equal(model.predict(frame.iloc[:, ::-1]), model.predict(DATA))


def test_save_best_is_refused_before_a_linear_model_is_trained():
    model = XGBRegressor(booster="gblinear", callbacks=[EarlyStopping(rounds=1, save_best=True)])
    with pytest.raises(tb.XGBoostError, match="save_best"):
        model.fit(DATA, LABEL, **VALID)


def test_a_rank_without_rows_has_no_say_in_a_custom_metric():
    def fit(rows=slice(None)):
        model, part = XGBRegressor(n_estimators=2, eval_metric=r2_score), (DATA[rows], LABEL[rows])
        return model.fit(*part, eval_set=[part], verbose=False).evals_result()

    assert run_ranks(2, lambda rank: fit(slice(len(DATA) * rank))) == [fit()] * 2
