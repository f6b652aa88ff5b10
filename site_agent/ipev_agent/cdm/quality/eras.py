"""Fill the gaps of a site's own era table from the records that it was made of."""

from ipev_agent.cdm.connection import Cdm
from ipev_agent.cdm.eras import ERAS, adopt_eras, has_rows, make_eras
from ipev_agent.cdm.features.queries import COLUMNS
from ipev_agent.cdm.flaws import MANY
from ipev_agent.cdm.quality.keys import columns_of, note_people, replace_with
from ipev_agent.cdm.quality.last_day import as_sql, end_of, last_dates
from ipev_agent.cdm.readiness import source_problems
from ipev_protocol.releases.quality import Flaw


def mend_eras(cdm: Cdm, table: str, columns: set[str]) -> None:
    """`columns` are those that the study reads.

    `#latest_eras` has the people with a usable era, and the day on which their last one starts.
    """
    if source_problems(cdm, table):
        return
    can_compare = {"person_id", *COLUMNS[table][:2]} <= cdm.columns(table) and cdm.columns("person")
    with cdm.scratch_scope():
        if can_compare and _is_unexamined(cdm, table):
            latest = last_dates(f"@cdm.{table} e WHERE {_usable(table)}", COLUMNS[table][1])
            cdm.execute(f"SELECT * INTO #latest_eras FROM ({latest}) latest")
            _replace_if_stale(cdm, table)
        if table in cdm.derived_tables:
            return
        if f"{table}_end_date" in columns & cdm.columns(table):
            _fill_ends(cdm, table)
        if can_compare and _is_unexamined(cdm, table):
            _add_people(cdm, table)


def _is_unexamined(cdm: Cdm, table: str) -> bool:
    return all(
        (flaw, table) not in cdm.flaws.people for flaw in (Flaw.DERIVED_ERAS, Flaw.MISSING_ERAS)
    )


def _replace_if_stale(cdm: Cdm, table: str) -> None:
    """Its last eras are cut short too, and it lacks newer concepts, so none of it is kept."""
    source, start = ERAS[table].source, COLUMNS[table][1]
    if not (own := end_of(cdm, ["SELECT person_id, dated FROM #latest_eras"])):
        return

    def goes_on(rows: str, column: str) -> bool:
        end = end_of(cdm, [last_dates(rows, column)])
        return bool(end and end.day > own.limit)

    # Most tables have no later record, which is far cheaper to see than where their records end.
    records, recorded = f"@cdm.{source}", COLUMNS[source][1]
    if not has_rows(cdm, f"{records} WHERE {recorded} > {as_sql(own.limit)}"):
        return
    if not goes_on(records, recorded):
        return
    # Later records may only prolong the eras that it has, or be of concepts that it leaves out.
    derived = make_eras(cdm, table)
    if not goes_on(_of_its_concepts(table, derived), start):
        return
    if _note_gaps(cdm, table, f"{derived} WHERE {start} > {as_sql(own.day)}"):
        adopt_eras(cdm, table, derived)


def _fill_ends(cdm: Cdm, table: str) -> None:
    """An era without an end gets that of the derived era in which it starts."""
    concept, start, end = COLUMNS[table]
    endless = f"@cdm.{table} WHERE {end} IS NULL"
    if (Flaw.BROKEN_END_DATES, table) in cdm.flaws.people:
        return
    if note_people(cdm, Flaw.BROKEN_END_DATES, table, endless):
        derived = make_eras(cdm, table, f"person_id IN (SELECT person_id FROM {endless})")
        filled = {end: f"COALESCE(r.{end}, d.{end})"}
        values = (f"{filled.get(c, f'r.{c}')} AS {c}" for c in columns_of(cdm, table))
        if has_rows(cdm, derived):
            replace_with(
                cdm,
                table,
                f"""SELECT {", ".join(values)} FROM @cdm.{table} r
                LEFT JOIN {derived} d ON d.person_id = r.person_id
                    AND d.{concept} = r.{concept}
                    AND r.{start} >= d.{start} AND r.{start} <= d.{end}""",
            )


def _add_people(cdm: Cdm, table: str) -> None:
    """Those who have no era, but whose records make some."""
    cdm.drop("eraless")
    cdm.execute(
        """SELECT p.person_id INTO #eraless FROM @cdm.person p
        WHERE NOT EXISTS (SELECT 1 FROM #latest_eras e WHERE e.person_id = p.person_id)"""
    )
    if not has_rows(cdm, "#eraless"):
        return
    derived = make_eras(cdm, table, "person_id IN (SELECT person_id FROM #eraless)")
    if not has_rows(cdm, _of_its_concepts(table, derived)):
        return
    # A concept that it lacks is left out on purpose only if someone whom it has would have it.
    concept = COLUMNS[table][0]
    cdm.drop("left_out")
    cdm.execute(
        f"""SELECT DISTINCT s.concept_id INTO #left_out FROM ({ERAS[table].spans}) s
        JOIN #latest_eras had ON had.person_id = s.person_id
        WHERE NOT EXISTS (SELECT 1 FROM @cdm.{table} e WHERE e.{concept} = s.concept_id)"""
    )
    added = f"{derived} WHERE {concept} NOT IN (SELECT concept_id FROM #left_out)"
    if _note_gaps(cdm, table, added):
        columns = ", ".join(columns_of(cdm, table))
        replace_with(
            cdm,
            table,
            f"""SELECT {columns} FROM {added} UNION ALL SELECT {columns} FROM @cdm.{table} e
            WHERE NOT EXISTS (SELECT 1 FROM {derived} d WHERE d.person_id = e.person_id)""",
        )


def _of_its_concepts(table: str, derived: str) -> str:
    """A site may leave concepts out, as the usual SQL does with ingredients outside RxNorm."""
    concept = COLUMNS[table][0]
    return f"{derived} WHERE {concept} IN (SELECT e.{concept} FROM @cdm.{table} e)"


def _note_gaps(cdm: Cdm, table: str, lacking: str) -> bool:
    """Keep the people of the eras that the table lacks. True if ours can stand in."""
    is_clear = _follows_the_records(cdm, table)
    note_people(cdm, Flaw.DERIVED_ERAS if is_clear else Flaw.MISSING_ERAS, table, lacking)
    return is_clear


def _usable(table: str) -> str:
    concept, start, _ = COLUMNS[table]
    return f"e.{concept} > 0 AND e.{start} IS NOT NULL"


def _follows_the_records(cdm: Cdm, table: str) -> bool:
    """If its eras start on other days, it was made of something else and ours would not fit in."""
    source = ERAS[table].source
    start, recorded = COLUMNS[table][1], COLUMNS[source][1]
    (found,) = cdm.fetch(
        f"""SELECT COUNT_BIG(*) AS eras, COUNT_BIG(r.person_id) AS matched FROM @cdm.{table} e
        LEFT JOIN (SELECT DISTINCT person_id, {recorded} FROM @cdm.{source}) r
            ON r.person_id = e.person_id AND r.{recorded} = e.{start}
        WHERE {_usable(table)}"""
    ).to_pylist()
    return found["eras"] - found["matched"] <= MANY * found["eras"]
