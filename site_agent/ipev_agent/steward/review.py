"""Says in plain words what a study asks of this site, for the steward who must approve it."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from difflib import SequenceMatcher

from ipev_agent.steward.promise import RISKS, what_leaves, who_sees
from ipev_agent.store.inbox import StoredStudy
from ipev_agent.store.site import Site
from ipev_protocol.atlas import CohortDefinition
from ipev_protocol.document import digest_of
from ipev_protocol.planning.model_key import AGE_SEX_SET
from ipev_protocol.planning.plan import count_steps, recipes
from ipev_protocol.study.definition import Study
from ipev_protocol.study.features import FeatureSettings
from ipev_protocol.trust.signing import fingerprint

Sections = dict[str, list[str]]

_RECORDS = {
    "condition": "diagnoses",
    "drug": "drugs",
    "procedure": "procedures",
    "device": "devices",
    "measurement": "test results",
    "observation": "observations",
    "visit": "visits",
}
_PARTS = {
    "target": "which patients are studied",
    "population": "the rules for who counts",
    "validation_targets": "the further groups of patients",
    "table1": "the conditions that are counted",
    "features": "which records the models read",
    "comparators": "the lead's own models",
    "contributors": "which sites contribute",
    "k": "the width of a band",
    "expires": "the end date",
    **{part: f"the {part}" for part in ("title", "outcomes", "subgroups", "sample", "sites")},
}


def headline(site: Site, stored: StoredStudy) -> str:
    study = stored.heading
    standing = _standing(site, stored)
    return f"{study.name}, version {study.version}: {standing} (from {site.lead_name(study)})"


def _standing(site: Site, stored: StoredStudy) -> str:
    if stored.ended:
        return stored.ended
    if stored.is_too_new:
        return f"needs ipev {stored.heading.needs_ipev} or later"
    if not stored.is_approved:
        return "waiting for your approval"
    if site.objections(stored):
        return "paused by this site's policy"
    held = len(site.outbox.held(stored))
    return f"approved; {held} releases are held for your review" if held else "approved"


def review(site: Site, stored: StoredStudy, details: bool = False) -> Sections:
    """Headings and their lines, with what changed and what the policy forbids first."""
    if stored.site is None:
        return {}
    first: Sections = {}
    if objections := site.objections(stored):
        first["Against this site's policy"] = objections
    decisions = {stored.approved: "approved"}
    if site.last_decision_was_to_reject(stored):
        decisions[stored.rejected] = "rejected"
    for digest, decision in decisions.items():
        if digest and digest != stored.current:
            earlier = site.inbox.version(digest)
            if not isinstance(earlier, Study):
                continue
            heading = f"Changed since version {earlier.version}, which you {decision}"
            first[heading] = _changes(site, stored, stored.site, earlier)
    return first | _describe(site, stored, stored.study, stored.site, details)


def _changes(site: Site, stored: StoredStudy, name: str, earlier: Study) -> list[str]:
    """The first line comes from the signed text, so it names even a change that words miss."""
    old, new = (each.model_dump(mode="json") for each in (earlier, stored.study))
    fields = (key for key in new if json.dumps(old[key]) != json.dumps(new[key]))
    parts = [
        _PARTS.get(key, f"the statistical method ({key.replace('_', ' ')})")
        for key in fields
        if key != "version"
    ]
    if not parts:
        return ["Nothing but the version number."]
    before, after = (
        [line for part in _describe(site, stored, study, name, True).values() for line in part]
        if name in study.sites
        else []
        for study in (earlier, stored.study)
    )
    lines = [f"This version changes {'; '.join(parts)}."]
    for tag, *ends in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        if tag != "equal":
            lines += [f"was: {line.strip()}" for line in before[ends[0] : ends[1]]]
            lines += [f"now: {line.strip()}" for line in after[ends[2] : ends[3]]]
    return lines


def _describe(site: Site, stored: StoredStudy, study: Study, name: str, details: bool) -> Sections:
    membership = site.settings.membership(study.lead)
    policy, steps = site.settings.policy, count_steps(study, name)
    sections = {
        "Who asks": [
            f"{site.lead_name(study)}, with the key from your invitation "
            f"({fingerprint(study.lead)}).",
            f"Title: {study.title or study.name}",
            f"It ends on {study.expires}. Then the rows extracted for it are deleted.",
        ],
        "Which patients": list(_patients(study)),
        "What runs here": list(_work(study, steps)),
        "What will leave": [
            *what_leaves(study, steps, stored.k or max(study.k, policy.k)),
            "Each release waits for your review."
            if policy.hold_releases
            else "Once you approve, these leave on their own. The ledger keeps a copy of each.",
        ],
        "Who will see it": list(
            who_sees(study, steps, name, membership.address if membership else "")
        ),
        "What risks remain": list(RISKS),
    }
    if details:
        sections["Each cohort's logic"] = list(cohort_logic(study))
        sections["Features"] = list(feature_lists(study))
        sections["Settings"] = list(settings_of(study))
    return sections


def _entry(definition: CohortDefinition) -> str:
    return definition.describe()[0].removeprefix("Entry: ")


def _patients(study: Study) -> Iterator[str]:
    yield f"People with: {_entry(study.target)}"
    yield from (f"  and “{rule}”" for rule in study.target.rule_names())
    if study.sample:
        yield f"Of those, a random sample of at most {study.sample:,} people."
    for name, definition in study.validation_targets.items():
        yield f"Also {name}, only to test models on. People with: {_entry(definition)}"
    population = study.population
    start, end = (
        f"day {day} after they {'enter' if anchor == 'cohort_start' else 'leave'} the group"
        for day, anchor in zip(
            population.risk_window, (population.start_anchor, population.end_anchor), strict=True
        )
    )
    yield f"What is predicted, from {start} to {end}:"
    yield f"  {', '.join(study.outcomes)}"
    if study.subgroups:
        yield f"Results are also given for these subgroups: {', '.join(study.subgroups)}."
    yield "The lead chose these names. Each cohort's definition gives the codes behind them."


def _records(every: Iterable[FeatureSettings]) -> str:
    kinds = (
        _RECORDS.get(analysis.table.split("_")[0], analysis.label.lower())
        for settings in every
        for analysis in settings.selected()
    )
    return ", ".join(dict.fromkeys(kinds))


def _work(study: Study, steps: Counter[str]) -> Iterator[str]:
    yield "Read-only queries that this agent builds itself. The study holds no SQL and no code."
    yield f"They copy these patients' records to this machine: {_records(study.feature_settings)}."
    if steps["develop"]:
        yield "It builds models: formulas that estimate a patient's risk."
    if steps["validate"]:
        yield "It tests models from elsewhere on your patients."


def cohort_logic(study: Study) -> Iterator[str]:
    for role, cohorts in {
        "Target": {"cohort": study.target},
        "Outcome": study.outcomes,
        "Subgroup": study.subgroups,
        "Further target": study.validation_targets,
    }.items():
        for name, definition in cohorts.items():
            # The digest makes a change show even where the words would stay the same.
            yield f"{role} {name} (definition {digest_of(definition)[:12]}):"
            yield from (f"  {line}" for line in definition.describe())
    for label, concepts in study.table1.items():
        yield f"Counted as {label}: {_settings({'concepts': concepts})}"


def feature_lists(study: Study) -> Iterator[str]:
    own = {"The study's models": study.features} if recipes(study) else {}
    for label, settings in (
        own | {k: c.model.features for k, c in study.comparators.items()}
    ).items():
        by_days = defaultdict(list)
        for analysis in settings.selected():
            first, last = settings.window(analysis)
            days = f"days {first} to {last}" if first is not None else f"any time to day {last}"
            by_days[days if analysis.window else "the person's own record"].append(analysis.label)
        # The digest makes a change show even where the words would stay the same.
        yield f"{label} (list {digest_of(settings)[:12]}). A patient enters the study on day 0."
        for days, labels in by_days.items():
            yield f"  From {days}: {', '.join(dict.fromkeys(labels))}."
        limits = settings.model_dump(exclude_defaults=True)
        if limits := {key: each for key, each in limits.items() if "clude" in key}:
            yield f"  Limited by {_settings(limits)}."


def settings_of(study: Study) -> Iterator[str]:
    yield f"Population rules: {_settings(study.population.model_dump())}."
    for learner, feature_set in recipes(study):
        grid = f" ({_settings(learner.grid)})" if learner.grid else ""
        is_baseline = feature_set == AGE_SEX_SET
        yield (
            "A baseline on age and sex"
            if is_baseline
            else f"{learner.name} on {feature_set} features{grid}"
        )
    for design, repeat in study.splits:
        if repeat == 1:
            shares = design.model_dump(exclude_defaults=True) | {"repeats": study.splits[-1][1]}
            yield f"Design {design.name}: {_settings(shares)}."
    for label, comparator in study.comparators.items():
        model = comparator.model
        yield (
            f"{label}: the lead's model for {comparator.outcome}, with {len(model.coefficients)} "
            f"coefficients (model {digest_of(model)[:12]})"
        )
    yield f"Selection: {_settings(study.selection.model_dump())}."
    rest = {"seed", "interval", "recalibration", "context", "parsimonious", "leave_one_out"}
    other = study.model_dump(include=rest) | study.preprocessing.model_dump()
    yield f"Other settings: {_settings(other)}."


def _settings(values: Mapping[str, object]) -> str:
    def shown(value: object) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        if isinstance(value, tuple) and len(value) > 12:
            return f"{len(value)} listed (list {digest_of(value)[:12]})"
        if isinstance(value, tuple):
            return "/".join(map(shown, value))
        return str(value).removesuffix(".0")

    given = {key: value for key, value in values.items() if value is not None}
    return ", ".join(f"{key.replace('_', ' ')} {shown(value)}" for key, value in given.items())
