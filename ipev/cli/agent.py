"""`ipev agent`: the data partner's commands."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from platformdirs import user_data_path

from ipev.cli.cdm_options import CDM_HELP, Connection, cdm_source, connection_options
from ipev.cli.hints import folder_option
from ipev_protocol.errors import IpevError

if TYPE_CHECKING:
    from ipev_agent.store.inbox import StoredStudy
    from ipev_agent.store.outbox import Held
    from ipev_agent.store.settings import Membership
    from ipev_agent.store.site import Site
    from ipev_client.client import Client

app = typer.Typer(help="Join a network, approve studies, and run them on your own database.")

DEFAULT_FOLDER = user_data_path("ipev", appauthor=False) / "agent"
FOLDER_VARIABLE = "IPEV_AGENT_FOLDER"
same_folder = partial(folder_option, default=DEFAULT_FOLDER, variable=FOLDER_VARIABLE)
_ALONE = "Going on without the coordinator."

Folder = Annotated[Path, typer.Option(envvar=FOLDER_VARIABLE, help="The agent's folder.")]
StudyName = Annotated[str, typer.Argument(metavar="STUDY", help="The study's name.")]
HeldIds = Annotated[
    list[str] | None, typer.Option("--release", metavar="ID", help="One held release. Repeatable.")
]
AllHeld = Annotated[
    bool, typer.Option("--releases", help="Every held release that `review` has shown.")
]


@app.command()
@connection_options
def init(
    invite: Annotated[str, typer.Option(metavar="CODE", help="The study lead's invitation.")],
    cdm: Annotated[str | None, typer.Option(help=CDM_HELP)] = None,
    k: Annotated[
        int | None, typer.Option(help="Count in bands of this width: 10, 20, 30 and so on.")
    ] = None,
    hold_releases: Annotated[
        bool, typer.Option("--hold-releases", help="Hold every release for review.")
    ] = False,
    offline: Annotated[
        bool, typer.Option("--offline", help="Never connect; use import and export.")
    ] = False,
    ca_file: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="Also trust this CA, such as a proxy's."),
    ] = None,
    folder: Folder = DEFAULT_FOLDER,
    *,
    connection: Connection,
) -> None:
    """Make this site's key and enrol it. Run it again to add another study lead."""
    from ipev_agent.steward import actions
    from ipev_protocol.trust.joining import Invitation

    invitation = Invitation.from_code(invite)
    source = cdm_source(cdm, connection) if cdm else None
    if source and source.password:
        raise IpevError(
            "An agent never stores a password. Take it out of the URL, and give --password-file "
            "or set IPEV_CDM_PASSWORD where the agent runs."
        )
    if k is not None and (k % 10 or not 10 <= k <= 1000):
        raise IpevError("--k must be a multiple of 10, from 10 to 1000.")
    stricter = {
        key: value for key, value in {"k": k, "hold_releases": hold_releases}.items() if value
    }
    mark = actions.join(
        folder, invitation, source, policy=stricter, ca_file=ca_file, offline=offline
    )
    print(
        f"This is {invitation.site}, invited by {invitation.lead_name}. Settings are in {folder}."
    )
    print(f"Fingerprint: {mark}")
    print("Read the fingerprint to the study lead by telephone, so that they can confirm it.")
    if offline:
        print(f"Next: ipev agent export FILE.zip{same_folder(folder)}, and carry it to the lead")
    else:
        print(f"Next: ipev agent run{same_folder(folder)}")


