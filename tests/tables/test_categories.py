import numpy as np
import pytest
import xgboost
from support import OBJECTIVES, fit, trees_of

import tallyboost as tb

pd, pl = map(pytest.importorskip, ["pandas", "polars"])
EXACT = {"eta": 1, "lambda": 0}


def make_frame(rows=4000, counts=(4, 40, 300), missing=0.1, seed=0):
    rng, effects = np.random.default_rng(seed), np.random.default_rng(9)
    columns, label = {"x": rng.integers(10, size=rows)}, rng.normal(size=rows)
    for count in counts:
        codes = np.where(rng.random(rows) < missing, -1, rng.permutation(rows) % count)
        label += effects.normal(size=count + 1)[codes]
        names = effects.permutation(count).astype("i4") * 10
        names = [f"é{name}" for name in names] if count < 100 else names
        columns[f"c{count}"] = pd.Categorical.from_codes(codes, names)
    return pd.DataFrame(columns), label


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"max_cat_to_onehot": 5},
        {"max_cat_to_onehot": 1, "max_cat_threshold": 6, "max_delta_step": 1},
        {"max_cat_to_onehot": 41, "grow_policy": "lossguide", "max_leaves": 9},
    ],
    ids=str,
)
def test_splits_are_xgboosts(device, params, missing):
    frame, label = make_frame(missing=missing)
    params = {"max_depth": 3, "min_child_weight": 5} | params
    theirs = xgboost.train(params, xgboost.DMatrix(frame, label), 4)
    ours = fit(frame, label, params | {"device": device})
    np.testing.assert_allclose(
        ours.inplace_predict(frame), theirs.inplace_predict(frame), atol=1e-4
    )
    assert ours.save_raw() == fit(frame, label, params | {"nthread": 1}).save_raw()


def test_one_hot_splits_match_training_on_dummy_columns(device):
    frame, label = make_frame(counts=(4, 40), missing=0)
    histories = [{}, {}]
    for data, history in zip((frame, pd.get_dummies(frame)), histories, strict=True):
        matrix = tb.DMatrix(data, label)
        tb.train(
            {"device": device}, matrix, 8, [(matrix, "own")], evals_result=history, verbose_eval=0
        )
    assert histories[0] == histories[1]


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
@pytest.mark.parametrize("params", [{}, {"max_cat_to_onehot": 5}], ids=str)
@pytest.mark.parametrize(("writer", "reader"), [(tb, xgboost), (xgboost, tb)])
def test_models_go_to_and_from_xgboost(raw_format, params, writer, reader):
    frame, label = make_frame()
    written = writer.train(params, writer.DMatrix(frame, label), 5)
    read = reader.Booster(model_file=written.save_raw(raw_format))
    other = make_frame(seed=1)[0]
    other["c40"] = other["c40"].cat.reorder_categories(other["c40"].cat.categories[::-1])
    np.testing.assert_allclose(
        read.inplace_predict(other), written.inplace_predict(other), atol=1e-5
    )
    assert (
        reader.train(params, reader.DMatrix(other, label), 1, xgb_model=read).num_boosted_rounds()
        == 6
    )


@pytest.mark.parametrize(("writer", "reader"), [(tb, xgboost), (xgboost, tb)])
def test_feature_types_mark_columns_of_codes(writer, reader):
    frame, label = make_frame(missing=0)
    data, kinds = np.c_[frame.x, frame.c40.cat.codes * 3].astype(float), ["q", "c"]
    data[::9] = np.nan
    matrices = {
        library: library.DMatrix(data, label, feature_types=kinds) for library in (tb, xgboost)
    }
    written = writer.train({"max_cat_to_onehot": 4}, matrices[writer], 4)
    read = reader.Booster(model_file=written.save_raw())
    np.testing.assert_allclose(read.inplace_predict(data), written.inplace_predict(data), atol=1e-5)
    assert 1 in trees_of(reader.train({}, matrices[reader], 1, xgb_model=read))[-1]["split_type"]
    with pytest.raises(tb.XGBoostError, match=r"whole numbers from 0.*-2"):
        fit(data - 2, label, feature_types=kinds)


@pytest.mark.parametrize("params", [{}, {"max_cat_to_onehot": 4}], ids=str)
def test_a_hundred_thousand_categories(device, params):
    codes = np.r_[np.arange(100_000), np.repeat([5, 77_777], 500)]
    frame, label = pl.DataFrame({"id": codes.astype(str)}), np.isin(codes, [5, 77_777])
    booster = fit(frame, label, EXACT | params | {"device": device, "max_depth": 2}, 1)
    loaded = tb.Booster(model_file=booster.save_raw())
    np.testing.assert_allclose(loaded.inplace_predict(frame), label, atol=1e-5)


