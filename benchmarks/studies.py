"""A packaged study from post to report: time and peak memory by step, and the cost of the rest.

`--full` is the paper's size. The floor is the agents' own extraction, fitting and evaluation.
"""

import argparse
import logging
import os
import re
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import pandas as pd
import psutil
import yaml

import ipev
from ipev.simulation import simulate

STUDIES = ("hf-t2dm", "prolonged-opioid-use", "depression")
_DONE = re.compile(
    r"^(\S+ \S+) INFO \S+: (\w+) \S+ ?(\S*) ?(\S*) ?(\S*).*done in (\S+) s \(CPU (\S+) s", re.M
)

Samples = dict[str, list[tuple[float, int]]]


def watch_memory(samples: Samples, stop: threading.Event) -> None:
    while not stop.wait(0.25):
        for child in psutil.Process().children():
            with suppress(psutil.Error, IndexError):
                samples[Path(child.cmdline()[-2]).name].append(
                    (time.time(), child.memory_info().rss)
                )


def steps_taken(work: Path, samples: Samples) -> pd.DataFrame:
    rows = []
    for log in work.glob("sites/*/agent.log"):
        site = log.parent.name
        for stamp, kind, model, features, design, wall, cpu in _DONE.findall(
            log.read_text("utf-8")
        ):
            end = datetime.fromisoformat(stamp).timestamp()
            seen = [
                size for at, size in samples[site] if end - float(wall) - 0.3 <= at <= end + 0.3
            ]
            if kind == "develop":
                kind += " baseline" if features == "age_sex" else f" {model}"
                kind += ", once for all repeats" * (design == "none:")
            rows.append((site, kind, float(wall), float(cpu), max(seen, default=0) / 2**30))
    return pd.DataFrame(rows, columns=["site", "step", "wall", "cpu", "memory"])


def cut_down(study: Path, outcomes: list[str], repeats: int | None) -> Path:
    settings = yaml.safe_load(study.read_bytes())
    if outcomes:
        settings["outcomes"] = {name: settings["outcomes"][name] for name in outcomes}
    if repeats:
        settings["compare_designs"]["repeats"] = repeats
    cut = study.with_name("cut.yaml")
    cut.write_text(yaml.safe_dump(settings, sort_keys=False), encoding="utf-8")
    return cut


def measure(name: str, options: argparse.Namespace, folder: Path) -> None:
    network = simulate(name, folder / "cdm", options.people, seed=options.seed, full=options.full)
    study = cut_down(network.study, options.outcome, options.repeats)
    samples: Samples = defaultdict(list)
    stop = threading.Event()
    threading.Thread(target=watch_memory, args=(samples, stop), daemon=True).start()
    before = os.times()
    results = ipev.run(
        study, network.sites, folder / "out", work=folder / "work", late=network.late
    )
    after = os.times()
    stop.set()

    steps = steps_taken(folder / "work", samples)
    cpu, wall = sum(after[:4]) - sum(before[:4]), after.elapsed - before.elapsed
    table = steps.groupby("step").agg(
        steps=("wall", "size"),
        cpu_s=("cpu", "sum"),
        longest_wall_s=("wall", "max"),
        peak_gb=("memory", "max"),
    )
    statuses = results.metrics["status"].value_counts().to_dict()
    assert results.is_complete and "ok" in statuses, statuses
    print(f"\n{name}: {sum(network.people.values()):,} people; cells: {statuses}")
    print(table.round(2).to_string())
    print(f"wall {wall:.0f} s; CPU {cpu:.0f} s, {cpu / steps['cpu'].sum():.2f}x the steps alone")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=STUDIES, metavar="STUDY")
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--people", type=int)
    parser.add_argument("--seed", type=int, default=0, help="of the simulated sites")
    parser.add_argument("--outcome", action="append", default=[], help="keep only these outcomes")
    parser.add_argument("--repeats", type=int, help="for a study that compares designs")
    options = parser.parse_args()
    logging.getLogger("ipev").setLevel(logging.ERROR)
    for name in options.studies:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, options, Path(folder))


if __name__ == "__main__":
    main()
