import json
import subprocess
import sys

import pandas as pd
import pytest

import ipev
from ipev.local import sites as local_sites
from tests.agent.tiny_cdm import FIRST_PERSON, MARKER, write_cdm
from tests.studies.tiny_study import PLAIN, tiny_network


def command(*arguments, cwd):
    run = [sys.executable, "-m", "ipev", *map(str, arguments)]
    return subprocess.run(run, cwd=cwd, capture_output=True, text=True, timeout=280, check=False)


def cells(metrics):
    raw = metrics[~metrics["recalibrated"] & (metrics["feature_set"] == "all")]
    return {(row.developed_at, row.validated_at): row.status for row in raw.itertuples()}


def test_sites_that_are_small_empty_or_broken_leave_labelled_cells(tmp_path):
    study, sites = tiny_network(tmp_path)
    sites["small"] = write_cdm(tmp_path / "small", base=-7)
    sites["broken"] = write_cdm(tmp_path / "broken")
    (sites["broken"] / "person.parquet").unlink()
    named = [f"--site={name}={path}" for name, path in sites.items()]

    done = command("run", study, *named, "--out", "out", "--work", "work", cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    assert str(tmp_path / "out" / "report.html") in done.stdout
    assert "broken: " in done.stderr and "person" in done.stderr and "Traceback" not in done.stderr
    found = cells(pd.read_csv(tmp_path / "out" / "metrics.csv"))
    assert len(found) == 16
    assert {cell for cell, status in found.items() if status == "ok"} == {
        (one, other) for one in "ab" for other in "ab"
    }
    assert found["a", "small"] == found["small", "a"] == "too_few_patients"
    assert found["a", "broken"] == found["broken", "a"] == "cdm_invalid"
    for file in (tmp_path / "out").rglob("*.*"):
        assert MARKER.encode() not in file.read_bytes()
        assert str(FIRST_PERSON)[:8].encode() not in file.read_bytes()

    study.write_text(PLAIN.replace("name: trial", "name: other"))
    with pytest.raises(ipev.IpevError, match="holds the results of trial"):
        ipev.run(study, sites, tmp_path / "out")


@pytest.mark.slow
def test_an_agent_that_always_crashes_is_labelled_and_a_resumed_run_mends_it(
    tmp_path, monkeypatch, caplog
):
    study, sites = tiny_network(tmp_path, PLAIN + "feature_sets: [all, union]\n", names="abc")
    start = local_sites.LocalSite.start

    def start_and_kill(site):
        start(site)
        if site.name == "c":
            site._process.kill()

    with monkeypatch.context() as patch:
        patch.setattr(local_sites.LocalSite, "start", start_and_kill)
        first = ipev.run(study, sites, tmp_path / "out", work=tmp_path / "work").metrics
    crashed = (first["developed_at"] == "c") | (first["validated_at"] == "c")
    assert set(first["status"][crashed]) == {"agent_crashed"}
    assert set(first["status"][~crashed]) == {"ok"}
    assert "c: The agent kept dying" in caplog.text

    second = ipev.run(study, sites, tmp_path / "out", work=tmp_path / "work").metrics
    assert set(second["status"]) == {"ok"}
    log = (tmp_path / "work" / "sites" / "a" / "agent.log").read_text()
    assert log.count("develop event lasso all cv3_test: done") == 1

    with pytest.raises(ipev.IpevError, match="Give the same CDM to resume"):
        ipev.run(study, sites | {"a": sites["b"]}, tmp_path / "out", work=tmp_path / "work")


@pytest.mark.parametrize(
    ("text", "names", "options", "message"),
    [
        ("sites: [a, c]\n", "ab", {}, "lists the sites a, c, but CDMs were given for a, b"),
        ("", ["St Mary"], {}, "'St Mary' cannot name a site"),
        ("contributors: [z]\n", "a", {}, "'z' is not under sites"),
        ("", "a", {"late": ["z"]}, "late site z has no CDM"),
        ("", "a", {"work": "out/work"}, "would hold patient rows inside the results"),
    ],
)
def test_a_run_that_cannot_work_is_refused_before_it_starts(
    tmp_path, monkeypatch, text, names, options, message
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ipev.IpevError, match=message):
        ipev.run(*tiny_network(tmp_path, PLAIN + text, names), "out", **options)


def test_a_mistake_prints_one_line_and_no_traceback(tmp_path):
    study, _ = tiny_network(tmp_path, PLAIN + "modles: [lasso]\n", names="a")
    done = command("run", study.name, "--site", "a=a", cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr == "Error: study.yaml, line 6: modles: not a setting. Write models.\n"


def test_help_loads_no_numerical_library():
    script = (
        "import json, sys; from ipev.cli import app\n"
        "app(['--help'], standalone_mode=False); print(json.dumps(list(sys.modules)))"
    )
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    loaded = set(json.loads(shown.splitlines()[-1]))
    assert b"demo" in shown
    assert not loaded & {"numpy", "pandas", "scipy", "pyarrow", "duckdb", "numba", "matplotlib"}
