"""The lead's studies and sites, and a study's progress."""

from collections import Counter
from typing import Any, NamedTuple

from flask import render_template

from ipev_coordinator.status import (
    SiteStatus,
    kinds_among,
    last_contact,
    overall,
    some_of,
    summarise,
    why_empty,
)
from ipev_coordinator.web.access import my_sites, my_studies, progress_of
from ipev_coordinator.web.blueprint import pages

MOST_FAILURES_SHOWN = 100


class Square(NamedTuple):
    """One site's steps of one kind."""

    look: str
    done: int
    total: int
    words: list[str]


@pages.get("/")
def studies() -> str:
    return render_template("studies.html", rows=[_overview(head.id) for head in my_studies()])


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


def _overview(study_id: str) -> dict[str, Any]:
    study, progress = progress_of(study_id)
    statuses = summarise(study, progress, my_sites(study_id))
    total = sum(len(status.steps) for status in statuses)
    return {
        "study": study,
        "statuses": statuses,
        "overall": overall(study, statuses),
        "settled": total - sum(status.left for status in statuses),
        "total": total,
    }


def _progress(study_id: str) -> dict[str, Any]:
    overview = _overview(study_id)
    statuses = overview["statuses"]
    kinds = kinds_among(step.kind for status in statuses for step in status.steps)
    failures = [step for status in statuses for step in status.failures]
    return overview | {
        "kinds": kinds,
        "squares": [[_square(status, kind) for kind in kinds] for status in statuses],
        "failures": failures[:MOST_FAILURES_SHOWN],
        "more_failures": len(failures[MOST_FAILURES_SHOWN:]),
        "may_retry": any(step.code.may_retry for step in failures),
    }


def _square(status: SiteStatus, kind: str) -> Square | None:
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
        look = "failed" if any(step.code and step.code.may_retry for step in steps) else "withheld"
    return Square(look, states["done"], len(steps), words)
