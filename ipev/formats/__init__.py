"""Reads users' files: studies, cohorts, feature settings and models."""
