"""The estimators against XGBoost's."""

import functools

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import metrics
from support import make_table

import tallyboost as tb

SMALL = {"n_estimators": 4, "max_depth": 2}


def table(task, seed=0):
    base = {"targets": "regression", "labels": "binary"}.get(task, task)
    data, label = make_table(task=base, levels=6, seed=seed)
    return data, label if base == task else np.stack([label, np.nan_to_num(data[:, 2]) > 0], axis=1)


def assert_same(ours, theirs, atol=2e-5):
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours, theirs, atol=atol)


def squared(label, margin, sample_weight):
    return (margin - label) * sample_weight, sample_weight


def logistic(label, margin, sample_weight):
    p = 1 / (1 + np.exp(-margin))
    return (p - label) * sample_weight, p * (1 - p) * sample_weight


@pytest.mark.parametrize(
    ("name", "task", "params"),
    [
        ("XGBRegressor", "regression", {"eval_metric": ["mae", metrics.mean_squared_error]}),
        ("XGBRegressor", "regression", {"objective": squared}),
        ("XGBRegressor", "targets", {}),
        ("XGBRegressor", "targets", {"multi_strategy": "multi_output_tree"}),
        ("XGBRegressor", "regression", {"tree_method": "approx", "importance_type": "cover"}),
        ("XGBClassifier", "binary", {"eval_metric": metrics.log_loss}),
        ("XGBClassifier", "binary", {"objective": logistic}),
        ("XGBClassifier", "classes", {}),
        ("XGBClassifier", "classes", {"objective": "multi:softmax"}),
        ("XGBClassifier", "labels", {}),
    ],
)
def test_outputs_and_attributes_are_xgboosts(device, name, task, params):
    (data, label), valid, weight = table(task), table(task, 1), np.arange(600) % 3 + 1
    options = {"eval_set": [(data, label), valid], "sample_weight_eval_set": [weight, None]}
    options |= {"sample_weight": weight, "verbose": False}
    ours = getattr(tb, name)(device=device, **SMALL, **params).fit(data, label, **options)
    theirs = getattr(xgboost, name)(**SMALL, **params).fit(data, label, **options)
    for method in ("predict", "predict_proba", "apply"):
        if hasattr(theirs, method):
            assert_same(getattr(ours, method)(valid[0]), getattr(theirs, method)(valid[0]))
    for attribute in ("feature_importances_", "intercept_", "classes_"):
        if hasattr(theirs, attribute):
            assert_same(getattr(ours, attribute), getattr(theirs, attribute))
    assert ours.score(*valid) == pytest.approx(theirs.score(*valid), abs=1e-5)
    for key, history in theirs.evals_result().items():
        pd.testing.assert_frame_equal(
            pd.DataFrame(ours.evals_result()[key]), pd.DataFrame(history), atol=2e-5
        )


@pytest.mark.parametrize(
    ("name", "task"),
    [("XGBRegressor", "regression"), ("XGBClassifier", "binary"), ("XGBClassifier", "classes")],
)
@pytest.mark.parametrize("libraries", [(tb, xgboost), (xgboost, tb)])
def test_files_go_to_and_from_xgboosts_estimators(tmp_path, name, task, libraries):
    data, label = table(task)
    frame, path = pd.DataFrame(data, columns=list("abcdef")), tmp_path / "model.json"
    saved, loaded = (getattr(library, name)() for library in libraries)
    saved.set_params(learning_rate=1, early_stopping_rounds=1)
    saved.fit(frame[:400], label[:400], eval_set=[(frame[400:], label[400:])], verbose=False)
    saved.save_model(path)
    loaded.load_model(path)
    assert_same(loaded.predict(frame, output_margin=True), saved.predict(frame, output_margin=True))
    assert_same(loaded.predict(frame), saved.predict(frame))
    assert loaded.best_iteration == saved.best_iteration
    assert loaded.feature_names_in_.tolist() == list("abcdef")
    with pytest.raises(TypeError, match="ranker"):
        libraries[1].XGBRanker().load_model(path)


