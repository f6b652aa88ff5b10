"""All that a study's lead can read, sorted by site and outcome. It never sees a true row."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ipev_protocol.planning.plan import plan_network
from ipev_protocol.planning.progress import Progress, Receipt
from ipev_protocol.releases.kinds import Summary
from ipev_protocol.releases.opening import open_release, open_study


class Claim(NamedTuple):
    """That `low` to `high` of a site's people meet the condition `who`, on its true rows.

    With `other`, a version and outcome, the condition may name that population's columns too.
    """

    how: str
    view: "View"
    who: str
    low: int
    high: int
    other: "View | None" = None


class Scored(NamedTuple):
    """`terms` are a linear model's coefficients, and None for any other model."""

    name: str
    terms: dict | None
    intercept: float
    groups: dict  # The evaluations on all rows.
    use: object


@dataclass(eq=False)
class View:
    site: str
    version: int
    outcome: str
    summary: Summary
    models: list[Scored] = field(default_factory=list, repr=False)

    def __repr__(self):
        return f"{self.site}, version {self.version}, {self.outcome}"


def edges(band):
    """A middle that ends in 5 is of a band of 10, and one that ends in 0 of a band of 20."""
    if band is None:
        return 0, 10
    half = 5 if band % 10 else 10
    return band - half + 1, band + half


def span(bands):
    """The least and the most that several bands add up to."""
    return tuple(map(sum, zip(*map(edges, bands), strict=True)))


def read(documents):
    versions = [open_study(each, each.signer) for each in documents if each.type == "study"]
    releases = {it.digest: open_release(it, versions[0]) for it in documents if it.type != "study"}
    progress = Progress(
        Receipt.of(releases[it.digest], it) for it in documents if it.type != "study"
    )
    views = {}
    for study in versions:
        steps = (step for own in plan_network(study, progress).values() for step in own)
        for step in (step for step in steps if step.state == "done"):
            body = releases[step.receipt.digest].body
            place = (step.site, study.version, step.problem.outcome)
            if step.kind == "describe":
                views[place] = View(*place, body)
            elif step.kind == "validate":
                models = [releases[each.digest].body.model for each in step.inputs["models"]]
                model, *more = models or [study.comparators[step.model.model].model]
                name = f"{step.model.model.removesuffix(f'-{place[2]}')} {step.model.developed_at}"
                groups = {each.group: each for each in body.evaluations if each.rows == "all"}
                terms = None if more else model.coefficients
                scored = Scored(name, terms, model.intercept, groups, body.feature_use)
                views[place].models.append(scored)
    return list(views.values())
