"""Cross-validate with adelie on the files that benchmarks/lasso.py wrote to a folder.

Prints the CPU seconds in adelie's fits, then the mean held-out loss at each penalty.
adelie needs numpy 1, so this runs in an environment of its own and imports nothing from ipev.
"""

import sys
import time
from pathlib import Path

import numpy as np
from scipy import sparse


def cross_validate(folder: Path) -> None:
    import adelie

    y, fold, starts, rows = (
        np.fromfile(folder / name, np.int32) for name in ("y", "fold", "starts", "rows")
    )
    penalties, values = np.fromfile(folder / "penalties"), np.fromfile(folder / "values")
    x = sparse.csc_matrix((values, rows, starts), shape=(len(y), len(starts) - 1))
    seconds, losses = 0.0, np.zeros(len(penalties))
    for lane in range(fold.max() + 2):
        out = fold == lane
        training = adelie.matrix.sparse(x[~out], n_threads=1)
        started = time.process_time()
        fit = adelie.grpnet(
            training,
            adelie.glm.binomial(y[~out].astype(float)),
            lmda_path=penalties,
            early_exit=False,
            progress_bar=False,
            n_threads=1,
        )
        seconds += time.process_time() - started
        if len(fit.intercepts) < len(penalties):
            raise SystemExit("adelie stopped before the end of the path")
        score = (x[out] @ fit.betas.T).toarray() + fit.intercepts
        losses += (np.logaddexp(0, score) - y[out, None] * score).sum(axis=0)
    print(seconds, *(losses / len(y)))


if __name__ == "__main__":
    cross_validate(Path(sys.argv[1]))
