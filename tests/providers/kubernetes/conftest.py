import pytest

from tests.standins.kubernetes import Cluster


@pytest.fixture
def cluster():
    with Cluster() as cluster:
        yield cluster
