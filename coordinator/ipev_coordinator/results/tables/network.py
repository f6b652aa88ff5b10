"""A study's signed documents, verified and matched to the steps of its plan."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from ipev_coordinator.results.tables.metrics import Measurements, measure
from ipev_coordinator.results.tables.statuses import baseline_status
from ipev_protocol.errors import Code, IpevError, Untrusted
from ipev_protocol.planning.model_key import ModelKey
from ipev_protocol.planning.plan import plan_network
from ipev_protocol.planning.progress import Progress, Receipt
from ipev_protocol.planning.step import Step
from ipev_protocol.releases.evaluations import FeatureUse
from ipev_protocol.releases.follow_up import TOO_FEW_FOLLOWED
from ipev_protocol.releases.kinds import (
    Body,
    Development,
    Proposal,
    StepKind,
    Summary,
    Validation,
    WithModel,
)
from ipev_protocol.releases.opening import open_release, open_retry, open_study
from ipev_protocol.releases.release import Release
from ipev_protocol.releases.rounds import NetworkModel
from ipev_protocol.releases.supersets import are_alike
from ipev_protocol.study.definition import AGE_SEX_SET, Study
from ipev_protocol.study.problems import Problem
from ipev_protocol.study.questions import hidden_up_to
from ipev_protocol.trust.signing import Envelope, fingerprint

BodyT = TypeVar("BodyT")


@dataclass
class Network:
    """`envelopes` holds every document once. The mappings are by a release's digest."""

    study: Study
    envelopes: list[Envelope]
    divides_people: bool = False
    progress: Progress = field(default_factory=Progress)
    bodies: dict[str, Body] = field(default_factory=dict)
    measurements: dict[str, Measurements] = field(default_factory=dict)
    feature_use: dict[str, FeatureUse] = field(default_factory=dict)
    band_widths: dict[str, int] = field(default_factory=dict)
    floors: dict[str, int] = field(default_factory=dict)  # The largest count that a site hides.

    def add(self, release: Release, envelope: Envelope) -> None:
        receipt, body = Receipt.of(release, envelope), release.body
        self.progress.add(receipt)
        self.band_widths[release.site] = release.k
        self.floors[release.site] = hidden_up_to(release.k, self.divides_people)
        if isinstance(body, Development | Validation):
            self.measurements[receipt.digest] = measure(body, self.floors[release.site])
            self.feature_use[receipt.digest] = body.feature_use
        if not isinstance(body, Validation):
            self.bodies[receipt.digest] = body

    @cached_property
    def _steps(self) -> dict[StepKind, list[Step]]:
        by_kind = defaultdict(list)
        for steps in plan_network(self.study, self.progress).values():
            for step in steps:
                by_kind[step.kind].append(step)
        return by_kind

    def steps(self, *kinds: StepKind) -> list[Step]:
        return [step for kind in kinds or list(self._steps) for step in self._steps.get(kind, ())]

    @cached_property
    def origins(self) -> dict[tuple[str, str], list[str]]:
        """For each recipe, where its planned models come from: sites first, in their order."""
        keys = (step.model for step in self.steps("develop", "validate") if step.model)
        found = defaultdict(list)
        for recipe, origin in dict.fromkeys((key.recipe, key.developed_at) for key in keys):
            found[recipe].append(origin)
        return found

    @cached_property
    def meets_own_models(self) -> bool:
        """Whether any model visits a site that has a model of its own to compare it with."""
        hosts = {step.site for step in self.steps("develop")}
        return any(step.site in hosts for step in self.steps("validate"))

    @cached_property
    def _causes(self) -> dict[tuple[str | None, Problem], str]:
        """What a site's summary shows to lie behind its gate's one code.

        The gate refuses to describe a population only if it is too like an earlier one.
        """
        causes: dict[tuple[str | None, Problem], str] = {}
        for step in self.steps("describe"):
            summary = self.body(step, Summary)
            if step.code is Code.TOO_FEW_PATIENTS:
                causes[step.site, step.problem] = "described_before"
            elif summary and self.lacks_follow_up(step.problem, summary):
                causes[step.site, step.problem] = TOO_FEW_FOLLOWED
        return causes

    def lacks_follow_up(self, problem: Problem, summary: Summary) -> bool:
        is_short = summary.follow_up and summary.follow_up.drop_out == TOO_FEW_FOLLOWED
        return bool(is_short and self.study.populations[problem.risk_window].correct_drop_out)

    def status(self, step: Step) -> tuple[str, str | None]:
        """A step's status, and the sites where it failed or for which it waits."""
        if step.code is Code.TOO_FEW_PATIENTS and (step.cause, step.problem) in self._causes:
            return self._causes[step.cause, step.problem], step.cause
        if (
            step.model
            and step.model.feature_set == AGE_SEX_SET
            and not are_alike(self.members(step))
        ):
            return "mixed_baselines", None
        if step.code:
            return step.code.value, step.cause
        if step.state == "done":
            return "ok", None
        return "pending", " ".join(step.waiting_for) or step.site

    def members(self, step: Step) -> list[WithModel]:
        """The released models that a step developed or applied: several, for an average."""
        digests = [each.digest for each in step.inputs.get("models", ())] or [release_of(step)]
        return [body for each in digests if isinstance(body := self.bodies.get(each), WithModel)]

    @cached_property
    def _baselines(self) -> dict[Problem, set[str]]:
        statuses = defaultdict(set)
        for key, body in self.developments.items():
            if key.feature_set == AGE_SEX_SET:
                statuses[Problem.of(key)].add(baseline_status(body.model.covariate_ids))
        return statuses

    def baseline_label(self, problem: Problem) -> str:
        """What a problem's baselines hold, if they all hold the same."""
        only, *others = self._baselines.get(problem, [""])
        named = {"ok": "Age and sex", "age_only": "Age only", "sex_only": "Sex only"}
        return "Baseline" if others else named.get(only, "Baseline")

    def body(self, step: Step, expect: type[BodyT]) -> BodyT | None:
        body = self.bodies.get(release_of(step))
        return body if isinstance(body, expect) else None

    def finished(self, kind: StepKind, expect: type[BodyT]) -> Iterator[tuple[Step, BodyT]]:
        for step in self.steps(kind):
            if body := self.body(step, expect):
                yield step, body

    @cached_property
    def developments(self) -> dict[ModelKey, WithModel]:
        """The sites' models and the network's, but for those that leave a site out."""
        finished: list[tuple[Step, WithModel]] = [
            *self.finished("develop", Development),
            *self._of_all_sites(),
        ]
        return {step.model: body for step, body in finished if step.model}

    @cached_property
    def fitted_at(self) -> dict[ModelKey, tuple[str, ...]]:
        """The sites whose rows are in each model of the whole network."""
        steps = (step for step, _ in self._of_all_sites())
        return {it.model: it.round.sums[0].members for it in steps if it.model and it.round}

    def _of_all_sites(self) -> Iterator[tuple[Step, NetworkModel]]:
        for step, body in self.finished("conclude", NetworkModel):
            if step.round and not step.round.without:
                yield step, body

    @cached_property
    def concept_names(self) -> dict[int, str]:
        """Where vocabularies disagree on a name, the site that comes first in the roster wins."""
        names = {8507: "MALE", 8532: "FEMALE"}  # No site names an existing model's concepts.
        proposals = (body.names for _, body in self.finished("propose", Proposal))
        for each in reversed([*proposals, *(body.names for body in self.developments.values())]):
            names.update(each)
        return names


