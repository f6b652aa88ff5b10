"""The tables and columns that are read. Their names are the same in CDM 5.3 and 5.4.

No other column is opened, so names, addresses and source values never enter a query.
"""

from typing import Literal

Kind = Literal["integer", "number", "date", "flag", "text"]

_CLINICAL = {
    "person": """person_id gender_concept_id year_of_birth month_of_birth day_of_birth
        race_concept_id ethnicity_concept_id location_id provider_id care_site_id""",
    "observation_period": """observation_period_id person_id observation_period_start_date
        observation_period_end_date period_type_concept_id""",
    "visit_occurrence": """visit_occurrence_id person_id visit_concept_id visit_start_date
        visit_end_date visit_type_concept_id provider_id care_site_id visit_source_concept_id""",
    "visit_detail": """visit_detail_id person_id visit_detail_concept_id visit_detail_start_date
        visit_detail_end_date visit_detail_type_concept_id provider_id care_site_id
        visit_detail_source_concept_id visit_occurrence_id""",
    "condition_occurrence": """condition_occurrence_id person_id condition_concept_id
        condition_start_date condition_end_date condition_type_concept_id
        condition_status_concept_id stop_reason provider_id visit_occurrence_id
        condition_source_concept_id""",
    "drug_exposure": """drug_exposure_id person_id drug_concept_id drug_exposure_start_date
        drug_exposure_end_date drug_type_concept_id stop_reason refills quantity days_supply
        route_concept_id lot_number provider_id visit_occurrence_id drug_source_concept_id""",
    "procedure_occurrence": """procedure_occurrence_id person_id procedure_concept_id
        procedure_date procedure_type_concept_id modifier_concept_id quantity provider_id
        visit_occurrence_id procedure_source_concept_id""",
    "device_exposure": """device_exposure_id person_id device_concept_id
        device_exposure_start_date device_exposure_end_date device_type_concept_id
        unique_device_id quantity provider_id visit_occurrence_id device_source_concept_id""",
    "measurement": """measurement_id person_id measurement_concept_id measurement_date
        measurement_type_concept_id operator_concept_id value_as_number value_as_concept_id
        unit_concept_id range_low range_high provider_id visit_occurrence_id
        measurement_source_concept_id""",
    "observation": """observation_id person_id observation_concept_id observation_date
        observation_type_concept_id value_as_number value_as_string value_as_concept_id
        qualifier_concept_id unit_concept_id provider_id visit_occurrence_id
        observation_source_concept_id""",
    "death": "person_id death_date death_type_concept_id cause_concept_id cause_source_concept_id",
    "specimen": """specimen_id person_id specimen_concept_id specimen_type_concept_id
        specimen_date quantity unit_concept_id anatomic_site_concept_id
        disease_status_concept_id specimen_source_id""",
    "payer_plan_period": """payer_plan_period_id person_id payer_plan_period_start_date
        payer_plan_period_end_date payer_concept_id payer_source_concept_id plan_concept_id
        plan_source_concept_id sponsor_concept_id sponsor_source_concept_id
        stop_reason_concept_id stop_reason_source_concept_id""",
    "condition_era": """condition_era_id person_id condition_concept_id condition_era_start_date
        condition_era_end_date condition_occurrence_count""",
    "drug_era": """drug_era_id person_id drug_concept_id drug_era_start_date drug_era_end_date
        drug_exposure_count gap_days""",
    "dose_era": """dose_era_id person_id drug_concept_id unit_concept_id dose_value
        dose_era_start_date dose_era_end_date""",
    "episode": """episode_id person_id episode_concept_id episode_start_date episode_end_date
        episode_number episode_object_concept_id episode_type_concept_id""",
    "provider": "provider_id specialty_concept_id",
    "care_site": "care_site_id place_of_service_concept_id",
    "cdm_source": """cdm_source_name cdm_source_abbreviation source_release_date cdm_release_date
        cdm_version vocabulary_version""",
}
_VOCABULARY = {
    "concept": """concept_id concept_name domain_id vocabulary_id concept_class_id
        standard_concept concept_code invalid_reason""",
    "concept_ancestor": """ancestor_concept_id descendant_concept_id min_levels_of_separation
        max_levels_of_separation""",
    "concept_relationship": "concept_id_1 concept_id_2 relationship_id invalid_reason",
    "vocabulary": "vocabulary_id vocabulary_version",
}

_NUMBERS = "quantity value_as_number range_low range_high dose_value"
# The release dates are only shown, so no spelling of them should stop a study.
_TEXTS = f"""stop_reason lot_number unique_device_id value_as_string specimen_source_id
    concept_name domain_id vocabulary_id concept_class_id concept_code relationship_id
    {_CLINICAL["cdm_source"]}"""


def _kind(column: str) -> Kind:
    if column in ("standard_concept", "invalid_reason"):
        return "flag"
    if column in _TEXTS.split():
        return "text"
    if column in _NUMBERS.split():
        return "number"
    return "date" if column.endswith("_date") else "integer"


TABLES: dict[str, dict[str, Kind]] = {
    table: {column: _kind(column) for column in columns.split()}
    for table, columns in (_CLINICAL | _VOCABULARY).items()
}
VOCABULARY_TABLES = frozenset(_VOCABULARY)

# A query that reads one of these stops if it is absent. Any other absent table reads as empty,
# because extracts often leave out the tables that a source does not fill.
ESSENTIAL_TABLES = frozenset(
    {"person", "observation_period", "visit_occurrence", "condition_occurrence", "drug_exposure"}
    | {"concept", "concept_ancestor", "concept_relationship"}
)
