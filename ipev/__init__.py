"""Federated prediction studies on OMOP CDM data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ipev_protocol.errors import IpevError

if TYPE_CHECKING:
    from ipev.lasso import LassoCV
    from ipev.local.run import run
    from ipev.prediction import load_model
    from ipev_coordinator.results import load_results

__all__ = ["IpevError", "LassoCV", "load_model", "load_results", "run"]

# Loaded on first use, so that the command starts without any numerical library.
_MODULES = {
    "LassoCV": "ipev.lasso",
    "load_model": "ipev.prediction",
    "load_results": "ipev_coordinator.results",
    "run": "ipev.local.run",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'ipev' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
