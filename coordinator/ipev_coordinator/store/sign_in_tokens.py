"""One-time sign-in links, and the browser sessions that they open."""

import time
from typing import Literal

from sqlalchemy import ColumnElement, Row, delete, insert, select

from ipev_coordinator.store.database import Database
from ipev_coordinator.store.members import StudyLead
from ipev_coordinator.store.tables import leads, passes
from ipev_protocol.trust.joining import new_token, token_digest

Purpose = Literal["link", "session"]
SECONDS: dict[Purpose, int] = {"link": 10 * 60, "session": 12 * 3600}


def issue(database: Database, purpose: Purpose, lead: str, study: str | None = None) -> str:
    token, now = new_token(), int(time.time())
    values = {"purpose": purpose, "lead": lead, "study": study, "expires": now + SECONDS[purpose]}
    with database.writing() as connection:
        connection.execute(delete(passes).where(passes.c.expires < now))
        connection.execute(insert(passes).values(token_digest=token_digest(token), **values))
    return token


def use_up(database: Database, purpose: Purpose, token: str) -> Row | None:
    with database.writing() as connection:
        used = delete(passes).where(_valid(purpose, token)).returning(passes.c.lead, passes.c.study)
        return connection.execute(used).first()


def holder(database: Database, session: str) -> StudyLead | None:
    query = select(leads.c.key, leads.c.name).join(passes).where(~leads.c.revoked)
    with database.reading() as connection:
        row = connection.execute(query.where(_valid("session", session))).first()
    return StudyLead(*row) if row else None


def _valid(purpose: Purpose, token: str) -> ColumnElement[bool]:
    same = (passes.c.token_digest == token_digest(token)) & (passes.c.purpose == purpose)
    return same & (passes.c.expires >= int(time.time()))
