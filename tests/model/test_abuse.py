"""A damaged model is refused, or else works in every way within a small memory."""

import contextlib
import functools
import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from damage import EFFORT, attempt, capped, with_bad_bytes, with_bad_value
from support import OBJECTIVES, make_table

import tallyboost as tb

DATA, LABEL = make_table(60, 4, "classes")
FRAME = pd.DataFrame(
    {
        "number": DATA[:, 0],
        "text": pd.Categorical(np.array(["a", "bé", "c"])[LABEL.astype(int)]),
        "whole": pd.Categorical(np.arange(60) % 4 * 10),
        "day": 20240100 + np.arange(60) // 9,
    }
)
CODES = np.column_stack([LABEL, DATA[:, 1:]])
RANKING = {"objective": "rank:ndcg", "lambdarank_unbiased": True}
KINDS = {
    "plain": (OBJECTIVES["classes"], DATA, {}),
    "frame": ({}, FRAME, {"label": LABEL + np.arange(60) // 9}),
    "codes": ({}, CODES, {"feature_types": ["c", "q", "q", "q"]}),
    "sparse": ({}, scipy.sparse.csr_array(np.nan_to_num(DATA)), {}),
    "vectors": (OBJECTIVES["classes"] | {"multi_strategy": "multi_output_tree"}, DATA, {}),
    "dart": ({"rate_drop": 1.0}, DATA, {}),
    "linear": (OBJECTIVES["classes"] | {"booster": "gblinear"}, DATA, {}),
    "ranking": (RANKING, DATA, {"group": [30, 30]}),
}
pytestmark = pytest.mark.filterwarnings("ignore:The columns .* need more digits")
OURS = "tallyboost", "tallyboost_schema"


@functools.cache
def sound(kind):
    """A booster, its table and its matrix, with every kernel loaded."""
    params, data, info = KINDS[kind]
    matrix = tb.DMatrix(data, **{"label": LABEL} | info)
    booster = tb.train(params | ({} if kind == "linear" else {"max_depth": 2}), matrix, 2)
    use(booster, data, matrix)
    return booster, data, matrix


def use(booster, data, matrix):
    attempt(booster.inplace_predict, data)
    for how in ("output_margin", "pred_leaf", "pred_contribs", "pred_interactions"):
        attempt(booster.predict, matrix, **{how: True})
    attempt(booster.predict, matrix, pred_contribs=True, approx_contribs=True)
    for dump_format in ("text", "json", "dot"):
        attempt(booster.get_dump, with_stats=True, dump_format=dump_format)
    attempt(booster.get_score, importance_type="gain")
    attempt(booster.trees_to_dataframe)
    booster.save_config()
    for raw_format in ("json", "ubj"):
        tb.Booster(model_file=booster.save_raw(raw_format))
    attempt(tb.train, {}, matrix, 1, xgb_model=booster)


def opened(booster):
    """Its document, down to what our attributes hold."""
    document = json.loads(booster.save_raw("json"))
    attributes = document["learner"]["attributes"]
    attributes |= {key: json.loads(attributes[key]) for key in OURS if key in attributes}
    return document


def closed(document):
    learner = document.get("learner")
    if isinstance(learner, dict) and isinstance(attributes := learner.get("attributes"), dict):
        attributes |= {key: json.dumps(attributes[key]) for key in OURS if key in attributes}
    return json.dumps(document).encode()


def loaded(document):
    return tb.Booster(model_file=closed(document))


def plain(kind="dart"):
    """A document as XGBoost would write it, its shape, and its first tree."""
    document = opened(sound(kind)[0])
    learner = document["learner"]
    learner["attributes"] = {}
    return document, learner["learner_model_param"], trees_in(document)["trees"][0]


def trees_in(document):
    return document["learner"]["gradient_booster"]["model"]


def relink(tree, lefts, rights):
    for key, own in tree.items():
        if isinstance(own, list) and own:
            tree[key] = own[:1] * len(lefts)
    tree |= {"left_children": lefts, "right_children": rights}
    tree["tree_param"]["num_nodes"] = str(len(lefts))


@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_model_is_refused_or_works(kind):
    booster, data, matrix = sound(kind)
    document, raw, rng = opened(booster), booster.save_raw(), np.random.default_rng(0)

    def work():
        files = [closed(with_bad_value(document, rng)) for _ in range(25 * EFFORT)]
        files += [with_bad_bytes(raw, rng) for _ in range(25 * EFFORT)]
        accepted = [attempt(tb.Booster, model_file=file) for file in files]
        assert None in accepted and any(accepted)
        for model in filter(None, accepted):
            use(model, data, matrix)

    capped(work)


def test_a_damaged_configuration_is_refused_whole_or_works():
    booster, data, matrix = sound("plain")
    before, rng = booster.save_config(), np.random.default_rng(0)

    def work():
        for _ in range(25 * EFFORT):
            twin = booster.copy()
            try:
                twin.load_config(json.dumps(with_bad_value(json.loads(before), rng)))
            except tb.XGBoostError:
                assert twin.save_config() == before
            else:
                attempt(twin.inplace_predict, data)
                attempt(twin.eval, matrix)

    capped(work)


@pytest.mark.parametrize(
    ("lefts", "rights", "complaint"),
    [
        ([1, 0, -1], [2, 2, -1], "stray child"),
        ([1, 1, -1, -1], [2, 3, -1, -1], "two parents"),
        ([1, -1], [1, -1], "two parents"),
        ([-1, 1, -1], [-1, 2, -1], "has a loop"),
        ([-1, 2, 1, -1, -1], [-1, 3, 4, -1, -1], "has a loop"),
        ([-1, 2, -1, -1], [-1, 3, -1, -1], "cut off from its root"),
    ],
)
def test_nodes_that_are_no_tree_are_refused(lefts, rights, complaint):
    document, _, tree = plain()
    relink(tree, lefts, rights)
    with pytest.raises(tb.XGBoostError, match=complaint):
        loaded(document)


def test_sizes_that_the_file_does_not_bear_out_are_refused():
    def refused(complaint, change):
        document, shape, tree = plain("codes")
        change(document, shape, tree)
        with pytest.raises(tb.XGBoostError, match=complaint):
            loaded(document)

    def many_trees(document, *_):
        stored = {"format": 1, "params": {"num_parallel_tree": 2**24}}
        document["learner"]["attributes"]["tallyboost"] = stored

    def sizes_that_sum_to_zero(_, __, tree):
        relink(tree, [-1] * 4, [-1] * 4)
        tree |= {"split_type": [1] * 4, "categories_nodes": [0, 1, 2, 3], "categories": []}
        tree["categories_sizes"] = [2**62] * 4
        tree["categories_segments"] = [0, 2**62, -(2**63), -(2**62)]

    def work():
        refused("num_feature", lambda _, shape, __: shape.update(num_feature=str(2**28 + 1)))
        refused("num_class", lambda _, shape, __: shape.update(num_class=str(2**20 + 1)))
        refused("bytes can describe", lambda _, shape, __: shape.update(num_target=str(2**20)))
        refused("bytes can describe", many_trees)
        refused("categories are miscounted", sizes_that_sum_to_zero)
        refused("stray category", lambda _, __, tree: tree.update(categories=[2**24]))
        refused("not finite", lambda document, *_: trees_in(document).update(weight_drop=[1e39]))
        refused("wrong type", lambda _, __, t: t.update(sum_hessian=["x" * 10**5, *[0] * 10**5]))

    sound("codes")
    capped(work)


def test_a_model_of_very_many_features_is_described_by_those_it_uses():
    document, shape, _ = plain()
    narrow, shape["num_feature"] = loaded(document), str(2**28)

    def work():
        wide = loaded(document)
        assert wide.get_dump() == narrow.get_dump() and wide.get_score() == narrow.get_score()
        assert wide.trees_to_dataframe().equals(narrow.trees_to_dataframe())
        assert tb.Booster(model_file=wide.save_raw()).num_features() == 2**28

    capped(work)


def test_a_very_deep_tree_predicts_but_is_not_indented():
    document, _, tree = plain()
    lefts = [-1 if node % 2 else node + 1 for node in range(2 * 4097)] + [-1]
    relink(tree, lefts, [left + (left > 0) for left in lefts])
    booster = loaded(document)
    assert np.isfinite(booster.inplace_predict(DATA)).all()
    assert booster.get_dump(dump_format="dot")[0].count("->") == 2 * 4097
    with pytest.raises(tb.XGBoostError, match="4097 levels deep"):
        booster.get_dump()
    with pytest.raises(tb.XGBoostError, match="4097 levels deep"):
        booster.predict(tb.DMatrix(DATA), pred_contribs=True)


def test_a_path_of_too_many_features_is_explained_only_approximately():
    document, shape, tree = plain()
    lefts = [-1 if node % 2 else node + 1 for node in range(2 * 1025)] + [-1]
    relink(tree, lefts, [left + (left > 0) for left in lefts])
    tree["split_indices"], shape["num_feature"] = [n // 2 for n in range(len(lefts))], "1026"
    booster, matrix = loaded(document), tb.DMatrix(np.zeros((1, 1026)))
    assert np.isfinite(booster.predict(matrix, pred_contribs=True, approx_contribs=True)).all()
    with pytest.raises(tb.XGBoostError, match="1025 features"):
        booster.predict(matrix, pred_contribs=True)


def test_bins_are_not_made_for_a_vast_declared_width_or_code():
    (wide, shape, _), (coded, _, tree) = plain("sparse"), plain("codes")
    shape["num_feature"], tree["categories"][-1] = str(2**28), 2**24 - 1

    def work():
        for kind, document in {"sparse": wide, "codes": coded}.items():
            with pytest.raises(tb.XGBoostError, match="To train it further"):
                tb.train({}, sound(kind)[2], 1, xgb_model=loaded(document))

    capped(work)


def test_a_damaged_pickled_state_is_refused_or_works():
    (booster, data, matrix), rng = sound("codes"), np.random.default_rng(0)

    def work():
        for _ in range(40 * EFFORT):
            twin = tb.Booster()
            with contextlib.suppress(tb.XGBoostError):
                twin.__setstate__(with_bad_value(booster.__getstate__(), rng))
                use(twin, data, matrix)

    capped(work)


def test_half_a_character_is_refused():
    document = plain()[0]
    document["learner"]["feature_names"] = ["a", "b", "c", "\ud800"]
    with pytest.raises(tb.XGBoostError, match="surrogates"):
        loaded(document)
    state = loaded(plain()[0]).__getstate__() | {"attributes": {"owner": "\ud800"}}
    with pytest.raises(tb.XGBoostError, match="surrogates"):
        tb.Booster().__setstate__(state)


def test_a_pickle_given_as_a_model_is_not_run(tmp_path):
    with pytest.raises(tb.XGBoostError, match="neither JSON nor UBJSON"):
        tb.Booster(model_file=b"cos\nmkdir\n(V%s\ntR." % bytes(tmp_path / "ran"))
    assert not list(tmp_path.iterdir())