def test_resuming_and_evaluation_agree_with_prediction(device):
    frame, score = make_frame()
    label, history = np.digitize(score, [-1, 1]), {}
    params = OBJECTIVES["classes"] | {"max_cat_to_onehot": 5, "colsample_bynode": 0.6}
    train, (other, _) = tb.QuantileDMatrix(frame, label), make_frame(seed=1)
    valid = tb.QuantileDMatrix(other.copy(), label, ref=train)
    saved = tb.train(params, train, 2).save_raw()
    resumed = tb.train(
        {"device": device}, train, 2, [(valid, "valid")], evals_result=history, verbose_eval=False,
        xgb_model=saved,
    )  # fmt: skip
    assert resumed.save_raw() == tb.train(params, train, 4).save_raw()
    assert history["valid"]["mlogloss"][-1] == resumed.scores(tb.DMatrix(other, label))[0][1]
    np.testing.assert_array_equal(resumed.predict(valid), resumed.inplace_predict(other))


def towns(*values, **options):
    return pd.DataFrame({"town": pd.Series(values, **options)})


@pytest.fixture
def by_town():
    """Predicts 1, 2 and 9 for a, b and missing. The category c is declared and never seen."""
    frame = towns(*["a", "b", None] * 9, dtype=pd.CategoricalDtype(["c", "b", "a"]))
    return tb.Booster(model_file=fit(frame, [1, 2, 9] * 9, EXACT, 1).save_raw())


def test_an_unseen_category_is_missing_with_one_warning(by_town):
    with pytest.warns(UserWarning, match="never saw.*'town'") as caught:
        found = by_town.inplace_predict(towns("b", "z", "c", "a"))
    assert len(caught) == 1
    np.testing.assert_allclose(found, [2, 9, 9, 1], atol=1e-6)


def test_an_unused_new_category_is_ignored(by_town):
    found = by_town.inplace_predict(towns("a", dtype=pd.CategoricalDtype(["z", "a"])))
    np.testing.assert_allclose(found, [1], atol=1e-6)


@pytest.mark.parametrize(
    "frame",
    [
        towns(None),
        towns(np.nan),
        towns(None, dtype="category"),
        towns(None, dtype="string"),
        pl.DataFrame({"town": [None]}),
        pl.DataFrame({"town": [None]}, {"town": pl.Categorical}),
        {"town": [None]},
    ],
)
def test_a_lone_null_is_missing(by_town, frame):
    np.testing.assert_allclose(by_town.inplace_predict(frame), [9], atol=1e-6)


def test_boolean_categories_are_matched_by_value():
    frame = towns(*[True, False, None] * 5, dtype="category")
    booster = tb.Booster(model_file=fit(frame, [1, 2, 9] * 5, EXACT, 1).save_raw())
    for flags in (towns(False, True), towns(False, True, dtype=object), frame[1:4:2]):
        np.testing.assert_allclose(booster.inplace_predict(flags), [2, 1], atol=1e-6)


def test_an_array_is_read_as_codes_only_when_it_plainly_is():
    booster = fit(towns(*[30, 10, 20] * 5, dtype="category"), [3, 1, 2] * 5, EXACT, 1)
    np.testing.assert_allclose(booster.inplace_predict(towns(20.0, 30.0)), [2, 3], atol=1e-6)
    np.testing.assert_allclose(booster.inplace_predict([[0], [2]]), [1, 3], atol=1e-6)
    with pytest.raises(tb.XGBoostError, match="Pass a frame"):
        booster.inplace_predict([[10], [20]])
    small = fit(towns(*[3, 1, 2] * 5, dtype="category"), [3, 1, 2] * 5, EXACT, 1)
    with pytest.raises(tb.XGBoostError, match="Pass a frame"):
        small.inplace_predict([[1], [2]])


def test_categories_can_be_listed_or_refused(by_town):
    frame, label = make_frame(counts=(4,))
    listed = tb.QuantileDMatrix(frame).get_categories(export_to_arrow=True).to_arrow()
    assert listed[0] == ("x", None) and listed[1][1].to_pylist() == list(frame.c4.cat.categories)
    assert by_town.get_categories().to_arrow()[0][1].to_pylist() == ["c", "b", "a"]
    with pytest.raises(tb.XGBoostError, match="'c4' is categorical, but enable_categorical"):
        tb.DMatrix(frame, enable_categorical=False)
    with pytest.raises(tb.XGBoostError, match="cannot order the categorical"):
        fit(frame, label, {"monotone_constraints": {"c4": 1}})
