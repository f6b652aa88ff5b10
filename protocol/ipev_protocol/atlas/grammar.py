"""How criteria nest into groups, and groups into a definition. Defaults are those of Circe."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, create_model, field_validator, model_validator

from ipev_protocol.atlas import values
from ipev_protocol.atlas.domains import (
    DEMOGRAPHICS,
    DOMAINS,
    IGNORED_OPTIONS,
    NOT_IN_CDM_5,
    REFUSED_OPTIONS,
    Domain,
)
from ipev_protocol.atlas.values import DayCount, Label, NotNegative, Part, Whole, in_any_case

MAX_INCLUSION_RULES = 200

_COUNTABLE = {"START_DATE", "END_DATE"}.union(*(d.countable.split() for d in DOMAINS.values()))


def _option(key: str, domain: Domain) -> tuple[Any, Any]:
    """An option's type and default follow from its name."""
    if f"{key}*" in domain.options.split():
        return tuple[values.Concept, ...], ()
    if key in ("First", "Abnormal") or key.endswith("Exclude"):
        return bool, False
    endings: dict[tuple[str, ...], Any] = {
        ("CS",): values.ConceptSetChoice,
        ("CodesetId", "Concept"): Whole,
        ("Date",): values.DateRange,
        ("UserDefinedPeriod",): values.Period,
        ("StopReason", "LotNumber", "UniqueDeviceId", "AsString", "SourceId"): values.TextFilter,
    }
    kind = next((kind for ends, kind in endings.items() if key.endswith(ends)), values.NumberRange)
    return kind | None, None


def _options(name: str, domain: Domain, **nested: Any) -> Any:
    ignored = IGNORED_OPTIONS.get(name, [])
    fields = {key: _option(key, domain) for key in domain.keys} | nested
    kept: dict[str, Any] = {key: field for key, field in fields.items() if key not in ignored}
    model = create_model(name, __base__=Part, __module__=__name__, **kept)
    model.ignored_keys = frozenset(ignored)
    model.refused_keys = dict.fromkeys(REFUSED_OPTIONS.get(name, []), NOT_IN_CDM_5)
    if "CodesetId" not in kept:  # ATLAS 3 writes a null one on every criterion.
        model.refused_keys["CodesetId"] = "this kind of event has no concept. Remove it in ATLAS."
    return model


class OneOf(Part):
    """An object whose only key names its kind."""

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError(f"should have exactly one of {', '.join(type(self).model_fields)}")
        return self


def _event_kinds() -> dict[str, Any]:
    shared = {
        "CorrelatedCriteria": ("Group | None", None),
        "DateAdjustment": (values.DateShift | None, None),
    }
    of_eras = {
        "CriteriaList": ("tuple[Event, ...]", Field(min_length=1)),
        "GapDays": (DayCount, 0),
    }
    return {
        name: (_options(name, domain, **shared, **({} if domain.table else of_eras)) | None, None)
        for name, domain in DOMAINS.items()
    }


Event: Any = create_model("Event", __base__=OneOf, __module__=__name__, **_event_kinds())
Event.refused_keys = {"LocationRegion": NOT_IN_CDM_5}
Demographics: Any = _options("Demographics", DEMOGRAPHICS)


class WindowEdge(Part):
    Days: DayCount | None = None
    Coeff: Annotated[Whole, Field(ge=-1, le=1)]
    """Negative for days before the index date."""


class WindowOnStart(Part):
    Start: WindowEdge
    End: WindowEdge
    UseIndexEnd: bool = False
    UseEventEnd: bool = False


class WindowOnEnd(WindowOnStart):
    UseEventEnd: bool = True


class HowOften(Part):
    ignored_keys = frozenset({"CountMethod"})

    Type: Annotated[Whole, Field(ge=0, le=2)]
    """Exactly, at most, at least."""
    Count: NotNegative
    IsDistinct: bool = False
    CountColumn: str = "DOMAIN_CONCEPT"

    @model_validator(mode="before")
    @classmethod
    def _column_matters_only_if_distinct(cls, given: Any) -> Any:
        if isinstance(given, dict) and not given.get("IsDistinct"):
            known = (*_COUNTABLE, "VISIT_DETAIL_ID", "DOMAIN_SOURCE_CONCEPT")
            return {k: v for k, v in given.items() if not (k == "CountColumn" and v in known)}
        return given

    @field_validator("CountColumn")
    @classmethod
    def _is_a_column(cls, value: str) -> str:
        if value not in _COUNTABLE:
            raise ValueError(f"should be one of {', '.join(sorted(_COUNTABLE))}")
        return value


