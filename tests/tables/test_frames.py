import datetime
import pickle
import tracemalloc

import numpy as np
import pytest
import xgboost
from support import fit, host, make_table

import tallyboost as tb
from tallyboost.collective.threads import run_ranks

pd, pl, pa = map(pytest.importorskip, ["pandas", "polars", "pyarrow"])
EXACT = {"eta": 1, "lambda": 0}


def plain_frame(rows=500, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "size <cm>": np.where(rng.random(rows) < 0.2, np.nan, rng.normal(size=rows)),
            "count[0]": rng.integers(9, size=rows),
            "flag": rng.random(rows) < 0.5,
            "town": rng.choice(np.array(["Åre", "Bath", "Cork", "Derry", None], object), rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(30, size=rows), "D"),
        }
    )
    label = frame["count[0]"] * frame.flag + 5 * (frame.town == "Cork") + frame.day.dt.day / 9
    return frame, label.to_numpy(float) + rng.normal(size=rows)


def in_chunks(frame):
    parts = [pa.Table.from_pandas(part) for part in (frame[:100], frame[100:])]
    return pa.concat_tables([p.set_column(3, "town", p["town"].dictionary_encode()) for p in parts])


FORMS = {
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow dtypes": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda frame: frame.astype({"town": object, "size <cm>": object, "day": object}),
    "category": lambda frame: frame.astype({"town": "category"}),
    "other time unit": lambda frame: frame.astype({"day": "datetime64[s]"}),
    "polars": pl.from_pandas,
    "polars lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "polars categorical and date": lambda frame: pl.from_pandas(frame).cast(
        {"town": pl.Categorical, "day": pl.Date}
    ),
    "polars enum": lambda frame: pl.from_pandas(frame).cast(
        {"town": pl.Enum(["Bath", "Cork", "Derry", "Åre"])}
    ),
    "arrow": pa.Table.from_pandas,
    "arrow chunks": in_chunks,
    "dictionary": lambda frame: {name: frame[name].to_numpy() for name in frame},
}


def same_trees(first, second):
    first.feature_types = second.feature_types
    return first.save_raw() == second.save_raw()


@pytest.mark.parametrize("kind", [tb.DMatrix, tb.QuantileDMatrix])
@pytest.mark.parametrize("form", FORMS)
def test_every_kind_of_frame_gives_the_same_model_and_predictions(kind, form):
    frame, label = plain_frame()
    expected, booster = fit(frame, label), tb.train({}, kind(FORMS[form](frame), label), 4)
    assert same_trees(booster, expected) and booster.feature_names == list(frame)
    other = plain_frame(seed=1)[0]
    found = expected.inplace_predict(FORMS[form](other))
    np.testing.assert_array_equal(found, expected.predict(tb.DMatrix(other)))


def test_frames_train_alike_on_any_device_and_ranks(device):
    frame, label = plain_frame()
    order = frame.town.sort_values(ascending=False).index  # so that each rank has other towns
    frame, label, params = frame.loc[order], label[order], {"max_cat_to_onehot": 2}
    shares = [slice(150), slice(0), slice(150, None)]

    def work(rank):
        return fit(frame[shares[rank]], label[shares[rank]], params | {"device": device}).save_raw()

    assert run_ranks(3, work) == [fit(frame, label, params).save_raw()] * 3


def test_columns_on_the_device_stay_there(device, xp):
    rng = np.random.default_rng(0)
    columns = {"shop": rng.choice([7, 30, 500], 300), "day": rng.integers(20240101, 20240105, 300)}
    columns["x"], kinds = rng.normal(size=300), ["c", "int", "q"]
    label = (columns["shop"] == 30) + columns["day"] % 2
    there = {name: xp.asarray(values) for name, values in columns.items()}
    expected = fit(columns, label, feature_types=kinds).inplace_predict(columns)
    for kind in (tb.DMatrix, tb.QuantileDMatrix):
        booster = tb.train({"device": device}, kind(there, label, feature_types=kinds), 4)
        found = booster.inplace_predict(dict(reversed(there.items())))
        assert isinstance(found, xp.ndarray)
        np.testing.assert_array_equal(host(found), expected)


@pytest.mark.parametrize("form", ["nullable", "polars", "arrow"])
def test_the_label_and_weight_may_name_columns(form):
    frame, label = plain_frame()
    whole = FORMS[form](frame.assign(y=label, w=label**2))
    assert fit(whole, "y", weight="w").save_raw() == fit(frame, label, weight=label**2).save_raw()
    with pytest.raises(tb.XGBoostError, match=r"label names the column 'Y', but.*'flag'"):
        tb.DMatrix(whole, "Y")
    with pytest.raises(tb.XGBoostError, match=r"label must be finite.*row \d"):
        tb.DMatrix(whole, "size <cm>")


def test_columns_are_matched_by_name(device):
    frame, label = plain_frame()
    train, history = tb.QuantileDMatrix(frame, label), {}
    shuffled = frame[frame.columns[::-1]]
    evals = [(train, "a"), (tb.DMatrix(shuffled, label), "b")]
    evals.append((tb.QuantileDMatrix(shuffled.copy(), label, ref=train), "c"))
    booster = tb.train(
        {"device": device}, train, 3, evals, evals_result=history, verbose_eval=False
    )
    assert history["a"] == history["b"] == history["c"]
    np.testing.assert_array_equal(booster.inplace_predict(shuffled), booster.predict(train))
    with pytest.raises(tb.XGBoostError, match=r"lacks \['flag'\]"):
        booster.inplace_predict(frame.drop(columns="flag"))
    with pytest.raises(tb.XGBoostError, match="'flag' was numeric in training, but holds 'yes'"):
        booster.inplace_predict(frame.assign(flag="yes"))


