"""Writing a results folder, against the floor of only verifying and parsing its documents.

Run from the checkout: the signed releases come from the tests' builder, with invented numbers.
`--large` adds a study of 25,000 releases.
"""

import csv
import json
import resource
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.measuring import in_new_process
from ipev_coordinator.results import read_documents, write_results
from ipev_protocol.releases.opening import open_release, open_study
from tests.coordinator.results.builder import COHORT, make_study, run_study

VALIDATES = ("validate",)
FIFTY = [f"hospital-{number:02}" for number in range(50)]
STUDIES: dict[str, dict[str, Any]] = {
    "5 sites": {
        "sites": FIFTY[:5],
        "parsimonious": 10,
        "leave_one_out": "uniform",
        "context": True,
    },
    "25 sites": {"sites": FIFTY[:25]},
    "50 sites": {"sites": FIFTY},
    **{
        f"{count} problems": {
            "sites": FIFTY[:4],
            "outcomes": {f"outcome-{number}": COHORT for number in range(count)},
        }
        for count in (15, 60)
    },
    "840 models": {
        "sites": {"a": ("develop", "validate"), "b": VALIDATES, "c": VALIDATES},
        "outcomes": {f"outcome-{number}": COHORT for number in range(21)},
        "compare_designs": {"repeats": 5},
    },
}
LARGE = {"sites": FIFTY, "repeats": 5}


def build(settings: dict[str, Any], documents: Path) -> None:
    envelopes = run_study(make_study(**settings), predictors=200)
    with documents.open("w", encoding="utf-8") as file:
        file.writelines(each.model_dump_json() + "\n" for each in envelopes)


def measure(name: str, documents: Path, out: Path) -> str:
    first, *releases = envelopes = read_documents(documents)
    started = time.process_time()
    study = open_study(first, first.signer)
    for envelope in releases:
        open_release(envelope, study)
    floor = time.process_time() - started
    write_results(envelopes, out)
    seconds = time.process_time() - started - floor
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10

    released = [
        evaluation["performance"]["discrimination"]["auroc"]
        for envelope in releases
        for evaluation in json.loads(envelope.payload)["body"].get("evaluations", ())
    ]
    with (out / "metrics.csv").open(encoding="utf-8", newline="") as file:
        rows = csv.DictReader(file)
        written = [float(row["auroc"]) for row in rows if row["recalibrated"] == "false"]
    if sorted(written) != sorted(released):
        raise SystemExit(f"{name}: metrics.csv does not hold the released AUROCs")
    size = (out / "report.html").stat().st_size / 1e6
    return (
        f"{name:>12} {len(releases):>9,} {floor:>8.2f} {seconds:>8.1f} {seconds / floor:>6.1f}"
        f" {peak:>9,.0f} {size:>10.1f}"
    )


def main() -> None:
    print("       study  releases  floor s  write s  ratio  peak MiB  report MB   (CPU seconds)")
    for name, settings in (STUDIES | ({"large": LARGE} if "--large" in sys.argv else {})).items():
        with TemporaryDirectory() as folder:
            documents, out = Path(folder, "documents.jsonl"), Path(folder, "out")
            in_new_process(build, settings, documents)
            print(in_new_process(measure, name, documents, out), flush=True)


if __name__ == "__main__":
    main()
