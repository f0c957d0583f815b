import hypothesis
import numpy as np
import pytest

from tallyboost.backends.devices import count_gpus, cuda_is_installed, open_backend

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def gpu():
    if not (cuda_is_installed() and count_gpus()):
        pytest.skip("needs a GPU")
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
