"""`ipev study`: the study lead's commands for studies."""

import time
import webbrowser
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ipev.cli.lead import DEFAULT_FOLDER, Folder, open_lead, print_table
from ipev_protocol.errors import IpevError

if TYPE_CHECKING:
    from ipev.lead import Lead
    from ipev_coordinator.status import SiteStatus
    from ipev_protocol.study.definition import Study, StudyDraft
    from ipev_protocol.transport.wire import Verdict

app = typer.Typer(help="Write, post and follow studies.")

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY.yaml", help="The study file.")]
StudyName = Annotated[str, typer.Argument(metavar="STUDY", help="The study's name.")]
AnyStudy = Annotated[str | None, typer.Argument(metavar="[STUDY]", help="Leave out for all.")]
MoreSites = Annotated[
    list[str] | None, typer.Option("--site", metavar="NAME", help="For a file with no `sites:`.")
]

POLL_SECONDS = 5
EXAMPLE_SITES = ["site-a", "site-b", "site-c"]


@app.command()
def new(
    name: StudyName,
    out: Annotated[Path | None, typer.Option(help="A new folder. By default ./STUDY.")] = None,
) -> None:
    """Write a commented study, with its cohorts, to start from."""
    from ipev.lead.drafting import start_study

    path = start_study(name, out or Path(name))
    print(f"Wrote {path}. Edit it, then run: ipev study check {path}")


@app.command()
def check(file: StudyFile, site: MoreSites = None) -> None:
    """Validate a study file, and show the work that it will ask of each site."""
    from ipev.formats.study_file import read_study
    from ipev.lead.drafting import with_sites, workload
    from ipev_coordinator.status import kinds_among

    draft = with_sites(read_study(file), site or [], {})
    work = workload(draft if draft.sites else with_sites(draft, _example_sites(draft), {}))
    print(f"{draft.name} is valid.")
    print(f"Each site builds {len(draft.cohorts)} cohorts, and counts in bands of {draft.k}.")
    if not draft.sites:
        print("It names no sites yet. With these, the steps would be:")
    kinds = kinds_among(work.values())
    print()
    print_table(
        ["Site", *map(str.capitalize, kinds)],
        [[name, *(f"{steps[kind]:,}" for kind in kinds)] for name, steps in work.items()],
    )
    total = sum(work.values(), Counter())
    print(f"\nIn all: {total['develop']:,} models and {total['validate']:,} validations.")


def _example_sites(draft: "StudyDraft") -> list[str]:
    return list(draft.contributors or EXAMPLE_SITES)


