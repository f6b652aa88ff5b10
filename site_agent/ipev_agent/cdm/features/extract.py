"""Build the feature matrix. Each clinical table is read once, for all its windows."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from ipev_agent.cdm.connection import Cdm
from ipev_agent.cdm.entries import matches, uploaded
from ipev_agent.cdm.features import queries, scores
from ipev_agent.cdm.features.demographics import Demographics
from ipev_agent.cdm.features.from_cohorts import cohort_numbers
from ipev_agent.cdm.features.matrix import Links, Numbering, Numbers, RowItems, assemble, collect
from ipev_agent.cdm.features.queries import CONCEPT_SHIFT, RANGE_SHIFT
from ipev_agent.cdm.features.vocabulary import concept_filter, descendant_pairs, group_pairs
from ipev_agent.cdm.subsets import Cohorts
from ipev_agent.rows.covariates import Covariates
from ipev_protocol.study.analyses import ANALYSES, CONCEPT_FACTOR, Analysis, Shape
from ipev_protocol.study.features import FeatureSettings

_HASH_FACTOR = 2654435769


@dataclass(frozen=True)
class Items:
    """Kinds of record: each has a subject, usually a concept, and meets some of the tests."""

    of_rows: RowItems
    tests: list[str]

    @property
    def subjects(self) -> np.ndarray:
        return self.of_rows.keys >> CONCEPT_SHIFT

    def meeting(self, test: str, kept: np.ndarray | bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The numbers and subjects of the items that meet a test."""
        chosen = (self.of_rows.keys >> self.tests.index(test) & 1).astype(bool) & kept
        return np.flatnonzero(chosen), self.subjects[chosen]


