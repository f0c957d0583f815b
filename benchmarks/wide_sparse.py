"""Peak memory of a fit on 1M x 100,000 with 100 values a row, the table itself included.

python benchmarks/wide_sparse.py [cpu | cuda]
"""

import resource
import sys
import time

from workloads import Case, make_sparse

import tallyboost

ROUNDS = 2


class DeviceMemory(tallyboost.callback.TrainingCallback):
    """The most that the GPU had in use after any round, its context included."""

    peak = 0

    def after_iteration(self, model, epoch, evals_log):
        if "cupy" in sys.modules:
            free, total = sys.modules["cupy"].cuda.runtime.memGetInfo()
            self.peak = max(self.peak, total - free)
        return False


device, on_device = sys.argv[1] if len(sys.argv) > 1 else "cpu", DeviceMemory()
data, label = make_sparse(Case(1_000_000, 100_000, ROUNDS, 0), stored=100, skew=1)
start = time.perf_counter()
matrix = tallyboost.QuantileDMatrix(data, label, device=device)
binned = time.perf_counter()
params = {"objective": "binary:logistic", "device": device}
tallyboost.train(params, matrix, ROUNDS, callbacks=[on_device])
on_host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
    1 if sys.platform == "darwin" else 1024
)
each = (time.perf_counter() - binned) / ROUNDS
print(f"{device}: binning {binned - start:.1f} s, then {each:.2f} s a round")
print(f"Peak: {on_host / 1e9:.2f} GB on the host, {on_device.peak / 1e9:.2f} GB on the device")
