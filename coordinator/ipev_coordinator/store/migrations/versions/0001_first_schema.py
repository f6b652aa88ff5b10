"""The first schema."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, ForeignKey, Integer, Text

revision = "1"
down_revision = None


def _table(name: str, key: int, optional: str = "", /, **types: Any) -> None:
    """The first `key` columns are the primary key."""
    parents = {"lead": "leads.key"} | ({} if name == "passes" else {"study": "studies.id"})
    columns = [
        Column(
            column,
            type_,
            *([ForeignKey(parents[column])] if column in parents else []),
            primary_key=place < key,
            nullable=column in optional.split(),
        )
        for place, (column, type_) in enumerate(types.items())
    ]
    op.create_table(name, *columns)


def upgrade() -> None:
    big = BigInteger
    _table("leads", 1, key=Text, name=Text, revoked=Boolean)
    _table(
        "invitations", 1, "lead used_by",
        token_digest=Text, lead=Text, name=Text, expires=big, used_by=Text,
    )  # fmt: skip
    _table(
        "sites", 2, "last_contact",
        key=Text, lead=Text, name=Text, revoked=Boolean, last_contact=big,
    )  # fmt: skip
    _table(
        "studies", 1,
        id=Text, lead=Text, name=Text, version=Integer,
        version_position=big, position=big, shared_position=big,
    )  # fmt: skip
    _table(
        "roster", 2, "removed_in farewell",
        study=Text, site=Text, key=Text, shared_kinds=Text, widened_in=Integer, position=big,
        removed_in=Integer, farewell=big,
    )  # fmt: skip
    _table(
        "documents", 2, "site kind step attempt code",
        study=Text, position=big, audience=Text, digest=Text, size=Integer,
        site=Text, kind=Text, step=Text, attempt=Integer, code=Text,
        type=Text, signer=Text, signature=Text, payload=Text,
    )  # fmt: skip
    _table("nonces", 1, digest=Text, expires=big)
    _table(
        "passes", 1, "study", token_digest=Text, purpose=Text, lead=Text, study=Text, expires=big
    )
    op.create_index("ix_studies_lead", "studies", ["lead"])
    op.create_index("ix_roster_key", "roster", ["key"])
    op.create_index("ix_documents_digest", "documents", ["study", "digest"], unique=True)
    op.create_index("ix_documents_audience", "documents", ["study", "audience", "position"])
    op.create_index("ix_nonces_expires", "nonces", ["expires"])
