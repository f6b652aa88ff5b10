import subprocess
import sys


def test_ipev_imports_beside_a_users_files_with_common_names(tmp_path):
    for name in ("protocol", "coordinator", "site_agent", "agent", "client"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('a file of the user')")
    code = "import ipev, ipev.cli; print(*(getattr(ipev, name).__name__ for name in ipev.__all__))"
    shown = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert shown.split() == ["IpevError", "LassoCV", "load_model", "load_results", "run"]
