"""A study's results so far, and its downloads. `pages` gives these views their addresses."""

import stat
import time
import zipfile
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import asdict
from tempfile import TemporaryFile
from threading import Lock
from typing import IO, Any

from flask import Response, abort, current_app, render_template, request, send_file, url_for

from ipev_coordinator.results import Results, figures, folder, report
from ipev_coordinator.results.tables.exports import exports, model_text
from ipev_coordinator.results.tables.labels import origin_label
from ipev_coordinator.results.tables.network import verify
from ipev_coordinator.results.tables.spreadsheets import TABLES, as_csv
from ipev_coordinator.results.tables.views import View, choices
from ipev_coordinator.web.access import envelopes, my_study, status_of
from ipev_protocol.document import digest_of

MEDIA_TYPES = {
    "csv": "text/csv",
    "html": "text/html",
    "json": "application/json",
    "jsonl": "application/jsonl",
    "pdf": "application/pdf",
    "png": "image/png",
    "svg": "image/svg+xml",
}
MOST_KEPT = 3
LONGEST_STEM = 150
_VERIFYING = Lock()


def _results(study_id: str, at: int | None) -> tuple[Results, int]:
    """The results as they stood at a cursor, or else now, and that cursor.

    All that a page links to has the page's own cursor in its address, and so agrees with it.
    """
    head = my_study(study_id)
    key = (head.id, head.cursor if at is None else min(at, head.cursor))
    kept = current_app.extensions.setdefault("ipev_results", OrderedDict())
    with _VERIFYING:
        if key not in kept:
            documents = list(envelopes(head, key[1])) or abort(404)
            kept[key] = Results(verify(documents, head.lead))
        kept.move_to_end(key)
        if len(kept) > MOST_KEPT:
            kept.popitem(last=False)
        return kept[key], key[1]


def _view(results: Results) -> View:
    asked: dict[str, Any] = {}
    allowed = choices(results.network)
    for name in View.columns():
        if text := request.args.get(name):
            spellings = {str(each).lower(): each for each in allowed[name]}
            asked[name] = spellings.get(text.lower(), text[:100])
    return results.view(**asked)


def results(study_id: str, at: int | None = None) -> str:
    found, cursor = _results(study_id, at)
    view = _view(found)
    place: dict[str, Any] = {"study_id": study_id, "at": cursor, **asdict(view)}
    pictures = {}
    for name in figures.available(found, view):
        links = {kind: url_for(".figure", name=name, kind=kind, **place) for kind in folder.FORMATS}
        pictures[name] = (links["svg"], links)
    downloads = {
        name.rpartition("/")[2]: url_for(".download", name=name, **place)
        for name in ("results.zip", "report.html", *TABLES, folder.DOCUMENTS)
    }
    home = url_for(".results", study_id=study_id, at=cursor).removesuffix("/results")
    addresses = {"models": f"{home}/models/", "figures": f"{home}/figures/", "downloads": downloads}
    body = report.body(found, view, pictures, list(exports(found.network)), **addresses)
    return render_template(
        "results.html",
        study=found.study,
        status=status_of(my_study(study_id)) if at is None else None,
        body=body,
        cursor=cursor,
        view=asdict(view),
        origins={
            each: origin_label(view.key(each))
            for each in found.network.origins.get(view.recipe, ())
        },
        archive=downloads["results.zip"],
    )


def figure(study_id: str, name: str, kind: str, at: int | None = None) -> Response:
    found, _ = _results(study_id, at)
    view = _view(found)
    response = Response(figures.draw(name, found, view).render(kind), mimetype=MEDIA_TYPES[kind])
    response.headers.set(
        "Content-Disposition", "inline", filename=f"{_stem(found, name, view)}.{kind}"
    )
    # Matplotlib styles an SVG inline. The figure still may run no script and load nothing.
    response.headers["Content-Security-Policy"] = "default-src 'none'; style-src 'unsafe-inline'"
    return response


def _stem(results: Results, figure: str, view: View) -> str:
    """It names each choice that the study offers, so that two views never share a file."""
    offered, words = choices(results.network), [results.study.name, figure]
    for name, value in asdict(view).items():
        if len(offered[name]) > 1 and value is not False:
            words.append(name if value is True else str(value))
    stem = ".".join(words)
    return stem if len(stem) <= LONGEST_STEM else f"{stem[:LONGEST_STEM]}.{digest_of(stem)[:8]}"


def model(study_id: str, name: str, at: int | None = None) -> Response:
    network = _results(study_id, at)[0].network
    export = exports(network).get(name) or abort(404)
    return _attachment(name, model_text(network, export))


def download(study_id: str, name: str, at: int | None = None) -> Response:
    found, _ = _results(study_id, at)
    if name in TABLES:
        return _attachment(name, as_csv(TABLES[name](found)))
    if name == folder.DOCUMENTS:
        return _attachment(name, folder.document_lines(found))
    if name == "report.html":
        every = folder.files(found, _view(found), formats=())
        return _attachment(name, next(content for path, content in every if path == name))
    if name != "results.zip":
        abort(404)
    archive = _archive(found, _view(found))
    return send_file(archive, as_attachment=True, download_name=f"{found.study.name}-results.zip")


def _archive(results: Results, view: View) -> IO[bytes]:
    """Unpacked, it is the folder that `ipev study results` writes."""
    file = TemporaryFile()  # noqa: SIM115 (the response closes it)
    with zipfile.ZipFile(file, "w") as archive:

        def add(path: str, content: Iterable[bytes]) -> None:
            entry = zipfile.ZipInfo(path, time.localtime()[:6])
            entry.compress_type = zipfile.ZIP_DEFLATED
            entry.external_attr = (stat.S_IFREG | 0o644) << 16
            with archive.open(entry, "w", force_zip64=True) as member:
                member.writelines(content)

        for path, content in folder.files(results, view):
            add(path, content)
        listed = folder.Manifest(study=results.study.name, files=tuple(sorted(archive.namelist())))
        add(folder.MANIFEST, [listed.model_dump_json(indent=1).encode()])
    file.seek(0)
    return file


def _attachment(path: str, content: Any) -> Response:
    name = path.rpartition("/")[2]
    response = Response(content, mimetype=MEDIA_TYPES[name.rpartition(".")[2]])
    response.headers.set("Content-Disposition", "attachment", filename=name)
    return response


def script() -> Response:
    return Response(report.script(), mimetype="text/javascript")
