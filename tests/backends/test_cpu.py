import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import fit, make_table

from tallyboost.backends.cpu import team


def work(_=None):
    data, label = make_table(20_000)
    booster = fit(data, label)
    return bytes(booster.save_raw()), booster.inplace_predict(data).tobytes()


def test_eight_threads_train_and_predict_at_once():
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(work, range(16))) == {work()}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_trains_and_predicts():
    expected = work()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(work, range(2)).get(120) == [expected] * 2


def test_threads_are_limited_by_the_cores_and_by_omp_num_threads(monkeypatch):
    monkeypatch.setattr(team, "usable_cores", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert [team.count_threads(n) for n in (0, -1, 3, 64)] == [8, 8, 3, 8]
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert [team.count_threads(n) for n in (0, 3)] == [2, 3]


def test_with_kernels_cached_no_compiler_or_peer_is_imported():
    script = (
        "import sys, numpy as np, tallyboost as tb; data = np.eye(50);"
        "tb.train({}, tb.DMatrix(data, data[0]), 2).inplace_predict(data);"
        "print([name for name in ('numba', 'cupy', 'xgboost') if name in sys.modules])"
    )
    runs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert runs[1] == "[]\n"
