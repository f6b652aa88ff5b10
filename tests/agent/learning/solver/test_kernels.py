import inspect
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

from ipev_agent.compiled import compiled
from ipev_agent.learning.solver import kernels
from ipev_agent.learning.solver.vectors import WIDTH

FIT_AND_COUNT = """
import numpy as np
from ipev_agent.learning.solver import fit_lasso, kernels
random = np.random.default_rng(0)
for folds, dtype in (1, bool), (3, "f4"), (10, "f8"):
    x = random.poisson(1, (200, 5))
    fit_lasso(x.astype(dtype), x[:, 0] > random.poisson(1, 200), np.arange(200) % (folds + 1) - 1)
stats = [kernel.stats for kernel in vars(kernels).values() if hasattr(kernel, "py_func")]
print(len(stats), sum(len(s.cache_misses) for s in stats), sum(len(s.cache_hits) for s in stats))
"""


@pytest.mark.parametrize("sign", [1, -1])
def test_the_series_equal_the_library_functions(sign):
    score = np.r_[np.linspace(-50, 50, 3997), 0, 1e300, -1e300].reshape(-1, WIDTH)
    loss, residual, curvature = np.empty((3, *score.shape))
    weight = np.full_like(score, 2.0 * sign)
    kernels.logistic_terms(score, weight, loss, residual, curvature, np.zeros((3, WIDTH)))
    closely = {"rtol": 1e-12, "atol": 1e-14}
    np.testing.assert_allclose(loss, 2 * np.logaddexp(0, sign * score), **closely)
    np.testing.assert_allclose(residual, 2 * sign * expit(sign * score), **closely)
    np.testing.assert_allclose(curvature, 2 * expit(score) * expit(-score), **closely)


def test_kernels_compile_once_and_are_cached_though_the_install_cannot_be_written(tmp_path):
    installed = tmp_path / "ipev_agent" / "learning" / "solver"
    shutil.copytree(Path(kernels.__file__).parent, installed, ignore=lambda *_: ["__pycache__"])
    (tmp_path / "ipev_agent" / "__init__.py").touch()
    shutil.copy(inspect.getfile(compiled), tmp_path / "ipev_agent")
    (installed / "__pycache__").touch()  # A file in the folder's place stops even root.
    home = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": ""}

    def kernels_compiled_and_loaded():
        command = [sys.executable, "-c", FIT_AND_COUNT]
        output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | home)
        return tuple(map(int, output.split()))

    count, missed, loaded = kernels_compiled_and_loaded()
    assert (missed, loaded) == (count, 0)
    assert kernels_compiled_and_loaded() == (count, 0, count)
    assert count > 0


def test_a_step_runs_though_no_cache_can_be_written_at_all(tmp_path):
    installed = tmp_path / "ipev_agent"
    source = Path(inspect.getfile(compiled)).parent
    shutil.copytree(source, installed, ignore=lambda *_: ["__pycache__"])
    for folder in [*installed.glob("**/")]:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path / "home"))
    script = (
        "import numpy, ipev_agent.steps.runner, ipev_agent.cdm.features.kernels as kernels\n"
        "sizes = numpy.zeros(2, int)\n"
        "kernels.tally(numpy.array([1, 0, 1]), sizes)\n"
        "print(sizes, kernels.tally.stats.cache_path)"
    )
    environment = os.environ | nowhere | {"NUMBA_CACHE_DIR": ""}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    assert output.strip() == b"[1 2] None"
