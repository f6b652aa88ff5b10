"""FeatureExtraction's covariates, with the same ids and values, on any engine."""

from ipev_agent.cdm.features.extract import extract_features, has_concepts
from ipev_agent.cdm.features.files import write_features
from ipev_agent.cdm.features.vocabulary import concept_names

__all__ = ["concept_names", "extract_features", "has_concepts", "write_features"]
