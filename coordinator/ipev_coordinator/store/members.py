"""Who may call: invitations, leads, sites, and the requests that they have already made."""

import time
from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, or_, select, update

from ipev_coordinator.store.database import Database, insert_if_new
from ipev_coordinator.store.refusal import Refusal
from ipev_coordinator.store.standing import standing_of
from ipev_coordinator.store.tables import invitations, leads, nonces, roster, sites, studies
from ipev_protocol.errors import IpevError
from ipev_protocol.transport.wire import EnrolledSite, SiteList
from ipev_protocol.trust.joining import Enrolment, token_digest


class Caller(NamedTuple):
    key: str
    is_lead: bool


class StudyLead(NamedTuple):
    key: str
    name: str


def identify(database: Database, key: str) -> Caller | None:
    """A revoked site is still known, so that it can learn that it was removed from its studies."""
    with database.reading() as connection:
        if connection.scalar(select(leads.c.key).where(leads.c.key == key, ~leads.c.revoked)):
            return Caller(key, is_lead=True)
        if connection.scalar(select(sites.c.key).where(sites.c.key == key).limit(1)):
            return Caller(key, is_lead=False)
    return None


def record_request(database: Database, key: str, nonce: str, remember_seconds: int) -> None:
    """Note the contact, and refuse a nonce that this key has used."""
    now = int(time.time())
    with database.writing() as connection:
        expired = select(nonces.c.digest).where(nonces.c.expires < now)
        expired = expired.limit(100).with_for_update(skip_locked=True)
        connection.execute(delete(nonces).where(nonces.c.digest.in_(expired)))
        digest = token_digest(key + nonce)
        if not insert_if_new(connection, nonces, digest=digest, expires=now + remember_seconds):
            raise Refusal(401, "replayed", "This request was already made. Sign a new one.")
        connection.execute(update(sites).where(sites.c.key == key).values(last_contact=now))


def invite(database: Database, lead: str | None, name: str, digest: str, days: int) -> None:
    """A new invitation cancels the unused ones for that name, such as one sent astray."""
    expires = int(time.time()) + days * 86_400
    with database.writing() as connection:
        _cancel_invitations(connection, lead, name)
        values = {"token_digest": digest, "lead": lead, "name": name, "expires": expires}
        if not insert_if_new(connection, invitations, **values):
            raise Refusal(409, "token_taken", "This token is in use. Make a new invitation.")


def _cancel_invitations(connection: Connection, lead: str | None, name: str) -> int:
    unused = delete(invitations).filter_by(lead=lead, name=name, used_by=None)
    return connection.execute(unused).rowcount


def _redeem(connection: Connection, token: str, lead: str | None, key: str) -> str:
    """The invited name. The same key may ask again, since the first answer can get lost."""
    fresh = invitations.c.used_by.is_(None) & (invitations.c.expires >= int(time.time()))
    name = connection.scalar(
        update(invitations)
        .filter_by(token_digest=token_digest(token), lead=lead)
        .where(or_(fresh, invitations.c.used_by == key))
        .values(used_by=key)
        .returning(invitations.c.name)
    )
    if name is None:
        raise Refusal(
            403,
            "invitation_not_valid",
            "The invitation has been used, has expired or was replaced. Ask for a new one.",
        )
    return name


def enrol_lead(database: Database, token: str, key: str) -> None:
    with database.writing() as connection:
        name = _redeem(connection, token, None, key)
        insert_if_new(connection, leads, key=key, name=name, revoked=False)
        if connection.scalar(select(leads.c.revoked).filter_by(key=key)):
            raise _revoked_key()


def enrol_site(database: Database, enrolment: Enrolment, key: str, in_person: bool) -> None:
    with database.writing() as connection:
        if _redeem(connection, enrolment.token, enrolment.lead, key) != enrolment.site:
            raise Refusal(403, "invitation_not_valid", "The invitation is for another site.")
        place = {"key": key, "lead": enrolment.lead}
        known = connection.execute(select(sites).filter_by(**place)).first()
        if not known:
            contact = int(time.time()) if in_person else None
            values = {"name": enrolment.site, "revoked": False, "last_contact": contact}
            connection.execute(insert(sites).values(**place, **values))
        elif known.revoked:
            raise _revoked_key()
        elif known.name != enrolment.site:
            raise Refusal(
                409,
                "already_enrolled",
                f"This key is enrolled with this lead as {known.name}. A second site needs an "
                "agent folder of its own.",
            )


def _revoked_key() -> Refusal:
    return Refusal(403, "revoked", "This key was revoked. Join from a new folder, with a new key.")


def sites_of(
    database: Database, lead: str, study: str | None = None, objecting: bool = False
) -> SiteList:
    with database.reading() as connection:
        rows = connection.execute(select(sites).filter_by(lead=lead).order_by("name", "key")).all()
    enrolled = tuple(
        EnrolledSite(
            name=row.name,
            key=row.key,
            revoked=row.revoked,
            last_contact=row.last_contact and datetime.fromtimestamp(row.last_contact, UTC),
        )
        for row in rows
    )
    standing = standing_of(database, lead, study, objecting) if study else None
    return SiteList(sites=enrolled, standing=standing)


def confirm_site(database: Database, lead: str, key: str) -> None:
    with database.writing() as connection:
        connection.execute(update(sites).filter_by(lead=lead, key=key).values(confirmed=True))


def confirmed_keys(database: Database, lead: str) -> set[str]:
    """A lead signs only confirmed keys into a roster, which tells of older confirmations."""
    said = select(sites.c.key).filter_by(lead=lead, confirmed=True)
    signed = select(roster.c.key).join(studies).where(studies.c.lead == lead)
    with database.reading() as connection:
        return set(connection.scalars(said.union(signed)))


def revoke_site(database: Database, lead: str, name: str) -> None:
    with database.writing() as connection:
        revoked = update(sites).filter_by(lead=lead, name=name).values(revoked=True)
        if not connection.execute(revoked).rowcount + _cancel_invitations(connection, lead, name):
            raise Refusal(404, "no_such_site", f"You have no site {name}. See: ipev site list")


def revoke_lead(database: Database, name: str) -> None:
    """The lead's studies are kept, but no longer served to anyone."""
    with database.writing() as connection:
        revoked = update(leads).filter_by(name=name).values(revoked=True).returning(leads.c.key)
        keys = connection.scalars(revoked).all()
        if not len(keys) + _cancel_invitations(connection, None, name):
            known = ", ".join(connection.scalars(select(leads.c.name).where(~leads.c.revoked)))
            raise IpevError(f"There is no lead {name!r}. The leads are: {known or 'none yet'}.")
        connection.execute(update(sites).where(sites.c.lead.in_(keys)).values(revoked=True))
        connection.execute(delete(invitations).where(invitations.c.lead.in_(keys)))
