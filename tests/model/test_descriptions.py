import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from peers import KINDS, TREES, both
from support import fit, make_table

import tallyboost as tb

pytestmark = pytest.mark.filterwarnings("ignore:.*gblinear. is deprecated")
NAMES = ['say "hi"', "back\\u0041\\", "two\nlines", "a<b [c]", "$x_$ &lt;", "tab\t{nid}"]


@pytest.mark.parametrize("kind", KINDS)
def test_importance_is_xgboosts(kind):
    ours, theirs = both(kind)
    assert list(ours.get_fscore().items()) == list(theirs.get_fscore().items())
    for name in ("gain", "cover", "total_gain", "total_cover") if kind in TREES else ():
        expected = theirs.get_score(importance_type=name)
        assert ours.get_score(importance_type=name) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("with_stats", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_dumps_are_xgboosts_to_the_letter(kind, with_stats):
    ours, theirs = both(kind)
    for form in ("text", "json", "dot") if kind in TREES else ("text", "json"):
        assert ours.get_dump("", with_stats, form) == theirs.get_dump("", with_stats, form)


@pytest.mark.parametrize("quote", ['"', "'"])
def test_the_dot_format_takes_xgboosts_options(quote):
    options = {
        "graph_attrs": {"rankdir": "LR", "bgcolor": "grey"},
        "edge": {"yes_color": "green"},
        "condition_node_params": {"style": "filled", "shape": "box"},
        "leaf_node_params": {"shape": "plain"},
    }
    form = "dot:" + json.dumps(options).replace('"', quote)
    ours, theirs = both("typed")
    assert ours.get_dump(dump_format=form) == theirs.get_dump(dump_format=form)


@pytest.mark.parametrize("form", ["text", "json"])
def test_dump_model_writes_xgboosts_file_to_a_path_or_a_stream(tmp_path, form):
    (ours, theirs), stream = both("typed"), io.StringIO()
    theirs.dump_model(tmp_path / "theirs", dump_format=form)
    ours.dump_model(tmp_path / "ours", dump_format=form)
    ours.dump_model(stream, dump_format=form)
    expected = (tmp_path / "theirs").read_text("utf-8")
    assert (tmp_path / "ours").read_text("utf-8") == stream.getvalue() == expected


@pytest.mark.parametrize("kind", TREES)
def test_the_frame_of_nodes_is_xgboosts(kind):
    ours, theirs = both(kind)
    expected = theirs.trees_to_dataframe()
    pd.testing.assert_frame_equal(ours.trees_to_dataframe(), expected, check_exact=True)


@pytest.mark.parametrize("bins", [None, 0, 3, 1000])
@pytest.mark.parametrize("feature", ["size é", "count", "flag", "absent"])
def test_the_histogram_of_thresholds_is_xgboosts(feature, bins):
    ours, theirs = both("typed")
    expected = theirs.get_split_value_histogram(feature, bins=bins)
    found = ours.get_split_value_histogram(feature, bins=bins)
    pd.testing.assert_frame_equal(found, expected, check_exact=True)
    found = ours.get_split_value_histogram(feature, bins=bins, as_pandas=False)
    np.testing.assert_array_equal(found, expected.to_numpy(), strict=True)


def test_a_feature_map_renames_and_retypes_the_features(tmp_path):
    fmap, (ours, theirs) = tmp_path / "features.txt", both("plain")
    fmap.write_text("0 a int\n1\tb\ti\n2 c q\n3 d i\n4 e float\n5 f q\n\n")
    assert ours.get_fscore(fmap) == theirs.get_fscore(fmap)
    for form in ("text", "json", "dot"):
        assert ours.get_dump(fmap, True, form) == theirs.get_dump(fmap, True, form)
    fmap.write_text(fmap.read_text().replace(" a ", " two words "))
    assert ours.trees_to_dataframe(fmap)["Feature"][0] == "two words"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("0 a q", "1 features, and the model 6"), ("1 a q", "needs 0"), ("0 a z", "0 a z")],
)
def test_a_wrong_feature_map_is_refused(tmp_path, text, complaint):
    (tmp_path / "map").write_text(text)
    with pytest.raises(tb.XGBoostError, match=complaint):
        both("plain")[0].get_dump(tmp_path / "map")


@pytest.mark.parametrize(
    ("kind", "ask", "complaint"),
    [
        ("plain", lambda b: b.get_score(importance_type="gains"), "total_gain"),
        ("plain", lambda b: b.get_score("no such file"), "Cannot read the feature map"),
        ("plain", lambda b: b.get_dump(dump_format="xml"), "'text', 'json' or 'dot'"),
        ("plain", lambda b: b.get_dump(dump_format='dot:{"edges": {}}'), "edges"),
        ("typed", lambda b: b.get_split_value_histogram("town"), "categorical"),
        ("linear", lambda b: b.get_score(importance_type="gain"), "only 'weight'"),
        ("linear", lambda b: b.get_dump(dump_format="dot"), "gblinear"),
        ("linear", lambda b: b.trees_to_dataframe(), "no trees"),
    ],
)
def test_a_description_that_does_not_exist_is_refused(kind, ask, complaint):
    with pytest.raises(tb.XGBoostError, match=complaint):
        ask(both(kind)[0])


def test_a_model_without_rounds_has_empty_descriptions():
    booster = fit(*make_table(), rounds=0)
    assert (booster.get_score(importance_type="gain"), booster.get_dump()) == ({}, [])
    assert booster.trees_to_dataframe().shape == (0, 12)


@pytest.mark.parametrize("name", NAMES)
def test_any_name_survives_in_every_description(name):
    values = np.arange(40.0)
    booster = fit(values[:, None], values > 19, rounds=1, feature_names=[name])
    (text,), (document,) = booster.get_dump(), booster.get_dump(dump_format="json")
    escaped = re.fullmatch(r"0:\[(.*)<20\] yes=1,no=2,missing=\d", text.split("\n")[0])[1]
    assert json.loads(f'"{escaped}"') == json.loads(document)["split"] == name
    assert list(booster.get_score()) == [booster.trees_to_dataframe()["Feature"][0]] == [name]
    assert booster.get_split_value_histogram(name)["Count"].tolist() == [1]


@pytest.mark.parametrize(
    ("low", "high", "shown"),
    [(0, 5 * 10**9, "5000000000"), (20240102, 20240103, "20240103"), (1e9, 1e9 + 0.25, None)],
)
def test_large_thresholds_are_shown_as_they_are(low, high, shown):
    values = np.tile([low - 2, low - 1, low, high], 10)
    booster = fit(pd.DataFrame({"x": values}), values == high, rounds=1)
    assert booster.get_dump()[0].startswith(f"0:[x<{shown or high}]")
    assert json.loads(booster.get_dump(dump_format="json")[0])["split_condition"] == high
    assert booster.trees_to_dataframe()["Split"][0] == high
    assert booster.get_split_value_histogram("x")["SplitValue"][0] == high + 0.5


def test_a_split_of_missing_from_present_values_is_valid_json_and_has_no_value():
    values = np.tile([1, 2, np.nan], 10)
    booster = fit(values[:, None], np.isnan(values), rounds=1)
    assert abs(json.loads(booster.get_dump(dump_format="json")[0])["split_condition"]) > 1e38
    assert booster.get_split_value_histogram("f0").empty
