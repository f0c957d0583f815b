"""Every way of predicting gives the same bits, and a recording never outlives its model."""

import json
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from support import fit, make_table

import tallyboost as tb
from tallyboost.backends.cpu import climbing, sifting
from tallyboost.tables.arrays import to_numpy

CLASSES = {"objective": "multi:softprob", "num_class": 3}
MODELS = [
    {"max_depth": 1},
    {"max_depth": 5},
    {"max_depth": 15, "min_child_weight": 0},
    {"max_depth": 0, "max_leaves": 25, "grow_policy": "lossguide"},
    {"gamma": 1e9},
    {"max_cat_to_onehot": 2, "rate_drop": 0.5},
    CLASSES,
    CLASSES | {"multi_strategy": "multi_output_tree"},
]


@pytest.mark.parametrize("params", MODELS)
@pytest.mark.parametrize("form", [np.ascontiguousarray, np.asfortranarray, sparse.csr_array])
def test_sifting_gives_the_bits_of_walking_and_xgboosts_values(params, form, device, monkeypatch):
    monkeypatch.setattr("tallyboost.boosting.serving.GPU_WORTHY", 0)
    data, label = make_table(1100, 21)
    data[:, 2] = np.where(
        np.isnan(data[:, 2]), np.nan, np.digitize(label, np.arange(-4, 5) / 2) * 7 % 10
    )
    matrix = tb.DMatrix(data, np.digitize(label, [-0.6, 0.6]), feature_types=list("qqc" + 18 * "q"))
    raw = tb.train(params, matrix, 4).save_raw()
    peer = xgboost.Booster(model_file=raw)
    peer.set_attr(tallyboost_schema=None)  # as if XGBoost had trained it
    data[:9, 2], data[9:11, 0] = [-1, -0.5, 0.5, 3.9, 10, 1e9, 2**24, 7.5, 1], [1e38, -1e38]
    booster, found = tb.Booster(model_file=peer.save_raw()), []
    for sifts, where in [(False, "cpu"), (True, device)]:
        monkeypatch.setattr("tallyboost.backends.cpu.predicting.MIN_SIFTED", 0)
        monkeypatch.setattr(sifting, "is_faster", lambda *_, sifts=sifts, **__: sifts)
        booster.set_param("device", where)
        found.append(booster.predict(tb.DMatrix(form(data))))
    np.testing.assert_array_equal(*found)
    np.testing.assert_allclose(found[0], peer.inplace_predict(form(data)), atol=1e-5)


@pytest.mark.parametrize("params", [{}, *MODELS[-2:]])
def test_a_batch_of_any_size_gets_the_bits_of_a_plain_walk(params, device, monkeypatch):
    data, label = make_table()
    booster = fit(data, np.digitize(label, [-0.6, 0.6]), params | {"max_depth": 3}, 45)
    with monkeypatch.context() as patch:
        patch.setattr(climbing, "MOST_SLOTS", 0)
        patch.setattr(sifting, "is_faster", lambda *_: False)
        expected = booster.copy()[:44].inplace_predict(data)
    library = np if device == "cpu" else pytest.importorskip("cupy")
    for seed, n_rows in enumerate([1, 33, 9000, 9000, 20_000, 70_001]):
        rows = np.random.default_rng(seed).integers(len(data), size=n_rows)
        for order in "CF":
            found = booster.inplace_predict(library.asarray(data[rows], order=order), (0, 44))
            assert isinstance(found, library.ndarray)
            np.testing.assert_array_equal(to_numpy(found), expected[rows])


@pytest.mark.parametrize("missing_left", [0, 1])
@pytest.mark.parametrize("sifts", [False, True])
def test_extreme_thresholds_divide_rows_as_in_xgboost(missing_left, sifts, monkeypatch):
    monkeypatch.setattr("tallyboost.backends.cpu.predicting.MIN_SIFTED", 0)
    monkeypatch.setattr(sifting, "is_faster", lambda *_: sifts)
    edges = np.array([3e38, 1, 1e-45, 0], np.float32)
    values = np.concatenate([edges, -edges, [np.nan]], dtype=np.float32)[:, None]
    model = json.loads(fit(values[:8], values[:8, 0] > 0, {"max_depth": 1}, 1).save_raw("json"))
    tree = model["learner"]["gradient_booster"]["model"]["trees"][0]
    for threshold in [*values[:8, 0].tolist(), 3.4028235e38, -3.4028235e38]:
        tree["split_conditions"][0], tree["default_left"][0] = threshold, missing_left
        raw = bytearray(json.dumps(model).encode())
        found, expected = (
            own.Booster(model_file=raw).inplace_predict(values) for own in (tb, xgboost)
        )
        np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("params", [{}, CLASSES, {"num_class": 3}, {"booster": "gblinear"}])
