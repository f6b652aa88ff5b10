"""A study lead's side of the network: their key, their sites and their studies."""

from ipev.lead.lead import Lead

__all__ = ["Lead"]
