"""Every page's address, and the pages that need no pandas: studies, sites and progress."""

from collections import Counter
from importlib import import_module
from importlib.resources import files
from typing import Any, NamedTuple

from flask import Blueprint, Response, render_template, request

from ipev_coordinator.status import SiteStatus, last_contact, may_retry, some_of, why_empty
from ipev_coordinator.web.access import my_sites, my_studies, my_study, signed_in_lead, status_of
from ipev_protocol.errors import IpevError
from ipev_protocol.releases.kinds import StepKind

MOST_FAILURES_SHOWN = 100

pages = Blueprint("pages", __name__, template_folder="templates", static_folder="static")


class Square(NamedTuple):
    """One site's steps of one kind."""

    look: str
    done: int
    total: int
    words: list[str]


@pages.context_processor
def _who() -> dict[str, str]:
    return {"lead_name": signed_in_lead().name}


@pages.errorhandler(IpevError)
def _explain(error: IpevError) -> tuple[str, int]:
    return render_template("problem.html", message=str(error)), 400


@pages.errorhandler(404)
def _not_found(_: Exception) -> tuple[str, int]:
    return render_template("problem.html", message="You have no such study or file."), 404


def _results_page(path: str, name: str) -> None:
    """The views in `results` load pandas and matplotlib, and so wait for their first request."""

    def view(**arguments: str) -> Response | str:
        return getattr(import_module("ipev_coordinator.web.results"), name)(**arguments)

    pages.add_url_rule(path, name, view)


_results_page("/studies/<study_id>/results", "results")
_results_page("/studies/<study_id>/figures/<name>.<any(svg, png, pdf):kind>", "figure")
_results_page("/studies/<study_id>/models/<name>", "model")
_results_page("/studies/<study_id>/files/<path:name>", "download")
_results_page("/report.js", "script")


@pages.get("/")
def studies() -> str:
    return render_template("studies.html", rows=[status_of(head.id) for head in my_studies()])


@pages.get("/sites")
def sites() -> str:
    rows = [(site.name, last_contact(site)) for site in my_sites().sites]
    return render_template("sites.html", rows=rows)


@pages.get("/studies/<study_id>")
def study(study_id: str) -> str:
    return render_template("study.html", **_progress(study_id))


@pages.get("/studies/<study_id>/progress")
def progress(study_id: str) -> str:
    """The part of the study's page that keeps itself up to date."""
    return render_template("progress.html", **_progress(study_id))


@pages.get("/studies/<study_id>/news")
def news(study_id: str) -> str:
    is_stale = my_study(study_id).cursor != request.args.get("at", type=int)
    return render_template("news.html") if is_stale else ""


@pages.get("/report.css")
def style() -> Response:
    """Read by its path, since importing the report would load pandas for every page."""
    path = files("ipev_coordinator") / "results" / "report" / "static" / "report.css"
    return Response(path.read_bytes(), mimetype="text/css")


def _progress(study_id: str) -> dict[str, Any]:
    status = status_of(study_id)
    kinds, failures = status.kinds, status.failures
    return {
        "study": status.study,
        "status": status,
        "squares": [[_square(site, kind) for kind in kinds] for site in status.sites],
        "failures": failures[:MOST_FAILURES_SHOWN],
        "more_failures": len(failures[MOST_FAILURES_SHOWN:]),
        "may_retry": may_retry(failures),
    }


def _square(status: SiteStatus, kind: StepKind) -> Square | None:
    if not (steps := status.of_kind(kind)):
        return None
    states = Counter(step.state for step in steps)
    awaited = tuple(dict.fromkeys(name for step in steps for name in step.waiting_for))
    empty = Counter(why_empty(step) for step in steps if step.code)
    ready = "not begun" if status.held_up else "for this site to do"
    words = [f"{states['ready']:,} {ready}"] if states["ready"] else []
    words += [f"{states['waiting']:,} waiting for {some_of(awaited)}"] if awaited else []
    words += [f"{count:,} empty: {why}" for why, count in empty.most_common(3)]
    look = next((state for state in ("ready", "waiting") if states[state]), "done")
    if look == "ready" and status.held_up:
        look = "waiting"
    elif look == "done" and empty:
        look = "failed" if may_retry(steps) else "withheld"
    return Square(look, states["done"], len(steps), words)
