"""What each site should do next: a pure function of the study and the releases so far.

A step's digest covers the settings that it reads and its input releases, and never the roster,
so a new version of a study reuses whatever it does not change.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import product
from typing import NamedTuple

from ipev_protocol.document import as_json, digest_of
from ipev_protocol.planning.federation import Federation
from ipev_protocol.planning.model_key import ModelKey
from ipev_protocol.planning.progress import Progress
from ipev_protocol.planning.step import Evaluations, Round, Step, StepAt, successes
from ipev_protocol.releases.evaluations import Rows
from ipev_protocol.releases.kinds import KINDS, StepKind
from ipev_protocol.study.definition import (
    AGE_SEX_SET,
    ALL_SITES,
    OTHER_SITES,
    PARSIMONIOUS_SET,
    SELECTED_SETS,
    SUPERSETS,
    Heading,
    Study,
    StudyDraft,
)
from ipev_protocol.study.designs import Design
from ipev_protocol.study.learners import FEDERATED, Learner
from ipev_protocol.study.problems import Problem
from ipev_protocol.study.questions import TARGET

LASSO = Learner(name="lasso")


def plan(study: Study, site: str, progress: Progress) -> list[Step]:
    """Every step of one site, in the order to take them."""
    return _Planning(study, progress).steps(site)


def plan_network(study: Study, progress: Progress) -> dict[str, list[Step]]:
    """`plan` for every site, sharing the work."""
    planning = _Planning(study, progress)
    return {site: planning.steps(site) for site in study.sites}


def count_steps(study: Study, site: str) -> Counter[StepKind]:
    """A plan can hold millions of steps, so one split of each design stands for all of them."""
    counts: Counter[StepKind] = Counter()
    alike = Counter(design for design, _ in study.splits)
    problems = len(study.problems)
    for step in _Planning(study, Progress(), one_split_each=True).steps(site):
        counts[step.kind] += alike[step.design] * problems if step.design else 1
    return counts


def consent_step(study: Heading) -> str:
    """A site that declines says so under this digest, so a new version asks it afresh."""
    return digest_of("consent", study.id, study.version)


def recipes(study: StudyDraft) -> list[tuple[Learner, str]]:
    """The learner and feature set of each model that is developed for one split."""
    asked = [
        (learner, name)
        for learner in sorted(study.models, key=lambda each: each.name == FEDERATED)
        for name in (study.federated_sets if learner.name == FEDERATED else study.feature_sets)
    ]
    if study.parsimonious:
        asked.append((LASSO, PARSIMONIOUS_SET))
    return [(LASSO, AGE_SEX_SET), *asked] if asked else []


class _Split(NamedTuple):
    problem: Problem
    design: Design | None
    repeat: int
    digest: str


class _Recipe(NamedTuple):
    split: _Split
    design: Design
    model: str
    feature_set: str
    digest: str

    def at(self, site: str) -> ModelKey:
        problem, split = self.split.problem, (self.design.name, self.split.repeat)
        about = problem.target, problem.outcome, problem.risk_window
        return ModelKey(*about, self.model, self.feature_set, *split, site)


@dataclass
class _Planning:
    study: Study
    progress: Progress
    one_split_each: bool = False
    _described: dict[tuple[str, Problem], Step] = field(default_factory=dict)
    _proposed: dict[str, list[Step]] = field(default_factory=dict)
    _developed: dict[tuple[str, str], Step] = field(default_factory=dict)
    _federations: dict[str, Federation] = field(default_factory=dict)

    def __post_init__(self) -> None:
        study = self.study
        self._consent = consent_step(study)
        self._developers = study.sites_that("develop")
        self._features = cache(lambda feature_set: digest_of(study.features_of(feature_set)))
        self._name_of = cache(study.name_of)
        groups = digest_of(list(study.subgroups.items()), list(study.validation_targets.items()))
        measures = study.interval, study.recalibration, study.context, *study.thresholds
        self._evaluation = digest_of(groups, *measures)
        follow_up = ["follow-up"] * study.measures_follow_up
        self._table1 = digest_of(study.table1, study.subgroups, *follow_up)
        self._internal = cache(partial(_internal_evaluations, study))
        self._external = cache(partial(_external_evaluations, study))
        self._populations = {each.problem: each for each in _populations(study)}
        populations, splits = list(self._populations.values()), study.splits
        if self.one_split_each:
            populations, splits = populations[:1], [each for each in splits if each[1] == 1]
        rule = ["by person"] * study.is_grid
        self._splits = [
            _Split(each.problem, design, repeat, digest_of(each.digest, design, repeat, *rule))
            for each, (design, repeat) in product(populations, splits)
        ]
        read = [(learner, name, self._settings(learner, name)) for learner, name in recipes(study)]
        every = [
            _Recipe(split, split.design, learner.name, name, digest_of(split.digest, settings))
            for split in self._splits
            for learner, name, settings in read
            if split.design
        ]
        self._recipes = [each for each in every if each.model != FEDERATED]
        self._joint_recipes = defaultdict(list)
        for each in every:
            if each.model == FEDERATED:
                self._joint_recipes[each.split].append(each)

    @cached_property
    def _own_recipes(self) -> dict[ModelKey, _Recipe]:
        """By their models' keys, with no site."""
        return {recipe.at(""): recipe for recipe in self._recipes}

    @cached_property
    def _comparators(self) -> list[tuple[_Split, str, str]]:
        named = self.study.comparators.items()
        settings = {name: digest_of(self._evaluation, name, each.model) for name, each in named}
        return [
            (population, name, settings[name])
            for problem, population in self._populations.items()
            for name, each in named
            if each.is_for(problem)
        ]

    def _settings(self, learner: Learner, feature_set: str) -> str:
        study = self.study
        read: list[object] = [learner, feature_set]
        if feature_set != AGE_SEX_SET:
            read += [self._features(feature_set), study.preprocessing]
        if feature_set == PARSIMONIOUS_SET:
            read.append(study.parsimonious)
        if feature_set in SELECTED_SETS:
            read.append(study.selection)
        return digest_of(self._evaluation, *read)

    def steps(self, site: str) -> list[Step]:
        study = self.study
        steps = [self._describe(site, problem) for problem in self._populations]
        if study.selects_features and site in study.contributors:
            position = study.contributors.index(site)
            steps += [self._proposals(split)[position] for split in self._splits]
        # Before the site's own models, since the other sites wait for each round.
        for split in self._joint_recipes:
            steps += self._federation(split).steps(site)
        if site in self._developers:
            steps += [self._develop(site, recipe) for recipe in self._recipes]
        if "validate" in study.sites[site].roles:
            steps += [*self._visits(site), *self._joint_visits(site)]
        return steps

    def _describe(self, site: str, problem: Problem) -> Step:
        if (site, problem) not in self._described:
            step = self._work(self._populations[problem], "describe", self._table1)(site)
            self._described[site, problem] = step
        return self._described[site, problem]

    def _proposals(self, split: _Split) -> list[Step]:
        if split.digest not in self._proposed:
            settings = digest_of(self._features("all"), self.study.selection)
            propose = self._work(split, "propose", settings)
            self._proposed[split.digest] = list(map(propose, self.study.contributors))
        return self._proposed[split.digest]

    def _develop(self, site: str, recipe: _Recipe) -> Step:
        if (site, recipe.digest) not in self._developed:
            self._developed[site, recipe.digest] = self._work(
                *(recipe.split, "develop", recipe.digest, recipe.at(site)),
                evaluations=self._internal(recipe.design),
                proposals=self._proposals(recipe.split) if recipe.feature_set in SUPERSETS else (),
            )(site)
        return self._developed[site, recipe.digest]

    def _federation(self, split: _Split) -> Federation:
        if split.digest not in self._federations:
            study = self.study
            matrices = {name: self._features(name) for name in study.federated_matrices}
            settings = digest_of(matrices, study.preprocessing)
            (learner,) = (each for each in study.models if each.name == FEDERATED)
            self._federations[split.digest] = Federation(
                partial(self._work, split),
                offers=list(map(self._work(split, "offer", settings), study.federation)),
                proposals=self._proposals(split) if study.has_supersets else (),
                keys=[recipe.at(ALL_SITES) for recipe in self._joint_recipes[split]],
                rounds=int(learner.grid["rounds"][0]),
                population=self._populations[split.problem].digest,
            )
        return self._federations[split.digest]

    def _joint_visits(self, site: str) -> Iterator[Step]:
        """A site whose rows went into a model judges it on those that it held out."""
        for split, joint in self._joint_recipes.items():
            federation = self._federation(split)
            for recipe, without in product(joint, (None, site)):
                if model := federation.models.get((recipe.feature_set, without)):
                    is_member = site in federation.members and not without
                    rows: tuple[Rows, ...] = ("test",) if is_member else ("all", "test")
                    key = recipe.at(OTHER_SITES if without else ALL_SITES)
                    yield from self._visit(site, recipe, key, rows, [model])

    def _visit(
        self, site: str, recipe: _Recipe, key: ModelKey, rows: tuple[Rows, ...], models: list[Step]
    ) -> Iterator[Step]:
        """Validate a model from elsewhere and, for context, compare it with the site's own."""
        study = self.study
        is_average = key.developed_at == OTHER_SITES and key.model != FEDERATED
        weighting = study.leave_one_out if is_average else ""
        work, settings = partial(self._work, recipe.split), f"{recipe.digest} {weighting}"
        yield work("validate", settings, key, rows, models=models)(site)
        compares = study.context and site in self._developers and recipe.design.test
        if compares and (own := self._own_recipes.get(key.at_home(""))):
            own_model = [self._develop(site, own)]
            yield work("compare", settings, key, models=models, own_model=own_model)(site)

    def _visits(self, site: str) -> Iterator[Step]:
        study = self.study
        for population, name, settings in self._comparators:
            # At home it was trained on these people, and nobody knows any more on which.
            if site not in study.comparators[name].homes:
                key = ModelKey.imported(population.problem, name)
                yield self._work(population, "validate", settings, key, ("all",), models=())(site)
        others = [other for other in self._developers if other != site]
        visitors = {other: [other] for other in others}
        averaged = [other for other in others if other in study.contributors]
        if study.leave_one_out and len(averaged) > 1:
            visitors[OTHER_SITES] = averaged
        for recipe in self._recipes:
            rows = self._rows(site, recipe)
            for origin, members in visitors.items():
                models = [self._develop(member, recipe) for member in members]
                yield from self._visit(site, recipe, recipe.at(origin), rows, models)

    def _rows(self, site: str, recipe: _Recipe) -> tuple[Rows, ...]:
        if not self.study.visits_held_out_rows:
            return ("all",)
        if recipe.feature_set in SUPERSETS and site in self.study.contributors:
            # Its training rows chose some of the features, and would flatter the model.
            proposal = self._proposals(recipe.split)[self.study.contributors.index(site)]
            if proposal.state == "done":
                return ("test",)
        # Held-out rows too, so that feature sets can be compared on the same people.
        return ("all", "test")

    def _work(
        self,
        split: _Split,
        kind: StepKind,
        settings: str,
        model: ModelKey | None = None,
        rows: tuple[Rows, ...] = (),
        *,
        evaluations: Evaluations = (),
        round: Round | None = None,
        **needs: Sequence[Step],
    ) -> StepAt:
        """Work that waits for all that it `needs`, and needs a success of each name.

        Most of a step is the same at every site that takes it, and is worked out once.
        """
        open_ = [each for steps in needs.values() for each in steps if each.is_open]
        awaited = tuple({name: None for it in open_ for name in it.waiting_for or (it.site,)})
        lacking = [steps[0] for steps in needs.values() if steps and all(s.code for s in steps)]
        inputs = {name: successes(steps) for name, steps in needs.items()}
        digest = None
        if not open_:
            sources = sorted(each.digest for receipts in inputs.values() for each in receipts)
            digest = digest_of(kind, split.digest, settings, rows, sources)
        about = split.problem, self._name_of(split.problem), split.design, split.repeat, model
        planned = *about, evaluations or self._external(rows), inputs, digest

        def at(site: str) -> Step:
            receipt = self.progress.get(site, digest) if digest else None
            step = partial(Step, kind, site, *planned, receipt, round=round)
            if receipt and not self.progress.is_retried(receipt):
                return step("failed" if receipt.code else "done", code=receipt.code, cause=site)

            if declined := self.progress.get(site, self._consent):
                return step("blocked", code=declined.code, cause=site)
            attempt = None if open_ or lacking else receipt.attempt + 1 if receipt else 1
            if not KINDS[kind].blocks and (summary := self._describe(site, split.problem)).code:
                # A release made before the summary failed may arrive after it, and counts.
                return step("blocked", attempt, summary.code, site)
            if lacking:
                return step("blocked", code=lacking[-1].code, cause=lacking[-1].cause)
            return step("waiting", waiting_for=awaited) if open_ else step("ready", attempt)

        return at


def _populations(study: Study) -> Iterator[_Split]:
    """A target's and a window's names are left out, so that naming one repeats no work."""
    targets = {name: as_json(cohort) for name, cohort in study.named_targets.items()}
    outcomes = {name: as_json(cohort) for name, cohort in study.outcomes.items()}

    @cache
    def entries(target: str, window: str) -> str:
        return digest_of(targets[target], study.sample, study.seed, study.populations[window])

    for each in study.problems:
        parts = entries(each.target, each.risk_window), each.outcome, outcomes[each.outcome]
        yield _Split(each, None, 1, digest_of(*parts))


def _internal_evaluations(study: Study, design: Design) -> Evaluations:
    """Where a site judges its own model. The first gives the internal estimate."""
    own, further = [TARGET, *study.subgroups], study.validation_targets
    rows: Rows = "test" if design.test else "cv" if design.folds else "train"
    return (
        *((group, rows) for group in own),
        *((group, "test") for group in further),
        *((group, "train") for group in own if design.test and study.subgroups),
    )


def _external_evaluations(study: Study, rows: tuple[Rows, ...]) -> Evaluations:
    groups = [TARGET, *study.subgroups, *study.validation_targets]
    return tuple((group, each) for each in rows for group in groups)
