"""The operator's and the lead's commands, as they are typed."""

import json
import os
import subprocess
import sys

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from typer.testing import CliRunner

from ipev import load_results
from ipev.cli import app
from ipev.formats.study_file import read_study
from ipev.lead import Lead
from ipev.lead.drafting import with_sites
from ipev_protocol.errors import Code, IpevError
from ipev_protocol.transport.bundle import read_bundle, write_bundle
from ipev_protocol.trust.joining import Invitation, enrolment_for
from ipev_protocol.trust.signing import fingerprint, public_key
from tests.coordinator.browser import follow, new_browser
from tests.coordinator.builders import PretendSite, contents, draft, finish, join


@pytest.fixture
def ipev(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPEV_COORDINATOR_FOLDER", str(tmp_path / "coordinator"))
    monkeypatch.setenv("IPEV_LEAD_FOLDER", str(tmp_path / "cardio"))

    def run(line):
        result = CliRunner().invoke(app, line, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


def rows(output):
    return [" ".join(line.split()) for line in output.splitlines()]


def test_a_new_study_checks_and_is_never_written_over(ipev):
    ipev("study new 2030")
    output = ipev("study check 2030/study.yaml --site x --site y")
    assert "x 1 2 2" in rows(output)
    assert "4 models and 4 validations" in output
    assert "6 models and 12 validations" in ipev("study check 2030/study.yaml")
    with pytest.raises(IpevError, match="not empty"):
        ipev("study new 2030")
    with pytest.raises(IpevError, match="cannot be a name"):
        ipev("study new ../up")


def test_from_invitation_to_withdrawal_with_one_site_carried_by_file(ipev, tmp_path, address):
    ipev(f"lead init --invite {ipev('coordinator invite-lead cardio')}")
    lead = Lead(tmp_path / "cardio")
    near = join(lead, "near")
    far = PretendSite("far", Ed25519PrivateKey.generate(), client=None)
    mark = fingerprint(public_key(far.key))
    invitation = Invitation.from_code(ipev("site invite far"))
    write_bundle(tmp_path / "from-far.zip", [enrolment_for(invitation, far.key)])
    assert "Enrolled far" in ipev("study import from-far.zip")
    assert "far not confirmed by file only ask the site" in rows(ipev("site list"))
    ipev(f"site confirm far {mark.replace('-', ' ')}")
    assert f"far confirmed by file only {mark}" in rows(ipev("site list"))

    ipev("study new demo")
    with pytest.raises(IpevError, match="names no sites"):
        ipev("study post demo/study.yaml")
    assert "version 1" in ipev("study post demo/study.yaml --site near")
    assert "Sites: near, far" in ipev("study post demo/study.yaml --site far")
    assert "Nothing has changed" in ipev("study post demo/study.yaml")
    near.work(lead)
    status = rows(ipev("study status"))
    assert "near approved 1/1 2/2 0/2 just now waiting for far" in status
    assert "ipev study export demo --site far" in status

    ipev("study export demo --site far")
    carried = read_bundle(tmp_path / "demo-for-far.zip")
    assert contents(carried) == ["study 2", "near develop", "near develop"]
    study, progress = lead.progress("demo")
    write_bundle(
        tmp_path / "from-far.zip", [far.release(study, s) for s in far.ready(study, progress)]
    )
    assert "holds 5" in ipev("study import from-far.zip")
    near.work(lead)
    assert "version 2: finished" in ipev("study status demo")
    assert follow(new_browser(), ipev("study open demo --no-browser").strip()).status_code == 303

    assert "version 2: finished. It keeps its results" in ipev("site revoke far")
    assert "Nothing has changed" in ipev("study post demo/study.yaml")
    assert "Removed: far" in ipev("study post demo/study.yaml --ask-again")
    with pytest.raises(IpevError, match="not trusted"):
        ipev("study import from-far.zip")
    ipev("study withdraw demo")
    assert "version 4: withdrawn" in ipev("study status demo")


def test_status_names_a_failure_and_retry_frees_it(ipev, lead, a):
    study = lead.post(draft(["a"]))
    a.send(study, a.release(study, a.ready(*lead.progress("demo"))[0], Code.CDM_UNREACHABLE))
    assert "cdm_unreachable at a (3 steps), in answer to: describe hf." in ipev("study status demo")
    assert "Asked a to try again" in ipev("study retry demo --site a")
    assert a.work(lead) == 3


def test_a_late_site_belongs_in_the_files_roster_if_it_has_one(ipev, tmp_path):
    ipev("study new demo")
    with (tmp_path / "demo/study.yaml").open("a") as file:
        file.write("sites: {a: {}}\n")
    with pytest.raises(IpevError, match="Add late under its"):
        ipev("study check demo/study.yaml --site a --site late")


@pytest.mark.slow
def test_results_are_written_finished_or_not(ipev, tmp_path, lead, a, b):
    lead.post(draft())
    a.work(lead)
    assert "steps to go: 7" in ipev("study results demo")
    finish(lead, [a, b])
    assert "signatures of 11 documents" in ipev("study results demo --wait")
    assert (tmp_path / "results/metrics.csv").read_text(encoding="utf-8").count("0.7123") == 8


def test_the_lead_is_told_what_a_revocation_would_remove(ipev, lead, a, b):
    lead.post(draft())
    a.work(lead), b.work(lead)
    told = "Without b, its results lose 5 of the 8 steps that are done"
    assert told in ipev("site revoke b --dry-run")
    assert (lead.study("demo").version, b.client.studies()[0].version) == (1, 1)
    output = ipev("site revoke b")
    assert told in output and "--version 1" in output and "version 2 without it" in output


@pytest.mark.slow
def test_an_earlier_version_is_reported_as_it_was(ipev, monkeypatch, tmp_path, lead, a, b):
    def written(folder):
        names = ("metrics.csv", "releases/documents.jsonl")
        return [(tmp_path / folder / name).read_bytes() for name in names]

    monkeypatch.setattr("ipev_coordinator.results.figures.available", lambda *_: [])
    lead.post(draft())
    finish(lead, [a, b])
    ipev("study results demo --out first")
    lead.post(draft(seed=1))
    ipev("site revoke b")
    assert "b has left the study. For its results, add: --version 2" in ipev("study results demo")
    ipev("study results demo --version 1 --wait --out fetched")
    ipev("report results --version 1 --out rebuilt")
    assert written("fetched") == written("rebuilt") == written("first") != written("results")
    assert list(load_results("results", version=1).matrix().columns) == ["a", "b"]
    with pytest.raises(IpevError, match="would replace the later documents"):
        ipev("report results/releases --version 1 --out results")


def test_a_file_that_keeps_its_uncorrected_meaning_says_so(ipev, tmp_path, lead, a):
    ipev("study new demo")
    assert "already posted without the correction" in ipev("study check demo/study.yaml")
    path = tmp_path / "demo/study.yaml"
    lead.post(with_sites(read_study(path, corrects_drop_out=False), ["a"], {}))
    output = ipev("study post demo/study.yaml")
    assert "Nothing has changed" in output
    assert "version 1 was not" in output and "`correct_drop_out: true`" in output
    ipev("study new fresh")
    for _ in range(2):
        assert "correct_drop_out" not in ipev("study post fresh/study.yaml --site a")


def test_redirected_output_may_be_in_a_windows_code_page():
    code = """
import sys
from rich.console import Console
from ipev.cli import app, main

@app.command()
def say():
    print("−0.1 ≥ é 終")
    Console().print("−0.1 ≥ é 終")
    sys.exit("≤")

main()
"""
    command = [sys.executable, "-c", code, "say"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    result = subprocess.run(command, env=environment, capture_output=True, encoding="cp1252")
    assert (result.stdout, result.stderr) == ("-0.1 >= é \\u7d42\n" * 2, "<=\n")


def test_commands_before_init_say_what_to_run(ipev):
    with pytest.raises(IpevError, match="ipev lead init"):
        ipev("site list")
    with pytest.raises(IpevError, match="ipev coordinator init"):
        ipev("coordinator serve")
    assert "https://ipev.example.org in" in ipev("coordinator init --address ipev.example.org")
    assert json.loads(ipev("coordinator openapi"))["openapi"] == "3.1.0"
