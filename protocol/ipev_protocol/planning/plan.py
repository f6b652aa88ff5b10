"""What each site should do next: a pure function of the study and the releases so far.

A step's digest covers the settings that it reads and its input releases, and never the roster,
so a new version of a study reuses whatever it does not change.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Literal, NamedTuple

from ipev_protocol.document import digest_of
from ipev_protocol.errors import Code
from ipev_protocol.planning.progress import Progress, Receipt
from ipev_protocol.releases.evaluations import Rows
from ipev_protocol.releases.release import StepKind
from ipev_protocol.study.definition import IMPORTED, OTHER_SITES, SUPERSETS, Study, StudyDraft
from ipev_protocol.study.designs import Design
from ipev_protocol.study.learners import Learner

AGE_SEX_SET = "age_sex"
PARSIMONIOUS_SET = "parsimonious"
LASSO = Learner(name="lasso")

State = Literal["ready", "waiting", "done", "failed", "blocked"]


class ModelKey(NamedTuple):
    """Names a model in tables and files. The fields are columns of metrics.csv."""

    outcome: str
    model: str
    feature_set: str
    design: str
    repeat: int
    developed_at: str


@dataclass(frozen=True, slots=True)
class Step:
    """One piece of work at one site.

    `failed` means that the site released `code`; `blocked` that an earlier step did, at `cause`.
    `digest` is None until the inputs are known. For `compare`, the site's own model is the last
    input. `receipt` is the release that counts so far, and `attempt` the one that is due.
    """

    kind: StepKind
    site: str
    outcome: str
    state: State
    design: Design | None = None
    repeat: int = 1
    model: ModelKey | None = None
    rows: tuple[Rows, ...] = ()
    inputs: tuple[Receipt, ...] = ()
    digest: str | None = None
    receipt: Receipt | None = None
    attempt: int = 1
    code: Code | None = None
    cause: str | None = None
    waiting_for: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        words = [self.kind, self.outcome]
        if self.model:
            words += [self.model.model, self.model.feature_set]
        if self.design:
            words.append(self.design.name + (f" #{self.repeat}" if self.repeat > 1 else ""))
        if self.model and self.kind != "develop":
            words.append(f"from {self.model.developed_at}")
        return " ".join(words)


def plan(study: Study, site: str, progress: Progress) -> list[Step]:
    """Every step of one site, in the order to take them."""
    return _Planning(study, progress).steps(site)


def plan_network(study: Study, progress: Progress) -> dict[str, list[Step]]:
    """`plan` for every site, sharing the work."""
    planning = _Planning(study, progress)
    return {site: planning.steps(site) for site in study.sites}


def consent_step(study: Study) -> str:
    """A site that declines says so under this digest, so a new version asks it afresh."""
    return digest_of("consent", study.id, study.version)


def shared_kinds(study: Study, site: str) -> set[StepKind]:
    """The kinds of other sites' releases that this site's steps need.

    It also needs their failures to describe, which hold only a code, but never their summaries.
    """
    kinds: set[StepKind] = {"consent"}
    if study.has_supersets:
        kinds.add("propose")
    if "validate" in study.sites[site].roles:
        kinds.add("develop")
    return kinds


def recipes(study: StudyDraft) -> list[tuple[Learner, str]]:
    """The learner and feature set of each model that a site develops for one split."""
    asked: list[tuple[Learner, str]] = list(product(study.models, study.feature_sets))
    if study.parsimonious:
        asked.append((LASSO, PARSIMONIOUS_SET))
    return [(LASSO, AGE_SEX_SET), *asked] if asked else []


class _Split(NamedTuple):
    outcome: str
    design: Design | None
    repeat: int
    digest: str


class _Recipe(NamedTuple):
    split: _Split
    model: str
    feature_set: str
    digest: str

    def at(self, site: str) -> ModelKey:
        outcome, design, repeat, _ = self.split
        name = design.name if design else IMPORTED
        return ModelKey(outcome, self.model, self.feature_set, name, repeat, site)


@dataclass
class _Planning:
    study: Study
    progress: Progress
    _described: dict[tuple[str, str], Step] = field(default_factory=dict)
    _proposed: dict[str, list[Step]] = field(default_factory=dict)
    _developed: dict[tuple[str, str], Step] = field(default_factory=dict)

    def __post_init__(self) -> None:
        study = self.study
        self._consent = consent_step(study)
        self._developers = study.sites_that("develop")
        self._features = digest_of(study.features)
        groups = digest_of(list(study.subgroups.items()), list(study.validation_targets.items()))
        self._evaluation = digest_of(groups, study.interval, study.recalibration, study.context)
        self._table1 = digest_of(study.table1, study.subgroups)
        target = digest_of(study.target, study.sample, study.seed, study.population)
        self._populations = {
            name: _Split(name, None, 1, digest_of(target, name, cohort))
            for name, cohort in study.outcomes.items()
        }
        self._splits = [
            _Split(name, design, repeat, digest_of(population.digest, design, repeat))
            for name, population in self._populations.items()
            for design, repeat in study.splits
        ]
        read = [(learner, name, self._settings(learner, name)) for learner, name in recipes(study)]
        self._recipes = [
            _Recipe(split, learner.name, name, digest_of(split.digest, settings))
            for split in self._splits
            for learner, name, settings in read
        ]

    def _settings(self, learner: Learner, feature_set: str) -> str:
        study = self.study
        read: list[object] = [learner, feature_set]
        if feature_set != AGE_SEX_SET:
            read += [self._features, study.preprocessing]
        if feature_set == PARSIMONIOUS_SET:
            read.append(study.parsimonious)
        if feature_set in ("local", *SUPERSETS):
            read.append(study.selection)
        return digest_of(self._evaluation, *read)

    def steps(self, site: str) -> list[Step]:
        study = self.study
        steps = [self._describe(site, outcome) for outcome in study.outcomes]
        if study.selects_features and site in study.contributors:
            position = study.contributors.index(site)
            steps += [self._proposals(split)[position] for split in self._splits]
        if site in self._developers:
            steps += [self._develop(site, recipe) for recipe in self._recipes]
        if "validate" in study.sites[site].roles:
            steps += self._visits(site)
        return steps

    def _describe(self, site: str, outcome: str) -> Step:
        if (site, outcome) not in self._described:
            step = self._step("describe", site, self._populations[outcome], self._table1)
            self._described[site, outcome] = step
        return self._described[site, outcome]

    def _proposals(self, split: _Split) -> list[Step]:
        if split.digest not in self._proposed:
            settings = digest_of(self._features, self.study.selection)
            self._proposed[split.digest] = [
                self._step("propose", site, split, settings) for site in self.study.contributors
            ]
        return self._proposed[split.digest]

    def _develop(self, site: str, recipe: _Recipe) -> Step:
        if (site, recipe.digest) not in self._developed:
            merged = self._proposals(recipe.split) if recipe.feature_set in SUPERSETS else ()
            self._developed[site, recipe.digest] = self._step(
                "develop", site, recipe.split, recipe.digest, recipe.at(site), any_of=merged
            )
        return self._developed[site, recipe.digest]

    def _visits(self, site: str) -> Iterator[Step]:
        """Validate each model from elsewhere and, for context, compare it with the site's own."""
        study = self.study
        for name, comparator in study.comparators.items():
            if comparator.developed_at == site:
                continue  # It was trained on these people, and nobody knows any more on which.
            population = self._populations[comparator.outcome]
            key = _Recipe(population, name, IMPORTED, "").at(IMPORTED)
            settings = digest_of(self._evaluation, name, comparator.model)
            yield self._step("validate", site, population, settings, key, rows=("all",))
        others = [other for other in self._developers if other != site]
        averaged = [other for other in others if other in study.contributors]
        for recipe in self._recipes:
            split = recipe.split
            visitors = [(other, [other]) for other in others]
            if study.leave_one_out and len(averaged) > 1:
                visitors.append((OTHER_SITES, averaged))
            rows = self._rows(site, recipe)
            compared = study.context and site in self._developers and _has_test(split)
            own = self._develop(site, recipe) if compared else None
            for origin, members in visitors:
                models = [self._develop(member, recipe) for member in members]
                weighting = study.leave_one_out if origin == OTHER_SITES else ""
                settings, key = f"{recipe.digest} {weighting}", recipe.at(origin)
                yield self._step("validate", site, split, settings, key, models, rows=rows)
                if own:
                    yield self._step("compare", site, split, settings, key, models, own)

    def _rows(self, site: str, recipe: _Recipe) -> tuple[Rows, ...]:
        if not self.study.selects_features:
            return ("all",)
        if recipe.feature_set in SUPERSETS and site in self.study.contributors:
            # Its training rows chose some of the features, and would flatter the model.
            proposal = self._proposals(recipe.split)[self.study.contributors.index(site)]
            if proposal.state == "done":
                return ("test",)
        # Held-out rows too, so that feature sets can be compared on the same people.
        return ("all", "test")

    def _step(
        self,
        kind: StepKind,
        site: str,
        split: _Split,
        settings: str,
        model: ModelKey | None = None,
        any_of: Sequence[Step] = (),
        and_also: Step | None = None,
        rows: tuple[Rows, ...] = (),
    ) -> Step:
        """Resolve a step that waits for all of `any_of`, and needs at least one to succeed."""

        def step(state: State, **known: object) -> Step:
            place = (kind, site, split.outcome, state, split.design, split.repeat, model, rows)
            return Step(*place, **known)  # type: ignore[arg-type]

        needed = [*any_of, and_also] if and_also else any_of
        open_ = [each for each in needed if each.state in ("ready", "waiting")]
        inputs = tuple(each.receipt for each in needed if each.state == "done" and each.receipt)
        digest = None
        if not open_:
            sources = sorted(each.digest for each in inputs)
            digest = digest_of(kind, split.digest, settings, rows, sources)
        receipt = self.progress.get(site, digest) if digest else None
        if receipt and not self.progress.is_retried(receipt):
            state: State = "failed" if receipt.code else "done"
            return step(
                state, inputs=inputs, digest=digest, receipt=receipt, code=receipt.code, cause=site
            )

        if declined := self.progress.get(site, self._consent):
            return step("blocked", code=declined.code, cause=site)
        if kind != "describe" and (summary := self._describe(site, split.outcome)).code:
            return step("blocked", code=summary.code, cause=site)
        if and_also and and_also.code:
            return step("blocked", code=and_also.code, cause=and_also.cause)
        if any_of and all(each.code for each in any_of):
            return step("blocked", code=any_of[0].code, cause=any_of[0].cause)
        if open_:
            sites = (name for each in open_ for name in each.waiting_for or (each.site,))
            return step("waiting", waiting_for=tuple(dict.fromkeys(sites)))
        attempt = receipt.attempt + 1 if receipt else 1
        return step("ready", inputs=inputs, digest=digest, receipt=receipt, attempt=attempt)


def _has_test(split: _Split) -> bool:
    return bool(split.design and split.design.test)
