"""`ipev site`: the study lead's commands for data partners."""

import sys
from typing import Annotated

import typer

from ipev.cli.lead import DEFAULT_FOLDER, Days, Folder, open_lead, print_table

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
    from ipev_coordinator.status import last_contact
    from ipev_protocol.trust.signing import fingerprint

    lead = open_lead(folder)
    confirmed = lead.confirmed()
    rows = []
    for site in lead.sites():
        if site.revoked:
            rows.append([site.name, "revoked", "", fingerprint(site.key)])
        elif confirmed.get(site.name) == site.key:
            rows.append([site.name, "confirmed", last_contact(site), fingerprint(site.key)])
        else:
            # Copying it from here would confirm only what the coordinator says.
            rows.append([site.name, "not confirmed", last_contact(site), "ask the site"])
    if rows:
        print_table(["Site", "State", "Last contact", "Fingerprint"], rows)
    else:
        print("No site has enrolled yet. Invite one with: ipev site invite NAME")


@app.command()
def revoke(name: SiteName, folder: Folder = DEFAULT_FOLDER) -> None:
    """Shut a site's key out for good, and post your studies without it."""
    amended = open_lead(folder).revoke(name)
    print(f"Revoked {name}.")
    for study in amended:
        if study.withdrawn:
            print(f"Withdrew {study.name}, which had no other site.")
        else:
            print(f"Posted {study.name} version {study.version} without it, for sites to approve.")
