"""Federated prediction studies on OMOP CDM data."""