@app.command()
def run(
    once: Annotated[bool, typer.Option("--once", help="Stop when nothing is left to do.")] = False,
    poll: Annotated[float, typer.Option(min=0.1, help="Seconds between idle polls.")] = 10,
    resend: Annotated[
        bool, typer.Option("--resend", help="Offer every release again, after a restore there.")
    ] = False,
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Fetch studies, take the steps of those you approved, and send their releases."""
    from ipev.local.signals import stopping_on_signals
    from ipev_agent.logs import start_log
    from ipev_agent.loop import Agent
    from ipev_agent.store.site import open_site
    from ipev_agent.transport import exchange

    # To a service manager, any status but 0 would be a failure.
    with stopping_on_signals(status=0) as stopping, open_site(folder) as site:
        start_log(site.folder.log_file, echo=True)
        if resend:
            for stored in site.inbox.studies():
                exchange.resynchronise(site, stored.id)
        Agent(site, poll, stopping).run(until_idle=once)


@app.command()
def review(
    study: Annotated[str | None, typer.Argument(help="Leave out to see all that waits.")] = None,
    details: Annotated[
        bool, typer.Option("--details", help="Add each cohort's logic, and every setting.")
    ] = False,
    full: Annotated[
        bool, typer.Option("--full", help="Print what is signed: the held releases, or the study.")
    ] = False,
    release: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Print what one held release signs.")
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the review as a printable page.")
    ] = None,
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Show what a study asks, what changed, and what is held for your review."""
    from ipev_agent.steward import actions
    from ipev_agent.steward.review import headline
    from ipev_protocol.releases.opening import upgrade_advice

    if html and release:
        raise IpevError("The page holds no release. Give --html or --release, not both.")
    if (html or release) and not study:
        raise IpevError("Name the study: ipev agent review STUDY, and then the option.")
    with _connected(folder) as site:
        studies = [actions.find_study(site, study)] if study else site.inbox.studies()
        if not studies:
            print("No study has been posted to this site yet.")
        for stored in studies:
            print(headline(site, stored))
            held = site.outbox.held(stored)
            if stored.is_too_new:
                print(upgrade_advice(stored.heading))
            elif html:
                _write_page(site, stored, html)
            elif release:
                _show_held(site, stored, actions.choose_held(site, stored, release), full=True)
            elif full and not (held and site.allows(stored)):
                print(stored.study.model_dump_json(indent=2, by_alias=True, exclude_none=True))
                actions.mark_reviewed(site, stored)
            elif not stored.ended and (details or not site.allows(stored) or (study and not held)):
                _show_study(site, stored, details)
            elif held and not stored.ended:
                _show_held(site, stored, held, full)


def _print_sections(sections: dict[str, list[str]]) -> None:
    from textwrap import fill

    for heading, lines in sections.items():
        print(f"\n{heading}")
        for line in lines:
            indent = " " * (4 + len(line) - len(line.lstrip()))
            print(fill(f"  {line}", 100, subsequent_indent=indent, break_on_hyphens=False))


def _show_study(site: "Site", stored: "StoredStudy", details: bool) -> None:
    from ipev_agent.steward import actions
    from ipev_agent.steward.review import review

    _print_sections(review(site, stored, details))
    actions.mark_reviewed(site, stored)
    name = actions.name_for_commands(site, stored) + same_folder(site.folder.path)
    print()
    if not details:
        print(f"For each cohort's logic and every setting: ipev agent review {name} --details")
        print(f"For a page to print: ipev agent review {name} --html review.html")
    if not stored.is_approved:
        print(f"To approve: ipev agent approve {name} --version {stored.study.version}")
        print(f"To decline: ipev agent reject {name}\n")


def _write_page(site: "Site", stored: "StoredStudy", file: Path) -> None:
    from ipev_agent.steward.page import review_page

    if file.suffix.lower() not in (".html", ".htm"):
        raise IpevError(f"{file} is not the name of a page. Give one that ends in .html.")
    file.write_text(review_page(site, stored), encoding="utf-8")
    print(f"Wrote {file}, for version {stored.study.version}. Open it in a browser to print it.")


def _show_held(site: "Site", stored: "StoredStudy", releases: "list[Held]", full: bool) -> None:
    from textwrap import fill

    from rich.pretty import pretty_repr

    from ipev_agent.steward import actions
    from ipev_agent.steward.held import FIGURES_NOTE, summarise

    print()
    for held in releases:
        print(*summarise(held), sep="\n")
        if full:
            print(pretty_repr(json.loads(held.envelope.payload), max_width=100, indent_size=2))
    actions.mark_releases_reviewed(site, releases)
    name = actions.name_for_commands(site, stored) + same_folder(site.folder.path)
    print(f"\n{fill(FIGURES_NOTE, 80)}")
    print(f"To read all that one holds: ipev agent review {name} --release ID")
    print(f"To send all of these:       ipev agent approve {name} --releases")
    print(f"To keep one back:           ipev agent reject {name} --release ID")


@app.command()
def approve(
    study: StudyName,
    version: Annotated[
        int | None, typer.Option(help="Leave out for the version that `review` showed.")
    ] = None,
    release: HeldIds = None,
    releases: AllHeld = False,
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Approve one exact version of a study, or let held releases go."""
    from ipev_agent.steward import actions

    with _connected(folder) as site:
        stored = actions.find_study(site, study)
        if release or releases:
            chosen = actions.choose_held(site, stored, release or [])
            actions.approve_releases(site, stored, chosen)
            print(f"Approved {len(chosen)} releases.")
        else:
            actions.approve_study(site, stored, version)
            print(f"Approved {stored.study.name} version {stored.study.version}.")


@app.command()
def reject(
    study: StudyName,
    release: HeldIds = None,
    releases: AllHeld = False,
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Decline or stop a study and delete its extracted rows, or keep held releases back."""
    from ipev_agent.steward import actions

    with _connected(folder) as site:
        stored = actions.find_study(site, study)
        if release or releases:
            chosen = actions.choose_held(site, stored, release or [])
            blocked = actions.withhold_releases(site, stored, chosen)
            print(f"Kept {len(chosen)} releases back. The lead will see them as declined.")
            if blocked:
                print(f"{blocked} more cannot count without them, and stay here too.")
        else:
            actions.reject_study(site, stored)
            print(f"Rejected {stored.heading.name} version {stored.heading.version}.")


@app.command()
def leave(
    lead: Annotated[str, typer.Argument(help="The lead's name or key.")],
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Stop trusting a study lead's key, and end all of their studies here."""
    from ipev_agent.steward import actions

    with _connected(folder) as site:
        print(f"This site no longer takes studies from {actions.leave(site, lead).lead_name}.")


@app.command()
def ledger(
    show: Annotated[int | None, typer.Option(metavar="N", help="Print entry N in full.")] = None,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write every entry, as JSON lines.")
    ] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Only check; list nothing.")] = False,
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """List, export and verify all that has ever left this site."""
    from ipev_agent.store.site import open_site

    with open_site(folder) as site:
        _fetch(site)  # After a restore, the coordinator knows of more.
        if show is not None:
            entry = next((each for each in site.ledger.entries() if each.number == show), None)
            if entry is None:
                raise IpevError(f"The ledger has no entry {show}. See `ipev agent ledger`.")
            print(json.dumps(json.loads(entry.envelope.payload), indent=2))
            return
        if export:
            site.ledger.export(export)
            print(f"Wrote {export}.")
        elif not verify:
            for entry in site.ledger.entries():
                size = f"{len(entry.text.encode()):,} bytes"
                print(
                    f"{entry.number:>5} {entry.time} {entry.delivery:<9} {size:>14}  {entry.label}"
                )
        count, last = site.ledger.verify(site.public_key)
        print(f"{count} entries; chain and signatures verify. Last hash: {last or 'none'}")


@app.command()
def backup(
    destination: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder.")],
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Copy the settings, key, approvals and ledger, but no patient row. The agent may run on."""
    from ipev_agent.store.backup import back_up
    from ipev_agent.store.site import open_site

    with open_site(folder) as site:
        entries = back_up(site, destination)
    print(f"Wrote {destination}, with {entries} ledger entries. It holds your key: keep it safe.")
    print(f"To restore it, stop the agent and copy its files into {folder}.")


@app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(help="From `ipev study export`.")],
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Verify and take in a file that was carried from the study lead."""
    from ipev_agent.logs import start_log
    from ipev_agent.steward.review import headline
    from ipev_agent.store.site import open_site
    from ipev_agent.transport import exchange

    with open_site(folder) as site:
        start_log(site.folder.log_file, echo=False)
        accepted, refusals = exchange.import_file(site, file)
        print(f"Accepted {accepted} documents.")
        _sweep(site)
        for stored in site.inbox.studies():
            print(headline(site, stored))
        if refusals:
            reasons = dict.fromkeys(map(str, refusals))
            raise IpevError("\n".join([f"Refused {len(refusals)} documents.", *reasons]))


@app.command()
def export(
    file: Annotated[Path, typer.Argument(help="The zip file to write.")],
    lead: Annotated[str | None, typer.Option(help="Needed if this site has several leads.")] = None,
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Write the enrolment and releases that the lead has not yet confirmed, to carry by hand."""
    from ipev_agent.store.site import open_site
    from ipev_agent.transport import exchange

    with open_site(folder) as site:
        entries = exchange.export_file(site, file, lead)
    print(f"Wrote {len(entries)} documents to {file}." if entries else "Nothing waits to be sent.")


@contextmanager
def _connected(folder: Path) -> Iterator["Site"]:
    """Fetch before a steward's command and send after it, whether or not the agent is running."""
    from ipev_agent.store.site import open_site
    from ipev_agent.transport import exchange

    with open_site(folder) as site:
        clients = _fetch(site)
        site.delete_what_has_ended()
        try:
            yield site
        finally:
            _sweep(site)
        for membership, client in clients.items():
            with _or_warn(_ALONE):
                exchange.fetch(site, membership, client)  # Its poll tells of a new approval.
                exchange.send(site, membership, client)


def _fetch(site: "Site") -> "dict[Membership, Client]":
    """Return the clients of the coordinators that answered."""
    from ipev_agent.transport import exchange

    clients = {}
    for membership in site.settings.memberships:
        if not membership.offline:
            with _or_warn(_ALONE):
                client = exchange.client_for(site, membership)
                exchange.fetch(site, membership, client)
                clients[membership] = client
    return clients


def _sweep(site: "Site") -> None:
    from ipev_agent.store import leftovers

    with _or_warn("Warning:"):
        leftovers.sweep(site.folder, site.settings.cdm)


@contextmanager
def _or_warn(heading: str) -> Iterator[None]:
    try:
        yield
    except IpevError as error:
        print(heading, error, file=sys.stderr)
