"""Stores what the plan expects. A verdict is given only after its document is on disk."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, Row, case, insert, select, update

from ipev_coordinator.store import feeds
from ipev_coordinator.store.database import Database, insert_if_new
from ipev_coordinator.store.feeds import EVERY_SITE, VERSIONS, envelope_of, only
from ipev_coordinator.store.members import Caller
from ipev_coordinator.store.refusal import no_such_study
from ipev_coordinator.store.tables import documents, roster, sites, studies
from ipev_protocol.errors import Code, Untrusted
from ipev_protocol.planning.expectations import (
    Expectations,
    Unexpected,
    check_amendment,
    only_removes_sites,
)
from ipev_protocol.planning.progress import Progress, Receipt
from ipev_protocol.releases.kinds import shared_kinds
from ipev_protocol.releases.opening import open_release, open_retry, open_study
from ipev_protocol.study.definition import Study
from ipev_protocol.transport.wire import Verdict
from ipev_protocol.trust.signing import Envelope

_RECEIPT = ("site", "kind", "step", "attempt", "code")


@dataclass
class _Memory:
    """A study as of `position`. The database stays the truth: other processes may write to it."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    position: int = 0
    expectations: Expectations | None = None
    versions: tuple[Study, ...] = ()

    def amend(self, study: Study) -> None:
        self.versions += (study,)
        self.expectations = self.expectations or Expectations(study)
        self.expectations.amend(study)

    @property
    def expected(self) -> Expectations:
        assert self.expectations, "A study's first document is its first version."
        return self.expectations

    def forget(self) -> None:
        self.position, self.expectations, self.versions = 0, None, ()

    def catch_up(self, connection: Connection, study: Row) -> None:
        if study.position < self.position:  # The database was restored from a backup.
            self.forget()
        column = documents.c
        is_read = (column.type != "release") | (column.kind == "offer")
        payload = case((is_read, column.payload)).label("payload")
        news = select(*(each for each in column if each.name != "payload"), payload).where(
            column.study == study.id,
            column.position > self.position,
            column.position <= study.position,
        )
        for row in connection.execute(news.order_by(column.position)):
            if row.type == "study":
                self.amend(open_study(envelope_of(row), study.lead))
            elif row.type == "retry":
                self.expected.allow(open_retry(envelope_of(row), self.expected.study))
            elif row.payload:
                self.expected.add(Receipt.reread(envelope_of(row)))
            else:
                code = row.code and Code(row.code)
                self.expected.add(
                    Receipt(row.site, row.kind, row.step, row.attempt, code, row.digest)
                )
            self.position = row.position


class Intake:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._memories: dict[str, _Memory] = {}

    def receive(self, caller: Caller, study: str, envelopes: Sequence[Envelope]) -> list[Verdict]:
        self._admit(caller, study, envelopes[0])
        memory = self._memories.setdefault(study, _Memory())
        with memory.lock:
            try:
                with self._database.writing() as connection:
                    return _Delivery(connection, memory, caller, study).take(envelopes)
            except BaseException:
                memory.forget()  # It ran ahead of the database.
                raise

    def history_of(self, study: str) -> tuple[tuple[Study, ...], Progress]:
        memory = self._memories.setdefault(study, _Memory())
        with memory.lock, self._database.reading() as connection:
            memory.catch_up(
                connection, connection.execute(select(studies).filter_by(id=study)).one()
            )
            return memory.versions, memory.expected.progress.copy()

    def _admit(self, caller: Caller, study: str, first: Envelope) -> None:
        query = feeds.open_to(caller).where(studies.c.id == study)
        if not caller.is_lead:
            query = query.where(roster.c.removed_in.is_(None))
        with self._database.reading() as connection:
            if connection.execute(query).first():
                return
        if not (caller.is_lead and first.type == "study"):
            raise no_such_study()
        opened = open_study(first, caller.key)
        if (opened.id, opened.version) != (study, 1):
            raise no_such_study()


