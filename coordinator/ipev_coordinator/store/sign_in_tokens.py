"""One-time sign-in links, and the browser sessions that they open."""

import time
from typing import Literal

from sqlalchemy import ColumnElement, Row, delete, insert, select, update

from ipev_coordinator.store.database import Database
from ipev_coordinator.store.members import StudyLead
from ipev_coordinator.store.tables import leads, passes
from ipev_protocol.trust.joining import new_token, token_digest

Purpose = Literal["link", "session"]
LINK_SECONDS = 10 * 60
SESSION_SECONDS = 12 * 3600
REPEAT_SECONDS = 60


def issue_link(database: Database, lead: str, study: str | None = None) -> str:
    token, now = new_token(), int(time.time())
    values = {"purpose": "link", "lead": lead, "study": study, "expires": now + LINK_SECONDS}
    with database.writing() as connection:
        connection.execute(delete(passes).where(passes.c.expires < now))
        connection.execute(insert(passes).values(token_digest=token_digest(token), **values))
    return token


def open_session(database: Database, link: str, session: str) -> Row | None:
    """Turn the link into this session, or find that it has just been turned into it."""
    expires = int(time.time()) + SESSION_SECONDS
    values = {"token_digest": token_digest(session), "purpose": "session", "expires": expires}
    is_new = _valid("session", session) & (passes.c.expires > expires - REPEAT_SECONDS)
    with database.writing() as connection:
        connection.execute(update(passes).where(_valid("link", link)).values(values))
        return connection.execute(select(passes.c.study).where(is_new)).first()


def end_session(database: Database, session: str) -> None:
    with database.writing() as connection:
        connection.execute(delete(passes).where(_valid("session", session)))


def holder(database: Database, session: str) -> StudyLead | None:
    query = select(leads.c.key, leads.c.name).join(passes).where(~leads.c.revoked)
    with database.reading() as connection:
        row = connection.execute(query.where(_valid("session", session))).first()
    return StudyLead(*row) if row else None


def _valid(purpose: Purpose, token: str) -> ColumnElement[bool]:
    same = (passes.c.token_digest == token_digest(token)) & (passes.c.purpose == purpose)
    return same & (passes.c.expires >= int(time.time()))
