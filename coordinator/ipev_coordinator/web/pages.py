"""Every page's address, and the pages that need no pandas: studies, sites and protocols."""

from collections import Counter
from datetime import UTC, datetime
from importlib import import_module
from importlib.resources import files
from itertools import groupby
from typing import NamedTuple

from flask import Blueprint, Response, abort, render_template, request

from ipev_coordinator.status import SiteStatus, some_of
from ipev_coordinator.status.sites import MEMBER_HEADINGS, NOT_CONFIRMED, Hindrance, why_empty
from ipev_coordinator.status.versions import Change, changes, lines_of
from ipev_coordinator.web.access import (
    my_sites,
    my_studies,
    my_study,
    signed_in_lead,
    status_of,
    versions_of,
)
from ipev_protocol.errors import IpevError
from ipev_protocol.releases.kinds import KINDS, StepKind
from ipev_protocol.trust.signing import fingerprint

pages = Blueprint("pages", __name__, template_folder="templates", static_folder="static")


class Square(NamedTuple):
    """One site's steps of one kind."""

    look: str
    done: int
    total: int
    words: list[str]


class Version(NamedTuple):
    """`last_cursor` is where its results stood when the next version replaced it."""

    number: int
    posted: datetime
    changes: dict[str, Change]
    last_cursor: int | None


@pages.context_processor
def _who() -> dict[str, str]:
    lead = signed_in_lead()
    return {"lead_name": lead.name, "lead_fingerprint": fingerprint(lead.key)}


@pages.errorhandler(IpevError)
def _explain(error: IpevError) -> tuple[str, int]:
    return render_template("problem.html", message=str(error)), 400


@pages.errorhandler(404)
def _not_found(_: Exception) -> tuple[str, int]:
    return render_template("problem.html", message="You have no such study or file."), 404


def _results_page(name: str, *paths: str) -> None:
    """The views in `results` load pandas and matplotlib, and so wait for their first request."""

    def view(**arguments: str) -> Response | str:
        return getattr(import_module("ipev_coordinator.web.results"), name)(**arguments)

    for path in paths:
        pages.add_url_rule(path, name, view)


for _name, _path in {
    "results": "results",
    "figure": "figures/<name>.<any(svg, png, pdf):kind>",
    "model": "models/<name>",
    "download": "files/<path:name>",
}.items():
    _results_page(_name, f"/studies/<study_id>/{_path}", f"/studies/<study_id>/at/<int:at>/{_path}")
_results_page("script", "/report.js")


@pages.get("/")
def studies() -> str:
    return render_template("studies.html", rows=[status_of(head) for head in my_studies()])


@pages.get("/sites")
def sites() -> str:
    rows = my_sites()
    unconfirmed = [row.site for row in rows if row.state == NOT_CONFIRMED]
    return render_template(
        "sites.html", headings=MEMBER_HEADINGS, rows=rows, unconfirmed=unconfirmed
    )


@pages.get("/studies/<study_id>")
def study(study_id: str) -> str:
    status = status_of(my_study(study_id))
    kinds = {kind: KINDS[kind].contents for kind in status.kinds}
    squares = [[_square(site, kind) for kind in kinds] for site in status.sites]
    return render_template(
        "study.html", study=status.study, status=status, kinds=kinds, squares=squares
    )


@pages.get("/studies/<study_id>/protocol")
def protocol(study_id: str) -> str:
    studies, cursors = zip(*versions_of(my_study(study_id)), strict=True)
    shown = request.args.get("version", len(studies), type=int)
    if not 1 <= shown <= len(studies):
        abort(404)
    history = [
        Version(
            each.version,
            datetime.fromtimestamp(cursors[place] // 1000, UTC),
            changes(studies[place - 1], each) if place else {},
            cursors[place + 1] - 1 if each is not studies[-1] else None,
        )
        for place, each in enumerate(studies)
    ]
    settings = [
        (setting, [line.text for line in lines])
        for setting, lines in groupby(lines_of(studies[shown - 1]), lambda line: line.setting)
    ]
    return render_template(
        "protocol.html", study=studies[-1], shown=shown, history=history, settings=settings
    )


@pages.get("/studies/<study_id>/news")
def news(study_id: str) -> str:
    is_stale = my_study(study_id).cursor != request.args.get("at", type=int)
    return render_template("news.html", is_stale=is_stale)


@pages.get("/report.css")
def style() -> Response:
    """Read by its path, since importing the report would load pandas for every page."""
    path = files("ipev_coordinator") / "results" / "report" / "static" / "report.css"
    return Response(path.read_bytes(), mimetype="text/css")


def _square(status: SiteStatus, kind: StepKind) -> Square | None:
    if not (steps := status.of_kind(kind)):
        return None
    states = Counter(step.state for step in steps)
    awaited = tuple(dict.fromkeys(name for step in steps for name in step.waiting_for))
    empty = Counter(why_empty(step) for step in steps if step.code)
    if status.hindrance is Hindrance.ENDED:
        left = states["ready"] + states["waiting"]
        words = [f"{left:,} not taken"] if left else []
    else:
        ready = "not begun" if status.hindrance else "for this site to do"
        words = [f"{states['ready']:,} {ready}"] if states["ready"] else []
        words += [f"{states['waiting']:,} waiting for {some_of(awaited)}"] if awaited else []
    look = "waiting" if words else "done"
    if states["ready"] and not status.hindrance:
        look = "ready"
    elif look == "done" and empty:
        look = "failed" if any(it.code and it.code.may_retry for it in steps) else "withheld"
    words += [f"{count:,} empty: {why}" for why, count in empty.most_common(3)]
    return Square(look, states["done"], len(steps), words)
