import pytest
from clusters import open_cluster


@pytest.fixture(scope="module")
def client():
    with open_cluster(3) as client:
        yield client
