import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from rich.console import Console
from typer.testing import CliRunner

from ipev.cli.heatmap import print_heatmap
from ipev.cli.report import report
from ipev_coordinator.results import folder as results_folder
from ipev_coordinator.results import load_results, read_documents, write_results
from ipev_protocol.errors import IpevError, Untrusted
from ipev_protocol.releases.model_file import ModelFile
from ipev_protocol.transport.bundle import write_bundle
from tests.coordinator.results.builder import (
    PENDING,
    make_study,
    mixed_study,
    one_cell,
    results_of,
    run_study,
)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def unvalidated(name):
    """A study with a model but little to draw, which is quick to write."""

    def change(step, body):
        for evaluation in body.get("evaluations", ()):
            evaluation["performance"] = None
        body.get("feature_use", {}).update(carriers={})
        return PENDING if step.model and step.model.feature_set == "all" else None

    return run_study(make_study([name]), change)


def command(*arguments):
    app = typer.Typer()
    app.command()(report)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def test_the_folder_has_every_part(folder):
    files = contents(folder)
    assert {"report.html", "metrics.csv", "features.csv", "tables/pooled.csv"} < set(files)
    assert files["figures/heatmap.png"].startswith(b"\x89PNG")
    assert files["figures/heatmap.pdf"].startswith(b"%PDF")
    assert read_documents(folder) == list(mixed_study())


def test_metrics_csv_begins_with_the_documented_columns(folder):
    with (folder / "metrics.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert " ".join(list(rows[0])[:21]) == (
        "outcome model feature_set design repeat developed_at validated_at group rows recalibrated "
        "status patients events auroc auroc_lower auroc_upper auprc brier e_avg "
        "calibration_intercept calibration_slope"
    )
    assert {row["recalibrated"] for row in rows} == {"true", "false"}
    assert {row["patients"][-1:] for row in rows} == {"5", ""}


def test_a_recalibrated_model_carries_its_sites_line(folder):
    stem = folder / "models" / "stroke.lasso.all.cv3_test.1.north"
    raw, recalibrated = (
        ModelFile.model_validate_json(stem.with_name(stem.name + end).read_bytes())
        for end in (".json", ".recalibrated.south.json")
    )
    cell = one_cell(load_results(folder), developed_at="north", validated_at="south")
    line = recalibrated.recalibration
    assert (line.intercept, line.slope) == (cell.calibration_intercept, cell.calibration_slope)
    assert recalibrated.model == raw.model and raw.recalibration is None
    assert set(raw.covariate_names) == raw.model.covariate_ids


def test_a_large_study_writes_recalibrated_copies_of_the_featured_model_only(monkeypatch):
    monkeypatch.setattr(results_folder, "MOST_RECALIBRATED_FILES", 5)
    results = results_of(run_study(make_study()))
    names = dict(results_folder.files(results, results.view(developed_at="east"), formats=()))
    assert sorted(name for name in names if "recalibrated" in name) == [
        f"models/stroke.lasso.all.cv3_test.1.east.recalibrated.{site}.json"
        for site in ("north", "south")
    ]


def test_writing_again_removes_our_stale_files_and_nothing_else(tmp_path):
    out = tmp_path / "out"
    write_results(unvalidated("old"), out, formats=["svg"])
    assert any(".old." in name for name in contents(out))
    theirs = ["notes.txt", "models/mine.json", "figures/mine.svg", "releases/mine.zip", "../x.json"]
    for name in theirs:
        (out / name).write_text("mine", encoding="utf-8")
    manifest = json.loads((out / ".ipev-files.json").read_bytes())
    manifest["files"] += ["../x.json", "models/../notes.txt", str(tmp_path / "x.json")]
    (out / ".ipev-files.json").write_text(json.dumps(manifest), encoding="utf-8")
    write_results(unvalidated("new"), out, formats=[])
    assert not [name for name in contents(out) if ".old." in name or "heatmap" in name]
    assert all((out / name).read_text(encoding="utf-8") == "mine" for name in theirs)


def test_a_file_that_another_program_holds_is_named_and_left_whole(monkeypatch, tmp_path):
    (tmp_path / "metrics.csv").write_bytes(b"old")

    def replace(path, target, replace=Path.replace):
        if target.name == "metrics.csv":
            raise PermissionError(13, "Access is denied")  # As on Windows, with the file in Excel.
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(IpevError, match=r"metrics\.csv\. Close it"):
        write_results(unvalidated("hf"), tmp_path)
    assert (tmp_path / "metrics.csv").read_bytes() == b"old"


def test_a_name_that_changed_only_in_case_is_not_removed_where_case_is_ignored(tmp_path):
    (models := tmp_path / "models").mkdir()
    for name in ("hf.json", "mi.json", "MI.json"):
        (models / name).touch()
    (models / "HF.json").hardlink_to(models / "hf.json")  # One file, under either spelling.
    stale, written = {"models/HF.json", "models/MI.json"}, {"models/hf.json", "models/mi.json"}
    results_folder._remove(tmp_path, stale, written)
    assert {each.name for each in models.iterdir()} == {"HF.json", "hf.json", "mi.json"}


def test_rebuilding_in_place_changes_no_byte(tmp_path):
    results = write_results(unvalidated("north"), tmp_path)
    before = contents(tmp_path)
    assert results.lead_fingerprint in command(tmp_path / "releases", "--out", tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_anyone_with_the_releases_rebuilds_the_same_folder(folder, tmp_path):
    arguments = ["report", str(folder / "releases"), "--out", str(tmp_path)]
    subprocess.run([sys.executable, "-c", "import ipev.cli as c; c.main()", *arguments], check=True)
    assert contents(tmp_path) == contents(folder)


def test_a_refused_study_writes_nothing(folder, tmp_path):
    with pytest.raises(Untrusted, match="not the key that you expect"):
        command(folder, "--out", tmp_path / "out", "--lead", "0000-0000")
    assert not (tmp_path / "out").exists()


def test_documents_are_also_read_from_a_bundle(tmp_path):
    write_bundle(tmp_path / "study.zip", mixed_study())
    assert read_documents(tmp_path / "study.zip") == list(mixed_study())


def test_a_missing_or_cut_file_is_explained(folder, tmp_path):
    with pytest.raises(IpevError, match=r"holds no documents\.jsonl"):
        load_results(tmp_path)
    whole = (folder / "releases" / "documents.jsonl").read_bytes()
    (tmp_path / "documents.jsonl").write_bytes(whole[: whole.index(b"\n") + 50])
    with pytest.raises(IpevError, match=r"Line 2 of .* is not a signed document"):
        load_results(tmp_path)


def printed(results, width):
    console = Console(width=width, record=True, quiet=False)
    with console.capture() as capture:
        print_heatmap(results, console)
    return capture.get()


def test_the_terminal_shows_values_the_diagonal_and_reasons():
    results = results_of(mixed_study())
    text, north = printed(results, 80), results.matrix().loc["north"]
    line = next(line for line in text.splitlines() if line.startswith("north"))
    expected = [
        f"[{north['north']:.3f}]",
        f"{north['south']:.3f}",
        "failed",
        f"{north['west']:.3f}*",
    ]
    assert line.split()[1:5] == expected
    assert "failed: A query failed at the site." in text


def test_a_narrow_terminal_loses_no_value():
    results = results_of(run_study(make_study([f"hospital-{n}" for n in range(5)])))
    text = printed(results, 50)
    assert all(f"{value:.3f}" in text for value in results.matrix().to_numpy().ravel())


def test_the_server_starts_without_pandas_or_matplotlib():
    code = "import sys, ipev_coordinator.app; print({'pandas', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
