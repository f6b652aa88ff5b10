"""The queries that read clinical tables: three shapes, each joined to `#entries`."""

from collections.abc import Sequence

from ipev_agent.cdm.ends import sound_end
from ipev_protocol.study.analyses import Analysis, Shape
from ipev_protocol.study.features import FeatureSettings

# For each table: its concept, start date and end date.
COLUMNS = {
    "condition_occurrence": ("condition_concept_id", "condition_start_date", None),
    "condition_era": ("condition_concept_id", "condition_era_start_date", "condition_era_end_date"),
    "drug_exposure": ("drug_concept_id", "drug_exposure_start_date", None),
    "drug_era": ("drug_concept_id", "drug_era_start_date", "drug_era_end_date"),
    "procedure_occurrence": ("procedure_concept_id", "procedure_date", None),
    "device_exposure": ("device_concept_id", "device_exposure_start_date", None),
    "measurement": ("measurement_concept_id", "measurement_date", None),
    "observation": ("observation_concept_id", "observation_date", None),
    "visit_occurrence": ("visit_concept_id", "visit_start_date", "visit_end_date"),
}
# No query has more tests than this, even if every analysis has a window of its own.
RANGE_SHIFT = 22
CONCEPT_SHIFT = RANGE_SHIFT + 2
_LARGEST_CONCEPT = 2 ** (63 - CONCEPT_SHIFT) - 1
ALWAYS = "1 = 1"
DURING_INPATIENT_VISIT = f"""JOIN (
    SELECT person_id, visit_start_date, visit_end_date FROM @cdm.visit_occurrence
    WHERE visit_concept_id IN (SELECT descendant_concept_id FROM @vocab.concept_ancestor
        WHERE ancestor_concept_id IN (9201, 262, 8920, 38004311))
) v ON v.person_id = r.person_id
    AND r.condition_start_date >= v.visit_start_date
    AND r.condition_start_date <= {sound_end("v.visit_end_date")}"""
_RANGE_GROUP = """CASE WHEN r.range_low IS NULL OR r.range_high IS NULL THEN 0
    WHEN r.value_as_number < r.range_low THEN 1
    WHEN r.value_as_number > r.range_high THEN 3 ELSE 2 END"""


def day_of(column: str | None) -> str:
    date = sound_end(f"r.{column}") if str(column).endswith("_end_date") else f"r.{column}"
    return f"DATEDIFF(day, e.index_date, {date})"


def from_day(column: str | None, first: int | None) -> str:
    return ALWAYS if first is None else f"{day_of(column)} >= {first}"


def in_window(analysis: Analysis, settings: FeatureSettings) -> str:
    """The test of a window's first day. The last day is the same for all, so queries test it."""
    first, _ = settings.window(analysis)
    _, start, end = COLUMNS[analysis.table]
    return from_day(end if analysis.overlap else start, first)


def in_widest_window(analyses: Sequence[Analysis], settings: FeatureSettings) -> str:
    """True for every record that one of the analyses can use, with as few tests as that takes."""

    def first_day(analysis: Analysis) -> float:
        first, _ = settings.window(analysis)
        return float("-inf") if first is None else first

    widest = {a.overlap: a for a in sorted(analyses, key=first_day, reverse=True)}
    tests = [in_window(analysis, settings) for analysis in widest.values()]
    return ALWAYS if ALWAYS in tests else f"({' OR '.join(tests)})"


def records(table: str, last_day: int, where: str, join: str = "") -> str:
    """The FROM and WHERE that every shape shares: the entries' records, up to the last day."""
    concept, start, _ = COLUMNS[table]
    return f"""FROM #entries e JOIN @cdm.{table} r ON r.person_id = e.subject_id {join}
        WHERE r.{concept} BETWEEN 1 AND {_LARGEST_CONCEPT}
            AND {day_of(start)} <= {last_day} AND {where}"""


def items(
    analyses: Sequence[Analysis],
    tests: Sequence[str],
    source: str,
    also: Sequence[str],
    grouped: bool,
) -> str:
    """`row_id`, `item` and any further columns.

    From the top, an item's bits hold the concept, the range group, and which tests are met.
    """
    kind = f"CAST(r.{COLUMNS[analyses[0].table][0]} AS BIGINT) * {1 << CONCEPT_SHIFT}"
    if any(analysis.shape is Shape.RANGE_GROUP for analysis in analyses):
        kind += f" + {_RANGE_GROUP} * {1 << RANGE_SHIFT}"
    bits = {f"bit_{n}": f"CASE WHEN {t} THEN {1 << n} ELSE 0 END" for n, t in enumerate(tests)}
    met = " + ".join(f"MAX({bit})" if grouped else bit for bit in bits)
    others = "".join(f", {column}" for column in also)
    # For BigQuery, SqlRender would swap a bare `kind` for the whole column that holds it.
    return f"""SELECT row_id, CAST(kind + ({met}) AS BIGINT) AS item{others} FROM (
        SELECT e.row_id, {kind} AS kind{others},
            {", ".join(f"{test} AS {bit}" for bit, test in bits.items())}
        {source}
    ) tested {f"GROUP BY row_id, tested.kind{others}" if grouped else ""}"""


def counts(table: str, tests: Sequence[str], source: str) -> str:
    """`row_id`, the concept, and for each test the number of records that meet it."""
    columns = f"e.row_id, r.{COLUMNS[table][0]}"
    sums = ", ".join(
        f"CAST(SUM(CASE WHEN {test} THEN 1 ELSE 0 END) AS BIGINT) AS records_{number}"
        for number, test in enumerate(tests)
    )
    return f"SELECT {columns}, {sums} {source} GROUP BY {columns}"


def latest_values(table: str, source: str) -> str:
    """For each row, concept and unit: the latest value, and its day.

    An id keeps three digits of the unit, so units that end alike count as one. NaN and the
    infinities count as missing, since no model could use them.
    """
    concept, date, _ = COLUMNS[table]
    # Not every engine has `%`, and SqlRender does not translate it.
    digits = "CAST(r.unit_concept_id - 1000 * FLOOR(r.unit_concept_id / 1000) AS INT)"
    return f"""SELECT row_id, concept_id, unit_digits, latest_day, value_as_number FROM (
        SELECT e.row_id, r.{concept} AS concept_id, {digits} AS unit_digits,
            {day_of(date)} AS latest_day, r.value_as_number,
            ROW_NUMBER() OVER (PARTITION BY e.row_id, r.{concept}, {digits}
                ORDER BY r.{date} DESC, r.value_as_number) AS recency
        {source} AND r.unit_concept_id IS NOT NULL AND ABS(r.value_as_number) < 1E38
    ) ranked WHERE recency = 1"""
