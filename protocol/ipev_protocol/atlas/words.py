"""A definition's logic in plain words."""

import re
from typing import Any

from ipev_protocol.atlas.domains import DOMAINS, names_concept_set
from ipev_protocol.atlas.values import ConceptSet

Json = dict[str, Any]
SetNames = dict[int, str]

MAX_IDS_SHOWN = 8

_COMPARISONS = {
    "lt": "below",
    "lte": "at most",
    "eq": "equal to",
    "!eq": "other than",
    "gt": "above",
    "gte": "at least",
    "bt": "between",
    "!bt": "not between",
}
_DATE_COMPARISONS = _COMPARISONS | {
    "lt": "before",
    "lte": "on or before",
    "gt": "after",
    "gte": "on or after",
}
_KEPT = {"First": "each person's earliest", "Last": "each person's latest", "All": "every"}


def describe(logic: Json, concept_sets: list[ConceptSet], rule_names: list[str]) -> list[str]:
    sets = {s.id: f"“{s.name}”" if s.name else f"concept set {s.id}" for s in concept_sets}
    entry = logic["PrimaryCriteria"]
    lines = [f"Entry: {_any_event(entry['CriteriaList'], sets)}."]
    if observed := entry["ObservationWindow"]:
        lines.append(
            f"The person is observed for {_days(observed.get('PriorDays', 0))} before the event "
            f"and {_days(observed.get('PostDays', 0))} after it."
        )
    lines.append(f"Of these events, {_kept(entry, 'PrimaryCriteriaLimit')} one is kept.")
    if "AdditionalCriteria" in logic:
        lines.append(
            f"The event also needs {_group(logic['AdditionalCriteria'], sets)}. "
            f"Then {_kept(logic, 'QualifiedLimit')} one is kept."
        )
    rules = zip(rule_names, logic.get("InclusionRules", []), strict=True)
    for number, (name, rule) in enumerate(rules, start=1):
        lines.append(f"Inclusion rule {number}, “{name}”: {_group(rule['expression'], sets)}.")
    lines.append(f"Finally {_kept(logic, 'ExpressionLimit')} remaining event enters the cohort.")
    return lines + _exit(logic, sets) + [_concept_set(s, sets[s.id]) for s in concept_sets]


def _kept(part: Json, limit: str) -> str:
    return _KEPT[part.get(limit, {}).get("Type", "First")]


def _exit(logic: Json, sets: SetNames) -> list[str]:
    strategy = logic.get("EndStrategy", {})
    ends = ["at the end of observation"]
    if (fixed := strategy.get("DateOffset")) is not None:
        field = _spaced(fixed.get("DateField", "StartDate"))
        ends.append(f"{_days(fixed.get('Offset', 0))} after the event's {field}")
    if drug := strategy.get("CustomEra"):
        ends.append(
            f"{_days(drug.get('Offset', 0))} after exposure to {sets[drug['DrugCodesetId']]} "
            f"ends, allowing gaps of {_days(drug.get('GapDays', 0))}"
        )
    if censoring := logic.get("CensoringCriteria"):
        ends.append(f"at the next {_any_event(censoring, sets)}")
    lines = [f"Exit: {', or '.join(ends)}{', whichever is first' * (len(ends) > 1)}."]
    if gap := logic.get("CollapseSettings", {}).get("EraPad"):
        lines.append(f"Entries at most {_days(gap)} apart are merged.")
    if window := logic.get("CensorWindow"):
        lines.append(f"Entries are trimmed to {_pairs(window)}.")
    return lines


def _concept_set(concept_set: ConceptSet, name: str) -> str:
    items = concept_set.expression.items
    shown = [
        f"{'not ' * item.isExcluded}{item.concept.CONCEPT_ID}"
        f"{' with descendants' * item.includeDescendants}{' with mapped' * item.includeMapped}"
        for item in items[:MAX_IDS_SHOWN]
    ]
    more = f" and {len(items) - len(shown)} more" * (len(items) > len(shown))
    return f"Concepts of {name}: {', '.join(shown) or 'none'}{more}."


def _any_event(events: list[Json], sets: SetNames) -> str:
    return "; or ".join(_event(event, sets) for event in events)


