import os
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.coordinator.fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


def from_environment(variable):
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set")


@pytest.fixture(scope="session")
def reference():
    """The folder of outputs from OHDSI's own tools."""
    return Path(from_environment("IPEV_REFERENCE_DATA"))


@pytest.fixture(scope="session")
def postgres_admin_url():
    """A superuser's URL. Tests make their own databases and roles, with unique names."""
    return from_environment("IPEV_TEST_POSTGRES")


def forbidding_skips(report):
    if report.skipped and os.environ.get("IPEV_FORBID_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"Skipped, which IPEV_FORBID_SKIPS forbids: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return forbidding_skips((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return forbidding_skips((yield))
