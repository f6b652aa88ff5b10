"""The data partner's agent: verifies a study, computes locally, releases aggregates."""
