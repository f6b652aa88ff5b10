"""Build the feature matrix. Each clinical table is read once, for all its windows."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from protocol.analyses import CONCEPT_FACTOR, RANGE_GROUPS, Analysis, Shape
from protocol.features import FeatureSettings
from site_agent.cdm.connection import Cdm
from site_agent.cdm.entries import uploaded
from site_agent.cdm.features import queries, scores
from site_agent.cdm.features.demographics import Demographics
from site_agent.cdm.features.matrix import Links, Numbering, Numbers, RowItems, matches
from site_agent.cdm.features.vocabulary import concept_filter, descendant_pairs, group_pairs
from site_agent.covariates import Covariates

# No table has more analyses, and so more tests, than this.
FLAG_BITS = 24
_HASH_FACTOR = 2654435769


@dataclass(frozen=True)
class Items:
    """Kinds of record: each has a subject, usually a concept, and meets some of the tests."""

    numbers: np.ndarray
    subjects: np.ndarray
    flags: np.ndarray
    tests: list[str]

    def meeting(self, test: str, kept: np.ndarray | bool = True) -> tuple[np.ndarray, np.ndarray]:
        chosen = (self.flags >> self.tests.index(test) & 1).astype(bool) & kept
        return self.numbers[chosen], self.subjects[chosen]


def extract_features(cdm: Cdm, entries: pa.Table, settings: FeatureSettings) -> Covariates:
    """Row i is for row i of `entries`: `subject_id`, `cohort_start_date`, `cohort_end_date`."""
    with uploaded(cdm, entries):
        return _Extraction(cdm, entries, settings).run()


def has_concepts(
    cdm: Cdm,
    entries: pa.Table,
    concept_sets: Mapping[str, Sequence[int]],
    start_days: int | None,
    end_days: int,
) -> dict[str, np.ndarray]:
    """For each set, the entries with a condition of its concepts or their descendants.

    The condition starts in the window, ends included. No `start_days` means any time before.
    """
    if not concept_sets:
        return {}
    listed = [concept for concepts in concept_sets.values() for concept in concepts]
    ancestors, descendants = descendant_pairs(cdm, listed)
    wanted = np.union1d(listed, descendants).astype(np.int64)
    source = queries.records(
        "condition_occurrence",
        end_days,
        queries.from_day("condition_start_date", start_days),
        "JOIN #wanted w ON w.concept_id = r.condition_concept_id",
    )
    with uploaded(cdm, entries):
        cdm.upload("wanted", pa.table({"concept_id": wanted}))
        found = cdm.fetch(f"SELECT DISTINCT e.row_id, r.condition_concept_id {source}")
    rows, concepts = _arrays(found)
    has = {}
    for name, own in concept_sets.items():
        in_set = np.isin(concepts, own) | np.isin(concepts, descendants[np.isin(ancestors, own)])
        has[name] = np.bincount(rows[in_set], minlength=entries.num_rows) > 0
    return has


class _Extraction:
    """Each reader takes one table's analyses of some shapes, and adds to `links` or `numbers`."""

    def __init__(self, cdm: Cdm, entries: pa.Table, settings: FeatureSettings) -> None:
        self.cdm, self.settings, self.analyses = cdm, settings, settings.selected()
        self.passes = concept_filter(cdm, settings)
        self.demographics = Demographics(cdm, entries, self.analyses)
        self.row_items = RowItems(entries.num_rows)
        self.links: list[Links] = []
        self.numbers: list[Numbers] = []
        self.hashed: list[tuple[np.ndarray, np.ndarray]] = []  # ids, and the concepts behind them

    def run(self) -> Covariates:
        readers = {
            Shape.PERSON_CONCEPT: self._read_demographics,
            Shape.PERSON_NUMBER: self._read_demographics,
            Shape.PERSON_CATEGORY: self._read_demographics,
            Shape.VALUE_AS_CONCEPT: self._read_coded_results,
            Shape.INPATIENT: self._read_inpatient,
            Shape.VALUE: self._read_values,
            Shape.RECORD_COUNT: self._read_counts,
            Shape.CONCEPT_COUNT: self._read_counts,
        }
        work: dict[tuple[Callable, str], list[Analysis]] = defaultdict(list)
        for analysis in self.analyses:
            work[readers.get(analysis.shape, self._read_concepts), analysis.table].append(analysis)
        for (read, table), analyses in work.items():
            read(table, analyses)

        measured = any(analysis.shape is Shape.VALUE for analysis in self.analyses)
        dtype = np.float64 if measured else np.float32
        covariates = self.row_items.matrix(self.links, self.numbers, dtype)
        for ids, concepts in self.hashed:
            known, column = matches(ids, covariates.ids)
            covariates.concepts[column] = concepts[known]
        return covariates

    def _add(self, analysis: Analysis, found: Links | Numbers) -> None:
        if self.settings.included_covariates and analysis.shape is not Shape.CONCEPT_COUNT:
            listed = np.isin(found.ids, self.settings.included_covariates)
            found = type(found)(*(part[listed] for part in found))
        if isinstance(found, Links):
            self.links.append(found)
        else:
            self.numbers.append(found)

    def _add_count(self, analysis: Analysis, count: np.ndarray, stored: np.ndarray) -> None:
        rows = np.flatnonzero(stored)
        self._add(analysis, Numbers(rows, np.full(len(rows), 1000 + analysis.id), count[rows]))

    def _window(self, analysis: Analysis) -> str:
        return queries.in_window(analysis, self.settings)

    def _tests(self, analysis: Analysis) -> dict[int, str]:
        """What a record must meet, by the range group that it then falls in, or 0."""
        window = self._window(analysis)
        if analysis.shape is not Shape.RANGE_GROUP:
            return {0: window}
        return {group: f"{window} AND {queries.in_range_group(group)}" for group in RANGE_GROUPS}

    def _records(self, table: str, analyses: list[Analysis], join: str = "") -> str:
        widest = queries.in_widest_window(analyses, self.settings)
        return queries.records(table, self.settings.end_days, widest, join)

    def _items(
        self,
        analyses: list[Analysis],
        keys: list[str],
        source: str,
        subject_of: Callable[..., np.ndarray] = np.asarray,
    ) -> Items:
        tests = list(dict.fromkeys(test for a in analyses for test in self._tests(a).values()))

        def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for batch in self.cdm.batches(queries.flags(keys, tests, source, self.cdm.remote)):
                rows, *key_parts, flags = _arrays(batch)
                yield rows, subject_of(*key_parts) << FLAG_BITS | flags

        numbers, packed = self.row_items.add(batches())
        return Items(numbers, packed >> FLAG_BITS, packed & (2**FLAG_BITS - 1), tests)

    def _read_demographics(self, _table: str, analyses: list[Analysis]) -> None:
        for analysis in analyses:
            self._add(analysis, self.demographics.numbers(analysis, self.passes))

    def _read_inpatient(self, table: str, analyses: list[Analysis]) -> None:
        self._read_concepts(table, analyses, queries.DURING_INPATIENT_VISIT)

    def _read_concepts(self, table: str, analyses: list[Analysis], join: str = "") -> None:
        source = self._records(table, analyses, join)
        items = self._items(analyses, [queries.COLUMNS[table][0]], source)
        passing = self.passes(items.subjects)
        if any(analysis.shape is Shape.GROUP for analysis in analyses):
            members, groups = group_pairs(self.cdm, table, items.subjects[passing])
            members, groups = np.compress(self.passes(groups), [members, groups], axis=1)
        for analysis in analyses:
            if analysis.shape is Shape.SCORE:
                self._add_score(analysis, *items.meeting(self._window(analysis)))
                continue
            for range_group, test in self._tests(analysis).items():
                numbers, concepts = items.meeting(test, passing)
                if analysis.shape is Shape.GROUP:
                    item, pair = matches(concepts, members)
                    numbers, concepts = numbers[item], groups[pair]
                if analysis.shape is Shape.DISTINCT_COUNT:
                    count = self.row_items.count(Links(numbers, concepts))
                    self._add_count(analysis, count, count > 0)
                else:
                    self._add(analysis, Links(numbers, _ids(analysis, concepts, range_group)))

    def _add_score(self, analysis: Analysis, numbers: np.ndarray, concepts: np.ndarray) -> None:
        sets = scores.concepts_by_point(self.cdm, analysis.name)
        item, member = matches(concepts, np.concatenate(sets))
        point = np.repeat(np.arange(len(sets)), list(map(len, sets)))
        score = self.row_items.count(Links(numbers[item], point[member]))
        stored = score > 0
        persons = self.demographics.persons
        if (points := scores.person_points(analysis.name, persons)) is not None:
            rows = persons["row_id"].to_numpy()
            score[rows] += points
            stored[rows] = True
        self._add_count(analysis, score, stored)

    def _read_coded_results(self, table: str, analyses: list[Analysis]) -> None:
        pairs = Numbering()
        items = self._items(
            analyses,
            [queries.COLUMNS[table][0], "value_as_concept_id"],
            f"{self._records(table, analyses)} AND r.value_as_concept_id <> 0",
            lambda concept, value: pairs.number(concept << 32 | value & 0xFFFFFFFF).astype(
                np.int64
            ),
        )
        passing = self.passes(pairs.keys >> 32)[items.subjects]
        for analysis in analyses:
            numbers, pair = items.meeting(self._window(analysis), passing)
            concepts, values = np.divmod(pairs.keys[pair], 2**32)
            ids = _hash(concepts, 20) * 4194304000 + _hash(values, 22) * 1000 + analysis.id
            kept = _is_least(concepts, ids) & _is_least(values, ids)
            self._add(analysis, Links(numbers[kept], ids[kept]))
            self.hashed.append((ids[kept], concepts[kept]))

    def _read_values(self, table: str, analyses: list[Analysis]) -> None:
        # All windows end on one day, so the widest one's latest value is every window's.
        for batch in self.cdm.batches(queries.latest_values(table, self._records(table, analyses))):
            rows, concepts, units, day, values = _arrays(batch)
            passing = self.passes(concepts)
            for analysis in analyses:
                first, _ = self.settings.window(analysis)
                kept = passing if first is None else passing & (day >= first)
                ids = _ids(analysis, concepts[kept], units[kept].astype(np.int64))
                self._add(analysis, Numbers(rows[kept].astype(np.int32), ids, values[kept]))

    def _read_counts(self, table: str, analyses: list[Analysis]) -> None:
        tests = [self._window(analysis) for analysis in analyses]
        found = self.cdm.fetch(queries.counts(table, tests, self._records(table, analyses)))
        rows, concepts, *counts = _arrays(found.filter(self.passes(found[1].to_numpy())))
        for analysis, count in zip(analyses, counts, strict=True):
            if analysis.shape is Shape.RECORD_COUNT:
                total = np.bincount(rows, count)
                self._add_count(analysis, total, total > 0)
            else:
                some = count > 0
                self._add(
                    analysis, Numbers(rows[some], _ids(analysis, concepts[some]), count[some])
                )


def _arrays(rows: pa.Table | pa.RecordBatch) -> list[np.ndarray]:
    return [np.asarray(column) for column in rows.columns]


def _ids(analysis: Analysis, concepts: np.ndarray, detail: np.ndarray | int = 0) -> np.ndarray:
    return concepts * CONCEPT_FACTOR[analysis.shape] + detail * 1000 + analysis.id


def _hash(concepts: np.ndarray, bits: int) -> np.ndarray:
    """Knuth's multiplicative hash, in whole numbers so that no engine's rounding changes it."""
    return (concepts * _HASH_FACTOR & 0xFFFFFFFF) >> (32 - bits)


def _is_least(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    _, group = np.unique(groups, return_inverse=True)
    least = np.full(len(values), np.iinfo(np.int64).max)
    np.minimum.at(least, group, values)
    return values == least[group]
