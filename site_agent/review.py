"""Says in plain words what a study asks of this site, for the steward who must approve it."""

import difflib
from collections.abc import Iterator

from protocol.atlas import CohortDefinition
from protocol.document import digest_of
from protocol.features import FeatureSettings
from protocol.models import LinearModel
from protocol.plan import recipes
from protocol.signing import fingerprint
from protocol.study import Study
from site_agent.inbox import StoredStudy
from site_agent.settings import model_counts
from site_agent.site import Site

Sections = dict[str, list[str]]

_TREE_LEARNERS = {"random_forest", "adaboost", "xgboost"}


def standing(site: Site, stored: StoredStudy) -> str:
    if stored.ended:
        return stored.ended
    if not stored.is_approved:
        return "waiting for your approval"
    if site.objections(stored):
        return "paused by this site's policy"
    held = len(site.outbox.held_steps(stored.study))
    return f"approved; {held} releases are held for your review" if held else "approved"


def review(site: Site, stored: StoredStudy) -> Sections:
    """Headings and their lines, with what changed and what the policy forbids first."""
    if stored.site is None:
        return {}
    k = site.outbox.band_width(stored)
    sections = _describe(site, stored.study, stored.site, k)
    first: Sections = {}
    if objections := site.objections(stored):
        first["Against this site's policy"] = objections
    if stored.approved and stored.approved != stored.current:
        earlier = site.inbox.version(stored.approved)
        k = stored.k or max(earlier.k, site.settings.policy.k)
        before = _describe(site, earlier, stored.site, k) if stored.site in earlier.sites else {}
        heading = f"Changed since version {earlier.version}, which you approved"
        first[heading] = _changes(before, sections) or ["Nothing but the version number."]
    return first | sections


def _changes(before: Sections, after: Sections) -> list[str]:
    old, new = ([line for part in each.values() for line in part] for each in (before, after))
    marks = {"- ": "was: ", "+ ": "now: "}
    return [
        marks[line[:2]] + line[2:].strip() for line in difflib.ndiff(old, new) if line[:2] in marks
    ]


def _describe(site: Site, study: Study, name: str, k: int) -> Sections:
    membership = site.settings.membership(study.lead)
    held = site.settings.policy.hold_releases
    return {
        "Who asks": [
            f"{membership.lead_name if membership else ''}, with the key from your invitation "
            f"({fingerprint(study.lead)}).",
            f"Title: {study.title or study.name}",
            f"It ends on {study.expires}. Then the rows extracted for it are deleted.",
        ],
        "Which patients": list(_patients(study)),
        "What runs here": list(_work(study, name)),
        "What will leave": [
            *_releases(study, name, k),
            "Each release waits for your review." if held else "Releases then go on their own.",
        ],
        "Who will see it": list(_audience(study, name, membership.address if membership else "")),
    }


def _cohort(role: str, definition: CohortDefinition) -> Iterator[str]:
    # The digest makes a change show even where the words would stay the same.
    yield f"{role} (definition {digest_of(definition)[:12]}):"
    yield from (f"  {line}" for line in definition.describe())


def _patients(study: Study) -> Iterator[str]:
    yield from _cohort("Target", study.target)
    for role, cohorts in {
        "Outcome": study.outcomes,
        "Subgroup": study.subgroups,
        "Further target, for validation only,": study.validation_targets,
    }.items():
        for name, definition in cohorts.items():
            yield from _cohort(f"{role} {name}", definition)
    if study.sample:
        yield f"A random sample of at most {study.sample:,} people."
    start, end = study.population.risk_window
    yield f"Outcomes count from day {start} to day {end}."
    yield f"Population rules: {_settings(study.population.model_dump(exclude={'risk_window'}))}."


def _features(settings: FeatureSettings) -> str:
    rest = settings.model_dump(exclude={"analyses"}, exclude_defaults=True)
    return ", ".join(settings.analyses) + (f"; {_settings(rest)}" if rest else "")


def _work(study: Study, name: str) -> Iterator[str]:
    developed, validated = model_counts(study, name)
    yield "Read-only queries that this agent builds itself. The study holds no SQL and no code."
    if recipes(study):
        yield f"Features: {_features(study.features)}."
    if developed:
        designs = ", ".join(
            f"{design.name} ({design.test:.0%} held out)" if design.test else design.name
            for design, repeat in study.splits
            if repeat == 1
        )
        yield f"Develop {developed:,} models, with {designs}; repeats: {study.splits[-1][1]}."
        for learner, feature_set in recipes(study):
            grid = f" ({_settings(learner.grid)})" if learner.grid else ""
            yield f"  {learner.name} on {feature_set} features{grid}"
    if validated:
        yield f"Validate up to {validated:,} models from elsewhere."
        for label, comparator in study.comparators.items():
            yield f"  {label}: {_imported(comparator.model)}"
    rest = {"seed", "interval", "recalibration", "context", "parsimonious", "leave_one_out"}
    other = study.model_dump(include=rest) | study.preprocessing.model_dump()
    yield f"Other settings: {_settings(other)}."


def _imported(model: LinearModel) -> str:
    return (
        f"supplied by the lead, with {len(model.coefficients)} coefficients "
        f"(model {digest_of(model)[:12]}) on {_features(model.features)}"
    )


def _releases(study: Study, name: str, k: int) -> Iterator[str]:
    yield "No patient row, identifier or date. Of an error, only a fixed code."
    yield (
        f"Counts in bands of {k}, with 0 to {k} hidden: people left after each cohort rule, and by "
        "age group, sex and subgroup. The mean and SD of age and of prior observation."
    )
    for label, concepts in study.table1.items():
        yield f"  Also people with {label}: {_settings({'concepts': concepts})}"
    if study.selects_features and name in study.contributors:
        chosen = _settings(study.selection.model_dump())
        yield f"The ids of features that predict the outcome here, with no scores ({chosen})."
    if model_counts(study, name)[0]:
        yield (
            f"The models, rounded. Each feature or leaf covers more than {k} people with the "
            f"outcome and more than {k} without."
        )
        if _TREE_LEARNERS & {learner.name for learner in study.models}:
            yield "  Some are tree models, which are large: consider policy.hold_releases."
    yield (
        "For each model, rounded measures of performance, banded tables of risk, and banded "
        "counts for its 20 largest features. Groups that are too small are withheld."
    )
    yield "Your vocabulary's version, and the names of released concepts other than local ones."


def _audience(study: Study, name: str, address: str) -> Iterator[str]:
    yield f"The lead and the operator of {address} see all of it. The lead may publish it."
    if study.has_supersets and name in study.contributors:
        yield "Every site below receives your feature lists."
    if model_counts(study, name)[0]:
        yield "Sites below that validate receive your models, with their results here."
    for other, entry in study.sites.items():
        roles = [*entry.roles, *["contribute"] * (other in study.contributors)]
        key = "this site" if other == name else fingerprint(entry.key or "")
        yield f"  {other}: {', '.join(roles) or 'no role'} ({key})"


def _settings(values: dict[str, object]) -> str:
    def shown(value: object) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        if isinstance(value, tuple) and len(value) > 12:
            return f"{len(value)} listed (list {digest_of(value)[:12]})"
        if isinstance(value, tuple):
            return "/".join(map(shown, value))
        return f"{value:g}" if isinstance(value, float) else str(value)

    given = {key: value for key, value in values.items() if value is not None}
    return ", ".join(f"{key.replace('_', ' ')} {shown(value)}" for key, value in given.items())
