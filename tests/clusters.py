"""Clusters of worker processes, and tables cut unevenly."""

import contextlib
from itertools import pairwise

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
from distributed import Client, LocalCluster

PARAMS = {"max_depth": 4, "subsample": 0.8, "colsample_bynode": 0.8, "seed": 3}


@contextlib.contextmanager
def open_cluster(n_workers, **options):
    options = {
        "threads_per_worker": 1,
        "dashboard_address": "127.0.0.1:0",
        "host": "127.0.0.1",
    } | options
    with (
        LocalCluster(n_workers=n_workers, scheduler_kwargs={"dashboard": False}, **options) as own,
        Client(own, set_as_default=False) as client,
    ):
        yield client


def table(n_rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 10)).astype(np.float32)
    y = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=n_rows)
    X[rng.random(X.shape) < 0.05] = np.nan
    return X, y


def edges_of(n_rows, shares):
    return (np.array([0, *shares, 1]) * n_rows).astype(int)


def uneven(values, shares=(0.01, 0.01, 0.8, 0.9)):
    """An array or frame with an empty partition, and one that has most of the rows."""
    edges = edges_of(len(values), shares)
    if not hasattr(values, "iloc"):
        return da.from_array(values, (tuple(np.diff(edges).tolist()), *values.shape[1:]))
    parts = [dask.delayed(values.iloc[a:b]) for a, b in pairwise(edges)]
    return dd.from_delayed(parts, meta=values.iloc[:0])


def computed(client, collection):
    return client.compute(collection).result()
