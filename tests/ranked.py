"""Seeded queries and survival times."""

import numpy as np


def make_queries(sizes=(1, 2, 40, 17, 300, 5, 64, 33), grades=4, seed=0):
    """Discrete features, so both libraries cut alike. The fourth query has nothing relevant."""
    rng = np.random.default_rng(seed)
    qid = np.repeat(np.arange(len(sizes)), sizes)
    data = rng.integers(8, size=(len(qid), 4)).astype(np.float32)
    merit = data[:, 0] + data[:, 1] * (data[:, 2] > 3) + 3 * rng.normal(size=len(qid))
    label = np.clip(merit * grades // 12, 0, grades - 1) * (qid != 3)
    return data, label.astype(np.float32), qid


def make_times(rows=400, seed=0):
    """Many times are tied, and a third are censored."""
    rng = np.random.default_rng(seed)
    data = rng.integers(8, size=(rows, 4)).astype(np.float32)
    times = np.ceil(rng.exponential(40 / (1 + data[:, 0])))
    return data, (times * rng.choice([1, 1, -1], rows)).astype(np.float32)
