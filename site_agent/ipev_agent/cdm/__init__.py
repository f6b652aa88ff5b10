"""Reads an OMOP CDM: connections, cohorts, populations and features."""