DAYS = np.repeat([20240103, 20240104], 20)
SECONDS = np.datetime64("2024-01-03T00:00:00") + DAYS % 2


@pytest.mark.parametrize(
    "data",
    [
        DAYS[:, None],
        np.r_[0, DAYS[1:]].astype(float)[:, None],
        pd.DataFrame({"day": DAYS}),
        pd.DataFrame({"day": DAYS}, dtype="Int64"),
        pd.DataFrame({"day": SECONDS}).apply(lambda column: column.dt.tz_localize("Asia/Tokyo")),
        pl.DataFrame({"day": SECONDS.astype("M8[ms]")}),
        SECONDS[:, None],
    ],
    ids=["ints", "with a zero", "pandas", "nullable", "zoned times", "polars times", "numpy times"],
)
@pytest.mark.parametrize("kind", [tb.DMatrix, tb.QuantileDMatrix])
def test_values_that_float32_would_merge_are_kept_apart(device, kind, data):
    booster = tb.train(EXACT | {"device": device}, kind(data, DAYS % 2), 1)
    with pytest.warns(UserWarning, match="other readers of this model will see them more coarsely"):
        raw = booster.save_raw("json")
    for model in (booster, tb.Booster(model_file=raw), pickle.loads(pickle.dumps(booster))):
        np.testing.assert_allclose(model.inplace_predict(data), DAYS % 2, atol=1e-6)
        np.testing.assert_allclose(model.predict(tb.DMatrix(data)), DAYS % 2, atol=1e-6)


@pytest.mark.filterwarnings("ignore:The columns")
def test_xgboost_reads_such_a_model_coarsely_and_its_changes_are_followed():
    data = np.repeat([20240103, 20240104, 20240200], 20)[:, None]
    ours = fit(data, data[:, 0] > 20240150, EXACT, 1)
    assert ours._state.model().schema.origins
    theirs = xgboost.Booster(model_file=ours.save_raw())
    np.testing.assert_allclose(theirs.inplace_predict(data), ours.inplace_predict(data), atol=1e-6)
    longer = xgboost.train({}, xgboost.DMatrix(data, data[:, 0] % 7), 2, xgb_model=theirs)
    found = tb.Booster(model_file=longer.save_raw()).inplace_predict(data)
    np.testing.assert_allclose(found, longer.inplace_predict(data), atol=1e-5)


def test_large_values_that_float32_keeps_apart_need_no_origin():
    data = np.random.default_rng(0).integers(2 * 10**7, 10**9, size=(9000, 3))
    assert fit(data, data[:, 0]).save_raw() == fit(data.astype("f4"), data[:, 0]).save_raw()


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (pd.DataFrame(np.eye(2), columns=["a", "a"]), "repeats a column name"),
        (pl.DataFrame({"a": [[1], [2]]}), "'a' holds List"),
        (pl.DataFrame({"a": [datetime.time(1), datetime.time(2)]}), "'a' holds Time"),
        ({"a": [1, 2], "b": [1]}, "'b' has 1 rows, not 2"),
        (pd.DataFrame(), "no feature columns"),
    ],
)
def test_a_frame_that_cannot_be_read_is_refused(data, complaint):
    with pytest.raises(tb.XGBoostError, match=complaint):
        tb.DMatrix(data)


@pytest.mark.parametrize("form", [lambda frame: frame, lambda frame: frame.astype("Float64")])
def test_no_full_size_float_copy_is_made(form):
    def peak(rows):
        frame = form(pd.DataFrame(np.random.default_rng(0).random((rows, 32))))
        tracemalloc.start()
        tb.QuantileDMatrix(frame, device="cpu")
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(100)  # compiles
    assert peak(900_000) - peak(600_000) < 300_000 * 32 * 2.5


@pytest.mark.parametrize("form", ["nullable", "arrow dtypes", "polars", "arrow"])
def test_float32_columns_with_nulls_are_as_an_array_with_nan(form):
    data, label = make_table()
    frame = FORMS[form](pd.DataFrame(data).add_prefix("x"))
    found = fit(frame, label).inplace_predict(frame)
    np.testing.assert_array_equal(found, fit(data, label).inplace_predict(data))


@pytest.mark.parametrize("column", ["count[0]", "town", "flag"])
def test_a_frame_is_read_again_only_if_it_has_not_changed(device, column):
    frame, label = plain_frame(2000)
    booster = fit(*plain_frame(seed=1), {"device": device})
    matrix = tb.QuantileDMatrix(frame, label)
    np.testing.assert_array_equal(booster.predict(matrix), booster.inplace_predict(frame))
    frame.loc[:9, column] = frame[column][10:20].to_numpy()
    with pytest.raises(tb.XGBoostError, match="gone or changed"):
        booster.predict(matrix)


def test_threads_copy_a_large_frame_as_one_does(monkeypatch):
    data, label = make_table(300, 9)
    frame = pd.DataFrame(data).add_prefix("x").assign(kind=pd.Categorical(label > 0), far=1e300)
    expected = fit(frame, label).save_raw()
    for name in ("LONG_ROWS", "MANY_CELLS"):
        monkeypatch.setattr(f"tallyboost.tables.frames.{name}", 0)
    assert fit(frame, label).save_raw() == expected
