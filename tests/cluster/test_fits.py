"""`train` on three worker processes, against one machine."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from clusters import PARAMS, table, uneven
from distributed import Client

import tallyboost as tb
from tallyboost import collective
from tallyboost.callback import LearningRateScheduler, TrainingCallback
from tallyboost.dask import DaskDMatrix, DaskQuantileDMatrix, predict, train

X, y = table()
RNG = np.random.default_rng(1)


def assert_same(client, params, given, held=None, kind=DaskDMatrix, options=None, **arguments):
    """Each argument is cut in other places than the data."""

    def spread(own):
        cut = {name: uneven(values, (0.3, 0.5)) for name, values in own.items()}
        return kind(client, **cut | {"data": uneven(own["data"])}, **options or {})

    sets, history = [given, *([held] if held else [])], {}
    local = [tb.DMatrix(**own, **options or {}) for own in sets]
    remote = [spread(own) for own in sets]
    arguments = {"num_boost_round": 4, "verbose_eval": False} | arguments
    evals = [list(zip(own, "ab", strict=False)) for own in (local, remote)]
    expected = tb.train(params, local[0], evals=evals[0], evals_result=history, **arguments)
    found = train(client, params | {"debug_synchronize": 1}, remote[0], evals=evals[1], **arguments)
    assert found["booster"].save_raw() == expected.save_raw()
    assert found["history"] == history
    return found


@pytest.mark.parametrize("kind", [DaskDMatrix, DaskQuantileDMatrix])
def test_the_model_and_metrics_are_those_of_one_machine(client, kind, device, xp):
    given = {"data": xp.asarray(X), "label": xp.asarray(y > 0), "weight": RNG.random(len(y))}
    params = {"objective": "binary:logistic", "eval_metric": ["auc", "logloss"], "device": device}
    held = {"data": xp.asarray(X[:2]), "label": np.array([0, 1])}  # fewer rows than workers
    options = {"feature_weights": np.arange(1, 11)}
    assert_same(client, PARAMS | params, given, held, kind, options)


def test_workers_may_have_no_training_rows(client):
    frame = pd.DataFrame({"kind": pd.Categorical(["b", "a"], ["z", "b", "a"])})
    assert_same(client, {"min_child_weight": 0}, {"data": frame, "label": y[:2]})


def test_classes_with_base_margins(client):
    given = {"data": X, "label": np.digitize(y, [-1, 1]), "base_margin": RNG.random((len(y), 3))}
    assert_same(client, {"objective": "multi:softprob", "num_class": 3}, given)


@pytest.mark.parametrize("params", [{"tree_method": "approx"}, {"rate_drop": 0.5}])
def test_other_methods(client, params):
    assert_same(client, PARAMS | params, {"data": X, "label": y}, {"data": X[:50], "label": y[:50]})


@pytest.mark.parametrize("is_sorted", [True, False])
def test_queries_may_span_partitions(client, is_sorted):
    qid = RNG.integers(0, 7, len(y))
    given = {"data": X, "label": np.digitize(y, [0, 1]), "qid": np.sort(qid) if is_sorted else qid}
    assert_same(client, {"objective": "rank:ndcg"}, given)


def test_an_objective_sees_whole_queries(client):
    def objective(margins, matrix):
        assert set(matrix.get_group()) == {600}
        return margins - matrix.get_label(), np.ones_like(margins)

    given = {"data": X, "label": y, "qid": np.arange(len(y)) // 600}
    assert_same(client, PARAMS, given, obj=objective)


@pytest.mark.parametrize("kind", [DaskDMatrix, DaskQuantileDMatrix])
def test_continuing_with_callbacks_and_early_stopping(client, kind):
    earlier, (Xv, yv) = tb.train(PARAMS, tb.DMatrix(X[:500], y[:500]), 2), table(300, 5)
    found = assert_same(
        client, PARAMS, {"data": X, "label": y}, {"data": Xv, "label": -yv}, kind,
        num_boost_round=20, xgb_model=earlier, early_stopping_rounds=2,
        callbacks=[LearningRateScheduler(lambda epoch: 0.5 / (1 + epoch))],
    )  # fmt: skip
    assert found["booster"].num_boosted_rounds() < 10


def test_categories_may_differ_between_partitions(client):
    frame = pd.DataFrame({"x": X[:, 0], "kind": np.array(list("dcba"))[np.arange(3000) // 750]})
    frame["y"] = y + (frame["kind"] == "c")
    parts = [frame[a : a + 600].astype({"kind": "category"}) for a in range(0, 3000, 600)]
    meta = dd.utils.clear_known_categories(parts[0][:0])
    spread = dd.from_delayed([dask.delayed(part) for part in parts], meta=meta)
    found = train(client, PARAMS, DaskQuantileDMatrix(client, spread, "y"), 4)
    whole = tb.DMatrix(frame.astype({"kind": "category"}), "y")
    assert found["booster"].save_raw() == tb.train(PARAMS, whole, 4).save_raw()


def test_sparse_partitions(client):
    sparse = np.where(X > 0.5, X, 0)
    data = uneven(sparse).map_blocks(scipy.sparse.csr_matrix)
    found = train(client, PARAMS, DaskDMatrix(client, data, uneven(y)), 3)
    whole = tb.DMatrix(scipy.sparse.csr_matrix(sparse), y)
    assert found["booster"].save_raw() == tb.train(PARAMS, whole, 3).save_raw()


def test_skewed_data_is_spread_and_every_worker_has_the_cuts_of_one_machine(client):
    whole = tb.QuantileDMatrix(X[:900], max_bin=32)
    cuts = whole.get_quantile_cut()[1]

    def metric(_, matrix):
        np.testing.assert_array_equal(matrix.get_quantile_cut()[1], cuts)
        assert (matrix.num_row(), collective.get_world_size()) == (1000, 3)
        assert collective.broadcast(collective.get_rank(), 2) == 2
        return "ranks", collective.allreduce(np.array([collective.get_rank()]), collective.Op.SUM)[
            0
        ]

    ref = DaskQuantileDMatrix(client, uneven(X[:900]), max_bin=32)
    matrix = DaskQuantileDMatrix(client, da.from_array(X, (-1, 4)), uneven(y), ref=ref)
    assert (matrix.num_row(), matrix.num_col()) == X.shape
    found = train(client, {}, matrix, 1, [(matrix, "a")], custom_metric=metric, verbose_eval=0)
    assert found["history"]["a"]["ranks"] == [3]


def test_bins_spill_under_a_memory_limit(client):
    data = da.random.default_rng(0).random((1_800_000, 8), np.float32, chunks=(100_000, 8))

    def metric(_, matrix):
        return "caches", len(matrix._dataset.budget.caches)

    matrix = DaskQuantileDMatrix(client, data, data[:, 0], memory_limit="16MB")
    found = train(client, PARAMS, matrix, 1, [(matrix, "a")], custom_metric=metric)
    whole = client.compute(data).result()
    expected = tb.train(PARAMS, tb.QuantileDMatrix(whole, whole[:, 0]), 1)
    assert found["history"]["a"]["caches"] >= [1]
    assert found["booster"].save_raw() == expected.save_raw()


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def test_raw_partitions_can_be_released_and_come_back(client):
    data = uneven(X) + 1
    matrix = DaskQuantileDMatrix(client, data, uneven(y), release_data=True)

    def is_held():
        return any(data.name in str(key) for key in client.who_has())

    assert is_held()
    first = train(client, PARAMS, matrix, 2)["booster"]
    assert eventually(lambda: not is_held())
    assert train(client, PARAMS, matrix, 2)["booster"].save_raw() == first.save_raw()


def test_metrics_are_printed_on_the_client(client, capsys):
    matrix = DaskDMatrix(client, uneven(X), uneven(y))
    train(client, PARAMS, matrix, 2, [(matrix, "all")])
    assert [line[:12] for line in capsys.readouterr().out.splitlines()] == [
        "[0]\tall-rmse",
        "[1]\tall-rmse",
    ]


def test_bad_input_is_refused_by_name(client):
    frame = pd.DataFrame(X)
    with pytest.raises(tb.XGBoostError, match="label has 2999 rows"):
        DaskDMatrix(client, uneven(X), uneven(y[1:]))
    with pytest.raises(tb.XGBoostError, match="weight has the index of data in another order"):
        DaskDMatrix(client, uneven(frame, ()), weight=uneven(frame[0][::-1], ()))
    with pytest.raises(TypeError, match="label must be a Dask"):
        DaskDMatrix(client, uneven(X), y)
    with pytest.raises(tb.XGBoostError, match="by qid"):
        DaskDMatrix(client, uneven(X), group=[3000])
    with pytest.raises(ZeroDivisionError):
        DaskDMatrix(client, uneven(X).map_blocks(lambda part: 1 // 0, meta=X[:0]))
    with pytest.raises(tb.XGBoostError, match="several ranks"):
        train(client, {"booster": "gblinear"}, DaskDMatrix(client, uneven(X), uneven(y)))


def test_an_index_in_another_order_is_refused_wherever_partitions_end(client):
    frame, label = pd.DataFrame(X), pd.Series(y)
    with pytest.raises(tb.XGBoostError, match="label has the index of data in another order"):
        DaskDMatrix(client, uneven(frame.sort_values(0)), uneven(label, [0.5]))
    data, label = (
        uneven(own, [share]).reset_index(drop=True) for own, share in [(frame, 0.25), (label, 0.75)]
    )
    assert DaskDMatrix(client, data, label).num_row() == 3000  # these indexes only count rows


def test_a_bad_label_is_named_by_its_row_in_the_whole_table(client):
    label = np.where(np.arange(3000) == 2500, np.nan, y)
    with pytest.raises(tb.XGBoostError, match=r"^label .* row 2500 "):
        train(client, PARAMS, DaskDMatrix(client, uneven(X), uneven(label)))


def test_ranks_follow_the_rows_that_workers_hold(client):
    workers = sorted(client.nthreads(), reverse=True)
    held = [
        client.scatter(part, workers=worker, hash=False)
        for part, worker in zip(np.split(X, 3), workers, strict=True)
    ]
    data = da.concatenate([da.from_delayed(own, (1000, 10), X.dtype) for own in held])

    def objective(margins, matrix):
        assert collective.current().worker.address == workers[collective.get_rank()]
        return margins, np.ones_like(margins)

    assert train(client, {}, DaskDMatrix(client, data), 1, obj=objective)["booster"].get_dump()


def on_rank_1(action):
    class Act(TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            return collective.get_rank() == 1 and epoch == 1 and action(model)

    return [Act()]


def is_idle(client):
    def count():
        import threading

        return sum(thread.name == "tallyboost-rank" for thread in threading.enumerate())

    return eventually(lambda: not any(client.run(count).values()))


@pytest.fixture(scope="module")
def matrix(client):
    return DaskDMatrix(client, uneven(X), uneven(y))


def test_one_workers_exception_reaches_the_client(client, matrix):
    with pytest.raises(KeyError, match="absent") as caught:
        train(client, PARAMS, matrix, callbacks=on_rank_1(lambda _: {}["absent"]))
    assert "after_iteration" in caught.value.__notes__[0]
    assert is_idle(client)


def test_a_callback_that_stops_one_rank_stops_all(client, matrix):
    found = train(client, PARAMS, matrix, callbacks=on_rank_1(lambda _: True))
    assert found["booster"].num_boosted_rounds() == 2


def test_debug_synchronize_finds_ranks_that_differ(client, matrix):
    callbacks = on_rank_1(lambda model: model.set_param("eta", 0.9))
    with pytest.raises(tb.XGBoostError, match=r"round 2, ranks \[1\]"):
        train(client, PARAMS | {"debug_synchronize": True}, matrix, callbacks=callbacks)


def test_no_rank_waits_beyond_the_timeout(client, matrix):
    callbacks, limits = on_rank_1(lambda _: time.sleep(2)), collective.Config(timeout=1)
    with pytest.raises(tb.XGBoostError, match="waited 1 s"):
        train(client, PARAMS, matrix, callbacks=callbacks, coll_cfg=limits)


def test_a_partition_that_cannot_be_computed_again_ends_the_fit(client):
    future = client.scatter(X, hash=False)
    matrix = DaskDMatrix(client, da.from_delayed(future, X.shape, X.dtype), uneven(y))
    future.cancel()
    with pytest.raises(tb.dask.ClusterError, match="scattered and then lost"):
        train(client, PARAMS, matrix)


def test_fits_share_workers_that_have_one_thread(client, matrix):
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda n: train(client, PARAMS, matrix, n)["booster"], [5, 6, 7]))
    for rounds, booster in enumerate(found, 5):
        assert booster.save_raw() == tb.train(PARAMS, tb.DMatrix(X, y), rounds).save_raw()


def test_tasks_that_take_every_slot_can_each_fit(client):
    def fit(rounds, X, y):
        return tb.dask.DaskXGBRegressor(n_estimators=rounds).fit(uneven(X), uneven(y)).get_booster()

    futures = [client.submit(fit, n, X, y, workers=w) for n, w in enumerate(client.nthreads(), 1)]
    for rounds, future in enumerate(futures, 1):
        assert future.result(60).get_dump() == tb.train({}, tb.DMatrix(X, y), rounds).get_dump()


def test_workers_count_as_busy_until_their_client_vanishes(client, tmp_path):
    scheduler, started = client.cluster.scheduler, tmp_path / "started"

    def lease(seconds):
        from tallyboost.dask import rank

        rank.LEASE_SECONDS, former = seconds, rank.LEASE_SECONDS
        return former

    def n_busy():  # an adaptive cluster retires no such worker
        return sum(bool(worker.long_running) for worker in scheduler.workers.values())

    async def main():
        async with Client(scheduler.address, asynchronous=True, set_as_default=False) as own:
            matrix = await DaskDMatrix(own, uneven(X), uneven(y))
            callbacks = on_rank_1(lambda _: started.touch())
            fit = asyncio.ensure_future(train(own, PARAMS, matrix, 10**6, callbacks=callbacks))
            assert await asyncio.to_thread(eventually, lambda: started.exists() and n_busy() == 3)
        with pytest.raises(tb.dask.ClusterError, match="client is clos"):
            await fit

    former = max(client.run(lease, 2).values())
    try:
        asyncio.run(main())
        assert is_idle(client)
        assert eventually(lambda: n_busy() == 0)
    finally:
        client.run(lease, former)


def test_partitions_that_changed_since_the_matrix_was_made_are_refused(client, tmp_path):
    def read():
        return X[: int((tmp_path / "rows").read_text())]

    (tmp_path / "rows").write_text("2000")
    data = da.from_delayed(dask.delayed(read)(), (np.nan, 10), X.dtype)
    matrix, scheduler = DaskDMatrix(client, data, uneven(y[:2000])), client.cluster.scheduler
    (tmp_path / "rows").write_text("3000")
    (key,) = (future.key for future in matrix._futures["data"])

    async def lose():  # as if its worker had died
        others = scheduler.workers.keys() - {own.address for own in scheduler.tasks[key].who_has}
        scheduler.set_restrictions({key: others})
        scheduler.transitions({key: "released"}, "lost")

    client.cluster.sync(lose)
    with pytest.raises(tb.dask.ClusterError, match="other rows"):
        train(client, PARAMS, matrix)


def test_an_asynchronous_client_awaits_and_cancels(client):
    async def main():
        async with Client(client.scheduler.address, asynchronous=True) as own:
            matrix = await DaskQuantileDMatrix(own, uneven(X), uneven(y))
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(train(own, PARAMS, matrix, 10**6), 0.5)
            assert await asyncio.to_thread(is_idle, client)
            found = await train(own, PARAMS, matrix, 3)
            model = await tb.dask.DaskXGBRegressor(n_estimators=3, **PARAMS)
            await model.fit(uneven(X), uneven(y))
            assert 0 < await model.score(uneven(X), uneven(y)) < 1
            lazy = [await predict(own, found, matrix), await model.predict(uneven(X))]
            return await own.gather(own.compute(lazy))

    expected = tb.train(PARAMS, tb.DMatrix(X, y), 3).inplace_predict(X)
    np.testing.assert_array_equal(asyncio.run(main()), [expected] * 2)
