"""Without a GPU: fits run on the CPU, and each step also compiles the kernel a GPU would launch."""

import inspect
import runpy
import sys
from pathlib import Path

import pytest

from tallyboost.backends import devices
from tallyboost.backends.cpu.backend import CpuBackend
from tallyboost.backends.cuda import histogram, listing, loops, predicting, routing, search
from tallyboost.backends.cuda.steps import CudaSteps
from tallyboost.backends.kernels import flatten, name_of
from tallyboost.formulas.primitives import COMPILED

STEPS = ["each", "each_team", "add_terms", "differentiate", "accumulate", "search", "predict"]
STEPS += ["add_trees"]
ON_HOST = listing.fill_words, routing.routing_for, predicting.shared_bytes


class Listener(CudaSteps, CpuBackend):
    """Plans GPU launches over host arrays, and only notes them."""

    launches = {}  # noqa: RUF012

    def launch(self, kernel, grid, *arguments):
        self.launches[kernel, flatten(arguments, {})[0]] = grid.threads, grid.resident


def also_listening(name):
    def step(self, *arguments, **options):
        getattr(Listener(132, 227 << 10), name)(*arguments, **options)
        getattr(CpuBackend, name)(self, *arguments, **options)

    return step


def test_every_kernel_compiles_to_ptx(monkeypatch):
    tools = pytest.importorskip("numba_cuda_mlir.tools")
    if not devices.count_gpus():
        real = tools.get_gpu_compute_capability

        def hopper(as_type=str):
            return (9, 0) if as_type is tuple else "sm_90"

        for module in [m for name, m in sys.modules.items() if name.startswith("numba_cuda_mlir")]:
            if vars(module).get("get_gpu_compute_capability") is real:
                monkeypatch.setattr(module, "get_gpu_compute_capability", hopper)
    from tallyboost.backends.cuda import compiler

    both = type("Both", (CpuBackend,), {name: also_listening(name) for name in STEPS})
    monkeypatch.setattr(devices, "CpuBackend", both)
    for path in sorted(Path(__file__).parents[1].glob("tours/*.py")):
        runpy.run_path(path)["tour"]()

    reached, for_device = set(), compiler._for_device
    for_device.cache_clear()
    monkeypatch.setattr(compiler, "_for_device", lambda f: reached.add(f) or for_device(f))
    for (kernel, signature), bounds in Listener.launches.items():
        ptx = compiler.compile_kernel(kernel, signature, bounds).ptx
        assert ".entry" in ptx and ".approx" not in ptx and ".ftz" not in ptx

    formulas = {f for f in COMPILED if f.__module__.startswith("tallyboost.formulas")}
    assert not {f for f in formulas - reached if "backends.cpu" not in name_of(f)}
    names = {(f.__module__, f.__qualname__.split(".")[0]) for f in reached}
    for module in (histogram, listing, loops, predicting, routing, search):
        own = [f for f in vars(module).values() if getattr(f, "__module__", "") == module.__name__]
        functions = [f for f in own if inspect.isfunction(f) and f not in ON_HOST]
        assert not {(module.__name__, f.__name__) for f in functions} - names
