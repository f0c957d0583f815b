"""Trains on more than 2^32 cells on a GPU, whole and in pages, and checks that the bytes agree.

python benchmarks/huge.py
"""

import time

import cupy

import tallyboost

ROWS, COLUMNS, ROUNDS = 22_000_000, 200, 10

data = cupy.random.default_rng(0).random((ROWS, COLUMNS), cupy.float32)
label = data[:, 0] + data[:, -1] * data[:, 100]
models = []
for limit in (None, "4GB"):
    start = time.perf_counter()
    matrix = tallyboost.QuantileDMatrix(data, label, memory_limit=limit)
    booster = tallyboost.train({"device": "cuda", "max_depth": 8}, matrix, ROUNDS)
    models.append(booster.save_raw())
    print(f"memory_limit={limit}: {time.perf_counter() - start:.1f} s")
    del matrix
predictions = booster.inplace_predict(data)
assert models[0] == models[1]
assert (predictions[-999:].get() == booster.inplace_predict(data[-999:].get())).all()
error = float(abs(predictions - label).mean() / abs(label - label.mean()).mean())
print(f"{data.size:,} cells; equal bytes; {error:.1%} of the label's spread is left")
