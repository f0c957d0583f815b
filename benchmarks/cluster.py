"""Times whole fits on a local Dask cluster, beside `xgboost.dask` on the same one.

python benchmarks/cluster.py [--workers N ...] [--threads N] [--rows N] [--device cuda] [--alone]
"""

import argparse
import math
import operator
import time

import dask.array as da
import numpy as np
import xgboost.dask
from distributed import Client, LocalCluster, wait
from workloads import Case, make_scores

import tallyboost.dask

COLUMNS = 28


def make_partition(rows, seed, device):
    xp = np if device == "cpu" else __import__("cupy")
    data, scores = make_scores(Case(rows, COLUMNS, 0, 0), xp=xp, seed=seed)
    return data, (scores[0] > scores[1]).astype(np.float32)


def make_table(client, rows, n_partitions, device):
    """Features and labels, with an equal run of partitions on each worker."""
    workers, size = sorted(client.nthreads()), rows // n_partitions
    features, labels = [], []
    for seed in range(n_partitions):
        where = {"workers": workers[seed * len(workers) // n_partitions], "pure": False}
        both = client.submit(make_partition, size, seed, device, **where)
        for own, index, shape in [(features, 0, (size, COLUMNS)), (labels, 1, (size,))]:
            part = client.submit(operator.getitem, both, index, **where)
            own.append(da.from_delayed(part, shape, np.float32))
    parts = client.persist([da.concatenate(features), da.concatenate(labels)])
    wait(parts)
    return parts


class Traffic(tallyboost.callback.TrainingCallback):
    """Notes in the model the most bytes that any rank sent in the last round."""

    before = 0

    def after_iteration(self, model, epoch, evals_log):
        ranks = tallyboost.collective.current()
        model.set_attr(sent=max(ranks.allgather(ranks.bytes_sent - self.before)))
        self.before = ranks.bytes_sent
        return False


def fit(library, client, table, rounds, options, **arguments):
    """Seconds, binning included, and the booster."""
    params = {"objective": "binary:logistic", "learning_rate": 0.1, "device": options.device}
    start = time.perf_counter()
    matrix = library.dask.DaskQuantileDMatrix(client, *table)
    found = library.dask.train(client, params, matrix, rounds, **arguments)
    return time.perf_counter() - start, found["booster"]


def run_case(client, n_workers, options):
    table = make_table(client, options.rows, options.partitions, options.device)
    libraries = [tallyboost] if options.alone else [tallyboost, xgboost]
    sent = int(fit(tallyboost, client, table, 3, options, callbacks=[Traffic()])[1].attr("sent"))
    for library in libraries[1:]:
        fit(library, client, table, 1, options)
    best = [math.inf] * len(libraries)
    for _ in range(options.repeats):  # in turn, so that a noisy spell hits both alike
        for index, library in enumerate(libraries):
            best[index] = min(best[index], fit(library, client, table, options.rounds, options)[0])
    peer = ["", ""] if options.alone else [f"{best[1]:.3g}", f"{best[1] / best[0]:.1f}"]
    row = [f"{n_workers} x {options.threads}", f"{best[0]:.3g}", *peer, f"{sent / 1e6:.2f}"]
    print("| " + " | ".join(row) + " |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--threads", type=int, default=1, help="of each worker")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--partitions", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=2, help="the fastest counts")
    parser.add_argument("--alone", action="store_true", help="without XGBoost")
    options = parser.parse_args()
    print(f"{options.rows:,} x {COLUMNS}, {options.rounds} rounds of depth 6; seconds\n")
    print("| Workers x threads | tallyboost | XGBoost | Ratio | MB a worker sends a round |")
    print("| --- |" + " --: |" * 4)
    for n_workers in options.workers:
        shape = {"n_workers": n_workers, "threads_per_worker": options.threads}
        with LocalCluster(**shape, memory_limit=0) as cluster, Client(cluster) as client:
            run_case(client, n_workers, options)


if __name__ == "__main__":
    main()
