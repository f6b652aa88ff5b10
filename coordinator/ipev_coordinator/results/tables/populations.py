"""Who was studied at each site: Table 1, attrition and vocabularies, from banded counts."""

from collections.abc import Iterator

import pandas as pd

from ipev_coordinator.results.tables.network import Network
from ipev_coordinator.results.tables.statuses import step_status
from ipev_protocol.releases.release import AGE_GROUPS, Characteristics, Proposal, Summary

ATTRITION_STEPS = {
    "start": "Target cohort",
    "study_dates": "Within the study dates",
    "first_exposure": "First entry only",
    "washout": "Enough prior observation",
    "prior_outcome": "No prior outcome",
    "time_at_risk": "Enough time at risk",
}


def site_table(network: Network) -> pd.DataFrame:
    study = network.study
    summaries = {step.site: body for step, body in network.finished("describe", Summary)}
    answered = {step.site for step, _ in network.finished("propose", Proposal)}
    records = []
    for name, site in study.sites.items():
        summary = summaries.get(name)
        version = summary.vocabulary_version if summary else ""
        records.append(
            {
                "site": name,
                "roles": " ".join(site.roles),
                "contributor": name in study.contributors,
                "proposed": name in answered if study.selects_features else None,
                "vocabulary_version": version,
                "derived_tables": " ".join(summary.derived_tables) if summary else "",
                "simulated": version.startswith("SIMULATED"),
                "k": network.band_widths.get(name),
            }
        )
    return pd.DataFrame(records).astype({"k": "Int64", "proposed": "boolean"})


def table1(network: Network) -> pd.DataFrame:
    """A count of nothing is hidden: it lies from 0 to the site's k."""
    records = []
    for step in network.steps("describe"):
        place = {"outcome": step.outcome, "site": step.site, "status": step_status(step)[0]}
        summary = network.body(step, Summary)
        lines = (
            _characteristics(summary.characteristics) if summary else [_line("Size", "Patients")]
        )
        records += [place | line for line in lines]
    columns = ["outcome", "site", "status", "section", "characteristic", "count", "percent"]
    types = {"count": "Int64"} | dict.fromkeys(["percent", "mean", "sd"], "float64")
    return pd.DataFrame(records, columns=[*columns, "mean", "sd"]).astype(types)


def _line(section: str, characteristic: str, **values: float | None) -> dict[str, object]:
    return {"section": section, "characteristic": characteristic, **values}


def _characteristics(people: Characteristics) -> Iterator[dict[str, object]]:
    def share(section: str, name: str, count: int | None) -> dict[str, object]:
        percent = min(100 * count / people.patients, 100) if count and people.patients else None
        return _line(section, name, count=count, percent=percent and round(percent, 2))

    yield _line("Size", "Patients", count=people.patients)
    yield share("Size", "With the outcome", people.events)
    for name, spread in (
        ("Age in years", people.age),
        ("Days of prior observation", people.days_of_prior_observation),
    ):
        yield _line("Mean (SD)", name, **(vars(spread) if spread else {}))
    yield share("Sex", "Female", people.female)
    yield share("Sex", "Male", people.male)
    for age, count in zip(AGE_GROUPS, people.age_groups, strict=True):
        name = f"{age} and over" if age == AGE_GROUPS[-1] else f"{age} to {age + 4}"
        yield share("Age group", name, count)
    for section, counts in (("Subgroups", people.subgroups), ("Conditions", people.conditions)):
        yield from (share(section, name, count) for name, count in counts.items())


def attrition(network: Network) -> pd.DataFrame:
    """What remains after each rule. The cohort's own rules come before any outcome is known."""
    rules = enumerate(network.study.target.rule_names(), start=1)
    names = ["Entry event", *(f"Inclusion rule {number}: {name}" for number, name in rules)]
    records: list[tuple[object, ...]] = []
    for step, summary in network.finished("describe", Summary):
        for name, people in zip(names, summary.inclusion, strict=False):
            records.append((step.outcome, step.site, "Cohort", name, people, None))
        for each in summary.attrition:
            name = ATTRITION_STEPS[each.step]
            records.append(
                (step.outcome, step.site, "Population", name, each.patients, each.events)
            )
    table = pd.DataFrame(
        records, columns=["outcome", "site", "stage", "step", "patients", "events"]
    )
    return table.astype({"patients": "Int64", "events": "Int64"})
