import json

import numpy as np
import pytest
import xgboost
from comparing import assert_travels, many_pages, many_threads, train_theirs
from peers import VECTOR, typed_table
from support import OBJECTIVES, fit, make_table

import tallyboost as tb
from tallyboost.collective.threads import run_ranks

DART = {"rate_drop": 0.4, "one_drop": True, "max_depth": 3}


def scales_of(booster):
    model = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]
    return np.array(model.get("weight_drop", [1.0] * len(model["trees"])))


@pytest.mark.parametrize("normalize_type", ["tree", "forest"])
@pytest.mark.parametrize("more", [{}, {"num_parallel_tree": 2}, VECTOR])
def test_dropping_every_tree_gives_xgboosts_model(normalize_type, more):
    data, label = make_table(task="classes", levels=20)
    params = (
        OBJECTIVES["classes"] | DART | more | {"rate_drop": 1, "normalize_type": normalize_type}
    )
    ours, theirs = fit(data, label, params), train_theirs(params, data, label, 4)
    np.testing.assert_allclose(scales_of(ours), scales_of(theirs), rtol=1e-6)
    np.testing.assert_allclose(ours.inplace_predict(data), theirs.inplace_predict(data), atol=1e-5)
    assert_travels(ours, data)
    assert fit(data, label, params | {"booster": "dart"}).save_raw() == ours.save_raw()


def test_an_objective_sees_the_margins_without_the_trees_that_then_shrink():
    data, label = make_table()
    matrix, seen = tb.DMatrix(data, label), []
    booster = tb.train(DART | {"base_score": 0}, matrix, 8)
    parts, before = np.array([part.inplace_predict(data) for part in booster]), scales_of(booster)
    in_training, twin = booster.predict(matrix, training=True), booster.copy()
    booster.update(matrix, 8, lambda found, _: seen.append(found) or (found - label, label * 0 + 1))
    is_kept = scales_of(booster)[:8] == before
    assert 0 < is_kept.sum() < 8
    for found in (seen[0], in_training):
        np.testing.assert_allclose(found, parts[is_kept].sum(axis=0), atol=1e-6)
    twin.update(matrix, 8)
    assert twin.save_raw() == booster.save_raw()
    twin.boost(matrix, 9, grad=twin.predict(matrix) - label, hess=np.ones(600))
    np.testing.assert_array_equal(scales_of(twin), [*scales_of(booster), 1])


@pytest.mark.parametrize(
    ("params", "light", "heavy"),
    [
        ({"rate_drop": 0.2}, 0.2, 0.2),
        ({"rate_drop": 0.2, "skip_drop": 0.5}, 0.1, 0.1),
        ({"rate_drop": 0.2, "sample_type": "weighted"}, 0.1, 0.3),
        ({"one_drop": True}, 0.25, 0.25),
        ({"one_drop": True, "sample_type": "weighted"}, 0.125, 0.375),
    ],
)
def test_trees_are_dropped_as_often_as_the_parameters_say(params, light, heavy):
    stump = fit(np.zeros((1, 1)), [1], {"base_score": 0}).save_raw("json")
    document = json.loads(stump)
    model = document["learner"]["gradient_booster"]["model"]
    model["weight_drop"] = [0.25, 0.25, 0.75, 0.75]
    for index, tree in enumerate(model["trees"]):
        tree["split_conditions"] = [2**index / model["weight_drop"][index]]
    booster, matrix = (
        tb.Booster(params, model_file=json.dumps(document).encode()),
        tb.DMatrix([[0]]),
    )
    kept = []
    for seed in range(600):
        booster.set_param("seed", seed)
        kept.append(round(booster.predict(matrix, training=True)[0]) >> np.arange(4) & 1)
    np.testing.assert_allclose(1 - np.mean(kept, axis=0), [light, light, heavy, heavy], atol=0.06)


@pytest.mark.parametrize(
    "more", [{"sample_type": "weighted", "subsample": 0.8}, VECTOR | {"num_parallel_tree": 2}]
)
def test_devices_threads_pages_ranks_matrices_and_resuming_change_no_bit(device, more):
    data, label = make_table(150, task="classes")
    params = OBJECTIVES["classes"] | DART | more

    def run(rows=slice(None), device=device, matrix=tb.DMatrix, rounds=4, start=None):
        train, held = matrix(data[rows], label[rows]), tb.DMatrix(data[rows] + 0.1, label[rows])
        log, given = {}, ({} if start else params) | {"device": device}
        booster = tb.train(
            given, train, rounds, [(train, "own"), (held, "held")], evals_result=log,
            xgb_model=start, verbose_eval=False,
        )  # fmt: skip
        return booster.save_raw(), [scores["mlogloss"][-1] for scores in log.values()]

    expected, shares = run(device="cpu"), [slice(40), slice(0), slice(40, None)]
    assert many_threads(run) == many_pages(run) == run(matrix=tb.QuantileDMatrix) == expected
    assert run_ranks(3, lambda rank: run(shares[rank])) == [expected] * 3
    assert run(rounds=2, start=run(rounds=2)[0]) == expected


def test_scores_slices_and_ranges_use_the_trees_weights():
    frame, label = typed_table()
    matrix, booster = tb.DMatrix(frame, label), tb.Booster(DART)
    for index in range(6):
        booster.update(matrix, index)
        found = booster.inplace_predict(frame)
        np.testing.assert_array_equal(booster.predict(matrix), found)
        assert booster.scores(matrix)[0][1] == pytest.approx(np.mean((found - label) ** 2) ** 0.5)
    theirs = xgboost.Booster(model_file=booster.save_raw())
    found = booster.inplace_predict(frame, iteration_range=(2, 5))
    np.testing.assert_array_equal(booster[2:5].inplace_predict(frame), found)
    np.testing.assert_allclose(found, theirs[2:5].inplace_predict(frame), atol=1e-5)


def test_outputs_of_any_size_keep_their_digits():
    data, label = make_table()
    sizes, params = np.array([2.0**-40, 2.0**40]), DART | {"rate_drop": 0.3, "base_score": 0}
    scaled, plain = (fit(data, label[:, None] * by, params, 6) for by in (sizes, np.ones(2)))
    np.testing.assert_array_equal(scaled.inplace_predict(data) / sizes, plain.inplace_predict(data))
