"""Runs every benchmark at its default size, each in a process of its own."""

import shutil
import subprocess
import sys

OF_PARTS = ("lasso", "features", "spark", "metrics", "trees", "gate_cost", "report", "scale")
OF_STUDIES = ("grid", "growth", "federated", "studies")

failed = []
for name in (*OF_PARTS, *OF_STUDIES):
    print(f"\n== {name}", flush=True)
    if name == "spark" and not shutil.which("java"):
        print("Left out, since Spark needs Java.")
    elif subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
