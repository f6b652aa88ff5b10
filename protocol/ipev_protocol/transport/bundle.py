"""Signed documents in a zip file, for a site with no connection. Any editor can read them."""

import re
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from ipev_protocol.errors import IpevError
from ipev_protocol.transport.wire import LARGEST_MESSAGE
from ipev_protocol.trust.private_files import writing_privately
from ipev_protocol.trust.signing import Envelope

MOST_DOCUMENTS = 500_000
LARGEST_BUNDLE = 2 * 2**30  # Unpacked.
# Signatures do not compress and real documents shrink about tenfold; a bomb shrinks a thousandfold.
MOST_COMPRESSION = 200

_MARKER = "README.txt"
_HEADING = b"ipev bundle, format 1"
_README = b"""

Each file under documents/ is one signed document, and they are read in the order of their numbers.
Its "payload" is the whole content, and the exact text that "signer" signed. Nothing else is read.
"""
_DOCUMENT = re.compile(r"documents/[0-9]{6}-[a-z]+\.json")


def write_bundle(path: Path, envelopes: Iterable[Envelope]) -> None:
    try:
        with (
            writing_privately(path) as file,
            zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as bundle,
        ):
            bundle.writestr(_MARKER, _HEADING + _README)
            for number, envelope in enumerate(envelopes, 1):
                name = f"documents/{number:06}-{envelope.type}.json"
                bundle.writestr(name, envelope.model_dump_json(indent=2))
    except OSError as error:
        raise IpevError(f"Cannot write {path}: {error.strerror}. Choose another file.") from None


def read_bundle(path: Path) -> list[Envelope]:
    """The envelopes in their order. Their signatures are still to be verified."""
    try:
        with zipfile.ZipFile(path) as bundle:
            members = _documents(bundle, path)
            return [Envelope.model_validate_json(_read(bundle, member)) for member in members]
    except OSError as error:
        raise IpevError(f"Cannot read {path}: {error.strerror}. Check the file's name.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValidationError):
        raise IpevError(
            f"{path} is damaged, or is not an ipev bundle. Copy or export it again."
        ) from None


def _documents(bundle: zipfile.ZipFile, path: Path) -> list[zipfile.ZipInfo]:
    if _MARKER not in bundle.namelist():
        raise IpevError(f"{path} is not an ipev bundle. Use the zip file just as `export` made it.")
    members = [each for each in bundle.infolist() if _DOCUMENT.fullmatch(each.filename)]
    sizes = [each.file_size for each in (*members, bundle.getinfo(_MARKER))]
    room = min(LARGEST_BUNDLE, 2**20 + MOST_COMPRESSION * path.stat().st_size)
    if len(members) > MOST_DOCUMENTS or max(sizes) > LARGEST_MESSAGE or sum(sizes) > room:
        raise IpevError(
            f"{path} unpacks to more than a bundle may hold. Ask its sender to export it again."
        )
    if _read(bundle, bundle.getinfo(_MARKER)).splitlines()[:1] != [_HEADING]:
        raise IpevError(
            f"{path} is not a bundle of this version of ipev. Install the same version."
        )
    return sorted(members, key=lambda each: each.filename)


def _read(bundle: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    # Only deflate is unpacked in bounded steps, and only if a size is asked for.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile
    with bundle.open(member) as file:
        return file.read(member.file_size + 1)
