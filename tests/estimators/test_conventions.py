"""The estimators behave as scikit-learn and the tools built on it expect."""

import pickle
import subprocess
import sys

import numpy as np
import optuna
import pytest
import sklearn
import xgboost
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator
from support import make_table

import tallyboost as tb
from tallyboost.sklearn import (
    XGBClassifier,
    XGBRanker,
    XGBRegressor,
    XGBRFClassifier,
    XGBRFRegressor,
)

NAMES = tb.sklearn.__all__


class OneQueryRanker(XGBRanker):
    """The checks give no queries, and labels of any kind, where a ranker needs grades."""

    def fit(self, X, y, **options):
        if y is None:
            return super().fit(X, y)
        grades = np.asarray(y, float) > np.median(np.asarray(y, float))
        return super().fit(X, grades, group=[len(grades)], **options)

    score = None


FLOAT32 = {"check_regressor_multioutput": "It wants float64; ours is float32, as XGBoost's."}
REPEATS = [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")]
ROUNDED = dict.fromkeys(REPEATS, "It wants 1e-7, and float32 rounds a weight times a gradient.")
SAMPLED = dict.fromkeys(REPEATS, "A forest draws a row once, whatever its weight.")
EXCEPTIONS = {
    XGBRegressor: FLOAT32,
    XGBClassifier: ROUNDED,
    XGBRFRegressor: FLOAT32 | SAMPLED,
    XGBRFClassifier: SAMPLED,
    OneQueryRanker: {},
}


@pytest.mark.filterwarnings("ignore:No tree has a split", "ignore:Skipping check")
@pytest.mark.parametrize("kind", EXCEPTIONS)
def test_scikit_learns_checks_pass_but_for_the_named_exceptions(kind):
    results = check_estimator(kind(n_estimators=8), on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert failed.keys() == EXCEPTIONS[kind].keys(), failed
    assert sum(result["status"] == "passed" for result in results) > 20


def test_weights_act_as_repeated_rows_to_float32s_precision():
    (data, label), counts = make_table(task="classes", levels=6), np.arange(600) % 4
    model = XGBClassifier(n_estimators=3, max_depth=3)
    weighted = model.fit(data, label, sample_weight=counts).predict_proba(data)
    repeated = model.fit(data.repeat(counts, axis=0), label.repeat(counts)).predict_proba(data)
    np.testing.assert_allclose(weighted, repeated, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:.*is deprecated:FutureWarning")
@pytest.mark.parametrize("name", NAMES)
def test_arguments_and_defaults_are_xgboosts(name):
    ours, theirs = getattr(tb, name), getattr(xgboost, name)
    np.testing.assert_equal(
        ours().get_params(), theirs().get_params() | {"validation_fraction": None}
    )
    assert ours().get_xgb_params() == theirs().get_xgb_params()
    assert "max_depth\n    Most levels" in ours.__doc__


def test_other_parameters_are_kept_cloned_and_used():
    model = XGBRegressor(n_estimators=2, objective="reg:pseudohubererror", huber_slope=3)
    twin = clone(model).set_params(huber_slope=9, max_depth=2)
    assert (model.get_params()["huber_slope"], twin.kwargs) == (3, {"huber_slope": 9})
    params = {"objective": "reg:pseudohubererror", "huber_slope": 9, "max_depth": 2}
    expected = tb.train(params, tb.DMatrix(*make_table()), 2)
    assert twin.fit(*make_table()).get_booster().save_raw() == expected.save_raw()


def test_a_subclass_may_add_arguments():
    class Own(XGBRegressor):
        def __init__(self, extra=1, **kwargs):
            super().__init__(**kwargs)
            self.extra = extra

    params = clone(Own(extra=5, max_depth=2)).get_params()
    assert (params["extra"], params["max_depth"]) == (5, 2)


def test_an_unfitted_estimator_says_so():
    model = XGBClassifier()
    assert not any(hasattr(model, name) for name in ("classes_", "n_features_in_", "coef_"))
    with pytest.raises(NotFittedError):
        model.predict([[1.0]])


def test_new_parameters_leave_a_fitted_models_predictions_alone():
    data, label = make_table(task="classes")
    model = XGBClassifier(n_estimators=2).fit(data, label)
    before = model.predict_proba(data)
    model.set_params(n_jobs=1, objective="binary:logitraw", base_score=0.1, max_depth=1)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(data), before)
    assert model.get_booster()._state.params.nthread == 1
    assert model.fit(data, label > 0).n_classes_ == 2 and "<div" in model._repr_html_()


def test_a_pipeline_stops_early_in_a_parallel_search(capsys):
    data, label = make_table(task="binary")
    model = XGBClassifier(learning_rate=0.8, validation_fraction=0.2, early_stopping_rounds=2)
    pipeline, grid = make_pipeline(SimpleImputer(), model), {"xgbclassifier__max_depth": [1, 3]}
    labels = np.where(label, "yes", "no")
    search = GridSearchCV(pipeline, grid, n_jobs=2, cv=2, error_score="raise").fit(data, labels)
    alone = GridSearchCV(pipeline, grid, cv=2).fit(data, labels)
    np.testing.assert_array_equal(*(s.cv_results_["mean_test_score"] for s in (search, alone)))
    assert search.best_score_ > 0.7 and search.best_estimator_[-1].best_iteration < 50
    assert capsys.readouterr().out == ""


def test_weights_are_routed_through_a_pipeline():
    (data, label), weight = make_table(missing=0), np.arange(600) % 4
    with sklearn.config_context(enable_metadata_routing=True):
        model = XGBRegressor(n_estimators=2).set_fit_request(sample_weight=True)
        routed = make_pipeline(SimpleImputer(), model).fit(data, label, sample_weight=weight)
    direct = XGBRegressor(n_estimators=2).fit(data, label, sample_weight=weight)
    np.testing.assert_array_equal(routed.predict(data), direct.predict(data))


def test_optuna_tunes_in_threads_and_prunes_through_a_callback():
    data, label = make_table()

    class Prune(tb.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            if evals_log["validation_0"]["rmse"][-1] > 1.1 and epoch == 4:
                raise optuna.TrialPruned

    def objective(trial):
        rate = trial.suggest_categorical("rate", [0.001, 0.3])
        model = XGBRegressor(
            n_estimators=8, learning_rate=rate, validation_fraction=0.3, callbacks=[Prune()]
        )
        model.fit(data, label)
        return cross_val_score(model.set_params(callbacks=None), data, label, cv=2).mean()

    study = optuna.create_study(direction="maximize")
    for rate in (0.001, 0.3):
        study.enqueue_trial({"rate": rate})
    study.optimize(objective, n_trials=2, n_jobs=2)
    assert sorted(trial.state.name for trial in study.trials) == ["COMPLETE", "PRUNED"]
    assert study.best_params == {"rate": 0.3}


def test_without_scikit_learn_the_error_names_the_extra():
    script = "import sys; sys.modules['sklearn'] = None; from tallyboost import XGBRegressor"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "from the `scikit-learn` extra" in result.stderr
