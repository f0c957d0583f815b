"""A cluster, plain or over TLS, that loses its three workers one by one."""

import contextlib
import os
import signal
import time

import numpy as np
import pandas as pd
import pytest
from clusters import PARAMS, open_cluster, table, uneven
from distributed import Security

import tallyboost as tb
from tallyboost import collective
from tallyboost.callback import LearningRateScheduler, TrainingCallback
from tallyboost.dask import ClusterError, DaskQuantileDMatrix, train


@pytest.mark.parametrize("protocol", ["tcp://", "tls://"])
def test_the_model_outlives_its_workers(tmp_path, protocol):
    X, y = table()
    frame = pd.DataFrame(X).add_prefix("x").assign(kind=pd.Categorical(np.where(y > 1, "a", "b")))
    held, log = table(200, 1)[1], tmp_path / "rounds"

    def die_once(name):
        with contextlib.suppress(FileExistsError):
            (tmp_path / name).touch(exist_ok=False)
            os.kill(os.getpid(), signal.SIGKILL)

    class Fatal:
        """Feature weights, which a rank reads as it makes its matrix."""

        def __array__(self, dtype=None, copy=None):
            if collective.get_rank() == 2:
                die_once("binning")
            return np.ones(11)

    class Killer(TrainingCallback):
        def __init__(self, epoch):
            self.epoch = epoch

        def before_iteration(self, model, epoch, evals_log):
            if collective.get_rank() == 0:
                with log.open("a") as file:
                    file.write(f"{epoch}/{collective.get_world_size()} ")
                if epoch == self.epoch:
                    die_once(f"round {epoch}")

    class Pause(TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            time.sleep(2.5 * (epoch == 4))  # for the client to take its copy

    def arguments(*callbacks):
        rates = LearningRateScheduler(np.linspace(0.5, 0.1, 30))
        return {"early_stopping_rounds": 5, "callbacks": [rates, *callbacks], "verbose_eval": 0}

    whole, history = tb.QuantileDMatrix(frame, y, feature_weights=np.ones(11)), {}
    evals = [(tb.DMatrix(frame[:200], held), "held")]
    expected = tb.train(PARAMS, whole, 30, evals, evals_result=history, **arguments())
    n_rounds = expected.num_boosted_rounds()

    security = Security.temporary() if protocol == "tls://" else None
    with open_cluster(3, security=security, protocol=protocol) as client:
        assert all(address.startswith(protocol) for address in client.nthreads())
        for nanny in client.cluster.workers.values():
            nanny.process.on_exit = lambda _: None  # it is not to restart its worker
        matrix = DaskQuantileDMatrix(client, uneven(frame), uneven(y), feature_weights=Fatal())
        evals = [(DaskQuantileDMatrix(client, uneven(frame[:200]), uneven(held)), "held")]
        found = train(client, PARAMS, matrix, 30, evals, **arguments(Killer(3)))
        assert found["booster"].save_raw() == expected.save_raw()
        assert found["history"] == history
        rounds = [f"{n}/2" for n in range(4)] + [f"{n}/1" for n in range(3, n_rounds)]
        assert log.read_text().split() == rounds
        alone = train(client, PARAMS, matrix, 30, evals, **arguments())
        assert alone["booster"].save_raw() == expected.save_raw()

        with pytest.MonkeyPatch.context() as patch, pytest.raises(ClusterError) as caught:
            patch.setattr("tallyboost.dask.training.PATIENCE", 1)
            patch.setattr("tallyboost.dask.attempt.CHECKPOINT_SECONDS", 0)
            train(client, PARAMS, matrix, 30, evals, **arguments(Pause(), Killer(4)))
        assert caught.value.booster.get_dump() == expected[:4].get_dump()
        assert caught.value.history["held"]["rmse"] == history["held"]["rmse"][:4]
