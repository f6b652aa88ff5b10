"""Everything that a site can release. What these schemas do not list cannot leave."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ipev_protocol.document import Digest, Document, Name
from ipev_protocol.errors import Code
from ipev_protocol.releases.evaluations import Evaluation, FeatureUse
from ipev_protocol.releases.values import (
    Band,
    ConceptNames,
    FourDecimals,
    Identifier,
    OneDecimal,
    Released,
    StudyName,
    ThreeDecimals,
    ThreeFigures,
    TwoFigures,
    VocabularyText,
    significant,
)
from ipev_protocol.study.models import LinearModel, SiteModel
from ipev_protocol.study.population import AttritionStep
from ipev_protocol.trust.signing import PublicKey, Signable

StepKind = Literal["consent", "describe", "propose", "develop", "validate", "compare"]
BandWidth = Annotated[int, Field(ge=10, le=1000, multiple_of=10)]
Attempt = Annotated[int, Field(ge=1, le=1000)]

AGE_GROUPS = tuple(range(0, 95, 5))  # The last is open: 90 and over.


class Failure(Document):
    kind: Literal["failure"] = "failure"
    code: Code


class Remaining(Document):
    step: AttritionStep
    patients: Band
    events: Band


class Spread(Document):
    mean: OneDecimal
    sd: OneDecimal


class Characteristics(Document):
    """Table 1. `age_groups` follows AGE_GROUPS; the spreads need more than 100 people."""

    patients: Band
    events: Band
    female: Band
    male: Band
    age_groups: tuple[Band, ...] = Field(min_length=len(AGE_GROUPS), max_length=len(AGE_GROUPS))
    subgroups: dict[StudyName, Band]
    conditions: dict[StudyName, Band]
    age: Spread | None
    days_of_prior_observation: Spread | None


class Summary(Document):
    """`inclusion` counts the target's people after its entry events, then after each rule."""

    kind: Literal["describe"] = "describe"
    vocabulary_version: VocabularyText
    derived_tables: tuple[Literal["condition_era", "drug_era"], ...]
    inclusion: tuple[Band, ...]
    attrition: tuple[Remaining, ...]
    characteristics: Characteristics


class Proposal(Document):
    """Covariate ids, or concept ids where the study selects by concept."""

    kind: Literal["propose"] = "propose"
    chi_square: tuple[Identifier, ...]
    pnf: tuple[Identifier, ...]
    names: ConceptNames

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(list(ids) != sorted(set(ids)) for ids in (self.chi_square, self.pnf)):
            raise ValueError("lists must be sorted by identifier, so that they show no rank")
        return self


class Development(Document):
    """`usable_features` counts what the feature set offered and the gate let through."""

    kind: Literal["develop"] = "develop"
    model: Annotated[SiteModel, Released.MODEL_STRUCTURE]
    names: ConceptNames
    tuning: dict[StudyName, ThreeFigures]
    usable_features: Annotated[int, Field(ge=0), Released.MODEL_STRUCTURE]
    evaluations: tuple[Evaluation, ...] = Field(min_length=1)
    feature_use: FeatureUse

    @model_validator(mode="after")
    def _check(self) -> Self:
        if isinstance(self.model, LinearModel):
            numbers = {self.model.intercept, *self.model.coefficients.values()}
        else:
            numbers = {self.model.base}
            for tree in self.model.trees:
                numbers.update(tree.value, tree.threshold, (tree.weight,))
            if self.model.calibration:
                numbers.update((self.model.calibration.intercept, self.model.calibration.slope))
        if any(number != significant(number, 3) for number in numbers):
            raise ValueError("a released model's numbers have at most 3 significant figures")
        return self


class Validation(Document):
    kind: Literal["validate"] = "validate"
    evaluations: tuple[Evaluation, ...] = Field(min_length=1)
    feature_use: FeatureUse


class Comparison(Document):
    """A visiting model's AUROC minus that of the site's own, paired on its held-out rows."""

    kind: Literal["compare"] = "compare"
    difference: FourDecimals
    lower: ThreeDecimals
    upper: ThreeDecimals
    p_value: TwoFigures


Body = Failure | Summary | Proposal | Development | Validation | Comparison


class Release(Signable):
    message_type = "release"

    study: StudyName
    lead: Annotated[PublicKey, Released.IDENTIFIER]
    site: StudyName
    kind: StepKind
    step: Annotated[Digest, Released.IDENTIFIER]
    attempt: Annotated[Attempt, Released.IDENTIFIER]
    k: Annotated[BandWidth, Released.IDENTIFIER]
    body: Body = Field(discriminator="kind")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.body.kind not in ("failure", self.kind):
            raise ValueError(f"a {self.kind} step cannot release a {self.body.kind} result")
        return self


class FailedAttempt(Document):
    site: Name
    step: Digest
    attempt: Attempt


class Retry(Signable):
    """The lead's note that these failures may be tried once more."""

    message_type = "retry"

    study: Name
    failures: tuple[FailedAttempt, ...] = Field(min_length=1)
