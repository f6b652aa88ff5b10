"""FeatureExtraction's analyses, and what a covariate id says about itself."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, StrEnum, auto


class Shape(Enum):
    """How an analysis turns data into covariates."""

    PERSON_CONCEPT = auto()
    PERSON_NUMBER = auto()
    PERSON_CATEGORY = auto()
    SCORE = auto()
    PRESENT = auto()
    INPATIENT = auto()
    GROUP = auto()
    RANGE_GROUP = auto()
    VALUE = auto()
    VALUE_AS_CONCEPT = auto()
    DISTINCT_COUNT = auto()
    RECORD_COUNT = auto()
    CONCEPT_COUNT = auto()


class Window(StrEnum):
    ANY_TIME = "AnyTimePrior"
    LONG = "LongTerm"
    MEDIUM = "MediumTerm"
    SHORT = "ShortTerm"
    OVERLAPPING = "Overlapping"


@dataclass(frozen=True)
class Analysis:
    id: int
    name: str
    label: str
    shape: Shape
    table: str
    window: Window | None = None
    overlap: bool = False  # A record counts from its start to its end, not only on its start date.


_DEMOGRAPHICS = (
    ("Gender", "Gender", Shape.PERSON_CONCEPT),
    ("Age", "Age in years", Shape.PERSON_NUMBER),
    ("AgeGroup", "Age group", Shape.PERSON_CATEGORY),
    ("Race", "Race", Shape.PERSON_CONCEPT),
    ("Ethnicity", "Ethnicity", Shape.PERSON_CONCEPT),
    ("IndexYear", "Index year", Shape.PERSON_CATEGORY),
    ("IndexMonth", "Index month", Shape.PERSON_CATEGORY),
    ("PriorObservationTime", "Days observed before index", Shape.PERSON_NUMBER),
    ("PostObservationTime", "Days observed after index", Shape.PERSON_NUMBER),
    ("TimeInCohort", "Days in the cohort", Shape.PERSON_NUMBER),
    ("IndexYearMonth", "Index year and month", Shape.PERSON_CATEGORY),
)
_SCORES = (
    ("CharlsonIndex", "Charlson index"),
    ("Dcsi", "Diabetes complications severity index"),
    ("Chads2", "CHADS2"),
    ("Chads2Vasc", "CHADS2VASc"),
)
_ALL = tuple(Window)
_PRIOR = _ALL[:4]
_TERMS = _ALL[1:4]

# For each table: stem, label, shape, overlap, the first window's id, windows.
_WINDOWED = {
    "condition_occurrence": (
        ("ConditionOccurrence", "Condition", Shape.PRESENT, False, 101, _PRIOR),
        (
            "ConditionOccurrencePrimaryInpatient",
            "Inpatient condition",
            Shape.INPATIENT,
            False,
            105,
            _PRIOR,
        ),
    ),
    "condition_era": (
        ("ConditionEra", "Condition era", Shape.PRESENT, True, 201, _ALL),
        ("ConditionEraStart", "Condition era start", Shape.PRESENT, False, 206, _TERMS),
        ("ConditionGroupEra", "Condition group", Shape.GROUP, True, 209, _ALL),
        ("ConditionGroupEraStart", "Condition group start", Shape.GROUP, False, 214, _TERMS),
        ("DistinctConditionCount", "Distinct conditions", Shape.DISTINCT_COUNT, True, 905, _TERMS),
    ),
    "drug_exposure": (("DrugExposure", "Drug exposure", Shape.PRESENT, False, 301, _PRIOR),),
    "drug_era": (
        ("DrugEra", "Drug era", Shape.PRESENT, True, 401, _ALL),
        ("DrugEraStart", "Drug era start", Shape.PRESENT, False, 406, _TERMS),
        ("DrugGroupEra", "Drug group", Shape.GROUP, True, 409, _ALL),
        ("DrugGroupEraStart", "Drug group start", Shape.GROUP, False, 414, _TERMS),
        ("DistinctIngredientCount", "Distinct drugs", Shape.DISTINCT_COUNT, True, 908, _TERMS),
    ),
    "procedure_occurrence": (
        ("ProcedureOccurrence", "Procedure", Shape.PRESENT, False, 501, _PRIOR),
        ("DistinctProcedureCount", "Distinct procedures", Shape.DISTINCT_COUNT, False, 911, _TERMS),
    ),
    "device_exposure": (("DeviceExposure", "Device", Shape.PRESENT, False, 601, _PRIOR),),
    "measurement": (
        ("Measurement", "Measurement", Shape.PRESENT, False, 701, _PRIOR),
        ("MeasurementValue", "Latest measured value", Shape.VALUE, False, 705, _PRIOR),
        ("MeasurementRangeGroup", "Measurement", Shape.RANGE_GROUP, False, 709, _PRIOR),
        ("MeasurementValueAsConcept", "Measurement", Shape.VALUE_AS_CONCEPT, False, 713, _PRIOR),
        ("DistinctMeasurementCount", "Distinct tests", Shape.DISTINCT_COUNT, False, 914, _TERMS),
    ),
    "observation": (
        ("Observation", "Observation", Shape.PRESENT, False, 801, _PRIOR),
        ("ObservationValueAsConcept", "Observation", Shape.VALUE_AS_CONCEPT, False, 805, _PRIOR),
        ("ObservationValue", "Latest observed value", Shape.VALUE, False, 809, _PRIOR),
        (
            "DistinctObservationCount",
            "Distinct observations",
            Shape.DISTINCT_COUNT,
            False,
            917,
            _TERMS,
        ),
    ),
    "visit_occurrence": (
        ("VisitCount", "Visits", Shape.RECORD_COUNT, True, 920, _TERMS),
        ("VisitConceptCount", "Visits", Shape.CONCEPT_COUNT, True, 923, _TERMS),
    ),
}


def _analyses() -> Iterator[Analysis]:
    for number, (stem, label, shape) in enumerate(_DEMOGRAPHICS, start=1):
        yield Analysis(number, f"Demographics{stem}", label, shape, "person")
    for number, (name, label) in enumerate(_SCORES, start=901):
        yield Analysis(number, name, label, Shape.SCORE, "condition_era", Window.ANY_TIME)
    for table, stems in _WINDOWED.items():
        for stem, label, shape, overlap, first, windows in stems:
            for number, window in enumerate(windows, start=first):
                yield Analysis(number, stem + window, label, shape, table, window, overlap)


ANALYSES = {analysis.id: analysis for analysis in sorted(_analyses(), key=lambda a: a.id)}
_BY_NAME = {analysis.name.lower(): analysis for analysis in ANALYSES.values()}
_UNSUPPORTED = ("caresiteid", "hfrs")

# A covariate id divided by this is its concept. Value-as-concept ids are hashes and hold none.
CONCEPT_FACTOR = {
    Shape.PERSON_CONCEPT: 1000,
    Shape.PRESENT: 1000,
    Shape.INPATIENT: 1000,
    Shape.GROUP: 1000,
    Shape.CONCEPT_COUNT: 1000,
    Shape.RANGE_GROUP: 10_000,
    Shape.VALUE: 1_000_000,
}
ONE_NUMBER = (Shape.PERSON_NUMBER, Shape.SCORE, Shape.DISTINCT_COUNT, Shape.RECORD_COUNT)
RANGE_GROUPS = {1: "below", 2: "within", 3: "above"}


def analysis_named(name: str) -> Analysis:
    """Find an analysis by FeatureExtraction's name, in any case, with or without R's `use`."""
    key = name.strip().lower().removeprefix("use")
    if key in _BY_NAME:
        return _BY_NAME[key]
    if key in _UNSUPPORTED:
        raise ValueError(f"the analysis {name!r} is not supported; leave it out")
    close = difflib.get_close_matches(key[:80], _BY_NAME, n=1)
    remedy = f"did you mean {_BY_NAME[close[0]].name}?" if close else "see docs/features.md"
    raise ValueError(f"there is no analysis named {name[:80]!r}; {remedy}")


def analysis_of(covariate_id: int) -> Analysis | None:
    return ANALYSES.get(covariate_id % 1000)


def concept_of(covariate_id: int) -> int | None:
    """The concept that an id holds. Ages, dates, counts, scores and hashed ids hold none."""
    analysis = analysis_of(covariate_id)
    if analysis is None or analysis.shape not in CONCEPT_FACTOR:
        return None
    return covariate_id // CONCEPT_FACTOR[analysis.shape]
