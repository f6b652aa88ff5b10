"""`ipev lead`, and what the study lead's other commands share."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from platformdirs import user_data_path

from ipev.cli.hints import folder_option

if TYPE_CHECKING:
    from ipev.lead import Lead

app = typer.Typer(help="Become a study lead at a coordinator.")

DEFAULT_FOLDER = user_data_path("ipev", appauthor=False) / "lead"
FOLDER_VARIABLE = "IPEV_LEAD_FOLDER"
same_folder = partial(folder_option, default=DEFAULT_FOLDER, variable=FOLDER_VARIABLE)

Folder = Annotated[Path, typer.Option(envvar=FOLDER_VARIABLE, help="The study lead's folder.")]
Days = Annotated[int, typer.Option(min=1, max=90, help="Days until the invitation expires.")]
Version = Annotated[
    int | None, typer.Option(min=1, help="An earlier version of the study, with what it had.")
]


def open_lead(folder: Path) -> "Lead":
    from ipev.lead import Lead

    return Lead(folder)


def print_table(headings: list[str], rows: list[list[str]]) -> None:
    """Plain columns that are never wrapped or cut, so that they can be copied and searched."""
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    for row in (headings, *rows):
        print("  ".join(map(str.ljust, row, widths)).rstrip())


@app.command()
def init(
    invite: Annotated[str, typer.Option(metavar="CODE", help="The operator's invitation.")],
    ca_file: Annotated[
        Path | None, typer.Option(help="Also trust this CA, such as a proxy's.")
    ] = None,
    folder: Folder = DEFAULT_FOLDER,
) -> None:
    """Make the key that signs your studies, and enrol it at the coordinator."""
    from ipev.lead import Lead
    from ipev_protocol.trust.signing import fingerprint

    lead = Lead.create(folder, invite, ca_file)
    print(f"You are {lead.settings.name}, a study lead at {lead.settings.address}.")
    print(f"Fingerprint: {fingerprint(lead.key)}")
    print(f"Your key is in {folder}. Back that folder up: nothing else can amend your studies.")
    print(f"Next: ipev site invite NAME{same_folder(folder)}")
