"""`ipev study`: the study lead's commands for studies."""

import re
import sys
import time
import webbrowser
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ipev.cli.lead import DEFAULT_FOLDER, Folder, Version, open_lead, print_table, same_folder
from ipev_protocol.document import NAME
from ipev_protocol.errors import IpevError

if TYPE_CHECKING:
    from ipev.lead import Lead
    from ipev_coordinator.status import StudyStatus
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
    name: Annotated[str, typer.Argument(metavar="STUDY", help="The study's name and folder.")],
    out: Annotated[Path | None, typer.Option(help="A new folder. By default ./STUDY.")] = None,
    source: Annotated[
        Path | None,
        typer.Option("--from", help="A Strategus or ATLAS specification, or a folder with one."),
    ] = None,
) -> None:
    """Write a commented study to start from, or import a published one."""
    from ipev.lead.drafting import require_empty, start_study

    folder = out or Path(name)
    if source is None:
        path = start_study(name, folder)
        print(f"Wrote {path}. Edit it, then run: ipev study check {path}")
        return
    from ipev.formats.names import new_name
    from ipev.formats.specification import import_study

    require_empty(folder)
    own = Path(name).resolve().name
    notes = import_study(source, own if re.fullmatch(NAME, own) else new_name(own), folder)
    print(f"Wrote {folder / 'study.yaml'}. These are not exactly as published, or need care:")
    print(*(f"- {note}" for note in notes), sep="\n")
    print(f"Next: ipev study check {folder / 'study.yaml'}")


@app.command()
def check(file: StudyFile, site: MoreSites = None) -> None:
    """Validate a study file, and show the work that it will ask of each site."""
    from ipev.formats.study_file import read_study
    from ipev.lead.drafting import as_posted, with_sites, workload
    from ipev_agent.store.settings import Policy
    from ipev_coordinator.status import kinds_among
    from ipev_protocol.planning.federation import member_sets
    from ipev_protocol.study.cohorts import different_definitions
    from ipev_protocol.study.leakage import day_zero_notes

    draft = with_sites(read_study(file), site or [], {})
    examples = list(draft.contributors or EXAMPLE_SITES)
    study = as_posted(draft if draft.sites else with_sites(draft, examples, {}))
    work = workload(study)
    print(f"{draft.name} is valid.")
    cohorts = len(different_definitions(draft.cohorts))
    print(f"Each site builds {cohorts} cohorts, and counts in bands of {draft.k}.")
    if draft.is_grid:
        print(f"It has {len(draft.problems):,} problems: a target, an outcome and a window each.")
    if draft.only_counts:
        print("It has no models, so it only counts. Add them in a later version.")
    if draft.corrects_drop_out:
        print(
            "Its risks are corrected for people who leave the database. A study that was already "
            "posted without the correction keeps its meaning, unless it sets `correct_drop_out`."
        )
    for warning in (*draft.comparator_warnings(), *day_zero_notes(draft)):
        print(warning)
    if study.federates:
        print(
            f"The network's model is fitted by {', '.join(study.federation)}. Each round waits for "
            "all of them, so leave a site that carries files out of `contributors`. It is compared "
            "with the average of the sites' models, so `leave_one_out` is on."
        )
        if "local" in study.feature_sets:
            print("The network fits no model on local features, which are one site's own.")
    for objection in Policy().objections(draft, Counter(), None):
        print(f"At a site with the default policy: {objection}")
    print(f"It runs at sites with ipev {study.needs_ipev} or later.")
    if not draft.sites:
        print("It names no sites yet. With these, the steps would be:")
    total = sum(work.values(), Counter())
    kinds = kinds_among(total)
    print()
    print_table(
        ["Site", *map(str.capitalize, kinds)],
        [[name, *(f"{steps[kind]:,}" for kind in kinds)] for name, steps in work.items()],
    )
    joint = len(study.problems) * len(study.federated_sets) * len(member_sets(study.federation))
    print(f"\nIn all: {total['develop'] + joint:,} models and {total['validate']:,} validations.")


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
    from ipev.formats.study_file import read_amendment, read_study
    from ipev.lead.amending import surprises
    from ipev.lead.drafting import with_sites

    draft = read_amendment(file, lambda name: open_lead(folder).versions(name))
    lead = open_lead(folder)
    versions = lead.versions(draft.name)
    before = versions[-1].sites if versions else {}
    if site:
        draft = with_sites(
            draft, site, lead.without_revoked(versions[-1]).sites if versions else {}
        )
    study = lead.post(draft, ask_again)
    if versions and not draft.corrects_drop_out and read_study(file).corrects_drop_out:
        print(
            f"The file is read as not corrected for people who leave, because version "
            f"{len(versions)} was not. To correct it, "
            "put `correct_drop_out: true` under population."
        )
    if study.version == len(versions):
        print(f"Nothing has changed: {study.name} stays at version {study.version}.")
        return
    print(f"Posted {study.name} version {study.version}, which expires on {study.expires}.")
    print(f"Sites: {', '.join(study.sites)}")
    if removed := [name for name in before if name not in study.sites]:
        print(f"Removed: {', '.join(removed)}")
    for surprise in surprises(versions, study):
        print(surprise)
    enrolled = lead.site_list(study)
    standing = enrolled.standing
    unseen = {study.site_keys.get(site.key) for site in enrolled.sites if not site.last_contact}
    if by_file := [site for site in study.federation if site in unseen]:
        print(
            f"{', '.join(by_file)} has never connected, and every round of the network's fit waits "
            "for it. If it carries files, leave it out of `contributors`."
        )
    for name, release in standing.releases.items() if standing else ():
        if name in study.sites and study.is_too_new_for(release):
            print(f"{name} runs ipev {release}. Ask it to upgrade to {study.needs_ipev} or later.")
    for name in dict.fromkeys(each.site for each in lead.kept_back(study.name)):
        print(
            f"{name} was not asked again for the releases that it kept back. Once it runs ipev 0.2 "
            f"or later: ipev study retry {study.name} --kept-back --site {name}"
        )
    follow = f"ipev study status {study.name}{same_folder(folder)}"
    print(f"Each site must now approve it. Follow them with: {follow}")


