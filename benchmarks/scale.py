"""100 sites with 10 models each, against a real coordinator process on loopback.

Run `python -m benchmarks.scale [--sites N]` on Linux. With IPEV_TEST_POSTGRES set to a superuser's
URL, it also runs on PostgreSQL. The floor is verifying and parsing each release.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.measuring import least_seconds, peak_megabytes
from ipev.lead import Lead
from ipev_coordinator.operator.server import free_port
from ipev_coordinator.operator.setup import init_coordinator, invite_lead
from ipev_protocol.planning.plan import plan_network
from ipev_protocol.planning.progress import Progress
from ipev_protocol.releases.opening import open_release
from ipev_protocol.study.definition import Study
from tests.coordinator.builders import PretendSite, cohort, draft, join
from tests.coordinator.databases import new_database

OUTCOMES = 5  # Each has a baseline and a LASSO.
SITES_AT_ONCE = 8


def release_all(sites: list[PretendSite], study: Study, progress: Progress) -> set[str]:
    def release(site: PretendSite) -> list[str]:
        releases = [site.release(study, step) for step in site.ready(study, progress)]
        verdicts = site.client.upload(study.id, releases)
        assert {verdict.outcome for verdict in verdicts} == {"stored"}
        return [verdict.digest for verdict in verdicts]

    with ThreadPoolExecutor(SITES_AT_ONCE) as pool:
        return {digest for digests in pool.map(release, sites) for digest in digests}


def exercise(lead: Lead, count: int) -> tuple[int, float]:
    """The number of releases, and the CPU seconds that the floor takes for them."""
    sites = [join(lead, f"site-{number}") for number in range(count)]
    outcomes = {f"outcome-{number}": cohort(number + 1) for number in range(OUTCOMES)}
    study = lead.post(draft([site.name for site in sites], outcomes=outcomes))
    first_poll = least_seconds(sites[0].client.studies, 200, time.perf_counter)

    sent = release_all(sites, study, Progress())
    _, progress = lead.progress(study.name)
    sample = sites[0].release(study, sites[0].ready(study, progress)[0])
    floor = least_seconds(
        lambda: [open_release(sample, study) for _ in range(200)], 5, time.thread_time
    )
    sent |= release_all(sites, study, progress)
    last_poll = least_seconds(sites[0].client.studies, 200, time.perf_counter)

    _, progress = lead.progress(study.name)
    steps = [step for steps in plan_network(study, progress).values() for step in steps]
    assert {step.receipt and step.receipt.digest for step in steps} == sent
    evaluations = sum(step.kind != "describe" for step in steps)
    assert evaluations == count * count * OUTCOMES * 2
    print(f"  {evaluations:,} evaluations of {len(sample.payload):,} bytes; none refused or lost")
    print(
        f"  idle poll: {last_poll * 1e3:.1f} ms, {last_poll / first_poll:.2f} × that at the start"
    )

    half = dict(list(study.sites.items())[: count // 2])
    smaller = study.model_copy(update={"sites": half, "contributors": tuple(half)})
    large, small = (planning_per_step(each, progress) for each in (study, smaller))
    print(
        f"  planning: {large * 1e6:.0f} µs a step, {large / small:.2f} × that with half the sites"
    )
    return len(sent), floor / 200 * len(sent)


def planning_per_step(study: Study, progress: Progress) -> float:
    steps = sum(map(len, plan_network(study, progress).values()))
    return least_seconds(lambda: plan_network(study, progress), 2) / steps


def run(name: str, database: str | None, count: int) -> None:
    print(name, flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "coordinator")
        init_coordinator(folder, f"https://127.0.0.1:{free_port()}", database=database)
        command = [sys.executable, "-m", "ipev", "coordinator", "serve", "--folder", str(folder)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            try:
                assert server.stdout and server.stdout.readline().startswith(b"Serving")
                lead = Lead.create(Path(scratch, "lead"), invite_lead(folder, "lead"))
                releases, floor = exercise(lead, count)
                peak = peak_megabytes(server.pid)
            finally:
                server.terminate()
                _, _, usage = os.wait4(server.pid, 0)
    seconds = usage.ru_utime + usage.ru_stime
    print(
        f"  coordinator: {seconds:.0f} CPU seconds to take in {releases:,} releases and serve them "
        f"to the lead, {seconds / floor:.2f} × the floor; peak {peak:.0f} MB",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=100)
    count = parser.parse_args().sites
    run("SQLite", None, count)
    if admin_url := os.environ.get("IPEV_TEST_POSTGRES"):
        with new_database(admin_url) as url:
            run("PostgreSQL (its own CPU time is not counted)", url, count)


if __name__ == "__main__":
    main()
