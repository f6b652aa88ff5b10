"""What a site may say about a study population: attrition, Table 1 and vocabulary text."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ipev_agent.disclosure.gate import Gate
from ipev_agent.disclosure.risk_tables import SEXES
from ipev_agent.rows.people import count_people, first_rows
from ipev_protocol.releases.kinds import AGE_GROUPS, Characteristics, Remaining, Spread, Summary
from ipev_protocol.releases.values import FIRST_LOCAL_CONCEPT, plain_text

if TYPE_CHECKING:
    from ipev_agent.cdm.population import Population

TOO_FEW_FOR_A_MEAN = 100


def release_summary(
    *,
    entries: pa.Table,
    population: "Population",
    inclusion: list[int],
    subgroups: Mapping[str, np.ndarray],
    conditions: Mapping[str, np.ndarray],
    vocabulary_version: str | None,
    derived_tables: Iterable[str],
    gate: Gate,
) -> Summary:
    """Table 1 counts people. Their age and prior observation are those of their first row."""
    person = entries["subject_id"].to_numpy()[population.rows]
    first = population.rows[first_rows(person)]
    age, gender, index, observed_from = (
        entries[name].to_numpy()[first]
        for name in ("age", "gender_concept_id", "cohort_start_date", "observation_start_date")
    )
    age = age[~np.isnan(age)]
    age_group = np.searchsorted(AGE_GROUPS[1:], age, side="right")

    def members(masks: Mapping[str, np.ndarray]) -> dict[str, int | None]:
        return {
            name: gate.band(count_people(person[mask[population.rows]]))
            for name, mask in masks.items()
        }

    characteristics = Characteristics(
        patients=gate.band(len(first)),
        events=gate.band(count_people(person[population.outcome])),
        female=gate.band(int(np.count_nonzero(gender == SEXES["female"]))),
        male=gate.band(int(np.count_nonzero(gender == SEXES["male"]))),
        age_groups=tuple(map(gate.band, np.bincount(age_group, minlength=len(AGE_GROUPS)))),
        subgroups=members(subgroups),
        conditions=members(conditions),
        age=_spread(age, gate),
        days_of_prior_observation=_spread((index - observed_from) / np.timedelta64(1, "D"), gate),
    )
    return Summary(
        vocabulary_version=plain_text(vocabulary_version or ""),
        derived_tables=tuple(sorted(derived_tables)),
        inclusion=tuple(map(gate.band, inclusion)),
        attrition=tuple(
            Remaining(
                step=each.step,
                patients=gate.band(each.people),
                events=gate.band(each.outcome_people),
            )
            for each in population.attrition
        ),
        characteristics=characteristics,
    )


def release_names(names: Mapping[int, str]) -> dict[int, str]:
    """Names of standard vocabulary concepts. A local concept's name may be anything at all."""
    return {
        int(concept): plain_text(name)
        for concept, name in sorted(names.items())
        if 0 < concept < FIRST_LOCAL_CONCEPT and name
    }


def _spread(values: np.ndarray, gate: Gate) -> Spread | None:
    if gate.lower_edge(len(values)) <= TOO_FEW_FOR_A_MEAN:
        return None
    return Spread(mean=round(float(values.mean()), 1), sd=round(float(values.std(ddof=1)), 1))