@pytest.mark.parametrize("task", ["binary", "classes"])
@pytest.mark.filterwarnings("ignore:.*is deprecated")
def test_a_linear_model_has_coefficients(tmp_path, task):
    data, label = make_table(task=task, missing=0)
    params = {"booster": "gblinear", "updater": "coord_descent", "n_estimators": 5}
    ours, theirs = (lib.XGBClassifier(**params).fit(data, label) for lib in (tb, xgboost))
    assert_same(ours.predict_proba(data), theirs.predict_proba(data), 1e-4)
    assert_same(ours.intercept_, theirs.intercept_, 1e-4)
    assert_same(ours.feature_importances_, theirs.feature_importances_, 1e-4)
    assert ours.coef_.shape == theirs.coef_.shape
    ours.save_model(tmp_path / "model.ubj")
    (loaded := tb.XGBClassifier()).load_model(tmp_path / "model.ubj")
    margin = loaded.predict(data, output_margin=True)
    assert_same(margin - margin[0], (data - data[0]) @ loaded.coef_.T, 1e-4)
    assert not hasattr(tb.XGBClassifier(**SMALL).fit(data, label), "coef_")


@pytest.mark.filterwarnings("ignore:.*is now deprecated")
def test_raw_logits_become_probabilities_and_classes():
    data, label = table("binary")
    model = tb.XGBClassifier(objective="binary:logitraw", **SMALL).fit(data, label)
    theirs = xgboost.XGBClassifier(objective="binary:logitraw", **SMALL).fit(data, label)
    assert_same(model.predict_proba(data), theirs.predict_proba(data))
    np.testing.assert_array_equal(model.predict(data), model.predict_proba(data).argmax(axis=1))


def test_a_forest_is_one_round_of_many_trees(device):
    data, label = table("classes")
    forest = tb.XGBRFClassifier(n_estimators=5, max_depth=3, device=device).fit(data, label)
    assert forest.get_booster().num_boosted_rounds() == 1 and forest.apply(data).shape == (600, 15)
    assert forest.score(data, label) > 0.6
    with pytest.raises(NotImplementedError, match="single round"):
        forest.set_params(early_stopping_rounds=2).fit(data, label)


def test_gpu_arrays_give_the_same_model_and_numpy_results(gpu):
    import cupy

    (data, label), model = table("classes"), tb.XGBClassifier(**SMALL)
    expected = model.fit(data, label - 1).predict(data)
    on_gpu = cupy.asarray(data), cupy.asarray(label - 1)
    found = model.set_params(device=gpu).fit(*on_gpu, eval_set=[on_gpu]).predict(on_gpu[0])
    assert isinstance(found, np.ndarray) and (found == expected).all()


def test_the_training_set_is_binned_once_however_often_it_is_evaluated(monkeypatch):
    (data, label), built, real = table("binary"), [], tb.QuantileDMatrix.__init__
    monkeypatch.setattr(
        tb.QuantileDMatrix, "__init__", lambda *a, **k: built.append(k.get("ref")) or real(*a, **k)
    )
    tb.XGBClassifier(**SMALL).fit(data, label, eval_set=[(data, label), table("binary", 1)])
    assert [ref is None for ref in built] == [True, False]


def test_metrics_of_decisions_get_classes():
    data, label = table("classes")
    f1 = functools.partial(metrics.f1_score, average="macro")
    model = tb.XGBClassifier(eval_metric=[metrics.accuracy_score, f1], **SMALL)
    history = model.fit(data, label, eval_set=[(data, label)]).evals_result()["validation_0"]
    assert history["accuracy_score"][-1] == model.score(data, label)
    assert history["f1_score"][-1] == f1(label, model.predict(data))


@pytest.mark.parametrize("params", [{}, {"tree_method": "approx"}, {"max_bin": 16}])
def test_held_out_rows_are_seeded_stratified_and_not_trained_on(device, params):
    data, label = np.arange(200.0)[:, None], np.repeat([0, 1, 2], [150, 49, 1])

    def fit(seed):
        def count(y_true, y_pred, sample_weight):
            seen.append((np.bincount(y_true.astype(int)).tolist(), set(sample_weight)))
            return 0

        seen, options = [], {"validation_fraction": 0.2, "eval_metric": count, "n_estimators": 1}
        weight = np.arange(200) + 1  # tells the rows apart
        model = tb.XGBClassifier(random_state=seed, device=device, **options, **params)
        options = {"eval_set": [(data, label)], "sample_weight_eval_set": [weight]}
        model.fit(data, label, sample_weight=weight, verbose=False, **options)
        return seen

    (trained, trained_rows), (held, held_rows) = first = fit(1)
    assert (trained, held) == ([120, 39, 1], [30, 10]) and not trained_rows & held_rows
    assert fit(1) == first != fit(2)