def extract_features(
    cdm: Cdm, entries: pa.Table, settings: FeatureSettings, cohorts: Cohorts | None = None
) -> Covariates:
    """Row i is for row i of `entries`: `subject_id`, `cohort_start_date`, `cohort_end_date`."""
    cohorts = cohorts or Cohorts(cdm)
    # A subset uploads entries of its own, so these come first.
    rows = {name: cohorts.rows(each.cohort) for name, each in settings.cohorts.items()}
    with uploaded(cdm, entries):
        blocks = [_Extraction(cdm, entries, block).run(rows) for block in settings.blocks]
    return Covariates.side_by_side(blocks)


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
    """Each reader takes one table's analyses of some shapes, and adds links or numbers."""

    def __init__(self, cdm: Cdm, entries: pa.Table, settings: FeatureSettings) -> None:
        self.cdm, self.settings, self.analyses = cdm, settings, settings.selected()
        self.passes = concept_filter(cdm, settings)
        self.demographics = Demographics(cdm, entries, self.analyses)
        self.entries, self.row_count = entries, entries.num_rows
        self.parts: list[RowItems] = []
        self.numbers: list[Numbers] = []
        self.hashed: list[tuple[np.ndarray, np.ndarray]] = []  # ids, and the concepts behind them

    def run(self, cohort_rows: Mapping[str, pa.Table]) -> Covariates:
        readers: dict[Shape, Callable] = {
            Shape.PERSON_CONCEPT: self._read_demographics,
            Shape.PERSON_NUMBER: self._read_demographics,
            Shape.PERSON_CATEGORY: self._read_demographics,
            Shape.VALUE_AS_CONCEPT: self._read_coded_results,
            Shape.INPATIENT: partial(self._read_concepts, join=queries.DURING_INPATIENT_VISIT),
            Shape.VALUE: self._read_values,
            Shape.RECORD_COUNT: self._read_counts,
            Shape.CONCEPT_COUNT: self._read_counts,
        }
        work: dict[tuple[Callable, str], list[Analysis]] = defaultdict(list)
        for analysis in self.analyses:
            work[readers.get(analysis.shape, self._read_concepts), analysis.table].append(analysis)
        for (read, table), analyses in work.items():
            read(table, analyses)
        own = self.settings.cohorts
        for name, each in own.items():
            rows = cohort_rows[name]
            self.numbers.append(cohort_numbers(each, rows, self.entries, self.demographics))

        measured = any(analysis.shape is Shape.VALUE for analysis in self.analyses)
        measured |= any(each.value == "log_age" for each in own.values())
        dtype = np.float64 if measured else np.float32
        all_ids, values = assemble(self.parts, self.numbers, self.row_count, dtype)
        covariates = Covariates(all_ids, _concepts_in(all_ids), values)
        covariates.concepts[np.isin(all_ids, [each.id for each in own.values()])] = 0
        for ids, concepts in self.hashed:
            known, column = matches(ids, covariates.ids)
            covariates.concepts[column] = concepts[known]
        return covariates

    def _add(self, analysis: Analysis, found: Links | Numbers) -> None:
        """Links are for the items that were read last."""
        if self.settings.included_covariates and analysis.shape is not Shape.CONCEPT_COUNT:
            listed = np.isin(found.ids, self.settings.included_covariates)
            found = type(found)(*(part[listed] for part in found))
        if isinstance(found, Links):
            self.parts[-1].links.append(found)
        else:
            self.numbers.append(found)

    def _add_count(self, analysis: Analysis, count: np.ndarray, stored: np.ndarray) -> None:
        rows = np.flatnonzero(stored)
        self._add(analysis, Numbers(rows, np.full(len(rows), 1000 + analysis.id), count[rows]))

    def _window(self, analysis: Analysis) -> str:
        return queries.in_window(analysis, self.settings)

    def _records(self, table: str, analyses: list[Analysis], join: str = "") -> str:
        widest = queries.in_widest_window(analyses, self.settings)
        return queries.records(table, self.settings.end_days, widest, join)

    def _items(
        self,
        analyses: list[Analysis],
        source: str,
        also: Sequence[str] = (),
        key_of: Callable[..., np.ndarray] = np.asarray,
    ) -> Items:
        tests = list(dict.fromkeys(map(self._window, analyses)))
        query = queries.items(analyses, tests, source, also, self.cdm.engine.groups_records)
        batches = map(_arrays, self.cdm.batches(query))
        keyed = ((rows, key_of(*columns)) for rows, *columns in batches)
        self.parts.append(collect(keyed, self.row_count))
        return Items(self.parts[-1], tests)

    def _read_demographics(self, _table: str, analyses: list[Analysis]) -> None:
        for analysis in analyses:
            self._add(analysis, self.demographics.numbers(analysis, self.passes))

    def _read_concepts(self, table: str, analyses: list[Analysis], join: str = "") -> None:
        items = self._items(analyses, self._records(table, analyses, join))
        passing = self.passes(items.subjects)
        if any(analysis.shape is Shape.GROUP for analysis in analyses):
            members, groups = group_pairs(self.cdm, table, items.subjects[passing])
            members, groups = np.compress(self.passes(groups), [members, groups], axis=1)
        for analysis in analyses:
            if analysis.shape is Shape.SCORE:
                self._add_score(analysis, items)
                continue
            numbers, concepts = items.meeting(self._window(analysis), passing)
            if analysis.shape is Shape.DISTINCT_COUNT:
                count = items.of_rows.count(Links(numbers, concepts))
                self._add_count(analysis, count, count > 0)
            elif analysis.shape is Shape.GROUP:
                item, pair = matches(concepts, members)
                self._add(analysis, Links(numbers[item], _ids(analysis, groups[pair])))
            elif analysis.shape is Shape.RANGE_GROUP:
                group = items.of_rows.keys[numbers] >> RANGE_SHIFT & 3
                ids = _ids(analysis, concepts, group)
                self._add(analysis, Links(numbers[group > 0], ids[group > 0]))
            else:
                self._add(analysis, Links(numbers, _ids(analysis, concepts)))

    def _add_score(self, analysis: Analysis, items: Items) -> None:
        numbers, concepts = items.meeting(self._window(analysis))
        sets = scores.concepts_by_point(self.cdm, analysis.name)
        item, member = matches(concepts, np.concatenate(sets))
        point = np.repeat(np.arange(len(sets)), list(map(len, sets)))
        score = items.of_rows.count(Links(numbers[item], point[member]))
        stored = score > 0
        persons = self.demographics.persons
        if (points := scores.person_points(analysis.name, persons)) is not None:
            rows = persons["row_id"].to_numpy()
            score[rows] += points
            stored[rows] = True
        self._add_count(analysis, score, stored)

    def _read_coded_results(self, table: str, analyses: list[Analysis]) -> None:
        pairs = Numbering()

        def with_pair_as_subject(item: np.ndarray, value: np.ndarray) -> np.ndarray:
            pair = pairs.number(item >> CONCEPT_SHIFT << 32 | value & 0xFFFFFFFF).astype(np.int64)
            return pair << CONCEPT_SHIFT | item & (1 << CONCEPT_SHIFT) - 1

        source = f"{self._records(table, analyses)} AND r.value_as_concept_id <> 0"
        items = self._items(analyses, source, ["value_as_concept_id"], with_pair_as_subject)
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
                ids = _ids(analysis, concepts[kept], units[kept])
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


def _concepts_in(ids: np.ndarray) -> np.ndarray:
    factors = np.zeros(1000, np.int64)
    factors[list(ANALYSES)] = [CONCEPT_FACTOR.get(a.shape, 0) for a in ANALYSES.values()]
    factor = factors[ids % 1000]
    return np.floor_divide(ids, factor, out=np.zeros_like(ids), where=factor > 0)


def _hash(concepts: np.ndarray, bits: int) -> np.ndarray:
    """Knuth's multiplicative hash, in whole numbers so that no engine's rounding changes it."""
    return (concepts * _HASH_FACTOR & 0xFFFFFFFF) >> (32 - bits)


def _is_least(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    _, group = np.unique(groups, return_inverse=True)
    least = np.full(len(values), np.iinfo(np.int64).max)
    np.minimum.at(least, group, values)
    return values == least[group]
