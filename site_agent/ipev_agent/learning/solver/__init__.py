"""Cross-validated LASSO logistic regression on sparse matrices. docs/lasso.md has the method."""

from ipev_agent.learning.solver.fit import (
    NEVER_HELD_OUT,
    UNUSED,
    Lasso,
    LassoFit,
    fit_lasso,
    fit_together,
)

__all__ = ["NEVER_HELD_OUT", "UNUSED", "Lasso", "LassoFit", "fit_lasso", "fit_together"]
