"""The lead's studies and sites, and a study's progress."""

from collections import Counter
from typing import Any, NamedTuple

from flask import render_template

from ipev_coordinator.status import SiteStatus, last_contact, may_retry, some_of, why_empty
from ipev_coordinator.web.access import my_sites, my_studies, status_of
from ipev_coordinator.web.blueprint import pages
from ipev_protocol.releases.kinds import StepKind

MOST_FAILURES_SHOWN = 100


class Square(NamedTuple):
    """One site's steps of one kind."""

    look: str
    done: int
    total: int
    words: list[str]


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
