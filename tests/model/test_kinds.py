"""Each shape of model goes to and from XGBoost, and so do the layouts of its older versions."""

import json
import struct

import numpy as np
import pandas as pd
import pytest
import xgboost
from peers import KINDS, both, peer

import tallyboost as tb

pytestmark = pytest.mark.filterwarnings("ignore:.*gblinear. is deprecated")


def assert_predicts_as(kind, booster, library=tb, **options):
    theirs, data = peer(kind)
    for margin in (False, True):
        expected = theirs.predict(xgboost.DMatrix(data), output_margin=margin, **options)
        found = booster.predict(library.DMatrix(data), output_margin=margin, **options)
        np.testing.assert_allclose(found, expected, atol=1e-5, strict=True)


def parts_of(kind):
    document = json.loads(peer(kind)[0].save_raw("json"))
    return document, document["learner"]["gradient_booster"]["model"]


def load(document):
    return tb.Booster(model_file=json.dumps(document).encode())


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_model_of_xgboosts_predicts_the_same_here_and_back_there(kind, raw_format):
    theirs, _ = peer(kind)
    ours = tb.Booster(model_file=theirs.save_raw(raw_format))
    raw = ours.save_raw(raw_format)
    back = xgboost.Booster(model_file=raw)
    for options in [{}] if "linear" in kind else [{}, {"iteration_range": (1, 3)}]:
        assert_predicts_as(kind, ours, **options)
        assert_predicts_as(kind, back, xgboost, **options)
    assert ours.num_boosted_rounds() == back.num_boosted_rounds() == theirs.num_boosted_rounds()
    assert back.get_dump(with_stats=True) == theirs.get_dump(with_stats=True)
    assert tb.Booster(model_file=raw).save_raw() == ours.save_raw()


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_of_ours_predicts_and_reads_the_same_in_xgboost(kind):
    ours, data = peer(kind, tb)
    for raw_format in ("json", "ubj"):
        theirs = xgboost.Booster(model_file=ours.save_raw(raw_format))
        found = theirs.predict(xgboost.DMatrix(data))
        np.testing.assert_allclose(found, ours.inplace_predict(data), atol=1e-5, strict=True)
        assert theirs.get_dump(with_stats=True) == ours.get_dump(with_stats=True)


