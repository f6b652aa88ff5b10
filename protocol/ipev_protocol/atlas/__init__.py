"""ATLAS cohort definitions, validated strictly because they come from outside the site."""

from ipev_protocol.atlas.definition import CohortDefinition

__all__ = ["CohortDefinition"]