@app.command()
def status(name: AnyStudy = None, folder: Folder = DEFAULT_FOLDER) -> None:
    """Show a study's state, where each site stands, whom to contact and what to type next."""
    lead = open_lead(folder)
    names = [name] if name else lead.study_names()
    if not names:
        print("You have posted no study yet. Start one with: ipev study new NAME")
    for place, each in enumerate(names):
        if place:
            print()
        _print_status(lead.status(each), same_folder(folder))


def _print_status(status: "StudyStatus", here: str) -> None:
    print(status.headline, end="\n\n")
    kinds, rows = status.kinds, []
    for each in status.sites:
        done = [
            f"{sum(step.state == 'done' for step in steps)}/{len(steps)}" if steps else "-"
            for steps in map(each.of_kind, kinds)
        ]
        rows.append([each.site, each.approval, *done, each.contact, each.doing])
    print_table(["Site", "Approval", *map(str.capitalize, kinds), "Last contact", "Now"], rows)

    if notes := status.notes:
        print("", *notes, sep="\n")
    if gaps := status.gaps:
        print("\nSteps with no result")
    for gap in gaps:
        print(f"- {gap.code} at {gap.where}, in answer to: {gap.answered}.\n  {gap.meaning}")
    if advice := status.advice:
        print("\nNext")
    for words, commands, contact in advice:
        whom = f"Contact {', '.join(contact)}. " if contact else ""
        print(f"- {whom}{words}", *(command + here for command in commands), sep="\n    ")


@app.command("open")
def open_(
    name: AnyStudy = None,
    browser: Annotated[bool, typer.Option(help="Also open the link in a browser.")] = True,
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Sign in to the web pages, with a link that works once, for ten minutes."""
    from ipev.lead.browsing import on_the_certificate

    lead = open_lead(folder)
    link = lead.sign_in_link(name)
    print(link, flush=True)
    if authority := lead.settings.ca:
        for words in on_the_certificate(lead.client.address, authority, folder):
            print(f"\n{words}", file=sys.stderr)
    if browser:
        webbrowser.open(link)


@app.command()
def retry(
    name: StudyName,
    site: Annotated[str | None, typer.Option(metavar="NAME", help="Only this site's.")] = None,
    kept_back: Annotated[
        bool, typer.Option("--kept-back", help="Ask --site's steward again for declined releases.")
    ] = False,
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Let failed steps be tried once more. It needs no new approval."""
    if kept_back and not site:
        raise IpevError("Give --site with --kept-back. That site must run ipev 0.2 or later.")
    lead = open_lead(folder)
    asked = lead.retry(name, site) + (lead.ask_again(name, [site]) if kept_back and site else [])
    failures = Counter(failure.site for failure in asked)
    for each, count in failures.items():
        print(f"Asked {each} to try again. Failed steps: {count}.")
    if not failures:
        print("No step can be retried. A new version asks again for what was declined.")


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
    version: Version = None,
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Fetch what has been released so far, verify it, and write the results folder."""
    from ipev_coordinator.results import write_results
    from ipev_coordinator.status.versions import last_versions

    lead = open_lead(folder)
    if wait and (version is None or version == lead.study(name).version):
        _wait_for_the_end(lead, name)
    documents = lead.documents(name)
    print(lead.status(name).headline)
    print(f"Verified the signatures of {len(documents):,} documents.")
    study = write_results(documents, out, lead.key, version=version).study
    print(f"Wrote {out / 'report.html'}" + f" for version {version}" * bool(version) + ".")
    for site, last in last_versions(lead.versions(name)[: study.version]).items():
        print(f"{site} has left the study. For its results, add: --version {last.version}")


def _wait_for_the_end(lead: "Lead", name: str) -> None:
    from ipev_client.client import Unreachable

    shown = None
    while True:
        try:
            if not (status := lead.status(name)).is_running:
                return
            news = status.headline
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
            print(
                f"Enrolled {site}. Next: ipev site confirm {site} FINGERPRINT{same_folder(folder)}"
            )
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
