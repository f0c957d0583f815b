import numpy as np
import pytest
import xgboost
from support import OBJECTIVES, fit, make_table, trees_of

import tallyboost as tb
from tallyboost.callback import (
    EarlyStopping,
    LearningRateScheduler,
    ProgressBar,
    TrainingCallback,
    TrainingCheckPoint,
)

METRICS = {
    "regression": ["rmse", "mae"],
    "binary": ["logloss", "error", "error@0.7", "rmse"],
    "classes": ["mlogloss", "merror"],
}


def train_and_validate(library, task, params, rounds, **options):
    train = library.QuantileDMatrix(*make_table(2000, task=task, levels=10))
    data, label = make_table(700, task=task, levels=10, seed=1)
    plain = library.DMatrix(data, label, weight=np.arange(700) % 5)
    evals = [
        (train, "train"),
        (library.QuantileDMatrix(data, label, ref=train), "ref"),
        (plain, "plain"),
    ]
    history, params = {}, OBJECTIVES[task] | {"max_depth": 3} | params
    options = {"verbose_eval": False} | options
    return library.train(
        params, train, rounds, evals=evals, evals_result=history, **options
    ), history


@pytest.mark.parametrize("task", OBJECTIVES)
def test_the_history_of_each_metric_is_xgboosts(device, task):
    params = {"eval_metric": METRICS[task]}
    _, ours = train_and_validate(tb, task, params | {"device": device}, 6)
    _, theirs = train_and_validate(xgboost, task, params, 6)
    for name, metrics in theirs.items():
        assert list(ours[name]) == list(metrics)
        np.testing.assert_allclose(list(ours[name].values()), list(metrics.values()), atol=1e-5)


def test_early_stopping_and_its_log_are_xgboosts(device, capsys):
    options = {"early_stopping_rounds": 3, "verbose_eval": 4}
    ours, _ = train_and_validate(tb, "binary", {"eta": 0.8, "device": device}, 99, **options)
    printed = capsys.readouterr().out
    theirs, _ = train_and_validate(xgboost, "binary", {"eta": 0.8}, 99, **options)
    assert printed == capsys.readouterr().out
    assert ours.num_boosted_rounds() == theirs.num_boosted_rounds() < 99
    assert ours.best_iteration == theirs.best_iteration
    assert ours.best_score == pytest.approx(theirs.best_score, abs=1e-5)


def test_one_early_stopping_object_serves_two_fits_and_can_keep_the_best():
    stopper = EarlyStopping(rounds=2, save_best=True, data_name="ref", metric_name="rmse")
    (first, history), (second, _) = (
        train_and_validate(tb, "regression", {"eta": 0.9}, 99, callbacks=[stopper])
        for _ in range(2)
    )
    assert first.save_raw() == second.save_raw()
    assert (
        first.num_boosted_rounds() - 1 == first.best_iteration == np.argmin(history["ref"]["rmse"])
    )


def test_evaluation_sets_follow_leaf_wise_trees_and_earlier_models(device):
    valid, history = tb.DMatrix(*make_table(seed=1)), {}
    params = {"grow_policy": "lossguide", "max_leaves": 9, "max_depth": 0, "device": device}
    booster = tb.train(
        params, tb.DMatrix(*make_table()), 3, xgb_model=fit(*make_table(seed=2)),
        evals=[(valid, "valid")], evals_result=history, verbose_eval=False,
    )  # fmt: skip
    assert history["valid"]["rmse"] == [booster[:stop].scores(valid)[0][1] for stop in (5, 6, 7)]


def test_continuing_leaves_the_old_model_alone_and_forgets_its_best_round():
    first, _ = train_and_validate(tb, "regression", {"eta": 0.9}, 99, early_stopping_rounds=1)
    before = first.save_raw()
    more = tb.train({"max_depth": 1}, tb.DMatrix(*make_table()), 2, xgb_model=first)
    assert first.save_raw() == before and not hasattr(more, "best_iteration")
    assert len(trees_of(more)[-1]["parents"]) == 3


def test_custom_objectives_and_metrics_act_as_in_xgboost(device):
    def squared(margin, matrix):
        return margin - matrix.get_label(), np.ones_like(margin)

    def worst(margin, matrix):
        return "worst", abs(margin - matrix.get_label()).max()

    options = {"obj": squared, "custom_metric": worst}
    _, ours = train_and_validate(tb, "regression", {"device": device}, 5, **options)
    _, theirs = train_and_validate(xgboost, "regression", {}, 5, **options)
    for metric in ("rmse", "worst"):
        np.testing.assert_allclose(ours["plain"][metric], theirs["plain"][metric], atol=1e-5)


def test_a_custom_gradient_of_nan_is_refused():
    with pytest.raises(tb.XGBoostError, match=r"grad must be finite.*row 0"):
        tb.train({}, tb.DMatrix(*make_table()), 1, obj=lambda m, _: (m * np.nan, m))


def test_the_learning_rate_can_change_each_round(device):
    rates = [0.5, 0.1, 0.9, 0.2]
    _, ours = train_and_validate(
        tb, "binary", {"device": device}, 4, callbacks=[LearningRateScheduler(rates)]
    )
    schedule = xgboost.callback.LearningRateScheduler(rates)
    _, theirs = train_and_validate(xgboost, "binary", {}, 4, callbacks=[schedule])
    np.testing.assert_allclose(ours["ref"]["logloss"], theirs["ref"]["logloss"], atol=1e-5)


def test_a_checkpoint_resumes_to_the_same_bytes(tmp_path, device):
    matrix, params = tb.DMatrix(*make_table()), {"subsample": 0.6, "device": device}
    whole = tb.train(params, matrix, 150, callbacks=[TrainingCheckPoint(tmp_path, interval=70)])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model_140.ubj", "model_70.ubj"]
    assert (
        tb.train({}, matrix, 79, xgb_model=tmp_path / "model_70.ubj").save_raw() == whole.save_raw()
    )


def test_an_interrupted_fit_keeps_its_finished_rounds(device):
    class Interrupt(TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            self.model = model
            if epoch == 3:
                raise KeyboardInterrupt

    hook = Interrupt()
    with pytest.raises(KeyboardInterrupt):
        tb.train({"device": device}, tb.DMatrix(*make_table()), 9, callbacks=[hook])
    assert hook.model.save_raw() == fit(*make_table()).save_raw()


def test_a_fit_that_overflows_says_so(device):
    with pytest.raises(tb.XGBoostError, match="too large for float32"):
        fit(*make_table(), {"eta": 1e10, "device": device}, 20)


def test_weights_too_small_for_any_split_get_a_warning():
    with pytest.warns(UserWarning, match="min_child_weight is 1"):
        fit(*make_table(), weight=np.full(600, 1 / 600))


def test_no_rounds_give_the_intercept():
    data, label = make_table()
    np.testing.assert_allclose(
        fit(data, label, rounds=0).inplace_predict(data), label.mean(), rtol=1e-5
    )


def test_the_progress_bar_shows_rounds_and_metrics(capsys):
    train_and_validate(tb, "binary", {}, 3, callbacks=[ProgressBar(3)])
    shown = capsys.readouterr().err
    assert "3/3" in shown and "plain-logloss:" in shown
