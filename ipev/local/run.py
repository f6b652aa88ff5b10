"""Runs one study over a local network, from the lead's post to the results folder."""

import logging
import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Event

from filelock import FileLock, Timeout
from flask import request, request_finished
from pydantic import ValidationError

from ipev.formats.study_file import read_amendment, read_study
from ipev.lead.amending import surprises
from ipev.lead.lead import SETTINGS_FILE, Lead
from ipev.local.signals import stopping_on_signals
from ipev.local.sites import LocalSite, sweep_sites
from ipev.local.temporary import remove_abandoned, temporary_folder
from ipev_agent.cdm.source import CdmSource
from ipev_coordinator.operator.server import on_loopback
from ipev_coordinator.operator.setup import invite_lead
from ipev_coordinator.results import Results, write_results
from ipev_coordinator.results.folder import earlier_files
from ipev_coordinator.status import TROUBLES
from ipev_protocol.errors import IpevError, Trouble
from ipev_protocol.planning.plan import plan_network
from ipev_protocol.planning.step import Step
from ipev_protocol.study.definition import RosterEntry, Study, StudyDraft

log = logging.getLogger(__name__)

QUIET_SECONDS = 2

Steps = dict[str, list[Step]]


def run(
    study: str | Path,
    sites: Mapping[str, str | Path],
    out: str | Path,
    *,
    work: str | Path | None = None,
    late: Collection[str] = (),
    on_progress: Callable[[Steps], None] = lambda steps: None,
) -> Results:
    """Run a study file on CDMs that this machine can read, and write its results to `out`.

    `work` keeps the agents' folders, which hold patient rows, so that a run can be resumed.
    Without it they are temporary. Sites in `late` join once the feature lists are merged.
    """
    path, out = Path(study), Path(out)
    draft = _with_roster(read_study(path), path, sites)
    developers = sum("develop" in site.roles for site in draft.sites.values())
    threads = max(1, (os.cpu_count() or 1) // (developers or len(draft.sites)))
    sources = {name: _source(name, sites[name], threads) for name in draft.sites}
    if unknown := set(late) - set(sites):
        raise IpevError(f"The late site {min(unknown)} has no CDM. Give it as a site too.")
    earlier_files(out, draft.name)  # Refused now, rather than when the study has run.
    remove_abandoned(before=lambda folder: sweep_sites(folder / "sites", sources.values()))
    with stopping_on_signals(), ExitStack() as stack:
        folder = stack.enter_context(_work_folder(work, out))
        stack.callback(sweep_sites, folder / "sites", sources.values())
        address = stack.enter_context(on_loopback(folder / "coordinator"))
        lead = _lead(folder, address)
        if lead.versions(draft.name):
            draft = _with_roster(read_amendment(path, lead.versions), path, sites)
        elif draft.follow_up is None:
            draft = draft.model_copy(update={"follow_up": True})  # Every site runs this ipev.
        agents = [LocalSite(name, folder / "sites" / name, each) for name, each in sources.items()]
        for agent in agents:
            stack.callback(agent.stop)
            agent.enrol(lead, address)

        if late and not lead.versions(draft.name):
            early = [agent for agent in agents if agent.name not in late]
            roster = {agent.name: draft.sites[agent.name] for agent in early}
            _post(lead, draft.model_copy(update={"sites": roster}), early)
            _work_until(lead, draft.name, early, on_progress, kinds=("describe", "propose"))
        _post(lead, draft, agents)
        _work_until(lead, draft.name, agents, on_progress)
        for agent in agents:
            agent.stop()
            for problem in agent.problems():
                log.warning("%s: %s", agent.name, problem)

        return write_results(lead.documents(draft.name), out)


def _with_roster(draft: StudyDraft, path: Path, sites: Mapping[str, object]) -> StudyDraft:
    if not sites:
        raise IpevError("No site was given. Add one or more as --site NAME=CDM.")
    if draft.sites and set(draft.sites) != set(sites):
        raise IpevError(
            f"{path} lists the sites {', '.join(draft.sites)}, but CDMs were given for "
            f"{', '.join(sites)}. Give one for each, or remove `sites:` from the study."
        )
    roles = {name: RosterEntry(roles=site.roles) for name, site in draft.sites.items()}
    try:
        roster = roles or dict.fromkeys(sites, RosterEntry())
        return StudyDraft.model_validate(dict(draft) | {"sites": roster})
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ")
        if first["type"] == "string_pattern_mismatch":
            problem = (
                f"{first['input']!r} cannot name a site. Use up to 48 letters, digits, - and _"
            )
        raise IpevError(f"{problem}.") from None


def _source(name: str, location: str | Path, threads: int) -> CdmSource:
    try:
        source = CdmSource(location=str(location))
    except ValidationError as error:
        first = error.errors()[0]
        raise IpevError(f"The CDM of {name}: {first['loc'][0]}: {first['msg']}.") from None
    if not source.scheme and not Path(source.location).expanduser().exists():
        raise IpevError(f"The CDM of {name}, {source.location}, does not exist. Check the path.")
    return source.model_copy(update={"threads": source.threads or threads})


@contextmanager
def _work_folder(work: str | Path | None, out: Path) -> Iterator[Path]:
    with ExitStack() as stack:
        folder = Path(work or stack.enter_context(temporary_folder())).resolve()
        if folder.is_relative_to(out.resolve()):
            raise IpevError(
                f"The work folder {folder} would hold patient rows inside the results, which are "
                "meant to be shared. Give a --work folder outside of --out."
            )
        # Made now, so that a wrong path shows before the study runs and not after.
        out.mkdir(parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            stack.enter_context(FileLock(folder / "run.lock", timeout=0))
        except Timeout:
            raise IpevError(
                f"Another run is using {folder}. Wait, or give another --work."
            ) from None
        yield folder


def _lead(folder: Path, address: str) -> Lead:
    if not (folder / "lead" / SETTINGS_FILE).exists():
        Lead.create(folder / "lead", invite_lead(folder / "coordinator", "local"))
    return Lead(folder / "lead", address)


def _post(lead: Lead, draft: StudyDraft, agents: list[LocalSite]) -> None:
    versions = lead.versions(draft.name)
    study = lead.post(draft)
    for surprise in surprises(versions, study) if 0 < len(versions) < study.version else ():
        log.warning("%s: %s", study.name, surprise)
    lead.retry(study.name)
    for agent in agents:
        agent.approve(study)


def _work_until(
    lead: Lead,
    name: str,
    agents: list[LocalSite],
    on_progress: Callable[[Steps], None],
    kinds: Collection[str] = (),
) -> None:
    """Keep the agents running until no step is ready, or none of the given kinds."""
    told: dict[str, Trouble] = {}
    with _uploads() as uploaded:
        uploaded.set()
        next_look = 0.0
        while True:
            if uploaded.is_set():
                time.sleep(max(next_look - time.monotonic(), 0))
                uploaded.clear()
                started = time.thread_time()
                study, progress = lead.progress(name)
                steps = plan_network(study, progress)
                # Planning a large study after every upload would take the cores from the fits.
                rest = min(10 * (time.thread_time() - started), QUIET_SECONDS)
                next_look, next_inquiry = time.monotonic() + rest, time.monotonic() + QUIET_SECONDS
            on_progress(steps)
            ready = [step for each in steps.values() for step in each if step.state == "ready"]
            if not any(step.kind in kinds or not kinds for step in ready):
                return
            for agent in agents:
                agent.keep_working(study, steps[agent.name])
            if time.monotonic() > next_inquiry:
                told = _tell_of_waiting(lead, study, told)
                next_inquiry = time.monotonic() + QUIET_SECONDS
            uploaded.wait(QUIET_SECONDS / 4)


@contextmanager
def _uploads() -> Iterator[Event]:
    """Set by each write to the coordinator, which runs in this process."""
    uploaded = Event()

    def note(_app: object, **_details: object) -> None:
        if request.method != "GET":
            uploaded.set()

    with request_finished.connected_to(note):
        yield uploaded


def _tell_of_waiting(lead: Lead, study: Study, told: dict[str, Trouble]) -> dict[str, Trouble]:
    standing = lead.site_list(study).standing
    waiting = standing.waiting if standing else {}
    for site, trouble in waiting.items() - told.items():
        log.warning("%s is %s.", site, TROUBLES[trouble])
    return waiting
