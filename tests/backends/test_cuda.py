import gc
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from support import OBJECTIVES, fit, make_table

import tallyboost as tb


@pytest.mark.parametrize("shared_bytes", [1024, 48 << 10])
def test_a_card_with_little_shared_memory_gives_the_same_model(gpu, monkeypatch, shared_bytes):
    from tallyboost.backends.cuda.steps import CudaSteps

    real = CudaSteps.__init__
    monkeypatch.setattr(
        CudaSteps, "__init__", lambda self, count, _: real(self, count, shared_bytes)
    )
    data, label = make_table(30_000, 40)
    assert fit(data, label, {"device": gpu}).save_raw() == fit(data, label).save_raw()


def test_negative_hessians_and_sums_that_wrap_often_match_the_cpu(gpu):
    data, label = make_table(60_000, 9, levels=2, missing=0)

    def awkward(margin, _):
        return np.where(data[:, 0] < 0, 1, -1) + label / 9, np.where(data[:, 1] < 0, 2.0, -1.0)

    models = [tb.train({"device": d}, tb.DMatrix(data), 2, obj=awkward) for d in (gpu, "cpu")]
    assert models[0].save_raw() == models[1].save_raw()


def test_a_fit_returns_its_device_memory_without_waiting_for_the_collector(gpu):
    import cupy

    data, label = make_table(400_000, 8, "classes")
    matrix = tb.QuantileDMatrix(data, label, device=gpu)
    evals = [(tb.QuantileDMatrix(data, label, ref=matrix, device=gpu), "valid")]

    def free_after(growth):
        params = OBJECTIVES["classes"] | {"device": gpu, "max_depth": 3} | growth
        booster = tb.train(params, matrix, 1, evals=evals, verbose_eval=False)
        return cupy.cuda.runtime.memGetInfo()[0], booster

    for growth in ({}, {"max_leaves": 5}):
        free_after(growth)  # loads the kernels
        gc.collect()
        gc.disable()
        try:
            before = cupy.cuda.runtime.memGetInfo()[0]
            assert free_after(growth)[0] >= before - (2 << 20)
        finally:
            gc.enable()


def test_a_model_from_the_gpu_predicts_where_there_is_none(gpu, tmp_path):
    data, label = make_table(50_000)
    booster = fit(data, label, {"device": gpu, "max_depth": 2}, 100)
    (tmp_path / "job").write_bytes(pickle.dumps((booster, data, booster.inplace_predict(data))))
    script = (
        "import pickle, sys; booster, data, expected = pickle.load(open(sys.argv[1], 'rb'));"
        "print((booster.inplace_predict(data) == expected).all(), 'cupy' in sys.modules)"
    )
    command = [sys.executable, "-W", "error::UserWarning", "-c", script, tmp_path / "job"]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": "-1"}
    assert subprocess.check_output(command, env=hidden, text=True) == "True False\n"


def test_a_gpu_that_is_not_there_is_named(gpu):
    with pytest.raises(tb.XGBoostError, match="'cuda:99', but"):
        fit(*make_table(), {"device": "cuda:99"})
