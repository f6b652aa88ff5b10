"""The LASSO solver as a scikit-learn classifier."""

import warnings
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import expit, log_expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import check_cv
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ipev_agent.learning.solver import NEVER_HELD_OUT, fit_lasso


class LassoCV(ClassifierMixin, BaseEstimator):
    """LASSO logistic regression for two classes, with the penalty chosen by cross-validation.

    It minimises the mean log loss plus ``penalty_ * abs(coef_).sum()``. The intercept is not
    penalised, and columns are not standardised.

    Parameters
    ----------
    cv : int, splitter or iterable of (train, test), default=3
        A number means that many stratified folds. No row may be in two test sets, and each fold
        trains on all the rows outside its test set.
    n_jobs : int or None, default=None
        Threads; -1 uses every core. The result does not depend on it.
    penalties : array-like or None, default=None
        The penalties to try, largest first. By default the search starts where every coefficient
        is zero, multiplies by 0.8, and ends once it is clearly past the best.
    max_variables : int or None, default=None
        The most coefficients that may be nonzero.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features)
    intercept_ : ndarray of shape (1,)
    penalty_ : float
        The chosen penalty, per row: glmnet's lambda, or scikit-learn's 1 / (C * n_samples).
    penalties_, held_out_losses_ : ndarray
        The penalties tried, and the mean held-out log loss at each.
    converged_ : bool
        If false, `fit` also gave a ConvergenceWarning.
    classes_ : ndarray of shape (2,)
    """

    def __init__(
        self,
        cv: Any = 3,
        n_jobs: int | None = None,
        *,
        penalties: ArrayLike | None = None,
        max_variables: int | None = None,
    ) -> None:
        self.cv = cv
        self.n_jobs = n_jobs
        self.penalties = penalties
        self.max_variables = max_variables

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """`groups` goes to the splitter, for instance to keep a person's rows in one fold."""
        x, labels = validate_data(self, X, y, accept_sparse="csr")
        check_classification_targets(labels)
        classes = np.unique(labels)
        if len(classes) != 2:
            raise ValueError(
                f"Only binary classification is supported, but y has {len(classes)} class(es)."
            )
        event = labels == classes[1]
        splits = check_cv(self.cv, event, classifier=True).split(x, event, groups)
        fit = fit_lasso(
            # SciPy has no sparse arrays of half-precision floats.
            sparse.csr_array(x.astype(np.float32) if x.dtype == np.float16 else x),
            event,
            _fold_of_each_row(splits, len(event)),
            penalties=self.penalties,
            max_variables=self.max_variables,
            threads=effective_n_jobs(self.n_jobs),
        )
        if not fit.converged:
            warnings.warn("The LASSO did not converge.", ConvergenceWarning, stacklevel=2)
        self.classes_ = classes
        self.coef_, self.intercept_ = fit.coefficients[None, :], np.array([fit.intercept])
        self.penalty_, self.converged_ = fit.penalty, fit.converged
        self.penalties_, self.held_out_losses_ = fit.penalties, fit.held_out_losses
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """The log odds of `classes_[1]`."""
        check_is_fitted(self)
        x = validate_data(self, X, accept_sparse="csr", reset=False)
        return x @ self.coef_[0] + self.intercept_[0]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        return expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        return log_expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: ArrayLike) -> np.ndarray:
        is_event = self.decision_function(X) > 0
        return self.classes_[is_event.astype(int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.classifier_tags.multi_class = False
        return tags


def _fold_of_each_row(splits: Iterable[tuple[np.ndarray, np.ndarray]], rows: int) -> np.ndarray:
    fold = np.full(rows, NEVER_HELD_OUT)
    for number, (train, test) in enumerate(splits):
        uses = np.zeros(rows, int)
        uses[train] += 1
        uses[test] += 1
        if (uses != 1).any() or (fold[test] != NEVER_HELD_OUT).any():
            raise ValueError(
                "cv must hold each row out at most once, and train each fold on all other rows. "
                "Use a number of folds, StratifiedKFold, GroupKFold or PredefinedSplit."
            )
        fold[test] = number
    return fold
