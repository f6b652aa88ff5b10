"""`ipev site`: the study lead's commands for data partners."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from ipev.cli.lead import DEFAULT_FOLDER, Days, Folder, open_lead, print_table

if TYPE_CHECKING:
    from ipev.lead.revoking import Consequence

app = typer.Typer(help="Invite, confirm and revoke data partners.")

SiteName = Annotated[str, typer.Argument(help="The site's name, such as hospital-a.")]


@app.command()
def invite(name: SiteName, days: Days = 14, folder: Folder = DEFAULT_FOLDER) -> None:
    """Print a one-time code with which a site joins."""
    print(open_lead(folder).invite(name, days))
    print(
        f"\nSend this code to {name}, who runs: ipev agent init --invite CODE --cdm CDM\n"
        f"Then ask them for their fingerprint, and run: ipev site confirm {name} FINGERPRINT",
        file=sys.stderr,
    )


@app.command()
def confirm(
    name: SiteName,
    fingerprint: Annotated[list[str], typer.Argument(help="As the site itself told it to you.")],
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Trust the key that enrolled under this name, if the fingerprint is its own."""
    open_lead(folder).confirm(name, "".join(fingerprint))
    print(f"Confirmed {name}. It can now be on a study's roster.")


@app.command("list")
def list_(folder: Folder = DEFAULT_FOLDER) -> None:
    """List the sites that have answered your invitations."""
    from ipev_coordinator.status.sites import MEMBER_HEADINGS, member

    lead = open_lead(folder)
    confirmed, releases = set(lead.confirmed().values()), lead.releases()
    if rows := [list(member(site, confirmed, releases)) for site in lead.sites()]:
        print_table(MEMBER_HEADINGS, rows)
    else:
        print("No site has enrolled yet. Invite one with: ipev site invite NAME")


@app.command()
def revoke(
    name: SiteName,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say what it would remove.")
    ] = False,
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Shut a site's key out for good, and post your running studies without it."""
    lead = open_lead(folder)
    if dry_run:
        for consequence in lead.if_revoked(name):
            print(_in_words(consequence, name))
        if not any(each.name == name for each in lead.sites()):
            print(f"No site has enrolled as {name}. See: ipev site list")
        print("Nothing was changed.")
        return
    amended = lead.revoke(name, lambda each: print(_in_words(each, name)))
    print(f"Revoked {name}.")
    for study in amended:
        if study.withdrawn:
            print(f"Withdrew {study.name}, which had no other site.")
        else:
            print(f"Posted {study.name} version {study.version} without it, for sites to approve.")


def _in_words(consequence: "Consequence", site: str) -> str:
    study, successor = consequence.status.study, consequence.successor
    if not successor:
        return f"{consequence.status.headline}. It keeps its results, with those of {site}."
    if successor.withdrawn:
        return f"{study.name} has no other site, so it ends. It keeps its results."
    return (
        f"{study.name} has not finished. Without {site}, its results lose {consequence.lost:,} "
        f"of the {consequence.done:,} steps that are done. To report them all the same: "
        f"ipev study results {study.name} --version {study.version}"
    )
