"""The one adapter to duckcdm, a port of OHDSI's Circe and SqlRender."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from duckcdm import circe, sqlrender

from ipev_agent.cdm.ends import OPTIONAL_ENDS, REQUIRED_ENDS, sound_end

_FIRST_OR_LAST = (
    r"(partition by (pe\.)?person_id order by (pe\.)?start_date (ASC|DESC))\) as ordinal"
)
_FIXED_DATE = re.compile(r"\bDATEFROMPARTS(\(\d+, *\d+, *\d+\))")
_LIKE = re.compile(r"like '(%?)(\d+)(%?)'")
_STEMS = "|".join(OPTIONAL_ENDS + REQUIRED_ENDS)
_END = re.compile(rf"(?i)(?:\b(?:co|ce|de|ep|vo|vd)\.|(?<=COALESCE\())(?:{_STEMS})_end_date\b")
_ABNORMAL = "C.value_as_concept_id in (4155142, 4155143))"

# Each is a pattern in Circe's SQL, and what takes its place.
_AMENDMENTS = {
    # Circe leaves ties to the engine, so two runs could keep different events.
    r"(ORDER BY E\.sort_date \w+, E\.event_id)\)": (
        r"\1, E.start_date, E.end_date, COALESCE(E.visit_occurrence_id, 0), "
        r"OP.observation_period_start_date, OP.observation_period_end_date)"
    ),
    _FIRST_OR_LAST: r"\1, \2event_id) as ordinal",
    r"(ORDER BY (op\.observation_period|ppp\.payer_plan_period)_start_date)\)": r"\1, \2_id)",
    # Its mask of rules is a floating-point sum, which goes wrong beyond 53 rules.
    r"SUM\(coalesce\(POWER\(cast\(2 as bigint\), (I\.inclusion_rule_id)\), 0\)\)": r"COUNT(\1)",
    r"POWER\(cast\(2 as bigint\),(\d+)\)-1": r"\1",
    # On Spark this would become a view, after dropping any view of the same name.
    r"with ctePersons\(person_id\) as \([^)]*\)": "",
    r"JOIN ctePersons p": "JOIN (select distinct person_id from #included_events) p",
    # A negative supply would end an exposure before its start.
    r"(?i)DATEADD\(day,((?:de\.)?days_supply),": (
        r"DATEADD(day,CASE WHEN \1 < 0 THEN 0 ELSE \1 END,"
    ),
    # Not every engine can truncate, and dropping is enough.
    r"TRUNCATE TABLE #\w+;": "",
    r"@cdm_database_schema\.": "@cdm.",
}


@lru_cache(maxsize=512)
def translate(statement: str, dialect: str) -> tuple[str, ...]:
    """One OHDSI SQL statement, as the statements that do the same on an engine."""
    if dialect == "postgresql":
        # SqlRender builds a date from text, which PostgreSQL then does again for every row.
        statement = _FIXED_DATE.sub(r"MAKE_DATE\1", statement)
    return tuple(split(sqlrender.translate(f"{statement}\n;", dialect)))


def split(sql: str) -> list[str]:
    return [statement.strip() for statement in sqlrender.split_sql(sql) if statement.strip()]


@dataclass(frozen=True)
class CohortSql:
    steps: str
    """They read `#codesets` and `#patterns`. They leave `#qualified_events`, the entry events,
    and `#inclusion_events`, the rules that each of these passes."""
    rows: str
    """The query for the cohort, after the steps."""
    patterns: list[str]
    """For `#patterns`, in the order of their `pattern_id`."""


def cohort_sql(logic: dict[str, Any]) -> CohortSql:
    """Circe's SQL for a validated definition. No text of the definition's is in it."""
    texts: list[str] = []
    logic = _number_texts(logic, texts)
    builder = circe.CohortExpressionQueryBuilder()
    expression = circe.CohortExpression.from_json(logic)
    steps = builder.build_expression_query(expression)
    steps = steps[steps.index("SELECT event_id") : steps.index("DELETE FROM @target_database")]
    if "AdditionalCriteria" in logic:
        # Circe repeats this query for every additional criterion.
        primary = f"({builder.get_primary_events_query(expression.primary_criteria)})"
        steps = steps.replace(primary, "#primary_events")
        steps = f"SELECT * INTO #primary_events FROM {primary} PE;\n{steps}"
    for pattern, amended in _AMENDMENTS.items():
        steps = re.sub(pattern, amended, steps)
    steps = _END.sub(lambda end: sound_end(end[0]), steps)
    if _ABNORMAL in steps:  # Circe tests this column without selecting it.
        steps = steps.replace(_ABNORMAL, _ABNORMAL.replace("value_as", "abnormal"))
        steps = steps.replace(
            "m.range_low", "m.range_low,m.value_as_concept_id abnormal_concept_id"
        )
    patterns = [""] * len(texts)
    for before, number, after in _LIKE.findall(steps):
        patterns[int(number)] = before + texts[int(number)] + after
    steps = _LIKE.sub(r"like (SELECT pattern_text FROM #patterns WHERE pattern_id = \2)", steps)
    rows = builder.get_final_cohort_query(expression.censor_window)
    rows = rows.replace("@target_cohort_id as @cohort_id_field_name, ", "")
    return CohortSql(sqlrender.render(steps), rows, patterns)


def _number_texts(part: Any, texts: list[str]) -> Any:
    """Move each text filter's words to `texts`: SqlRender rewrites even the inside of a string."""
    if isinstance(part, list):
        return [_number_texts(item, texts) for item in part]
    if not isinstance(part, dict):
        return part
    if "Op" in part and "Value" not in part:
        texts.append(part.get("Text", ""))
        return {"Op": part["Op"], "Text": str(len(texts) - 1)}
    return {key: _number_texts(value, texts) for key, value in part.items()}
