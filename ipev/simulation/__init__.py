"""Networks of simulated OMOP CDM sites, drawn from a known risk function."""

from ipev.simulation.network import Network, simulate

__all__ = ["Network", "simulate"]
