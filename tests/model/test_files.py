import json
import os
import pickle
import pickletools
import struct

import numpy as np
import pytest
import xgboost
from support import OBJECTIVES, fit, make_table

import tallyboost as tb

TASKS = [
    *OBJECTIVES.items(),
    ("binary", {"objective": "reg:logistic", "scale_pos_weight": 2}),
    ("classes", {"objective": "multi:softmax", "num_class": 3}),
]


@pytest.mark.parametrize("suffix", ["json", "ubj"])
@pytest.mark.parametrize(("task", "params"), TASKS)
@pytest.mark.parametrize(("writer", "reader"), [(tb, xgboost), (xgboost, tb)])
def test_each_library_predicts_the_others_files(tmp_path, suffix, task, params, writer, reader):
    data, label = make_table(task=task)
    names = [f"é {index}" for index in range(6)]
    written = writer.train(params, writer.DMatrix(data, label, feature_names=names), 8)
    written.set_attr(note='a "note"')
    written.save_model(tmp_path / f"model.{suffix}")
    read = reader.Booster(model_file=tmp_path / f"model.{suffix}")
    unseen, _ = make_table(seed=1)
    for kind in ("value", "margin"):
        expected = written.inplace_predict(unseen * 3, predict_type=kind)
        found = read.inplace_predict(unseen * 3, predict_type=kind)
        np.testing.assert_allclose(found, expected, atol=1e-5, strict=True)
    assert (read.feature_names, read.attr("note")) == (names, 'a "note"')


@pytest.mark.parametrize(
    "params", [{"num_parallel_tree": 3}, {"tree_method": "exact", "gamma": 3}], ids=str
)
def test_forests_and_pruned_trees_pass_through_unharmed(params):
    data, label = make_table()
    theirs = xgboost.train(params, xgboost.DMatrix(data, label), 4)
    ours = tb.Booster(model_file=theirs.save_raw())
    expected = theirs.inplace_predict(data, iteration_range=(1, 3))
    for booster in (ours, xgboost.Booster(model_file=ours.save_raw("json"))):
        found = booster.inplace_predict(data, iteration_range=(1, 3))
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_xgboost_explains_and_continues_our_models():
    data, label = make_table()
    ours, matrix = fit(data, label), xgboost.DMatrix(data, label)
    theirs = xgboost.Booster(model_file=ours.save_raw())
    shares = theirs.predict(matrix, pred_contribs=True)
    np.testing.assert_allclose(shares.sum(axis=1), ours.inplace_predict(data), atol=1e-5)
    assert xgboost.train({}, matrix, 2, xgb_model=theirs).num_boosted_rounds() == 6


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
def test_saving_and_loading_changes_nothing(raw_format):
    booster = fit(*make_table(task="classes"), OBJECTIVES["classes"] | {"subsample": 0.7})
    assert tb.Booster(model_file=booster.save_raw(raw_format)).save_raw() == booster.save_raw()


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
def test_a_file_cut_short_anywhere_is_refused_and_the_booster_is_kept(raw_format):
    booster = fit(*make_table(), {"max_depth": 1}, 1)
    raw = booster.save_raw(raw_format)
    for length in range(len(raw)):
        with pytest.raises(tb.XGBoostError, match="Cannot load the model"):
            booster.load_model(raw[:length])
    assert booster.save_raw(raw_format) == raw


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
def test_a_damaged_file_is_refused_or_predicts(raw_format):
    data, label = make_table(50)
    raw, rng = fit(data, label, {"max_depth": 2}, 2).save_raw(raw_format), np.random.default_rng(0)
    refused = 0
    for _ in range(1500):
        damaged = bytearray(raw)
        damaged[rng.integers(len(raw))] = rng.choice([*b"0123456789-[{\x00\xff"])
        try:
            assert len(tb.Booster(model_file=damaged).inplace_predict(data)) == len(data)
        except tb.XGBoostError:
            refused += 1
    assert refused > 300


@pytest.mark.parametrize(
    ("key", "value", "complaint"),
    [
        ("left_children", 0, "stray child"),
        ("right_children", 999, "stray child"),
        ("left_children", 1, "two parents"),
        ("split_indices", 6, "stray feature"),
        ("split_indices", 2**40, "out of range"),
    ],
)
def test_an_unsound_tree_is_refused(key, value, complaint):
    document = json.loads(fit(*make_table()).save_raw("json"))
    document["learner"]["gradient_booster"]["model"]["trees"][0][key][1] = value
    with pytest.raises(tb.XGBoostError, match=complaint):
        tb.Booster(model_file=json.dumps(document).encode())


@pytest.mark.parametrize("index", [0, 63, 64, 69])
def test_a_child_in_the_next_tree_is_refused_and_its_own_tree_named(index):
    document = json.loads(fit(*make_table(), {"max_depth": 1}, 70).save_raw("json"))
    document["learner"]["gradient_booster"]["model"]["trees"][index]["right_children"][0] = 4
    with pytest.raises(tb.XGBoostError, match=f"tree {index} has a stray child"):
        tb.Booster(model_file=json.dumps(document).encode())


@pytest.mark.parametrize(
    "content",
    [
        b"{i\x01a" + b"[" * 10_000,
        b'{"a":' + b"[" * 100_000,
        b"{i\x01a[$d#L" + struct.pack(">q", 2**60),
    ],
    ids=["nested ubj", "nested json", "huge array"],
)
def test_absurd_files_are_refused(content):
    with pytest.raises(tb.XGBoostError, match="Cannot load the model"):
        tb.Booster(model_file=content)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    path = tmp_path / "model.json"
    path.write_text("old")

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        fit(*make_table()).save_model(path)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


@pytest.mark.skipif(os.name == "nt", reason="POSIX modes and links")
def test_saving_follows_a_link_and_keeps_the_files_mode(tmp_path):
    (tmp_path / "real.ubj").touch(0o600)
    (tmp_path / "link.ubj").symlink_to("real.ubj")
    booster = fit(*make_table())
    booster.save_model(tmp_path / "link.ubj")
    assert (tmp_path / "real.ubj").read_bytes() == booster.save_raw()
    assert (tmp_path / "real.ubj").stat().st_mode & 0o777 == 0o600


def test_a_pickle_is_versioned_plain_data(device):
    data, label = make_table()
    booster = fit(data, label, {"device": device, "eval_metric": "mae", "subsample": 0.5})
    content = pickle.dumps(booster, protocol=2)
    classes = {name for code, name, _ in pickletools.genops(content) if code.name == "GLOBAL"}
    assert classes <= {"tallyboost.booster Booster", "_codecs encode"}
    twin = pickle.loads(content)
    assert twin.save_raw() == booster.save_raw()
    assert "mae" in twin.eval(tb.DMatrix(data, label))
    with pytest.raises(tb.XGBoostError, match="newer tallyboost"):
        twin.__setstate__(booster.__getstate__() | {"format": 99})
