"""Training from pages that are not resident, beside XGBoost's `ExtMemQuantileDMatrix`.

python benchmarks/external.py host [ROWS]     a GPU's rounds, with every page in host memory
python benchmarks/external.py disk [ROWS]     a whole fit on the CPU, with every page on disk
python benchmarks/external.py memory [ROWS]   peak memory and time under a limit
"""

import resource
import sys
import tempfile
import time

import numpy as np

import tallyboost
from tallyboost.pages import feed

SAMPLED = {"subsample": 0.1, "sampling_method": "gradient_based"}


def make_batch(xp, seed, rows, columns):
    rng = xp.random.default_rng(seed)
    data = rng.random((rows, columns), dtype=xp.float32) * 2 - 1
    signal = data[:, :20] @ xp.linspace(2, 0.2, 20, dtype=xp.float32) + 4 * data[:, 0] * data[:, 1]
    return data, (signal + rng.standard_normal(rows, dtype=xp.float32) > 0).astype(xp.float32)


def iterate(library, batch, count, **options):
    class Batches(library.DataIter):
        turn = 0

        def reset(self):
            self.turn = 0

        def next(self, input_data):
            if self.turn == count:
                return False
            data, label = batch(self.turn)
            input_data(data=data, label=label)
            self.turn += 1
            return True

    return Batches(**options)


def loss_of(library, booster, data, label):
    chance = np.asarray(booster.predict(library.DMatrix(data)), np.float64)
    return -np.mean(np.log(np.where(label > 0, chance, 1 - chance)))


def link_bandwidth(cupy):
    source, target = cupy.cuda.alloc_pinned_memory(1 << 29), cupy.cuda.alloc(1 << 29)
    times = []
    for _ in range(4):
        start = time.perf_counter()
        target.copy_from_host(source.ptr, 1 << 29)
        times.append(time.perf_counter() - start)
    return (1 << 29) / min(times)


def host(rows=16_000_000, columns=200, rounds=8):
    import cupy
    import xgboost

    feeds, make_feed = [], feed.GpuFeed.__init__
    feed.GpuFeed.__init__ = lambda own, *a, **k: feeds.append(own) or make_feed(own, *a, **k)
    holdout, times = [part.get() for part in make_batch(cupy, 999, 100_000, columns)], {}
    for library in (tallyboost, xgboost):
        start = time.perf_counter()
        batches = iterate(
            library,
            lambda k: make_batch(cupy, k, rows // 16, columns),
            16,
            min_cache_page_bytes=256 << 20,  # or XGBoost makes one page and keeps it on the device
        )
        matrix = library.ExtMemQuantileDMatrix(batches, cache_host_ratio=1.0)
        print(f"{library.__name__}: matrix in {time.perf_counter() - start:.1f} s")
        for name, sampling in {"all rows": {}, "sampled": SAMPLED}.items():
            params = {"device": "cuda", "objective": "binary:logistic", "max_depth": 8} | sampling
            booster = library.Booster(params, [matrix])
            for round_ in range(2 + rounds):
                if round_ == 2:
                    cupy.cuda.runtime.deviceSynchronize()
                    start, before = time.perf_counter(), sum(own.bytes_copied for own in feeds)
                booster.update(matrix, round_)
            cupy.cuda.runtime.deviceSynchronize()
            each = times[library, name] = (time.perf_counter() - start) / rounds
            moved = (sum(own.bytes_copied for own in feeds) - before) / rounds
            link = f", {moved / 1e9:.2f} GB ({moved / each / 1e9:.1f} GB/s)" if moved else ""
            loss = loss_of(library, booster, *holdout)
            print(f"  {name}: {1000 * each:.0f} ms a round{link}, holdout loss {loss:.4f}")
            del booster
        del matrix
        feeds.clear()
    for name in ("all rows", "sampled"):
        print(f"{name}: ratio {times[xgboost, name] / times[tallyboost, name]:.2f}")
    print(f"The link copies {link_bandwidth(cupy) / 1e9:.1f} GB/s from pinned memory.")


def disk(rows=2_000_000, columns=50, rounds=50):
    import xgboost

    parts = [make_batch(np, seed, rows // 8, columns) for seed in range(8)]
    holdout = make_batch(np, 999, 100_000, columns)

    def fit(library, params, batch, rounds):
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            batches = iterate(library, batch, 8, cache_prefix=f"{folder}/cache", on_host=False)
            booster = library.train(params, library.ExtMemQuantileDMatrix(batches), rounds).copy()
            return time.perf_counter() - start, loss_of(library, booster, *holdout)

    for name, sampling in {"all rows": {}, "sampled": SAMPLED}.items():
        params = {"objective": "binary:logistic"} | sampling
        fit(tallyboost, params, lambda k: [part[:10_000] for part in parts[k]], 2)
        (ours, our_loss), (theirs, their_loss) = (
            fit(library, params, parts.__getitem__, rounds) for library in (tallyboost, xgboost)
        )
        print(
            f"{name}: {ours:.2f} s against {theirs:.2f} s, ratio {theirs / ours:.2f}; "
            f"holdout loss {our_loss:.4f} against {their_loss:.4f}"
        )


def memory(rows=5_000_000, columns=100, limit=100_000_000):
    """At a byte a cell, the default table is five times the limit."""

    def fit(rows):
        start = time.perf_counter()
        batches = iterate(tallyboost, lambda k: make_batch(np, k, 20_000, columns), rows // 20_000)
        with tallyboost.QuantileDMatrix(batches, memory_limit=limit) as matrix:
            for sampling in ({}, SAMPLED):
                tallyboost.train({"objective": "binary:logistic"} | sampling, matrix, 5)
        return time.perf_counter() - start

    import psutil

    limit, wanted = 16_000_000, limit
    fit(80_000)  # loads every kernel
    limit, before = wanted, psutil.Process().memory_info().rss
    tenth, whole = fit(rows // 10), fit(rows)
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
    print(
        f"Peak: {grown / 1e6:.0f} MB more than at rest, which is the limit of {limit / 1e6:.0f} MB "
        f"and {(grown - limit) / rows:.1f} bytes a row.\n"
        f"{rows} rows take {whole:.1f} s, and a tenth of them {tenth:.1f} s."
    )


if __name__ == "__main__":
    {"host": host, "disk": disk, "memory": memory}[sys.argv[1]](*map(int, sys.argv[2:]))
