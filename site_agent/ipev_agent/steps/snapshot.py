"""A study's patient rows, extracted once and kept, so that a refreshed CDM changes no result.

Each piece is a file named by the digest of its settings. A new version of the study extracts
only the pieces that it adds, and only if the CDM is still the one that gave the others.
"""

import json
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import feather
from pydantic import Field

from ipev_agent.cdm.check import prepare_cdm
from ipev_agent.cdm.cohorts import build_cohort
from ipev_agent.cdm.connection import Cdm, open_cdm
from ipev_agent.cdm.features import concept_names, extract_features, has_concepts
from ipev_agent.cdm.population import target_entries
from ipev_agent.cdm.source import CdmSource
from ipev_agent.rows.covariates import Covariates
from ipev_agent.rows.splits import sample_people
from ipev_agent.store.site import SNAPSHOT_ROWS
from ipev_protocol.atlas import CohortDefinition
from ipev_protocol.document import Document, digest_of
from ipev_protocol.errors import Code, StepError
from ipev_protocol.study.definition import Study
from ipev_protocol.study.features import FeatureSettings

log = logging.getLogger(__name__)

TABLE1_WINDOW = (-365, 0)

Writer = Callable[[Cdm, Path], None]


class Origin(Document):
    """Which state of the CDM the rows came from."""

    format: int = Field(1, ge=1, le=1)
    fingerprint: str
    vocabulary_version: str
    derived_tables: tuple[str, ...]


