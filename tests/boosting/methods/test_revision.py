import pickle

import numpy as np
import pytest
from comparing import assert_same_trees, assert_travels, many_pages, many_threads, train_theirs
from peers import peer
from support import OBJECTIVES, fit, make_table, trees_of

import tallyboost as tb
from tallyboost.collective.threads import run_ranks

UPDATE = {"process_type": "update"}
REFRESH = UPDATE | {"updater": "refresh"}
BOTH = UPDATE | {"updater": "refresh,prune", "gamma": 0.5}


@pytest.mark.parametrize("task", OBJECTIVES)
@pytest.mark.parametrize(
    "params",
    [
        REFRESH,
        REFRESH | {"refresh_leaf": False},
        REFRESH | {"eta": 0.6, "alpha": 0.5, "lambda": 3, "max_delta_step": 0.8},
        UPDATE | {"updater": "prune", "gamma": 3},
        UPDATE | {"updater": "prune", "max_depth": 2},
        BOTH,
    ],
)
def test_the_trees_are_xgboosts(task, params):
    shape = OBJECTIVES[task] | {"num_parallel_tree": 2, "subsample": 0.8}
    start = train_theirs(shape, *make_table(task=task), 4).save_raw()
    data, label = make_table(task=task, seed=1)
    ours = tb.train(params, tb.DMatrix(data, label), 3, xgb_model=start)
    assert_same_trees(ours, train_theirs(params, data, label, 3, start))
    assert_travels(ours, data)


@pytest.mark.parametrize("kind", ["typed", "pruned"])
def test_categorical_and_pruned_trees_are_updated_as_in_xgboost(kind):
    start, data = peer(kind)
    label, params = np.cos(np.arange(600)) + start.inplace_predict(data), BOTH | {"gamma": 9}
    ours = tb.train(params, tb.DMatrix(data, label), 3, xgb_model=start.save_raw())
    theirs = train_theirs(params, data, label, 3, start.save_raw())
    assert_same_trees(ours, theirs)
    np.testing.assert_allclose(ours.inplace_predict(data), theirs.inplace_predict(data), atol=1e-5)
    assert_travels(ours, data)


def test_refreshing_on_the_same_rows_changes_no_prediction(device):
    data, label = make_table(150, task="binary")
    matrix = tb.QuantileDMatrix(data, label)
    start = tb.train(OBJECTIVES["binary"], matrix, 3)
    refreshed = tb.train(REFRESH | {"device": device}, matrix, 3, xgb_model=start)
    np.testing.assert_array_equal(refreshed.inplace_predict(data), start.inplace_predict(data))


def test_devices_threads_pages_and_ranks_change_no_bit(device):
    start = fit(*make_table(task="classes"), OBJECTIVES["classes"], 3).save_raw()
    data, label = make_table(150, task="classes", seed=1)

    def run(rows=slice(None), device=device):
        train, held = (tb.DMatrix(data[rows] + shift, label[rows]) for shift in (0, 0.1))
        return tb.train(
            BOTH | {"device": device}, train, 3, [(held, "held")], early_stopping_rounds=9,
            xgb_model=start, verbose_eval=False,
        ).save_raw()  # fmt: skip

    expected, shares = run(device="cpu"), [slice(40), slice(0), slice(40, None)]
    assert many_threads(run) == many_pages(run) == expected
    assert run_ranks(3, lambda rank: run(shares[rank])) == [expected] * 3
    assert tb.Booster(model_file=expected).best_iteration < 3


def test_an_updated_model_can_be_sliced_updated_again_or_trained_on():
    matrix = tb.DMatrix(*make_table(seed=1))
    start = fit(*make_table())
    updated = tb.train(REFRESH, matrix, 4, xgb_model=start)
    assert trees_of(updated[:2]) == trees_of(tb.train(REFRESH, matrix, 2, xgb_model=start))
    assert tb.train(REFRESH, matrix, 4, xgb_model=updated).save_raw() == updated.save_raw()
    for model in (updated, pickle.loads(pickle.dumps(updated))):
        assert trees_of(tb.train({}, matrix, 2, xgb_model=model))[:4] == trees_of(updated)
    start.set_param(REFRESH)
    for index in range(4):
        start.update(matrix, index, lambda found, _: (found - matrix.get_label(), np.ones(600)))
    assert start.save_raw() == updated.save_raw()


def test_what_cannot_be_updated_is_refused():
    data, label = make_table()
    matrix, start = tb.DMatrix(data, label), fit(data, label)
    attempts = {
        "all the model's 4 rounds": (REFRESH, start),
        "needs a trained model": (REFRESH, None),
        "takes refresh, prune or both": (UPDATE, start),
        "needs process_type='update'": ({"updater": "refresh"}, start),
        "monotone_constraints": (REFRESH | {"monotone_constraints": (1,)}, start),
        "vector leaves": (REFRESH, peer("long vector")[0].save_raw()),
    }
    for message, (params, model) in attempts.items():
        with pytest.raises(tb.XGBoostError, match=message):
            tb.train(params, matrix, 5, xgb_model=model)
