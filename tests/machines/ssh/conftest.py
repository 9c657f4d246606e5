import pytest

from tests.machines.lab import Lab


@pytest.fixture(scope="session")
def booted_lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture
def lab(booted_lab):
    yield booted_lab
    booted_lab.reset()