class Snapshot:
    def __init__(self, folder: Path, study: Study, source: CdmSource) -> None:
        self._study = study
        self._source = source
        self._rows = folder / SNAPSHOT_ROWS
        self._partial = self._rows / "partial"
        self._origin_file = folder / "origin.json"
        self._failure: StepError | None = None

    def of_version(self, study: Study) -> "Snapshot":
        """The same folder, as another version of the study reads it."""
        return self if study is self._study else Snapshot(self._rows.parent, study, self._source)

    def origin(self) -> Origin:
        return Origin.model_validate_json(self._origin_file.read_bytes())

    def cohort(self, definition: CohortDefinition) -> pa.Table:
        return feather.read_table(self._file("cohort", definition))

    def entries(self, target: CohortDefinition) -> pa.Table:
        return feather.read_table(self._file("entries", *self._sampled(target)))

    def inclusion(self, target: CohortDefinition) -> list[int]:
        return json.loads(self.entries(target).schema.metadata[b"inclusion"])

    def covariates(self, target: CohortDefinition, settings: FeatureSettings) -> Covariates:
        return Covariates.load(self._file("covariates", *self._sampled(target), settings))

    def concept_names(self, settings: FeatureSettings) -> dict[int, str]:
        names = feather.read_table(
            self._file("names", *self._sampled(self._study.target), settings)
        )
        return dict(zip(names["id"].to_pylist(), names["name"].to_pylist(), strict=True))

    def conditions(self) -> dict[str, np.ndarray]:
        study = self._study
        if not study.table1:
            return {}
        table = feather.read_table(self._file("table1", *self._sampled(study.target), study.table1))
        return {name: table[name].to_numpy() for name in study.table1}

    def forget_failure(self) -> None:
        self._failure = None

    def _sampled(self, target: CohortDefinition) -> tuple[object, ...]:
        return (target, self._study.sample, self._study.sample and self._study.seed)

    def _file(self, *identity: object) -> Path:
        path = self._rows / _name(*identity)
        if not path.exists():
            # Remembered, so that one unreachable database is not asked once for each outcome.
            if self._failure:
                raise self._failure
            try:
                self._extract_missing()
            except StepError as error:
                self._failure = error
                raise
        return path

    def _extract_missing(self) -> None:
        study, started = self._study, time.monotonic()
        known = self.origin() if self._origin_file.exists() else None
        shutil.rmtree(self._partial, ignore_errors=True)
        self._partial.mkdir(parents=True)
        with open_cdm(self._source) as cdm:
            fingerprint = cdm.fingerprint()
            if known and known.fingerprint != fingerprint:
                raise StepError(
                    Code.DATA_CHANGED,
                    "The CDM has changed since this study's rows were extracted, and the step "
                    "needs more. Mixing two extracts could put training people in the test set. "
                    "Restore that CDM, or ask the lead for a study with a new name.",
                )
            derived = prepare_cdm(cdm, study.cohorts, study.feature_settings)
            for name, write in self._pieces():
                if not self._either(name).exists():
                    write(cdm, self._partial / name)
            if cdm.fingerprint() != fingerprint:
                raise StepError(
                    Code.DATA_CHANGED,
                    "The CDM changed during extraction. When its refresh has ended, ask the lead "
                    "to retry.",
                )
            origin = Origin(
                fingerprint=fingerprint,
                vocabulary_version=cdm.vocabulary_version(),
                derived_tables=tuple(sorted({*derived, *(known.derived_tables if known else ())})),
            )
        (self._partial / "origin").write_text(origin.model_dump_json(), encoding="utf-8")
        _commit(self._partial / "origin", self._origin_file)
        for piece in list(self._partial.iterdir()):
            _commit(piece, self._rows / piece.name)
        log.info("%s: extracted in %.2f s", study.name, time.monotonic() - started)

    def _either(self, name: str) -> Path:
        return self._rows / name if (self._rows / name).exists() else self._partial / name

    def _pieces(self) -> Iterator[tuple[str, Writer]]:
        """Each piece comes after those that it reads, and is written before the next is named."""
        study = self._study
        for definition in (*study.outcomes.values(), *study.subgroups.values()):
            yield (
                _name("cohort", definition),
                lambda cdm, path: _write(build_cohort(cdm, definition).rows, path),  # noqa: B023
            )
        for target in (study.target, *study.validation_targets.values()):
            yield from self._target_pieces(target)

    def _target_pieces(self, target: CohortDefinition) -> Iterator[tuple[str, Writer]]:
        study, sampled = self._study, self._sampled(target)

        @cache
        def entries() -> pa.Table:
            return feather.read_table(self._either(_name("entries", *sampled)))

        def write_entries(cdm: Cdm, path: Path) -> None:
            cohort = build_cohort(cdm, target)
            table = target_entries(cdm, cohort.rows)
            if study.sample:
                people = table["subject_id"].to_numpy()
                table = table.filter(sample_people(people, study.sample, study.seed))
            _write(table.replace_schema_metadata({"inclusion": json.dumps(cohort.attrition)}), path)

        def write_covariates(cdm: Cdm, path: Path) -> None:
            extract_features(cdm, entries(), settings).save(path)

        def write_names(cdm: Cdm, path: Path) -> None:
            covariates = Covariates.load(self._either(_name("covariates", *sampled, settings)))
            names = concept_names(cdm, np.unique(covariates.concepts).tolist())
            _write(pa.table({"id": list(names), "name": list(names.values())}), path)

        def write_table1(cdm: Cdm, path: Path) -> None:
            _write(pa.table(has_concepts(cdm, entries(), study.table1, *TABLE1_WINDOW)), path)

        yield _name("entries", *sampled), write_entries
        for settings in study.feature_settings:
            yield _name("covariates", *sampled, settings), write_covariates
            if target is study.target:
                yield _name("names", *sampled, settings), write_names
        if study.table1 and target is study.target:
            yield _name("table1", *sampled, study.table1), write_table1


def _name(kind: object, *settings: object) -> str:
    return f"{kind}-{digest_of(*settings)[:32]}.arrow"


def _write(table: pa.Table, path: Path) -> None:
    feather.write_feather(table, path, compression="uncompressed")


def _commit(written: Path, path: Path) -> None:
    # Flushed first, or a power cut could leave a finished name on unfinished content.
    with written.open("r+b") as file:
        os.fsync(file.fileno())
    written.replace(path)
