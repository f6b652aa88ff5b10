"""Runs every benchmark at its default size, each in a process of its own."""

import subprocess
import sys

BENCHMARKS = ("lasso", "features", "metrics", "trees", "gate_cost", "report", "scale", "spark")

failed = []
for name in (*BENCHMARKS, "grid", "growth", "federated", "studies"):
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
