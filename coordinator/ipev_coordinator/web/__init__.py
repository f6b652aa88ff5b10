"""The pages that a signed-in study lead sees. They load pandas only to show results."""

from ipev_coordinator.web import results, studies  # noqa: F401 (they add their routes)
from ipev_coordinator.web.blueprint import pages

__all__ = ["pages"]