class CountedEvents(Part):
    Criteria: Event
    StartWindow: WindowOnStart
    EndWindow: WindowOnEnd | None = None
    Occurrence: HowOften
    RestrictVisit: bool = False
    IgnoreObservationPeriod: bool = False

    @model_validator(mode="after")
    def _can_be_counted(self) -> Self:
        kind, options = next(pair for pair in self.Criteria if pair[1] is not None)
        allowed = {"START_DATE", "END_DATE", *DOMAINS[kind].countable.split()}
        # In these two cases Circe writes SQL that names a column it has not selected.
        if (nested := getattr(options, "CorrelatedCriteria", None)) and not nested.is_empty:
            allowed &= {"START_DATE", "END_DATE", "VISIT_ID"}
        if kind == "PayerPlanPeriod" and options.PayerConcept is None:
            allowed.remove("DOMAIN_CONCEPT")
        if self.Occurrence.IsDistinct and self.Occurrence.CountColumn not in allowed:
            raise ValueError(
                f"distinct {self.Occurrence.CountColumn} cannot be counted for this {kind}, here "
                f"or in ATLAS. Set CountColumn to one of {', '.join(sorted(allowed))}"
            )
        return self


class Group(Part):
    Type: Annotated[Literal["ALL", "ANY", "AT_LEAST", "AT_MOST"], in_any_case(str.upper)]
    Count: NotNegative | None = None
    CriteriaList: tuple[CountedEvents, ...] = ()
    DemographicCriteriaList: tuple[Demographics, ...] = ()
    Groups: tuple["Group", ...] = ()

    @property
    def is_empty(self) -> bool:
        return not (self.CriteriaList or self.DemographicCriteriaList or self.Groups)

    @model_validator(mode="after")
    def _has_count(self) -> Self:
        if self.Type.startswith("AT_") and self.Count is None and not self.is_empty:
            raise ValueError(f"Type {self.Type} needs a Count")
        return self


class Limit(Part):
    Type: Annotated[Literal["First", "Last", "All"], in_any_case(str.capitalize)] = "First"


class Observed(Part):
    PriorDays: DayCount = 0
    PostDays: DayCount = 0


class EntryEvents(Part):
    CriteriaList: tuple[Event, ...] = Field(min_length=1)
    ObservationWindow: Observed
    PrimaryCriteriaLimit: Limit = Limit()


class InclusionRule(Part):
    display_keys = frozenset({"description"})

    name: Label = ""
    expression: Group


class FixedExit(Part):
    DateField: Literal["StartDate", "EndDate"] = "StartDate"
    Offset: DayCount = 0


class DrugExit(Part):
    DrugCodesetId: Whole
    GapDays: DayCount = 0
    Offset: DayCount = 0
    DaysSupplyOverride: DayCount | None = None


class Exit(OneOf):
    DateOffset: FixedExit | None = None
    CustomEra: DrugExit | None = None


class Collapse(Part):
    CollapseType: Literal["ERA"] = "ERA"
    EraPad: DayCount = 0


class Expression(Part):
    display_keys = frozenset({"Title", "cdmVersionRange", "expressionType"})

    ConceptSets: tuple[values.ConceptSet, ...] = ()
    PrimaryCriteria: EntryEvents
    AdditionalCriteria: Group | None = None
    QualifiedLimit: Limit = Limit()
    InclusionRules: tuple[InclusionRule, ...] = Field(default=(), max_length=MAX_INCLUSION_RULES)
    ExpressionLimit: Limit = Limit()
    EndStrategy: Exit | None = None
    CensoringCriteria: tuple[Event, ...] = ()
    CollapseSettings: Collapse = Collapse()
    CensorWindow: values.Period = values.Period()

    @field_validator("EndStrategy", mode="before")
    @classmethod
    def _empty_is_none(cls, value: Any) -> Any:
        return None if value in ({}, []) else value


Expression.model_rebuild()
