from functools import cache

import pytest

from ipev.simulation import simulate


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """Networks that tests only read, each simulated once."""

    @cache
    def network(name, people=None):
        return simulate(name, tmp_path_factory.mktemp(name), people)

    return network
