"""ATLAS cohort definitions, validated strictly because they come from outside the site."""

from protocol.atlas.definition import CohortDefinition
from protocol.atlas.file import read_definition

__all__ = ["CohortDefinition", "read_definition"]
