"""The two scores by which a site chooses features, on exact counts."""

from statistics import NormalDist

import numpy as np

from ipev_protocol.study.definition import Selection


def chi_square(carriers: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Pearson's uncorrected statistic for each column; 0 where all or none carry it.

    `carriers` is (2, columns) and `rows` is (2,): non-events first, then events.
    """
    (b, a), (others, events) = carriers.astype(float), rows.astype(float)
    total = others + events
    margins = (a + b) * (total - a - b) * events * others
    spread = total * (a * others - b * events) ** 2
    return np.divide(spread, margins, out=np.zeros_like(a), where=margins > 0)


def pnf(carriers: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Positive-negative frequency: 1 + (p1 − p0) / (p1 + p0); 1 where none carry the column."""
    # Over a common denominator the products are exact, so a score of just 1.5 is not above 1.5.
    p0, p1 = carriers.astype(float) * rows[::-1, None]
    return np.divide(2 * p1, p1 + p0, out=np.ones_like(p0), where=p1 + p0 > 0)


def selected_columns(
    carriers: np.ndarray, rows: np.ndarray, selection: Selection
) -> tuple[np.ndarray, np.ndarray]:
    """Which columns pass by chi-square, and which by PNF."""
    tail = max(selection.chi_square_p / 2, np.finfo(float).tiny)
    critical = NormalDist().inv_cdf(tail) ** 2
    return chi_square(carriers, rows) > critical, pnf(carriers, rows) > selection.pnf