def ranking(seed=0):
    data, label = make_table(task="classes", levels=6, seed=seed)
    return pd.DataFrame(data, columns=list("abcdef")).assign(qid=np.arange(600) // 20), label


def ndcg(label, score):
    return metrics.ndcg_score([label], [score])


@pytest.mark.parametrize("metric", ["ndcg@5", ndcg])
def test_the_ranker_is_xgboosts(device, metric):
    (frame, label), valid, weight = ranking(), ranking(1), np.arange(30) % 3 + 1
    options = {"eval_set": [valid], "sample_weight": weight, "sample_weight_eval_set": [weight]}
    ours, theirs = (
        library.XGBRanker(eval_metric=metric, device=where, **SMALL).fit(frame, label, **options)
        for library, where in ((tb, device), (xgboost, "cpu"))
    )
    assert_same(ours.predict(valid[0]), theirs.predict(valid[0]), 1e-4)
    assert_same(ours.apply(valid[0]), theirs.apply(valid[0]))
    assert ours.score(*valid) == pytest.approx(theirs.score(*valid), abs=1e-4)
    histories = (pd.DataFrame(model.evals_result()["validation_0"]) for model in (ours, theirs))
    pd.testing.assert_frame_equal(*histories, atol=1e-4)


@pytest.mark.parametrize("name", [lambda q: q + 2**53, lambda q: q.map("query {}".format)])
def test_query_ids_may_be_of_any_type_and_in_any_order(name):
    frame, label = ranking()
    params = SMALL | {"eval_metric": ndcg}
    plain = tb.XGBRanker(**params).fit(frame.drop(columns="qid"), label, group=[20] * 30)
    order = np.arange(600).reshape(30, 20).T.ravel()  # each query's rows keep their order
    mixed = frame.assign(qid=name(frame["qid"])).iloc[order]
    model = tb.XGBRanker(**params).fit(mixed, label[order])
    np.testing.assert_array_equal(model.predict(mixed), plain.predict(frame)[order])
    assert model.score(mixed, label[order]) == plain.score(frame, label)


def test_the_ranker_holds_out_whole_queries():
    sizes = []
    model = tb.XGBRanker(
        n_estimators=1, validation_fraction=0.1, eval_metric=lambda y, _: sizes.append(len(y)) or 0
    )
    model.fit(*ranking())
    assert sizes == [20] * 3


DATA, LABEL = table("binary")


@pytest.mark.parametrize(
    ("model", "options", "complaint"),
    [
        (tb.XGBRegressor(), {"eval_set": (DATA, LABEL)}, r"list of \(X, y\) pairs"),
        (tb.XGBRegressor(), {"sample_weight_eval_set": [LABEL]}, "has 1 items, but eval_set has 0"),
        (tb.XGBRegressor(early_stopping_rounds=2), {}, "eval_set or validation_fraction"),
        (tb.XGBRegressor(validation_fraction=1), {}, "above 0 and below 1"),
        (tb.XGBRegressor(eta=0.1, learning_rate=0.2), {}, "learning_rate=0.2 and eta=0.1"),
        (tb.XGBRegressor(eval_metric=[ndcg, ndcg]), {}, "distinct"),
        (tb.XGBRegressor(objective=lambda y, m: (m, m)), {"sample_weight": LABEL}, "sample_weight"),
        (tb.XGBClassifier(), {"eval_set": [(DATA[:2], [1, 7])]}, r"eval_set\[0\].*row 1 has 7"),
        (tb.XGBRanker(), {}, "one of `group`, `qid`"),
        (tb.XGBRanker(objective="reg:logistic"), {"group": [600]}, "needs a rank: objective"),
    ],
)
def test_bad_arguments_are_refused_and_leave_no_model(model, options, complaint):
    with pytest.raises(tb.XGBoostError, match=complaint):
        model.fit(DATA, LABEL, **options)
    assert not hasattr(model, "n_features_in_")
