"""ATLAS's rules for conditions, once more as loops over people. It shares no code with the SQL."""

from dataclasses import dataclass
from datetime import date, timedelta


@dataclass(frozen=True)
class Event:
    start: date
    end: date
    number: int
    concept: int
    observed: tuple = ()


def days(number):
    return timedelta(days=number)


def plain_cohort(tables, definition):
    """The cohort's rows, and the people left after each inclusion rule."""
    rules = [rule["expression"] for rule in definition["InclusionRules"]]
    rows, attrition = [], [0] * (len(rules) + 1)
    for person in tables["person"]:
        history = History(tables, definition["ConceptSets"], person)
        events = history.entries(definition["PrimaryCriteria"])
        if additional := definition.get("AdditionalCriteria"):
            events = [event for event in events if history.holds(additional, event)]
            events = limited(events, definition["QualifiedLimit"])
        attrition[0] += bool(events)
        for step, rule in enumerate(rules, start=1):
            events = [event for event in events if history.holds(rule, event)]
            attrition[step] += bool(events)
        events = limited(events, definition["ExpressionLimit"])
        spans = [(e.start, end) for e in events if (end := history.exit(definition, e))]
        merged = collapsed(spans, definition["CollapseSettings"]["EraPad"])
        rows += [(person["person_id"], *span) for span in merged]
    return sorted(rows), attrition


def limited(events, limit):
    if limit["Type"] == "All":
        return events
    direction = 1 if limit["Type"] == "First" else -1
    return sorted(events, key=lambda e: (direction * e.start.toordinal(), e.number))[:1]


def collapsed(spans, gap):
    merged = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1] + days(gap):
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start, end])
    return merged


class History:
    def __init__(self, tables, concept_sets, person):
        def own(table):
            return [row for row in tables[table] if row["person_id"] == person["person_id"]]

        self.person = person
        self.sets = {s["id"]: members(tables, s["expression"]["items"]) for s in concept_sets}
        self.periods = [
            (row["observation_period_start_date"], row["observation_period_end_date"])
            for row in own("observation_period")
        ]
        self.conditions = [
            Event(
                row["condition_start_date"],
                row["condition_end_date"] or row["condition_start_date"] + days(1),
                row["condition_occurrence_id"],
                row["condition_concept_id"],
            )
            for row in own("condition_occurrence")
        ]

    def matching(self, criterion):
        options = criterion["ConditionOccurrence"]
        events = [e for e in self.conditions if e.concept in self.sets[options["CodesetId"]]]
        events = limited(events, {"Type": "First" if options.get("First") else "All"})
        if nested := options.get("CorrelatedCriteria"):
            events = [event for event in self.in_observation(events) if self.holds(nested, event)]
        return events

    def in_observation(self, events, prior=0, post=0):
        return [
            Event(e.start, e.end, e.number, e.concept, (first, last))
            for e in events
            for first, last in self.periods
            if first + days(prior) <= e.start <= last - days(post)
        ]

    def entries(self, primary):
        events = [event for c in primary["CriteriaList"] for event in self.matching(c)]
        window = primary["ObservationWindow"]
        events = self.in_observation(events, window["PriorDays"], window["PostDays"])
        return limited(events, primary["PrimaryCriteriaLimit"])

    def holds(self, group, index):
        age = index.start.year - self.person["year_of_birth"]
        results = [self.often_enough(counted, index) for counted in group["CriteriaList"]]
        results += [age >= d["Age"]["Value"] for d in group.get("DemographicCriteriaList", [])]
        results += [self.holds(inner, index) for inner in group.get("Groups", [])]
        return {
            "ALL": all(results),
            "ANY": any(results),
            "AT_LEAST": sum(results) >= group["Count"],
            "AT_MOST": sum(results) <= group["Count"],
        }[group["Type"]]

    def often_enough(self, counted, index):
        bounded = not counted["IgnoreObservationPeriod"]
        events = [
            event
            for event in self.matching(counted["Criteria"])
            if not bounded or index.observed[0] <= event.start <= index.observed[1]
            if all(
                in_window(counted[key], event, index, bounded)
                for key in ("StartWindow", "EndWindow")
                if counted.get(key)
            )
        ]
        wanted = counted["Occurrence"]
        found = len(events)
        if wanted["IsDistinct"]:
            by_date = wanted["CountColumn"] == "START_DATE"
            found = len({event.start if by_date else event.concept for event in events})
        count = wanted["Count"]
        return [found == count, found <= count, found >= count][wanted["Type"]]

    def exit(self, definition, index):
        ends = [index.observed[1]]
        if strategy := definition.get("EndStrategy"):
            offset = strategy["DateOffset"]
            anchor = index.start if offset["DateField"] == "StartDate" else index.end
            ends = [min(anchor + days(offset["Offset"]), index.observed[1])]
        for criterion in definition["CensoringCriteria"]:
            ends += [e.start for e in self.matching(criterion) if e.start <= index.observed[1]]
        return min((end for end in ends if end >= index.start), default=None)


def in_window(window, event, index, bounded):
    anchor = index.end if window["UseIndexEnd"] else index.start

    def bound(edge, unbounded):
        if "Days" in edge:
            return anchor + days(edge["Days"] * edge["Coeff"])
        return index.observed[edge["Coeff"] > 0] if bounded else unbounded

    moment = event.end if window["UseEventEnd"] else event.start
    return bound(window["Start"], date.min) <= moment <= bound(window["End"], date.max)


def members(tables, items):
    known = {row["concept_id"]: row.get("invalid_reason") for row in tables["concept"]}
    included, excluded = set(), set()
    for item in items:
        named = item["concept"]["CONCEPT_ID"]
        found = {named} & known.keys()
        if item["includeDescendants"]:
            found |= {
                row["descendant_concept_id"]
                for row in tables["concept_ancestor"]
                if row["ancestor_concept_id"] == named
                and known.get(row["descendant_concept_id"], "absent") is None
            }
        if item["includeMapped"]:
            found |= {
                row["concept_id_1"]
                for row in tables["concept_relationship"]
                if row["concept_id_2"] in found
                and row["relationship_id"] == "Maps to"
                and not row.get("invalid_reason")
            }
        (excluded if item["isExcluded"] else included).update(found)
    return included - excluded
