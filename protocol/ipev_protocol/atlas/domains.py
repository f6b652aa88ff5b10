"""The kinds of event that a definition can ask for, and the options of each."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Domain:
    table: str | None
    words: str
    options: str
    """`Gender*` stands for `Gender`, a list of concepts, and `GenderCS`, a concept set."""
    countable: str
    """The columns whose distinct values can be counted, besides the start and end dates."""

    @property
    def keys(self) -> list[str]:
        names = self.options.split()
        return [n.rstrip("*") for n in names] + [f"{n[:-1]}CS" for n in names if n.endswith("*")]


_EVENT = "CodesetId First OccurrenceStartDate Age Gender*"
_CARE = f"{_EVENT} ProviderSpecialty* VisitType*"
_ERA = "CodesetId First EraStartDate EraEndDate EraLength AgeAtStart AgeAtEnd Gender*"
_PERIOD = "First PeriodStartDate PeriodEndDate UserDefinedPeriod PeriodLength AgeAtStart AgeAtEnd"
_USUAL = "DOMAIN_CONCEPT DURATION VISIT_ID"


def _typed(name: str) -> str:
    return f"{name}Type* {name}TypeExclude {name}SourceConcept"


DOMAINS = {
    "ConditionOccurrence": Domain(
        "condition_occurrence",
        "condition",
        f"{_CARE} {_typed('Condition')} OccurrenceEndDate StopReason ConditionStatus*",
        _USUAL,
    ),
    "DrugExposure": Domain(
        "drug_exposure",
        "drug exposure",
        f"""{_CARE} {_typed("Drug")} OccurrenceEndDate StopReason Refills Quantity DaysSupply
        RouteConcept* LotNumber""",
        f"{_USUAL} DAYS_SUPPLY QUANTITY REFILLS",
    ),
    "ProcedureOccurrence": Domain(
        "procedure_occurrence",
        "procedure",
        f"{_CARE} {_typed('Procedure')} Modifier* Quantity",
        f"{_USUAL} QUANTITY",
    ),
    "DeviceExposure": Domain(
        "device_exposure",
        "device exposure",
        f"{_CARE} {_typed('Device')} OccurrenceEndDate UniqueDeviceId Quantity",
        f"{_USUAL} QUANTITY",
    ),
    "Measurement": Domain(
        "measurement",
        "measurement",
        f"""{_CARE} {_typed("Measurement")} Operator* ValueAsNumber ValueAsConcept* Unit* RangeLow
        RangeHigh RangeLowRatio RangeHighRatio Abnormal""",
        f"{_USUAL} VALUE_AS_NUMBER RANGE_LOW RANGE_HIGH",
    ),
    "Observation": Domain(
        "observation",
        "observation",
        f"""{_CARE} {_typed("Observation")} ValueAsNumber ValueAsString ValueAsConcept*
        Qualifier* Unit*""",
        f"{_USUAL} VALUE_AS_NUMBER",
    ),
    "VisitOccurrence": Domain(
        "visit_occurrence",
        "visit",
        f"""{_EVENT} {_typed("Visit")} OccurrenceEndDate VisitLength ProviderSpecialty*
        PlaceOfService*""",
        _USUAL,
    ),
    "VisitDetail": Domain(
        "visit_detail",
        "visit detail",
        """CodesetId First VisitDetailStartDate VisitDetailEndDate VisitDetailTypeCS
        VisitDetailSourceConcept VisitDetailLength Age GenderCS ProviderSpecialtyCS
        PlaceOfServiceCS""",
        "DOMAIN_CONCEPT DURATION",
    ),
    "Specimen": Domain(
        "specimen",
        "specimen",
        f"""{_EVENT} SpecimenType* SpecimenTypeExclude Quantity Unit* AnatomicSite*
        DiseaseStatus* SourceId""",
        _USUAL,
    ),
    "Death": Domain(
        "death", "death", f"CodesetId OccurrenceStartDate Age Gender* {_typed('Death')}", _USUAL
    ),
    "ConditionEra": Domain(
        "condition_era",
        "condition era",
        f"{_ERA} OccurrenceCount",
        "DOMAIN_CONCEPT DURATION ERA_OCCURRENCES",
    ),
    "DrugEra": Domain(
        "drug_era",
        "drug era",
        f"{_ERA} OccurrenceCount GapDays",
        f"{_USUAL} ERA_OCCURRENCES GAP_DAYS",
    ),
    "DoseEra": Domain(
        "dose_era", "dose era", f"{_ERA} Unit* DoseValue", f"{_USUAL} UNIT VALUE_AS_NUMBER"
    ),
    "ObservationPeriod": Domain(
        "observation_period", "observation period", f"{_PERIOD} PeriodType*", _USUAL
    ),
    "PayerPlanPeriod": Domain(
        "payer_plan_period",
        "payer plan period",
        f"""{_PERIOD} Gender* PayerConcept PlanConcept SponsorConcept StopReasonConcept
        PayerSourceConcept PlanSourceConcept SponsorSourceConcept StopReasonSourceConcept""",
        "DOMAIN_CONCEPT VISIT_ID",
    ),
    "Episode": Domain(
        "episode",
        "episode",
        """CodesetId First EpisodeStartDate EpisodeEndDate EpisodeNumber Age GenderCS
        EpisodeObjectConceptCS EpisodeTypeCS""",
        "DURATION",
    ),
    "CustomEra": Domain(
        None, "era", "First StartDate EndDate AgeAtStart GenderCS Duration", "DURATION VISIT_ID"
    ),
}
DEMOGRAPHICS = Domain(
    "person", "person", "Age Gender* Race* Ethnicity* OccurrenceStartDate OccurrenceEndDate", ""
)

IGNORED_OPTIONS = {
    "DrugExposure": ["EffectiveDrugDose"],
    "Specimen": ["SpecimenSourceConcept", "DateAdjustment"],
    "VisitOccurrence": ["PlaceOfServiceDistance"],
    "VisitDetail": ["PlaceOfServiceDistance", "VisitDetailTypeExclude"],
    "CustomEra": ["CorrelatedCriteria"],
    # ATLAS 3 writes these on every such criterion.
    **{era: ["EraTypeExclude"] for era in ("ConditionEra", "DrugEra", "DoseEra")},
    **{period: ["PeriodTypeExclude"] for period in ("ObservationPeriod", "PayerPlanPeriod")},
}
NOT_IN_CDM_5 = "it reads a table or column that CDM 5.3 and 5.4 do not have. Remove it in ATLAS."
REFUSED_OPTIONS = {
    "DrugExposure": ["DoseUnit", "DoseUnitCS"],
    "VisitOccurrence": ["PlaceOfServiceLocation"],
    "VisitDetail": ["PlaceOfServiceLocation"],
}


def names_concept_set(key: str, value: object) -> bool:
    # `ValueAsConcept` and `RouteConcept` hold lists; every other such key holds a set's id.
    return key.endswith(("CodesetId", "Concept")) and isinstance(value, int)