@app.command()
def post(
    file: StudyFile,
    site: MoreSites = None,
    ask_again: Annotated[
        bool, typer.Option("--ask-again", help="Post even with no change, after a site declined.")
    ] = False,
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Sign and publish a study, or its next version."""
    from ipev.formats.study_file import read_study
    from ipev.lead.drafting import with_sites

    draft, lead = read_study(file), open_lead(folder)
    versions = lead.versions(draft.name)
    before = versions[-1].sites if versions else {}
    study = lead.post(with_sites(draft, site or [], before), ask_again)
    if study.version == len(versions):
        print(f"Nothing has changed: {study.name} stays at version {study.version}.")
        return
    print(f"Posted {study.name} version {study.version}, which expires on {study.expires}.")
    print(f"Sites: {', '.join(study.sites)}")
    if removed := [name for name in before if name not in study.sites]:
        print(f"Removed: {', '.join(removed)}")
    print(f"Each site must now approve it. Follow them with: ipev study status {study.name}")


@app.command()
def status(name: AnyStudy = None, folder: Folder = DEFAULT_FOLDER) -> None:
    """Show each site's step, its last contact, and who is waiting for whom."""
    lead = open_lead(folder)
    names = [name] if name else lead.study_names()
    if not names:
        print("You have posted no study yet. Start one with: ipev study new NAME")
    for place, each in enumerate(names):
        if place:
            print()
        _print_status(lead, each)


def _print_status(lead: "Lead", name: str) -> None:
    from ipev_coordinator.status import kinds_among, last_contact, some_of, summarise

    study, progress = lead.progress(name)
    statuses = summarise(study, progress)
    print(f"{study.name} version {study.version}: {_standing(study, statuses)}\n")
    enrolled = {site.key: site for site in lead.sites()}
    kinds = kinds_among([each.counts for each in statuses])
    rows = []
    for each in statuses:
        counts = (each.counts.get(kind) for kind in kinds)
        done = [f"{states['done']}/{states.total()}" if states else "-" for states in counts]
        contact = last_contact(enrolled.get(study.sites[each.site].key or ""))
        silent = each.next_step and not each.has_released
        doing = "nothing released yet: approval or first step" if silent else each.doing
        rows.append([each.site, *done, contact, doing])
    print_table(["Site", *map(str.capitalize, kinds), "Last contact", "Now"], rows)

    notes = []
    for each in statuses:
        waiting = tuple(other.site for other in statuses if each.site in other.waiting_for)
        if waiting and each.next_step:
            notes.append(f"{each.site} is awaited by {some_of(waiting)}.")
        for code in dict.fromkeys(step.code for step in each.failures):
            labels = tuple(step.label for step in each.failures if step.code == code)
            notes.append(f"{each.site} answered {code} to: {some_of(labels)}.")
    if any(step.code and step.code.may_retry for each in statuses for step in each.failures):
        notes.append(f"A site's own log says why. Once it is mended: ipev study retry {name}")
    if notes:
        print("", *notes, sep="\n")


def _standing(study: "Study", statuses: "list[SiteStatus]") -> str:
    if _has_ended(study):
        return "withdrawn" if study.withdrawn else f"expired on {study.expires}"
    left = _steps_left(statuses)
    return f"steps to go: {left:,} (expires {study.expires})" if left else "finished"


def _has_ended(study: "Study") -> bool:
    return study.withdrawn or study.has_expired


def _steps_left(statuses: "list[SiteStatus]") -> int:
    return sum(each.total - each.settled for each in statuses)


@app.command("open")
def open_(
    name: AnyStudy = None,
    browser: Annotated[bool, typer.Option(help="Also open the link in a browser.")] = True,
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Sign in to the web pages, with a link that works once, for ten minutes."""
    link = open_lead(folder).sign_in_link(name)
    print(link, flush=True)
    if browser:
        webbrowser.open(link)


@app.command()
def retry(
    name: StudyName,
    site: Annotated[str | None, typer.Option(metavar="NAME", help="Only this site's.")] = None,
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Let failed steps be tried once more. It needs no new approval."""
    failures = Counter(failure.site for failure in open_lead(folder).retry(name, site))
    for each, count in failures.items():
        print(f"Asked {each} to try again. Failed steps: {count}.")
    if not failures:
        print("No step can be retried. A refusal, by a site or by its disclosure gate, is final.")


@app.command()
def withdraw(name: StudyName, folder: Folder = DEFAULT_FOLDER) -> None:
    """End a study for good. Sites stop and delete what they extracted; results stay."""
    study = open_lead(folder).withdraw(name)
    print(f"Withdrew {study.name} with version {study.version}.")


@app.command()
def results(
    name: StudyName,
    out: Annotated[Path, typer.Option(help="The results folder.")] = Path("results"),
    wait: Annotated[bool, typer.Option("--wait", help="First wait for the study's end.")] = False,
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Fetch what has been released so far, verify it, and write the results folder."""
    from ipev_coordinator.results import write_results
    from ipev_coordinator.status import summarise

    lead = open_lead(folder)
    if wait:
        _wait_for_the_end(lead, name)
    documents = lead.documents(name)
    study, progress = lead.progress(name)
    print(f"{name} version {study.version}: {_standing(study, summarise(study, progress))}")
    print(f"Verified the signatures of {len(documents):,} documents.")
    write_results(documents, out, lead.key)
    print(f"Wrote {out / 'report.html'}.")


def _wait_for_the_end(lead: "Lead", name: str) -> None:
    from ipev_client.client import Unreachable

    from ipev_coordinator.status import summarise

    shown = None
    while True:
        try:
            study, progress = lead.progress(name)
            statuses = summarise(study, progress)
            if _has_ended(study) or not _steps_left(statuses):
                return
            news = _standing(study, statuses)
        except Unreachable as error:
            news = str(error)
        if news != shown:
            print(shown := news, flush=True)
        time.sleep(POLL_SECONDS)


@app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(help="From `ipev agent export`.")],
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Hand in the enrolment and releases of a site that has no connection."""
    from ipev_protocol.transport.bundle import read_bundle

    lead = open_lead(folder)
    enrolled, verdicts = lead.deliver(read_bundle(file))
    if not (enrolled or verdicts):
        raise IpevError(f"{file} holds nothing for you. Ask the site to run `ipev agent export`.")
    for site in enrolled:
        if site not in lead.confirmed():
            print(f"Enrolled {site}. Next: ipev site confirm {site} FINGERPRINT")
    _print_verdicts(verdicts)


@app.command()
def export(
    name: StudyName,
    site: Annotated[str, typer.Option(metavar="NAME", help="The site that will import it.")],
    out: Annotated[Path | None, typer.Option(help="By default STUDY-for-SITE.zip.")] = None,
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Write what one site may read, to carry to it by hand."""
    from ipev_protocol.transport.bundle import write_bundle

    documents = open_lead(folder).documents_for(name, site)
    out = out or Path(f"{name}-for-{site}.zip")
    write_bundle(out, documents)
    print(f"Wrote {len(documents):,} documents to {out}. At {site}: ipev agent import {out.name}")


@app.command()
def resend(name: StudyName, folder: Folder = DEFAULT_FOLDER) -> None:
    """Send your copy of a study to a coordinator that was restored from a backup."""
    _print_verdicts(open_lead(folder).resend(name))


def _print_verdicts(verdicts: "list[Verdict]") -> None:
    refused = Counter(verdict.reason for verdict in verdicts if verdict.outcome != "stored")
    if verdicts:
        print(f"The coordinator holds {len(verdicts) - refused.total():,} of these documents.")
    if refused:
        reasons = (f"{count:,} × {reason}" for reason, count in refused.items())
        raise IpevError("\n".join(["It refused the rest.", *reasons]))
