"""Splits, feature proposals and learners."""
