"""`ipev.LassoCV` against glmnet and adelie: one thread each, the same folds, the same path.

    python -m benchmarks.lasso [SHAPE ...] [--peers glmnet adelie] [--adelie-python PYTHON]
    python -m benchmarks.lasso large --peers        # no peers: memory and the second thread only

glmnet needs Rscript and its R package. adelie needs an environment with numpy 1, whose Python is
named by --adelie-python or IPEV_ADELIE_PYTHON. Peers are timed in their fits alone; LassoCV's time
also holds its checks, its copy of the matrix and its held-out predictions.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.model_selection import PredefinedSplit

from benchmarks.lasso_matrix import claims_matrix
from ipev.lasso import LassoCV

HERE = Path(__file__).parent
LOSS_AGREEMENT = 0.0005
TIE = 0.0001  # Between penalties whose losses are this close, each solver's tolerance decides.


class Shape(NamedTuple):
    rows: int
    folds: int = 3
    incidence: float = 0.016
    counts: int = 0
    duplicates: int = 0
    target: float = 1

    def build(self) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
        x, y = claims_matrix(
            self.rows, incidence=self.incidence, counts=self.counts, duplicates=self.duplicates
        )
        fold = np.empty(self.rows, int)
        fold[np.argsort(y, kind="stable")] = np.arange(self.rows) % self.folds
        return x, y, fold


SHAPES = {
    "small": Shape(85_000, target=4),
    "2k-rows": Shape(2_000, incidence=0.1),
    "10-folds": Shape(40_000, folds=10),
    "rare": Shape(85_000, incidence=0.0004),
    "common": Shape(40_000, incidence=0.4),
    "counts": Shape(40_000, counts=900),
    "duplicates": Shape(40_000, duplicates=1500),
    "large": Shape(400_000, folds=5, target=10),
}


class Timed(NamedTuple):
    model: LassoCV
    cpu: float
    wall: float


def timed_fit(x: sparse.csr_array, y: np.ndarray, fold: np.ndarray, threads: int = 1) -> Timed:
    cpu, wall = time.process_time(), time.perf_counter()
    model = LassoCV(cv=PredefinedSplit(fold), n_jobs=threads).fit(x, y)
    return Timed(model, time.process_time() - cpu, time.perf_counter() - wall)


def worst_violation(model: LassoCV, x: sparse.csr_array, y: np.ndarray) -> float:
    """The optimality conditions on all columns, as a share of the penalty."""
    slope = x.T @ (expit(model.decision_function(x)) - y) / len(y) / model.penalty_
    sign = np.sign(model.coef_[0])
    return float((np.abs(slope + sign) - (sign == 0)).max())


def write_problem(
    folder: Path, x: sparse.csr_array, y: np.ndarray, fold: np.ndarray, penalties: np.ndarray
) -> None:
    by_column = x.tocsc()
    whole_numbers = {"y": y, "fold": fold, "starts": by_column.indptr, "rows": by_column.indices}
    for name, array in whole_numbers.items():
        array.astype(np.int32).tofile(folder / name)
    by_column.data.astype(float).tofile(folder / "values")
    penalties.tofile(folder / "penalties")


def run_peer(name: str, command: list[str], folder: str, ours: Timed) -> tuple[float, bool] | None:
    """The peer's CPU seconds, and whether its answer agrees with ours; None if it failed."""
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    run = subprocess.run([*command, folder], env=one_thread, capture_output=True, encoding="utf-8")
    if run.returncode:
        print(f"  {name} failed: {run.stderr.strip().splitlines()[-1:]}")
        return None
    seconds, *losses = map(float, run.stdout.split())
    regret = losses[np.argmin(ours.model.held_out_losses_)] / min(losses) - 1
    choice = (
        "same penalty" if regret == 0 else f"ANOTHER penalty, which it finds {regret:.4%} better"
    )
    gap = abs(ours.model.held_out_losses_.min() / min(losses) - 1)
    print(f"  {name}: {seconds:.2f} CPU s; {choice}; loss differs by {gap:.4%}")
    return seconds, bool(regret < TIE and gap < LOSS_AGREEMENT)