def release_of(step: Step) -> str:
    """The digest of the release that finished this step, or nothing."""
    return step.receipt.digest if step.state == "done" and step.receipt else ""


def verify(
    envelopes: Iterable[Envelope], lead: str | None = None, version: int | None = None
) -> Network:
    """Check every signature. `lead` is the lead's public key, or its fingerprint."""
    documents = list({(each.digest, each.signature): each for each in envelopes}.values())
    if version is not None:
        documents = _as_of(documents, version, lead)
    study, *earlier = _versions(documents, lead)
    network = Network(study, documents, any(it.divides_people for it in (study, *earlier)))
    for envelope in documents:
        if envelope.type == "retry":
            network.progress.allow(open_retry(envelope, study))
        elif envelope.type != "study" and (release := _open(envelope, study, earlier)):
            network.add(release, envelope)
    return network


def _as_of(documents: list[Envelope], version: int, lead: str | None) -> list[Envelope]:
    """Documents are kept in the order of their arrival: these came before any later version."""
    numbers = sorted(study.version for study in _versions(documents, lead))
    if version not in numbers:
        known = ", ".join(map(str, numbers))
        raise IpevError(f"These documents hold no version {version}. Choose from: {known}.")
    kept, has_begun = [], False
    for envelope in documents:
        number = open_study(envelope, envelope.signer).version if envelope.type == "study" else 0
        if number <= version:
            kept.append(envelope)
        elif has_begun:
            break
        has_begun |= number == version
    return kept


def _versions(documents: Sequence[Envelope], lead: str | None) -> list[Study]:
    """Every version of the one study, newest first."""
    envelopes = [each for each in documents if each.type == "study"]
    if not envelopes:
        raise IpevError(
            "These documents hold no study. Use the releases folder of a results folder, "
            "as `ipev run` or `ipev study results` writes it."
        )
    signer = envelopes[0].signer
    if lead is not None and lead.strip().lower() not in (signer, fingerprint(signer)):
        raise Untrusted(
            "unknown_signer",
            f"The study is signed by {fingerprint(signer)}, which is not the key that you "
            "expect. Check the fingerprint with the study lead.",
        )
    studies = [open_study(envelope, signer) for envelope in envelopes]
    if len(names := sorted({study.name for study in studies})) > 1:
        raise IpevError(f"These documents mix the studies {', '.join(names)}. Give one at a time.")
    if len({study.version for study in studies}) < len(studies):
        raise Untrusted("forked", "Two different studies carry one version. Tell the study lead.")
    return sorted(studies, key=lambda study: -study.version)


def _open(envelope: Envelope, study: Study, earlier: Sequence[Study]) -> Release | None:
    """A release that only an earlier version accepts, as from a removed site, no longer counts."""
    try:
        return open_release(envelope, study)
    except Untrusted:
        for version in earlier:
            with suppress(Untrusted):
                open_release(envelope, version)
                return None
        raise
