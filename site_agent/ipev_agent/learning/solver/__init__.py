"""Cross-validated LASSO logistic regression on sparse matrices. docs/lasso.md has the method."""

from ipev_agent.learning.solver.fit import NEVER_HELD_OUT, UNUSED, LassoFit, fit_lasso

__all__ = ["NEVER_HELD_OUT", "UNUSED", "LassoFit", "fit_lasso"]
