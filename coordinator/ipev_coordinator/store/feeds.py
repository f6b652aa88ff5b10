"""Who may read which documents, and the cursors that let them read each only once."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Select, or_, select

from ipev_coordinator.store.database import Database
from ipev_coordinator.store.members import Caller
from ipev_coordinator.store.refusal import no_such_study
from ipev_coordinator.store.tables import documents, roster, sites, studies
from ipev_protocol.planning.progress import Receipt
from ipev_protocol.releases.kinds import KINDS
from ipev_protocol.transport.wire import LARGEST_BATCH, Feed, StudyHead, StudyList, batches
from ipev_protocol.trust.signing import Envelope

# A document's audience is one of these, a kind that `shared_kinds` may name, or one site alone.
VERSIONS = "study"
EVERY_SITE = "all"
_SHARED_BY_KIND = [name for name, kind in KINDS.items() if kind.read_by]

# A site's cursor holds the version that it has, above the position that it has read up to.
_POSITIONS = 2**44

_SEATS = studies.join(roster).join(
    sites, (sites.c.key == roster.c.key) & (sites.c.lead == studies.c.lead)
)
_ACTIVE = roster.c.removed_in.is_(None) & ~sites.c.revoked


def audience_of(receipt: Receipt) -> str:
    if receipt.kind in _SHARED_BY_KIND:
        return receipt.kind
    return EVERY_SITE if receipt.code and KINDS[receipt.kind].blocks else only(receipt.site)


def only(site: str) -> str:
    return f"site:{site}"


def envelope_of(row: Row) -> Envelope:
    return Envelope(type=row.type, signer=row.signer, signature=row.signature, payload=row.payload)


def _seats() -> Select:
    """Each study with each site that it is served to, if only to say goodbye."""
    own = [
        roster.c[name] for name in ("site", "shared_kinds", "widened_in", "removed_in", "farewell")
    ]
    return (
        select(studies, *own, roster.c.position.label("own_position"))
        .select_from(_SEATS)
        .where(_ACTIVE | roster.c.farewell.is_not(None))
    )


def open_to(caller: Caller) -> Select:
    """A lead's own studies, or a site's seats."""
    if caller.is_lead:
        return select(studies).where(studies.c.lead == caller.key)
    return _seats().where(roster.c.key == caller.key)


def listing(database: Database, caller: Caller) -> StudyList:
    """The idle poll. It reads no document, so it costs the same however many there are."""
    with database.reading() as connection:
        rows = connection.execute(open_to(caller).order_by(studies.c.name)).all()
        if caller.is_lead:
            return StudyList(studies=tuple(_head(it, it.version, it.position) for it in rows))
        heads = tuple(map(_site_head, rows))
        shut_out = (
            select(roster.c.study)
            .select_from(_SEATS)
            .where(roster.c.key == caller.key, ~_ACTIVE, roster.c.farewell.is_(None))
        )
        return StudyList(studies=heads, closed=tuple(connection.scalars(shut_out)))


def _head(study: Row, version: int, cursor: int) -> StudyHead:
    return StudyHead(id=study.id, lead=study.lead, name=study.name, version=version, cursor=cursor)


def _site_head(seat: Row) -> StudyHead:
    if seat.removed_in:
        return _head(seat, seat.removed_in, seat.removed_in * _POSITIONS)
    last = max(seat.shared_position, seat.own_position)
    return _head(seat, seat.version, seat.version * _POSITIONS + last)


def feed(
    database: Database, caller: Caller, study: str, cursor: int, site: str | None = None
) -> Feed:
    query = open_to(caller)
    if caller.is_lead and site:
        query = _seats().where(studies.c.lead == caller.key, roster.c.site == site)
    with database.reading() as connection:
        row = connection.execute(query.where(studies.c.id == study)).first()
        if not row:
            raise no_such_study()
        if caller.is_lead and not site:
            return _page(connection, study, cursor, row.position)
        return _site_feed(connection, row, cursor)


def _site_feed(connection: Connection, seat: Row, cursor: int) -> Feed:
    head = _site_head(seat)
    version, position = divmod(cursor, _POSITIONS)
    newest: tuple[Envelope, ...] = ()
    if version < head.version:
        newest = _envelopes(connection, seat.id, [seat.farewell or seat.version_position])
    if seat.removed_in:
        return Feed(documents=newest, cursor=head.cursor, more=False)
    if version < seat.widened_in:
        position = 0
    if newest:
        # The version travels alone, since it and the next document may each be very large.
        start = head.version * _POSITIONS + min(position, head.cursor % _POSITIONS)
        return Feed(documents=newest, cursor=start, more=start < head.cursor)
    removed = select(roster.c.site).where(roster.c.study == seat.id, roster.c.removed_in > 0)
    audience, author = documents.c.audience, documents.c.site
    page = _page(
        connection,
        seat.id,
        position,
        head.cursor % _POSITIONS,
        # The first condition follows from the second, and lets the database use its index.
        audience.in_([EVERY_SITE, *_SHARED_BY_KIND, only(seat.site)]),
        or_(audience.in_([EVERY_SITE, *seat.shared_kinds.split()]), author == seat.site),
        or_(author.is_(None), author.not_in(removed)),
    )
    return page.model_copy(update={"cursor": head.version * _POSITIONS + page.cursor})


def _page(
    connection: Connection, study: str, after: int, last: int, *readable: ColumnElement[Any]
) -> Feed:
    position = documents.c.position
    waiting = connection.execute(
        select(position, documents.c.size)
        .where(documents.c.study == study, position > after, position <= last, *readable)
        .order_by(position)
        .limit(LARGEST_BATCH + 1)
    ).all()
    taken = [row.position for row in next(batches(waiting, lambda row: row.size), [])]
    more = len(taken) < len(waiting)
    found = _envelopes(connection, study, taken) if taken else ()
    return Feed(documents=found, cursor=taken[-1] if more else last, more=more)


def _envelopes(connection: Connection, study: str, positions: list[int]) -> tuple[Envelope, ...]:
    query = select(documents).where(documents.c.study == study, documents.c.position.in_(positions))
    return tuple(map(envelope_of, connection.execute(query.order_by(documents.c.position))))


def version_cursors(database: Database, head: StudyHead) -> list[int]:
    """Where each version stands in the lead's feed. It is the time of its arrival, in ms."""
    query = select(documents.c.position).filter_by(study=head.id, audience=VERSIONS)
    with database.reading() as connection:
        return sorted(connection.scalars(query))


def every_document(
    database: Database, lead: str, study: str, up_to: int = _POSITIONS
) -> Iterator[Envelope]:
    cursor, more = 0, True
    while more:
        with database.reading() as connection:
            own = open_to(Caller(lead, is_lead=True)).where(studies.c.id == study)
            if not (row := connection.execute(own).first()):
                raise no_such_study()
            page = _page(connection, study, cursor, min(row.position, up_to))
        yield from page.documents
        cursor, more = page.cursor, page.more
