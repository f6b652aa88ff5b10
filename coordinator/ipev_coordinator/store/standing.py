"""Which ipev each site runs, what it has approved and why it waits, as it says itself."""

from datetime import UTC, datetime

from sqlalchemy import select, update

from ipev_coordinator.store.database import Database
from ipev_coordinator.store.refusal import no_such_study
from ipev_coordinator.store.tables import documents, roster, sites, studies
from ipev_protocol.errors import Trouble
from ipev_protocol.transport.wire import Objection, Poll, SiteReleases, Standing


def record_poll(database: Database, key: str, poll: Poll) -> None:
    """It reads first, so that a poll with no news does not queue behind uploads to write."""
    said = dict(each.split(".") for each in (poll.approved or "").split(",") if each)
    changes = []
    with database.reading() as connection:
        known = connection.execute(select(sites.c.release, sites.c.waiting).filter_by(key=key))
        if set(map(tuple, known)) - {(poll.release, poll.waiting)}:
            news = poll.model_dump(mode="json", include={"release", "waiting"})
            changes.append(update(sites).filter_by(key=key).values(news))
        for seat in connection.execute(select(roster).filter_by(key=key)):
            approved = None if poll.approved is None else int(said.get(seat.study, 0))
            if approved != seat.approved:
                own = update(roster).filter_by(study=seat.study, key=key)
                changes.append(own.values(approved=approved))
    if changes:
        with database.writing() as connection:
            for change in changes:
                connection.execute(change)


def record_objection(database: Database, key: str, study: str, objection: Objection) -> None:
    seat = update(roster).filter_by(study=study, key=key, removed_in=None)
    # A site that objects has stopped work, though its next poll has yet to say so.
    news = {"objects_to": objection.version, "approved": 0}
    with database.writing() as connection:
        said = connection.execute(seat.values(news if objection.code else {"objects_to": None}))
        if not said.rowcount:
            raise no_such_study()


def record_wrong_clock(database: Database, key: str) -> None:
    """A site cannot say this in a poll, since its requests are refused."""
    with database.reading() as connection:
        known = set(connection.scalars(select(sites.c.waiting).filter_by(key=key)))
    if known - {Trouble.WRONG_CLOCK}:
        with database.writing() as connection:
            news = update(sites).filter_by(key=key).values(waiting=Trouble.WRONG_CLOCK.value)
            connection.execute(news)


def releases_of(database: Database, lead: str) -> SiteReleases:
    with database.reading() as connection:
        rows = connection.execute(select(sites.c.key, sites.c.release).filter_by(lead=lead)).all()
    return SiteReleases(releases={key: release for key, release in rows if release})


def standing_of(database: Database, lead: str, study_id: str, objecting: bool) -> Standing:
    """For a site that does not say, a release since the newest version stands for its approval."""
    with database.reading() as connection:
        study = connection.execute(select(studies).filter_by(id=study_id, lead=lead)).first()
        if not study:
            raise no_such_study()
        since = documents.c.position > study.version_position
        authors = select(documents.c.site).filter_by(study=study_id).where(since).distinct()
        heard = set(connection.scalars(authors))
        seated = roster.join(sites, (sites.c.key == roster.c.key) & (sites.c.lead == lead))
        query = select(roster, sites.c.release, sites.c.waiting).select_from(seated)
        seats = connection.execute(query.where(roster.c.study == study_id)).all()
    return Standing(
        posted=datetime.fromtimestamp(study.version_position // 1000, UTC),
        approved=tuple(
            seat.site
            for seat in seats
            if seat.approved == study.version or (seat.approved is None and seat.site in heard)
        ),
        releases={seat.site: seat.release for seat in seats if seat.release},
        waiting={seat.site: seat.waiting for seat in seats if seat.waiting},
        objecting=tuple(it.site for it in seats if objecting and it.objects_to == study.version),
    )