def _event(event: Json, sets: SetNames) -> str:
    ((kind, options),) = event.items()
    text = DOMAINS[kind].words
    if "CodesetId" in options:
        text += f" of {sets[options['CodesetId']]}"
    elif kind != "Death":
        text += " of any kind"
    details = _options(options, sets)
    return f"{text} ({details})" if details else text


def _options(options: Json, sets: SetNames) -> str:
    return ", ".join(
        _option(key, value, sets, is_excluded=f"{key}Exclude" in options)
        for key, value in options.items()
        if key != "CodesetId" and not key.endswith("Exclude")
    )


def _option(key: str, value: Any, sets: SetNames, is_excluded: bool) -> str:
    name = _spaced(key.removesuffix("CS"))
    if key == "First":
        return "the first in the person's history"
    if key == "CorrelatedCriteria":
        return f"with {_group(value, sets)}"
    if key == "CriteriaList":
        return f"made of {_any_event(value, sets)}"
    if names_concept_set(key, value):
        return f"{name} in {sets[value]}"
    if key.endswith("CS"):
        within = sets.get(value.get("CodesetId"), "any concept")
        return f"{name} {'not ' * ('IsExclusion' in value)}in {within}"
    if isinstance(value, list):
        ids = " or ".join(str(concept["CONCEPT_ID"]) for concept in value)
        return f"{name} {'not ' * is_excluded}concept {ids}"
    if isinstance(value, dict):
        return f"{name} {_comparison(value) if 'Op' in value else _pairs(value)}"
    return name if value is True else f"{name} {value}"


def _comparison(test: Json) -> str:
    if "Value" not in test:
        return f"{_spaced(test['Op']).replace('!', 'not ')} “{test.get('Text', '')}”"
    ends = [test["Value"], test["Extent"]] if test["Op"].endswith("bt") else [test["Value"]]
    words = _DATE_COMPARISONS if isinstance(test["Value"], str) else _COMPARISONS
    return f"{words[test['Op']]} {' and '.join(str(end).removesuffix('.0') for end in ends)}"


def _group(group: Json, sets: SetNames) -> str:
    parts = [_counted(counted, sets) for counted in group.get("CriteriaList", [])]
    parts += [_options(d, sets) or "any person" for d in group.get("DemographicCriteriaList", [])]
    parts += [_group(inner, sets) for inner in group.get("Groups", [])]
    if not parts:
        return "nothing more"
    if len(parts) == 1 and group["Type"] in ("ALL", "ANY"):
        return parts[0]
    count = f" {group['Count']}" if group["Type"].startswith("AT_") else ""
    return f"{group['Type'].lower().replace('_', ' ')}{count} of [{'; '.join(parts)}]"


def _counted(counted: Json, sets: SetNames) -> str:
    often = counted["Occurrence"]
    text = f"{('exactly', 'at most', 'at least')[often['Type']]} {often['Count']} "
    if often["Count"] == 0 and often["Type"] < 2:
        text = "no "
    if often.get("IsDistinct"):
        text += f"distinct {_spaced(often.get('CountColumn', 'DOMAIN_CONCEPT').lower())} of "
    text += f"{_event(counted['Criteria'], sets)} {_window(counted['StartWindow'], False)}"
    if "EndWindow" in counted:
        text += f" and {_window(counted['EndWindow'], True)}"
    text += ", in the same visit" * ("RestrictVisit" in counted)
    return text + ", even outside observation" * ("IgnoreObservationPeriod" in counted)


def _window(window: Json, is_on_end: bool) -> str:
    first, last = _edge(window["Start"]), _edge(window["End"])
    verb = "ending" if window.get("UseEventEnd", is_on_end) else "starting"
    return f"{verb} from {first} to {last} the index {'end' if 'UseIndexEnd' in window else 'date'}"


def _edge(edge: Json) -> str:
    distance = _days(edge["Days"] * abs(edge["Coeff"])) if "Days" in edge else "any time"
    return f"{distance} {'before' if edge['Coeff'] < 0 else 'after'}"


def _days(count: int) -> str:
    return "1 day" if count == 1 else f"{count} days"


def _pairs(part: Json) -> str:
    return " and ".join(f"{_spaced(key)} {value}" for key, value in part.items())


def _spaced(key: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", key).lower()
