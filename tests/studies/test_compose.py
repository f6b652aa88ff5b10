"""Runs the commands of docker-compose.yml as processes, with folders in place of its volumes."""

import csv
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from ipev_coordinator.operator.server import free_port
from tests.coordinator.databases import new_database

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text(encoding="utf-8"))["services"]
SITES = {"commercial", "medicaid", "medicare"}
PATIENCE = 900


def environment(service, volumes, outside):
    settings = {key: outside.get(key, value) for key, value in service["environment"].items()}
    for mount in service["volumes"]:
        volume, target = mount.split(":")[:2]
        (volumes / volume).mkdir(exist_ok=True)
        for key, value in service["environment"].items():
            if Path(value).is_relative_to(target):
                settings[key] = str(volumes / volume / Path(value).relative_to(target))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return os.environ | settings | {"PATH": path}


def test_services_that_stay_up_have_health_checks_and_none_runs_as_root():
    assert all("healthcheck" in each for each in SERVICES.values() if "restart" in each)
    dockerfile = (ROOT / "Dockerfile").read_text(encoding="utf-8")
    ours = re.findall(r"^USER (.*)", dockerfile.rpartition("\nFROM ")[2], re.MULTILINE)[-1]
    users = {each.get("user", ours if "build" in each else "root") for each in SERVICES.values()}
    assert users == {"10001", "postgres"}


@pytest.mark.slow
def test_the_services_enrol_three_sites_and_finish_a_study(tmp_path, postgres_admin_url):
    with ExitStack() as stack:
        outside = {
            "ADDRESS": f"https://127.0.0.1:{free_port()}",
            "IPEV_COORDINATOR_DATABASE": stack.enter_context(new_database(postgres_admin_url)),
            "PEOPLE": "30000",
        }
        running = {}

        def start(name):
            service = SERVICES[name]
            shell, script = service["entrypoint"]
            running[name] = process = subprocess.Popen(
                [shell, ROOT / "deploy" / Path(script).name, *service["command"]],
                env=environment(service, tmp_path, outside),
            )
            stack.callback(lambda: process.terminate() or process.wait())

        def is_healthy(name):
            _, *command = SERVICES[name]["healthcheck"]["test"]
            settings = environment(SERVICES[name], tmp_path, outside)
            return subprocess.run(command, env=settings).returncode == 0

        def wait_until(condition):
            deadline = time.monotonic() + PATIENCE
            while not condition():
                assert not any(process.poll() for process in running.values())
                assert time.monotonic() < deadline
                time.sleep(0.5)

        start("coordinator"), start("simulator")
        wait_until(lambda: running["simulator"].poll() == 0 and is_healthy("coordinator"))
        for name in ("lead", *SITES):
            start(name)
        wait_until(lambda: running["lead"].poll() == 0)
        assert is_healthy("medicare")

    with (tmp_path / "results" / "metrics.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["feature_set"] == "age_sex"]
    cells = {(row["developed_at"], row["validated_at"]) for row in rows if row["auroc"]}
    assert cells >= {(first, second) for first in SITES for second in SITES}
