import pytest

from ipev_coordinator.results import write_results
from tests.coordinator.results.builder import mixed_study


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """A whole results folder, written once. Tests that change it take a copy."""
    out = tmp_path_factory.mktemp("results")
    write_results(mixed_study(), out)
    return out
