"""Two targets and three risk windows in one study, against the six studies that it replaces."""

import argparse
import logging
import os
import tempfile
from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import yaml

import ipev
from benchmarks.studies import steps_taken
from ipev.simulation import simulate

TARGET = "cohorts/second-line-treatment.json"
TARGETS = {"all": TARGET, "women": {"cohort": TARGET, "sex": "female"}}
WINDOWS = {"90d": 90, "180d": 180, "1y": 365}


def rules(days: int) -> dict[str, Any]:
    return {"risk_window": [1, days], "min_days_at_risk": days - 1, "washout_days": 365}


def run(folder: Path, sites: dict, name: str, **settings: Any) -> tuple[np.ndarray, Any]:
    """Wall seconds, CPU seconds and those of the agents' steps alone; and the populations."""
    study = {"name": name, "outcomes": {"hf": "cohorts/heart-failure.json"}} | settings
    (file := folder / f"{name}.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    before = os.times()
    results = ipev.run(file, sites, folder / f"{name}-out", work=folder / f"{name}-work")
    after = os.times()
    steps = steps_taken(folder / f"{name}-work", defaultdict(list))["cpu"].sum()
    seconds = after.elapsed - before.elapsed, sum(after[:4]) - sum(before[:4]), steps
    return np.array(seconds), results.feasibility


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=100_000)
    logging.getLogger("ipev").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as temporary:
        network = simulate("hf-t2dm", folder := Path(temporary), parser.parse_args().people, seed=7)
        sites = {name: network.sites[name] for name in ("commercial", "all-ages", "ehr")}
        run(folder, sites, "warm-up", target=TARGET, sample=5000)
        windows = {name: rules(days) for name, days in WINDOWS.items()}
        grid, together = run(folder, sites, "grid", targets=TARGETS, risk_windows=windows)
        apart = np.zeros(3)
        for target, window in product(TARGETS, WINDOWS):
            own = {"target": TARGETS[target], "population": windows[window]}
            seconds, alone = run(folder, sites, f"{target}-{window}", **own)
            same = together[(together["target"] == target) & (together["risk_window"] == window)]
            wide, narrow = (it[["patients", "events"]].to_numpy(float) for it in (same, alone))
            # A band of 10 lies within the band of 20, or is the very same band.
            assert (np.abs(wide - narrow) <= 5).all(), (target, window)
            apart += seconds
    print(f"{sum(network.people[name] for name in sites):,} people at three sites")
    for label, one, six in zip(("wall", "CPU", "CPU of the steps"), grid, apart, strict=True):
        print(f"{label}: {one:.1f} s against {six:.1f} s, or {one / six:.2f}")


if __name__ == "__main__":
    main()
