"""Says in plain words what a study asks of this site, for the steward who must approve it."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from ipev_agent.steward.differences import differences
from ipev_agent.steward.promise import RISKS, what_leaves, who_sees
from ipev_agent.store.inbox import StoredStudy
from ipev_agent.store.site import Site
from ipev_protocol.document import digest_of
from ipev_protocol.planning.plan import count_steps, recipes
from ipev_protocol.study.cohorts import Cohort, Subset, entry_of, narrowings, parts_of
from ipev_protocol.study.days import days_in_words
from ipev_protocol.study.definition import AGE_SEX_SET, Study
from ipev_protocol.study.features import FeatureSettings
from ipev_protocol.study.population import OHDSI_FOLLOW_UP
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
    "targets": "which patients are studied",
    "risk_windows": "the risk windows and the rules for who counts",
    "only": "which problems are studied",
    "leave_out": "which problems are studied",
    "compare_features": "which records the models read",
    "population": "the rules for who counts",
    "validation_targets": "the further groups of patients",
    "table1": "the conditions that are counted",
    "features": "which records the models read",
    "comparators": "the lead's own models",
    "thresholds": "the risk thresholds",
    "follow_up": "whether follow-up is counted",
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
    return [f"This version changes {'; '.join(dict.fromkeys(parts))}.", *differences(before, after)]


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
            *_rounds(steps, policy.hold_releases, bool(membership and membership.offline)),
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


def _rounds(steps: Counter[str], holds: bool, carries_files: bool) -> Iterator[str]:
    if steps["offer"] and holds:
        yield "But letting an offer go approves all of that fit's rounds, which then go unheld."
    if steps["offer"] and carries_files:
        trips = (steps["steer"] + steps["share"]) // steps["offer"] + 2
        yield (
            f"You carry files, and the rounds would take up to {trips} trips each way, with every "
            "site waiting for each. To only validate the network's model, ask the lead to leave "
            "you out of `contributors`."
        )


def _people(cohort: Cohort) -> Iterator[str]:
    yield f"People with: {entry_of(cohort)}"
    yield from (f"  and “{rule}”" for rule in cohort.rule_names())
    if rules := _subset_rules(cohort):
        yield f"  Only: {rules}."


def _subset_rules(cohort: Cohort) -> str:
    return "; ".join(rule for each in [*narrowings(cohort)][::-1] for rule in each.rules())


def _patients(study: Study) -> Iterator[str]:
    for name, target in study.named_targets.items():
        first, *rest = _people(target)
        yield from (f"Target {name}. " * bool(study.targets) + first, *rest)
    if study.sample:
        yield f"Of those, a random sample of at most {study.sample:,} people."
    for name, cohort in study.validation_targets.items():
        is_of_target = any(each.cohort is None for each in narrowings(cohort))
        own = [f"Of the above, only: {_subset_rules(cohort)}."]
        first, *rest = own if is_of_target else _people(cohort)
        yield from (f"Also {name}, only to test models on. {first}", *rest)
    problems = study.problems
    for name, population in study.populations.items():
        start, end = (
            f"day {day} after they {'enter' if anchor == 'cohort_start' else 'leave'} the group"
            for day, anchor in zip(population.risk_window, population.window.anchors, strict=True)
        )
        if outcomes := {each.outcome: None for each in problems if each.risk_window == name}:
            verb = "counted" if study.only_counts else "predicted"
            yield f"What is {verb}, from {start} to {end}:"
            yield f"  {', '.join(outcomes)}"
    if study.is_grid:
        yield f"That makes {len(problems):,} problems, each a target, an outcome and a risk window."
    if study.subgroups:
        yield f"Results are also given for these subgroups: {', '.join(study.subgroups)}."
    for role, named in (("Outcome", study.outcomes), ("Subgroup", study.subgroups)):
        limited = ((name, rules) for name, it in named.items() if (rules := _subset_rules(it)))
        yield from (f"  {role} {name}, only: {rules}." for name, rules in limited)
    yield "The lead chose these names. Each cohort's definition gives the codes behind them."


def _records(every: list[FeatureSettings]) -> str:
    kinds = (
        _RECORDS.get(analysis.table.split("_")[0], analysis.label.lower())
        for settings in every
        for analysis, _ in settings.windows()
    )
    cohorts = (f"cohort {name}" for settings in every for name in settings.cohorts)
    return ", ".join(dict.fromkeys((*kinds, *cohorts)))


def _work(study: Study, steps: Counter[str]) -> Iterator[str]:
    yield "Read-only queries that this agent builds itself. The study holds no SQL and no code."
    parts = [it for each in study.cohorts for it in parts_of(each) if isinstance(it, Subset)]
    if read := [name for name in ("race", "ethnicity") if any(getattr(it, name) for it in parts)]:
        yield f"They choose people by {' and '.join(read)}."
    if study.measures_follow_up:
        yield "They copy the dates of these patients' deaths, to tell those from leaving."
    if study.only_counts:
        yield "It only counts. Dates, age and sex are copied to this machine, and no features."
        return
    yield f"They copy these patients' records to this machine: {_records(study.feature_settings)}."
    if steps["develop"]:
        yield "It builds models: formulas that estimate a patient's risk."
    if steps["validate"]:
        yield "It tests models from elsewhere on your patients."


def cohort_logic(study: Study) -> Iterator[str]:
    for role, name, cohort in study.named_cohorts():
        label = "Target cohort" if cohort is study.target else f"{role.capitalize()} {name}"
        # The digest makes a change show even where the words would stay the same.
        yield f"{label} (definition {digest_of(cohort)[:12]}):"
        yield from (f"  {line}" for line in cohort.describe())
    for label, concepts in study.table1.items():
        yield f"Counted as {label}: {_settings({'concepts': concepts})}"


def feature_lists(study: Study) -> Iterator[str]:
    named = {f"Feature set {name}": each for name, each in study.compare_features.items()}
    own = {"The study's models": study.features} if study.uses_own_features else {}
    visiting = {name: each.model.features for name, each in study.comparators.items()}
    for label, settings in (own | named | visiting).items():
        by_days = defaultdict(list)
        for analysis, days in settings.windows():
            when = days_in_words(days) if analysis.window else "the person's own record"
            by_days[when].append(analysis.label)
        for name, each in settings.cohorts.items():
            by_days[days_in_words(each.days)].append(f"cohort {name}")
        # The digest makes a change show even where the words would stay the same.
        yield f"{label} (list {digest_of(settings)[:12]}). A patient enters the study on day 0."
        for when, labels in by_days.items():
            yield f"  From {when}: {', '.join(dict.fromkeys(labels))}."
        for block in settings.blocks:
            limits = block.model_dump(exclude_defaults=True)
            if limits := {key: each for key, each in limits.items() if "clude" in key}:
                yield f"  Limited by {_settings(limits)}."


def settings_of(study: Study) -> Iterator[str]:
    for name, population in study.populations.items():
        window = f" for {name}" * bool(study.risk_windows)
        unused = OHDSI_FOLLOW_UP if population.correct_drop_out else None
        yield f"Population rules{window}: {_settings(population.model_dump(exclude=unused))}."
    for word, patterns in (("Only", study.only), ("Left out", study.leave_out)):
        for pattern in patterns:
            yield f"{word}: {_settings(pattern.model_dump(exclude_defaults=True))}."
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