class _Delivery:
    """One upload, in one transaction that holds the study's row.

    Positions are given out under that lock, so a reader never sees one before those below it.
    """

    def __init__(self, connection: Connection, memory: _Memory, caller: Caller, study: str) -> None:
        self._connection, self._memory, self._caller, self._id = connection, memory, caller, study
        self._rows: list[dict[str, Any]] = []

    def take(self, envelopes: Sequence[Envelope]) -> list[Verdict]:
        run = self._connection.execute
        lock = select(studies).filter_by(id=self._id).with_for_update()
        if not (row := run(lock).first()):
            name = open_study(envelopes[0], self._caller.key).name
            start = dict.fromkeys(("version", "version_position", "position", "shared_position"), 0)
            insert_if_new(
                self._connection, studies, id=self._id, lead=self._caller.key, name=name, **start
            )
            row = run(lock).one()
        self._lead = row.lead
        self._memory.catch_up(self._connection, row)
        digests = [envelope.digest for envelope in envelopes]
        known = select(documents.c.digest, documents.c.signature).filter_by(study=self._id)
        self._signatures = {
            each.digest: each.signature
            for each in run(known.where(documents.c.digest.in_(digests)))
        }
        revoked = select(sites.c.key).filter_by(lead=self._lead, revoked=True)
        self._revoked = set(self._connection.scalars(revoked))
        verdicts = [self._judge(*each) for each in zip(envelopes, digests, strict=True)]
        if self._rows:
            self._store()
        return verdicts

    def _judge(self, envelope: Envelope, digest: str) -> Verdict:
        try:
            if not self._caller.is_lead and envelope.signer != self._caller.key:
                raise Untrusted("wrong_site", "A site may upload only what it has signed itself.")
            if digest not in self._signatures:
                self._accept(envelope, digest)
            elif self._signatures[digest] != envelope.signature:
                raise Untrusted("bad_signature", "This document is held with another signature.")
        except Untrusted as error:
            return Verdict(digest=digest, outcome="invalid", reason=str(error))
        except Unexpected as error:
            return Verdict(digest=digest, outcome="unexpected", reason=str(error))
        return Verdict(digest=digest, outcome="stored")

    def _accept(self, envelope: Envelope, digest: str) -> None:
        # Following the clock keeps old cursors valid after the database is restored from a backup.
        position = max(self._memory.position + 1, time.time_ns() // 10**6)
        receipt = None
        if envelope.type == "study":
            self._amend(open_study(envelope, self._lead), position)
            audience = VERSIONS
        elif envelope.type == "retry":
            retry = open_retry(envelope, self._memory.expected.study)
            self._memory.expected.check_open()
            self._memory.expected.allow(retry)
            audience = EVERY_SITE
        elif envelope.type == "release":
            receipt = Receipt.of(open_release(envelope, self._memory.expected.study), envelope)
            if envelope.signer in self._revoked:
                raise Unexpected(f"{receipt.site} has been revoked.")
            self._memory.expected.check_release(receipt)
            self._memory.expected.add(receipt)
            audience = feeds.audience_of(receipt)
        else:
            raise Unexpected("An enrolment is no part of a study.")
        self._memory.position = position
        self._signatures[digest] = envelope.signature
        self._rows.append(
            {"study": self._id, "position": position, "audience": audience, "digest": digest}
            | {name: getattr(receipt, name, None) for name in _RECEIPT}
            | envelope.model_dump(exclude={"format"})
            | {"size": len(envelope.payload)}
        )

    def _amend(self, study: Study, position: int) -> None:
        if study.id != self._id:
            raise Untrusted("wrong_study", f"{study.name} was sent to another study's address.")
        run = self._connection.execute
        previous = self._memory.expectations.study if self._memory.expectations else None
        seated = {seat.site: seat for seat in run(select(roster).filter_by(study=self._id))}
        check_amendment(previous, study, {name: seat.key for name, seat in seated.items()})
        # The releases of a site that comes back were kept from the others while it was away.
        comeback = any(seat.removed_in and name in study.sites for name, seat in seated.items())
        for name, site in study.sites.items():
            kinds, seat = shared_kinds(study, name), seated.get(name)
            values: dict[str, Any] = {"shared_kinds": " ".join(sorted(kinds))}
            if not seat or comeback or not kinds <= set(seat.shared_kinds.split()):
                values |= {"widened_in": study.version, "removed_in": None, "farewell": None}
            if seat:
                run(update(roster).filter_by(study=self._id, site=name).values(values))
            else:
                values |= {"study": self._id, "site": name, "key": site.key, "position": 0}
                run(insert(roster).values(values))
        if previous and (gone := previous.sites.keys() - study.sites.keys()):
            farewell = position if only_removes_sites(previous, study) else None
            leaving = update(roster).where(roster.c.study == self._id, roster.c.site.in_(gone))
            run(leaving.values(removed_in=study.version, farewell=farewell))
        newest = {"version": study.version, "version_position": position}
        run(update(studies).filter_by(id=self._id).values(newest))
        self._memory.amend(study)

    def _store(self) -> None:
        run = self._connection.execute
        run(insert(documents), self._rows)
        head = {"position": self._memory.position}
        last_of_site = {}
        for row in self._rows:
            if row["audience"] == only(row["site"]):
                last_of_site[row["site"]] = row["position"]
            elif row["audience"] != VERSIONS:
                head["shared_position"] = row["position"]
        run(update(studies).filter_by(id=self._id).values(head))
        for site, position in last_of_site.items():
            run(update(roster).filter_by(study=self._id, site=site).values(position=position))