@pytest.mark.parametrize("kind", ["pruned", "dart", "mixed", "vector forest", "linear classes"])
def test_xgboost_continues_from_our_copy_as_from_its_own(kind):
    (ours, theirs), data = both(kind), peer(kind)[1]
    label = np.resize([0.0, 1.0], theirs.predict(xgboost.DMatrix(data)).shape)
    matrix = xgboost.DMatrix(data, label[:, 0] if "classes" in kind else label)
    params = {"booster": "gblinear", "nthread": 1} if "linear" in kind else {}
    found, expected = (
        xgboost.train(params, matrix, 1, xgb_model=own.save_raw()).predict(matrix)
        for own in (ours, theirs)
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
def test_position_biases_pass_through_in_files_and_configurations(raw_format):
    def biases(text):
        objective = json.loads(text)["learner"]["objective"]
        return np.float32([objective["ti+"], objective["tj-"]]).tolist()

    data, params = peer("plain")[1], {"objective": "rank:ndcg", "lambdarank_unbiased": True}
    theirs = xgboost.train(params, xgboost.DMatrix(data, data[:, 0] > 0, group=[20] * 30), 2)
    ours = tb.Booster(model_file=theirs.save_raw(raw_format))
    back = xgboost.Booster(model_file=ours.save_raw(raw_format))
    assert biases(back.save_config()) == biases(ours.save_config()) == biases(theirs.save_config())
    back.load_config(tb.Booster(params).save_config())


def test_the_pruned_model_has_deleted_nodes_and_keeps_their_count():
    counts = [
        [tree["tree_param"]["num_deleted"] for tree in model["trees"]]
        for own in both("pruned")
        for model in [json.loads(own.save_raw("json"))["learner"]["gradient_booster"]["model"]]
    ]
    assert counts[0] == counts[1] and "0" not in counts[0]


@pytest.mark.parametrize("raw_format", ["json", "ubj"])
@pytest.mark.parametrize("kind", ["vector dart", "linear classes"])
def test_a_damaged_file_is_refused_or_predicts_and_is_described(kind, raw_format):
    (theirs, data), rng, refused = peer(kind), np.random.default_rng(0), 0
    raw = (theirs if "linear" in kind else theirs[:1]).save_raw(raw_format)
    for _ in range(300):
        damaged = bytearray(raw)
        damaged[rng.integers(len(raw))] = rng.choice([*b"0123456789-[{\x00\xff"])
        try:
            booster = tb.Booster(model_file=damaged)
            assert len(booster.inplace_predict(data[:20])) == 20 and booster.get_dump()
        except tb.XGBoostError:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize(
    ("kind", "damage", "complaint"),
    [
        ("mixed", lambda m: m["trees"][0]["leaf_weights"].pop(), "leaf_weights are miscounted"),
        ("mixed", lambda m: m["trees"][0]["base_weights"].pop(), "base_weights are miscounted"),
        ("mixed", lambda m: m["trees"][0]["right_children"].__setitem__(-1, 99), "stray leaf"),
        ("mixed", lambda m: m["trees"][0]["tree_param"].update(size_leaf_vector="3"), "leaves"),
        ("dart", lambda m: m["weight_drop"].append(1.0), "weight_drop is miscounted"),
        ("linear", lambda m: m["weights"].pop(), "weights are miscounted"),
    ],
)
def test_a_miscounted_model_is_refused(kind, damage, complaint):
    document, model = parts_of(kind)
    damage(model)
    with pytest.raises(tb.XGBoostError, match=complaint):
        load(document)


def test_vector_leaves_load_from_among_the_base_weights():
    document, model = parts_of("long vector")
    for tree in model["trees"]:
        is_leaf = np.array(tree["left_children"]) < 0
        places, weights = (
            np.array(tree["right_children"]),
            np.reshape(tree["base_weights"], (-1, 5)),
        )
        weights[is_leaf] = np.reshape(tree.pop("leaf_weights"), (-1, 5))[places[is_leaf]]
        tree["base_weights"] = weights.ravel().tolist()
        tree["right_children"] = np.where(is_leaf, -1, places).tolist()
        del tree["loss_changes"], tree["sum_hessian"]
    booster = load(document)
    assert_predicts_as("long vector", booster)
    assert_predicts_as("long vector", xgboost.Booster(model_file=booster.save_raw()), xgboost)


def test_dart_loads_with_its_weights_beside_its_trees():
    document, model = parts_of("dart")
    learner, weights = document["learner"], model.pop("weight_drop")
    trees = learner["gradient_booster"]
    learner["gradient_booster"] = {"name": "dart", "gbtree": trees, "weight_drop": weights}
    assert_predicts_as("dart", load(document))


def test_a_file_with_one_base_score_and_no_list_of_rounds_loads():
    data = peer("classes")[1]
    params = {"objective": "multi:softprob", "num_class": 2, "num_parallel_tree": 2}
    matrix = xgboost.DMatrix(data, data[:, 0] > 0)
    theirs = xgboost.train(params | {"base_score": 0.25}, matrix, 3)
    document = json.loads(theirs.save_raw("json"))
    document["learner"]["learner_model_param"]["base_score"] = "2.5E-1"
    model = document["learner"]["gradient_booster"]["model"]
    del model["iteration_indptr"], model["cats"]
    options = {"iteration_range": (0, 2), "predict_type": "margin"}
    found = load(document).inplace_predict(data, **options)
    np.testing.assert_allclose(found, theirs.inplace_predict(data, **options), atol=1e-5)


def test_categories_that_an_old_version_garbled_are_matched_by_code():
    frame = pd.DataFrame({"town": pd.Categorical(["Bern", "Genève", "Zug"] * 9)})
    theirs = xgboost.train({}, xgboost.DMatrix(frame, [0, 1, 5] * 9), 2)
    document = json.loads(theirs.save_raw("json")) | {"version": [3, 2, 0]}
    garbled = np.frombuffer("BernGenèveZu".encode(), "i1").tolist()
    columns = document["learner"]["gradient_booster"]["model"]["cats"]["enc"]
    columns[0] = {"offsets": [0, 4, 10, 13], "values": garbled}
    with pytest.warns(UserWarning, match="matched by code"):
        found = load(document).inplace_predict(frame)
    np.testing.assert_allclose(found, theirs.inplace_predict(frame), atol=1e-5)


def as_binary(kind, booster, major=1):
    """The model in the binary format, which has one base_score."""

    def counted(items, code):
        return struct.pack(f"<Q{len(items)}{code}", len(items), *items)

    (document, model), raw = parts_of(kind), []
    learner = document["learner"]
    shape = learner["learner_model_param"]
    counts = int(shape["num_feature"]), int(shape["num_class"]), 1, 0, major, 7
    raw.append(struct.pack("<f6i108x", *json.loads(shape["base_score"]), *counts))
    raw += [counted(name.encode(), "B") for name in (learner["objective"]["name"], booster)]
    if booster == "gblinear":
        raw += bytes(136), counted(model["weights"], "f")
    else:
        raw.append(struct.pack("<ii152x", len(model["trees"]), 1))
        for tree in model["trees"]:
            raw.append(struct.pack("<ii140x", 1, len(tree["parents"])))
            features = np.add(tree["split_indices"], np.array(tree["default_left"]) << 31)
            nodes = (
                tree["left_children"],
                tree["right_children"],
                features,
                tree["split_conditions"],
            )
            raw += map(struct.Struct("<4xiiIf").pack, *nodes)
            statistics = tree["loss_changes"], tree["sum_hessian"], tree["base_weights"]
            raw += map(struct.Struct("<fff4x").pack, *statistics)
        raw.append(np.array(model["tree_info"], "<i4").tobytes())
        raw.append(counted(model["weight_drop"], "f") if booster == "dart" else b"")
    texts = "note", "kept", "objective", json.dumps(learner["objective"])
    return b"".join([*raw, struct.pack("<Q", 2), *(counted(text.encode(), "B") for text in texts)])


@pytest.mark.parametrize("mark", [b"", b"binf"])
@pytest.mark.parametrize(
    ("kind", "booster"), [("pruned", "gbtree"), ("dart", "dart"), ("linear", "gblinear")]
)
def test_the_binary_format_loads(kind, booster, mark):
    ours = tb.Booster(model_file=mark + as_binary(kind, booster))
    assert_predicts_as(kind, ours)
    assert ours.get_dump(with_stats=True) == peer(kind)[0].get_dump(with_stats=True)
    assert ours.attributes() == {"note": "kept"}


def test_a_binary_file_that_is_cut_short_or_too_old_is_refused():
    raw = as_binary("dart", "dart")
    for length in range(0, len(raw), 7):
        with pytest.raises(tb.XGBoostError, match="Cannot load the model"):
            tb.Booster(model_file=raw[:length])
    with pytest.raises(tb.XGBoostError, match=r"save it as a \.json file"):
        tb.Booster(model_file=as_binary("dart", "dart", major=0))
