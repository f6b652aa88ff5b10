"""The lead's studies and sites, and a study's progress."""

from collections import Counter
from typing import Any, NamedTuple

from flask import render_template

from ipev_coordinator.status import (
    kinds_among,
    last_contact,
    site_status,
    some_of,
    summarise,
    why_empty,
)
from ipev_coordinator.web.access import my_sites, my_studies, progress_of
from ipev_coordinator.web.blueprint import pages
from ipev_protocol.planning.plan import Step, plan_network

MOST_FAILURES_SHOWN = 100


class Square(NamedTuple):
    """One site's steps of one kind."""

    look: str
    done: int
    total: int
    words: list[str]


@pages.get("/")
def studies() -> str:
    rows = []
    for head in my_studies():
        study, progress = progress_of(head.id)
        sites = summarise(study, progress)
        settled, total = sum(site.settled for site in sites), sum(site.total for site in sites)
        rows.append({"study": study, "settled": settled, "total": total})
    return render_template("studies.html", rows=rows)


@pages.get("/sites")
def sites() -> str:
    rows = [(site.name, last_contact(site)) for site in my_sites()]
    return render_template("sites.html", rows=rows)


@pages.get("/studies/<study_id>")
def study(study_id: str) -> str:
    return render_template("study.html", **_progress(study_id))


@pages.get("/studies/<study_id>/progress")
def progress(study_id: str) -> str:
    """The part of the study's page that keeps itself up to date."""
    return render_template("progress.html", **_progress(study_id))


def _progress(study_id: str) -> dict[str, Any]:
    study, progress = progress_of(study_id)
    plans = plan_network(study, progress)
    enrolled = {site.key: site for site in my_sites()}
    statuses = [site_status(site, steps) for site, steps in plans.items()]
    kinds = kinds_among([status.counts for status in statuses])
    rows = [
        {
            "status": status,
            "contact": last_contact(enrolled.get(study.sites[status.site].key or "")),
            "squares": [
                _square([step for step in plans[status.site] if step.kind == kind])
                for kind in kinds
            ],
        }
        for status in statuses
    ]
    failures = [step for status in statuses for step in status.failures]
    return {
        "study": study,
        "kinds": kinds,
        "rows": rows,
        "settled": sum(status.settled for status in statuses),
        "total": sum(status.total for status in statuses),
        "failures": failures[:MOST_FAILURES_SHOWN],
        "more_failures": len(failures[MOST_FAILURES_SHOWN:]),
        "may_retry": any(step.code and step.code.may_retry for step in failures),
    }


def _square(steps: list[Step]) -> Square | None:
    if not steps:
        return None
    states = Counter(step.state for step in steps)
    awaited = tuple(dict.fromkeys(name for step in steps for name in step.waiting_for))
    empty = Counter(why_empty(step) for step in steps if step.code)
    words = [f"{states['ready']:,} for this site to do"] if states["ready"] else []
    words += [f"{states['waiting']:,} waiting for {some_of(awaited)}"] if awaited else []
    words += [f"{count:,} empty: {why}" for why, count in empty.most_common(3)]
    look = next((state for state in ("ready", "waiting") if states[state]), "done")
    if look == "done" and empty:
        look = "failed" if any(step.code and step.code.may_retry for step in steps) else "withheld"
    return Square(look, states["done"], len(steps), words)
