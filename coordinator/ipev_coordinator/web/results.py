"""A study's results so far, and its downloads. `pages` gives these views their addresses."""

import zipfile
from collections import OrderedDict
from dataclasses import asdict
from tempfile import TemporaryFile
from threading import Lock
from typing import Any

from flask import Response, abort, current_app, render_template, request, send_file, url_for

from ipev_coordinator.results import Results, figures, folder, report
from ipev_coordinator.results.tables.exports import exports, model_text
from ipev_coordinator.results.tables.network import verify
from ipev_coordinator.results.tables.spreadsheets import TABLES, as_csv
from ipev_coordinator.results.tables.views import View, choices
from ipev_coordinator.web.access import envelopes, my_study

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
_VERIFYING = Lock()


def _results(study_id: str) -> tuple[Results, int]:
    """The results, and the cursor that they are from.

    A page's figures ask for the page's own cursor, so they agree with it while a study runs.
    """
    head = my_study(study_id)
    kept = current_app.extensions.setdefault("ipev_results", OrderedDict())
    with _VERIFYING:
        key = (head.id, request.args.get("at", type=int))
        if key not in kept:
            key = (head.id, head.cursor)
        if key not in kept:
            kept[key] = Results(verify(envelopes(head.id), head.lead))
        kept.move_to_end(key)
        if len(kept) > MOST_KEPT:
            kept.popitem(last=False)
        return kept[key], key[1] or 0


def _view(results: Results) -> View:
    asked: dict[str, Any] = {}
    allowed = choices(results.network)
    for name in View.columns():
        if text := request.args.get(name):
            spellings = {str(each).lower(): each for each in allowed[name]}
            asked[name] = spellings.get(text.lower(), text[:100])
    return results.view(**asked)


def results(study_id: str) -> str:
    found, cursor = _results(study_id)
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
    home = url_for(".study", study_id=study_id)
    addresses = {"models": f"{home}/models/", "figures": f"{home}/figures/", "downloads": downloads}
    body = report.body(found, view, pictures, list(exports(found.network)), **addresses)
    return render_template("results.html", study=found.study, body=body, cursor=cursor)


def figure(study_id: str, name: str, kind: str) -> Response:
    found, _ = _results(study_id)
    content = figures.draw(name, found, _view(found)).render(kind)
    response = Response(content, mimetype=MEDIA_TYPES[kind])
    # Matplotlib styles an SVG inline. The figure still may run no script and load nothing.
    response.headers["Content-Security-Policy"] = "default-src 'none'; style-src 'unsafe-inline'"
    return response


def model(study_id: str, name: str) -> Response:
    network = _results(study_id)[0].network
    export = exports(network).get(name) or abort(404)
    return _attachment(name, model_text(network, export))


def download(study_id: str, name: str) -> Response:
    found, _ = _results(study_id)
    if name in TABLES:
        return _attachment(name, as_csv(TABLES[name](found)))
    if name == folder.DOCUMENTS:
        return _attachment(name, folder.document_lines(found))
    if name == "report.html":
        every = folder.files(found, _view(found), formats=())
        return _attachment(name, next(content for path, content in every if path == name))
    if name != "results.zip":
        abort(404)
    file = TemporaryFile()  # noqa: SIM115 (the response closes it)
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in folder.files(found, _view(found)):
            with archive.open(path, "w", force_zip64=True) as member:
                member.writelines(content)
    file.seek(0)
    return send_file(file, as_attachment=True, download_name=f"{found.study.name}-results.zip")


def _attachment(path: str, content: Any) -> Response:
    name = path.rpartition("/")[2]
    response = Response(content, mimetype=MEDIA_TYPES[name.rpartition(".")[2]])
    response.headers.set("Content-Disposition", "attachment", filename=name)
    return response


def script() -> Response:
    return Response(report.script(), mimetype="text/javascript")
