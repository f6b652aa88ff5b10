"""Speed comparisons. Each prints a ratio against a peer or a floor, taken in one run."""
