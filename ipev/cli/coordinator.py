"""`ipev coordinator`: the operator's commands."""

import json
import logging
import sys
import time
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from platformdirs import user_data_path

from ipev.cli.hints import folder_option
from ipev.cli.lead import Days
from ipev.local.signals import stopping_on_signals
from ipev_protocol.errors import IpevError

app = typer.Typer(help="Set up and run the server that passes signed documents between sites.")

DEFAULT_FOLDER = user_data_path("ipev", appauthor=False) / "coordinator"
FOLDER_VARIABLE = "IPEV_COORDINATOR_FOLDER"
same_folder = partial(folder_option, default=DEFAULT_FOLDER, variable=FOLDER_VARIABLE)

Folder = Annotated[Path, typer.Option(envvar=FOLDER_VARIABLE, help="The coordinator's folder.")]
DatabaseUrl = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        envvar="IPEV_COORDINATOR_DATABASE",
        help="PostgreSQL, in place of SQLite.",
    ),
]
LeadName = Annotated[str, typer.Argument(help="The lead's name, such as epidemiology.")]


@app.command()
def init(
    address: Annotated[
        str, typer.Option(metavar="URL", help="Where sites reach it: https://HOST[:PORT].")
    ],
    database: DatabaseUrl = None,
    certificate: Annotated[
        Path | None, typer.Option(help="Your certificate, followed by its chain (PEM).")
    ] = None,
    private_key: Annotated[Path | None, typer.Option(help="The certificate's key (PEM).")] = None,
    behind_proxy: Annotated[
        bool, typer.Option("--behind-proxy", help="A reverse proxy ends TLS.")
    ] = False,
    ca_file: Annotated[
        Path | None, typer.Option(help="The certificate's authority, if it is not a public one.")
    ] = None,
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Set a coordinator up. With no certificate or proxy, it makes a private authority."""
    from ipev_coordinator.operator.setup import init_coordinator

    settings = init_coordinator(
        folder,
        address if "://" in address else f"https://{address}",
        database=database,
        certificate=certificate,
        private_key=private_key,
        ca_file=ca_file,
        behind_proxy=behind_proxy,
    )
    print(f"Set up the coordinator for {settings.address} in {folder}.")
    if settings.tls == "private_ca":
        print(f"Invitations carry its private authority. For browsers it is {folder / 'ca.pem'}.")
    here = same_folder(folder)
    print(f"Next: ipev coordinator serve{here}, then ipev coordinator invite-lead NAME{here}")


@app.command()
def serve(
    host: Annotated[
        str | None, typer.Option(help="The interface. By default all; behind a proxy, loopback.")
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="By default the address's; behind a proxy, 8080."),
    ] = None,
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Serve the API and the web pages until stopped."""
    from ipev_coordinator.operator.server import serving
    from ipev_coordinator.settings import load_settings

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("ipev_coordinator").setLevel(logging.INFO)
    with stopping_on_signals(status=0), serving(folder, host, port) as listening:
        print(
            f"Serving {load_settings(folder).address} on {listening}. Ctrl-C stops it.", flush=True
        )
        while True:
            time.sleep(3600)  # Unlike a lock, this wakes for Ctrl-C on Windows.


@app.command()
def invite_lead(name: LeadName, days: Days = 14, folder: Folder = DEFAULT_FOLDER) -> None:
    """Print a one-time code with which a study lead joins."""
    from ipev_coordinator.operator import setup

    print(setup.invite_lead(folder, name, days))
    print(f"\nSend this code to {name}, who runs: ipev lead init --invite CODE", file=sys.stderr)


@app.command()
def revoke_lead(name: LeadName, folder: Folder = DEFAULT_FOLDER) -> None:
    """Shut a study lead out, and stop serving their studies. Nothing is deleted."""
    from ipev_coordinator.operator import setup

    setup.revoke_lead(folder, name)
    print(f"Revoked {name}.")


@app.command()
def health(
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="As given to `serve`.")] = None,
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Ask the coordinator on this machine whether it answers and can store."""
    from ipev_coordinator.operator.health import check_health

    check_health(folder, port)
    print("The coordinator is healthy.")


@app.command()
def backup(
    out: Annotated[Path, typer.Argument(metavar="BACKUP", help="A new folder.")],
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Copy the settings, the private authority and the database, even while serving."""
    from ipev_coordinator.operator.backup import copy_coordinator

    settings = copy_coordinator(folder, out)
    print(f"Backed up the coordinator to {out}. It holds secrets, so keep it private.")
    if settings.tls == "given":
        print(f"Your own {settings.certificate} and {settings.private_key} are not in it.")
    option = " --database URL" if settings.database else ""
    print(f"To restore it: ipev coordinator restore {out}{option}")


@app.command()
def restore(
    source: Annotated[Path, typer.Argument(metavar="BACKUP", help="As `backup` wrote it.")],
    database: DatabaseUrl = None,
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Set a coordinator up from a backup, in an empty folder and an empty database."""
    from ipev_coordinator.operator.backup import copy_coordinator
    from ipev_coordinator.settings import SETTINGS_FILE

    if not (source / SETTINGS_FILE).is_file():
        raise IpevError(f"{source} is not a whole backup. Give a folder that `backup` finished.")
    settings = copy_coordinator(source, folder, database)
    store = "PostgreSQL" if database else "SQLite"
    print(f"Restored the coordinator for {settings.address} to {folder}, on {store}.")
    print(f"Next: ipev coordinator serve{same_folder(folder)}")
    print("Then each lead runs: ipev study resend STUDY")


@app.command()
def openapi() -> None:
    """Print the API's OpenAPI document."""
    from ipev_coordinator.http.openapi import document

    print(json.dumps(document(), indent=2))
