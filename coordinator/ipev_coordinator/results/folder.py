"""The results folder: writing it, and reading its signed documents back."""

import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from ipev_coordinator.results.results import Results
from ipev_coordinator.results.tables.exports import Export, ModelTexts
from ipev_coordinator.results.tables.network import verify
from ipev_coordinator.results.tables.spreadsheets import TABLES, as_csv
from ipev_coordinator.results.tables.views import View
from ipev_protocol.document import Document, Name
from ipev_protocol.errors import IpevError
from ipev_protocol.transport.bundle import read_bundle
from ipev_protocol.trust.signing import Envelope

DOCUMENTS = "releases/documents.jsonl"
MANIFEST = ".ipev-files.json"
FORMATS = ("svg", "png", "pdf")
MOST_RECALIBRATED_FILES = 1000
# A folder may come from someone else, so its manifest is believed only about files like ours.
_REMOVABLE = re.compile(r"(models|figures|tables)/[A-Za-z0-9][\w.-]*\.(json|svg|png|pdf|csv)")


class Manifest(Document):
    """The files that were written here, and so the only ones that may be removed again."""

    format: Literal[1] = 1
    study: Name
    files: tuple[str, ...]


def write_results(
    envelopes: Iterable[Envelope],
    out: Path,
    lead: str | None = None,
    formats: Collection[str] = FORMATS,
    version: int | None = None,
    **view: Any,
) -> Results:
    """Verify a study's documents and write its results. `view` picks the model to feature."""
    results = Results(verify(envelopes, lead, version))
    chosen = results.view(**view)
    earlier, written = earlier_files(out, results.study.name), set()
    try:
        for name, content in files(results, chosen, formats):
            _replace(out / name, content)
            written.add(name)
        _remove(out, earlier - written, written)
        earlier.clear()
    finally:
        if written:
            listed = Manifest(study=results.study.name, files=tuple(sorted(earlier | written)))
            _replace(out / MANIFEST, [listed.model_dump_json(indent=1).encode()])
    return results


def load_results(
    folder: str | Path, lead: str | None = None, version: int | None = None
) -> Results:
    """Read a results folder. Everything comes from its signed documents, verified again.

    With `version`, the results are those that the study had when the next version replaced it.
    """
    return Results(verify(read_documents(Path(folder)), lead, version))


def read_documents(path: Path) -> list[Envelope]:
    """From a results folder, its releases folder, the file in that, or an exported bundle."""
    places = (path / DOCUMENTS, path / Path(DOCUMENTS).name, path)
    file = next((each for each in places if each.is_file()), None)
    if file is None:
        raise IpevError(
            f"{path} holds no {Path(DOCUMENTS).name}. Give a results folder or its releases "
            "folder, as `ipev run` or `ipev study results` writes it."
        )
    if file.suffix.lower() == ".zip":
        return read_bundle(file)
    envelopes = []
    with file.open("rb") as lines:
        for number, line in enumerate(lines, start=1):
            try:
                envelopes += [Envelope.model_validate_json(line)] if line.strip() else []
            except ValidationError:
                raise IpevError(
                    f"Line {number} of {file} is not a signed document. The file may be cut short "
                    "or edited: get it again from the study lead."
                ) from None
    return envelopes


def document_lines(results: Results) -> Iterator[bytes]:
    return (each.model_dump_json().encode() + b"\n" for each in results.network.envelopes)


def files(
    results: Results, view: View, formats: Collection[str] = FORMATS
) -> Iterator[tuple[str, Iterable[bytes]]]:
    """Each file's name and content. The documents come first, as the rest follows from them."""
    yield DOCUMENTS, document_lines(results)
    for name, table in TABLES.items():
        yield name, [as_csv(table(results))]
    models = ModelTexts(results.network)
    for name in _kept(models.exports, view):
        yield f"models/{name}", [models.text(name).encode()]

    # Matplotlib takes a while to import, and a notebook that only wants tables can do without.
    from ipev_coordinator.results.figures import available, draw_available
    from ipev_coordinator.results.report import self_contained

    pictures = {}
    for name in available(results, view):
        canvas = draw_available(name, results, view)
        pictures[name] = canvas.render("svg")
        for kind in formats:
            yield (
                f"figures/{name}.{kind}",
                [pictures[name] if kind == "svg" else canvas.render(kind)],
            )
    yield "report.html", [self_contained(results, view, pictures, models).encode()]


def _kept(exports: dict[str, Export], view: View) -> list[str]:
    """A large study has a recalibrated copy only of the featured model: each repeats its model.

    Lines fitted to a subgroup, or to held-out rows, are in the report alone.
    """
    usual = {name: each for name, each in exports.items() if each.is_widest}
    is_large = sum(bool(each.recalibration) for each in usual.values()) > MOST_RECALIBRATED_FILES
    return [
        name
        for name, each in usual.items()
        if not (is_large and each.recalibration and each.key != view.released)
    ]


def earlier_files(out: Path, study: str) -> set[str]:
    """What this study wrote to the folder before. Another study's results are never replaced."""
    if out.exists() and not out.is_dir():
        raise IpevError(f"{out} is a file. Give a folder for the results.")
    try:
        manifest = Manifest.model_validate_json((out / MANIFEST).read_bytes())
    except (FileNotFoundError, ValidationError):
        return set()
    if manifest.study != study:
        raise IpevError(
            f"{out} holds the results of {manifest.study}, which those of {study} would replace. "
            "Give another --out folder, or move that one."
        )
    return set(manifest.files)


def _remove(out: Path, stale: set[str], written: set[str]) -> None:
    twins = {name.lower(): out / name for name in written}
    for name in filter(_REMOVABLE.fullmatch, stale):
        path, twin = out / name, twins.get(name.lower())
        # On Windows and macOS, a name that differs only in case is the file that was just written.
        is_renamed = twin and path.exists() and path.samefile(twin)
        if not (is_renamed or path.parent.is_symlink()):
            path.unlink(missing_ok=True)


def _replace(path: Path, content: Iterable[bytes]) -> None:
    """A full disk or an interruption leaves the old file whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.parent / ".ipev-partial"
    try:
        partial.unlink(missing_ok=True)
        with partial.open("xb") as file:
            file.writelines(content)
        partial.replace(path)
    except PermissionError:
        raise IpevError(
            f"Cannot write {path}. Close it in any program that has it open, such as Excel, and "
            "check the folder's rights. Then run the command again."
        ) from None
    finally:
        partial.unlink(missing_ok=True)
