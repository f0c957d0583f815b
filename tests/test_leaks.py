"""Fits leave nothing behind. TALLYBOOST_FITS=500 makes the long run."""

import ctypes
import gc
import os
import sys
import threading

import numpy as np
import psutil
import pytest
from support import OBJECTIVES, make_table

import tallyboost as tb

N_FITS = int(os.environ.get("TALLYBOOST_FITS", "24"))
GROWTHS = [{}, {"max_leaves": 5}, {"subsample": 0.5}, {"multi_strategy": "multi_output_tree"}]


def through_train(data, label, params):
    matrix = tb.DMatrix(data, label)
    evals = [(tb.DMatrix(data[:500], label[:500]), "valid")]
    booster = tb.train(OBJECTIVES["classes"] | params, matrix, 3, evals=evals, verbose_eval=False)
    booster.predict(matrix)


def through_an_estimator(data, label, params):
    model = tb.XGBClassifier(n_estimators=3, **params)
    model.fit(data, label, eval_set=[(data[:500], label[:500])], verbose=False).predict(data)


def in_use(device):
    """Host bytes, device bytes, Python's blocks, threads and open files."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    process, on_device = psutil.Process(), 0
    if device != "cpu":
        on_device = -sys.modules["cupy"].cuda.runtime.memGetInfo()[0]
    counts = sys.getallocatedblocks(), threading.active_count(), process.num_fds()
    return np.array([process.memory_info().rss, on_device, *counts])


@pytest.mark.skipif(sys.platform != "linux", reason="needs glibc to hand back freed memory")
@pytest.mark.parametrize("fit", [through_train, through_an_estimator])
def test_repeated_fits_leak_nothing(fit, device):
    data, label = make_table(20_000, 8, "classes")  # 640 kB, and 240 kB of margins

    def after(n_fits):
        for turn in range(n_fits):
            growth = GROWTHS[turn % len(GROWTHS)]
            fit(data + np.float32(turn), label, {"device": device, "max_depth": 3} | growth)
        return in_use(device)

    before = after(3 * len(GROWTHS))
    grown = after(N_FITS) - before
    assert (grown <= [4 << 20, 2 << 20, 2000, 0, 0]).all(), grown
