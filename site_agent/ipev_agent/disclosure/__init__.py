"""The disclosure gate: the only code that turns exact results into released ones."""
