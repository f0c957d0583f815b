import signal

import hypothesis
import numpy as np
import pytest
from support import SANITIZING

from tallyboost.backends.cuda.steps import CudaSteps
from tallyboost.backends.devices import count_gpus, cuda_is_installed, open_backend

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=4 if SANITIZING else 30,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it


def pytest_itemcollected(item):
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    if "gpu" in item.fixturenames or parameters.get("device") == "cuda":
        item.add_marker("gpu")


@pytest.fixture
def gpu(monkeypatch):
    if not (cuda_is_installed() and count_gpus()):
        pytest.skip("needs a GPU")
    if SANITIZING:  # which sees the ends only of arrays that are allocated apart
        monkeypatch.setattr("tallyboost.backends.cuda.backend.SLAB_BYTES", 0)
    if SANITIZING == "racecheck":  # few blocks are quicker to check, and reuse their shared memory
        real = CudaSteps.__init__
        monkeypatch.setattr(CudaSteps, "__init__", lambda self, _, shared: real(self, 4, shared))
    return "cuda"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue("gpu") if request.param == "cuda" else "cpu"


@pytest.fixture
def backend(device):
    return open_backend(device)


@pytest.fixture
def xp(device):
    """The array library of the device."""
    return np if device == "cpu" else pytest.importorskip("cupy")