def test_small_requests_get_the_answers_of_a_matrix(params):
    data, label = make_table()
    frame = pd.DataFrame(data).add_prefix("x").assign(x1=np.arange(600) % 3, x2=label > 1)
    booster = fit(frame, np.digitize(label, [-0.6, 0.6]), params)
    data = frame.to_numpy(float)
    tables = [frame, frame.iloc[:, ::-1], data, data.astype(">f4"), np.nan_to_num(data).astype(int)]
    for table in [*tables, data * 1e300]:
        for rows in (slice(0, 1), slice(5, 6), slice(9, 99), slice(None)):
            for missing, kind in [(np.nan, "value"), (1, "margin")]:
                expected = booster.predict(
                    tb.DMatrix(table[rows], missing=missing), kind == "margin", training=True
                )
                found = booster.inplace_predict(table[rows], predict_type=kind, missing=missing)
                np.testing.assert_array_equal(found, expected, strict=True)
    assert booster._state.server._idle["cpu", 0][0].recordings
    for bad, complaint in [(frame.add_suffix("_"), "mismatch"), (data[:, :3], "3 columns")]:
        with pytest.raises(tb.XGBoostError, match=complaint):
            booster.inplace_predict(bad[:1])


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_few_rows_of_categories_and_dates_get_the_answers_of_the_whole_frame(library):
    convert = pytest.importorskip(library).DataFrame
    data, label = make_table()
    grade = np.digitize(label, [-1, 0, 1])
    frame = pd.DataFrame(data).add_prefix("x").assign(day=20240101 + grade % 2, flag=label > 1)
    frame["text"] = pd.Series(np.array(list("dcba"))[grade]).mask(np.arange(600) % 4 == 0)
    frame["coded"] = pd.Categorical(grade // 2 * 10, [10, 5, 0])
    booster = fit(frame, label, {"colsample_bynode": 0.3})
    expected = booster.predict(tb.DMatrix(frame))
    for rows in [*(slice(k, k + 1) for k in range(12)), slice(50, 90)]:
        np.testing.assert_array_equal(booster.inplace_predict(convert(frame[rows])), expected[rows])
    assert len(booster._state.server._idle["cpu", 0][0].recordings) == 2
    with pytest.warns(UserWarning, match="never saw"):
        booster.inplace_predict(convert(frame[:1].assign(coded=5)))
    with pytest.raises(tb.XGBoostError, match="was numeric"):
        booster.inplace_predict(convert(frame[:1].assign(x0="much")))


@pytest.mark.parametrize("form", [np.nan_to_num, sparse.csr_array])
def test_a_few_sparse_rows_or_lists_get_the_answers_of_the_general_path(form):
    data, label = make_table()
    data = np.nan_to_num(data).clip(0)
    booster, rows = fit(form(data), label), sparse.csr_matrix(data[:9])
    twice = sparse.csr_array(([1, 2, 0.5], [3, 3, 1], [0, 3]), (1, 6))
    for table in (rows, rows[:1], rows[:, :4], twice, data[:2].tolist(), [[None, 1, 2, 0, 0, 0]]):
        for missing in (np.nan, 0):
            expected = booster.predict(tb.DMatrix(table, missing=missing))
            found = booster.inplace_predict(table, missing=missing)
            np.testing.assert_array_equal(found, expected)
    assert len(booster._state.server._idle["cpu", 0][0].recordings) >= 4


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_forked_child_replays_its_parents_recordings():
    data, label = make_table(9000)
    booster, ends = fit(data, label), multiprocessing.Pipe()
    expected = [booster.inplace_predict(data[:count]) for count in (1, 9000)]
    child = multiprocessing.get_context("fork").Process(
        target=lambda: ends[0].send([booster.inplace_predict(data[:count]) for count in (1, 9000)])
    )
    child.start()
    assert ends[1].poll(60)
    assert all(map(np.array_equal, ends[1].recv(), expected))
    child.join()


def test_answers_follow_the_model_as_it_changes():
    data, label = make_table(task="binary")
    matrix = tb.DMatrix(data, label)
    booster = tb.train({"objective": "binary:logistic"}, matrix, 2)
    changes = [
        lambda: booster.update(matrix, 2),
        lambda: booster.update(matrix, 3),
        lambda: booster.boost(matrix, 4, grad=label - 0.5, hess=np.ones(len(label))),
        booster.reset,
        lambda: booster.set_param("objective", "reg:squarederror"),
        lambda: booster.load_model(fit(data, 1 - label).save_raw()),
    ]
    for change in changes:
        for rounds in [(0, 0), (0, 1), (1, 2)]:
            booster.inplace_predict(data[:1], rounds)
        change()
        for rounds in [(0, 0), (0, 1), (1, 2)]:
            expected = booster.copy().predict(tb.DMatrix(data[:1]), iteration_range=rounds)
            np.testing.assert_array_equal(booster.inplace_predict(data[:1], rounds), expected)


def test_a_booster_that_has_been_evaluated_still_replays_requests():
    data, label = make_table()
    booster = fit(data, label)
    expected = booster.predict(tb.DMatrix(data), training=True)
    booster.eval(tb.DMatrix(data, label))
    np.testing.assert_array_equal(booster.inplace_predict(data[:1]), expected[:1])
    assert booster._state.server._idle["cpu", 0][0].recordings


def test_other_requests_leave_a_recording_as_it_was(xp):
    data, label = make_table()
    booster = fit(data, np.digitize(label, [-0.6, 0.6]), CLASSES | {"booster": "gblinear"})
    rows = xp.asarray(data[:50])
    before = booster.inplace_predict(rows)
    booster.predict(tb.DMatrix(rows), pred_contribs=True)
    assert (booster.inplace_predict(rows) == before).all()


def test_threads_get_their_own_answers():
    data, label = make_table()
    booster = fit(data, label)
    expected, parts = (
        booster.predict(tb.DMatrix(data)),
        [slice(k, k + 1 + k % 50) for k in range(550)],
    )
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda rows: booster.inplace_predict(data[rows]), parts))
    assert all(np.array_equal(own, expected[rows]) for own, rows in zip(found, parts, strict=True))