def measure(name: str, peers: dict[str, list[str]]) -> bool:
    shape = SHAPES[name]
    x, y, fold = shape.build()
    print(
        f"{name}: {x.shape[0]:,} × {x.shape[1]:,}, {x.nnz / len(y):.0f} a row, "
        f"{y.sum():,} events, {shape.folds} folds"
    )
    tracemalloc.start()  # This run also loads the compiled kernels. All their arrays are numpy's.
    timed_fit(x, y, fold)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    one, two = timed_fit(x, y, fold), timed_fit(x, y, fold, threads=2)
    model, matrix = one.model, x.data.nbytes + x.indices.nbytes + x.indptr.nbytes
    violation = worst_violation(model, x, y)
    identical = np.array_equal(model.coef_, two.model.coef_)
    print(
        f"  LassoCV: {one.cpu:.2f} CPU s; penalty {model.penalty_:.3g} "
        f"of {len(model.penalties_)} tried; "
        f"{np.count_nonzero(model.coef_)} variables; "
        f"optimal to {violation:.0e} of the penalty\n"
        f"  peak memory with the matrix: {(matrix + peak) / 1e6:.0f} MB, "
        f"{1 + peak / matrix:.2f}× the matrix\n"
        f"  two threads: {one.wall / two.wall:.2f}× ({one.wall:.2f} s to {two.wall:.2f} s); "
        f"identical: {identical}"
    )
    agrees = model.converged_ and identical and violation < 1e-3
    if peers:
        with tempfile.TemporaryDirectory() as folder:
            write_problem(Path(folder), x, y, fold, model.penalties_)
            results = [run_peer(peer, command, folder, one) for peer, command in peers.items()]
        finished = [result for result in results if result]
        ratio = min((seconds for seconds, _ in finished), default=np.nan) / one.cpu
        print(f"  {ratio:.1f}× the faster peer (target {shape.target}×)")
        agrees = agrees and bool(finished) and all(same for _, same in finished)
    return agrees


def installed_peers(wanted: list[str], adelie_python: str | None) -> dict[str, list[str]]:
    peers = {}
    rscript = shutil.which("Rscript")
    if "glmnet" in wanted and rscript:
        check = subprocess.run([rscript, "-e", "library(glmnet)"], capture_output=True)
        if check.returncode == 0:
            peers["glmnet"] = [rscript, str(HERE / "lasso_glmnet.R")]
    if "adelie" in wanted and adelie_python:
        # -I keeps this folder's modules from hiding the libraries of the same name.
        peers["adelie"] = [adelie_python, "-I", str(HERE / "lasso_adelie.py")]
    for missing in sorted(set(wanted) - set(peers)):
        print(f"{missing} was not found and is left out; see --help.")
    return peers


def main(arguments: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "shapes", nargs="*", metavar="SHAPE", help=f"of {', '.join(SHAPES)}; all by default"
    )
    parser.add_argument(
        "--peers", nargs="*", choices=["glmnet", "adelie"], default=["glmnet", "adelie"]
    )
    parser.add_argument("--adelie-python", default=os.environ.get("IPEV_ADELIE_PYTHON"))
    options = parser.parse_args(arguments)
    if unknown := set(options.shapes) - set(SHAPES):
        parser.error(f"no such shape: {', '.join(sorted(unknown))}")
    peers = installed_peers(options.peers, options.adelie_python)
    disagreeing = [name for name in options.shapes or SHAPES if not measure(name, peers)]
    if disagreeing:
        raise SystemExit(f"The answers do not agree on: {', '.join(disagreeing)}")


if __name__ == "__main__":
    main(sys.argv[1:])
