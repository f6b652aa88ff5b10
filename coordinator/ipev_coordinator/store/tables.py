"""The schema. A change here needs a migration. Times are seconds since 1970."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
)

metadata = MetaData()


def _required(name: str, *definition: Any, index: bool = False) -> Column:
    return Column(name, *definition, nullable=False, index=index)


leads = Table(
    "leads",
    metadata,
    Column("key", Text, primary_key=True),
    _required("name", Text),
    _required("revoked", Boolean),
)

invitations = Table(
    "invitations",
    metadata,
    Column("token_digest", Text, primary_key=True),
    Column("lead", Text, ForeignKey("leads.key")),  # None: the operator invites a lead.
    _required("name", Text),
    _required("expires", BigInteger),
    Column("used_by", Text),
)

sites = Table(
    "sites",
    metadata,
    Column("key", Text, primary_key=True),
    Column("lead", Text, ForeignKey("leads.key"), primary_key=True),
    _required("name", Text),
    _required("revoked", Boolean),
    Column("last_contact", BigInteger),
    Column("release", Text),
    Column("waiting", Text),  # The trouble that its last poll named.
    Column("confirmed", Boolean),  # By the lead's word, which an earlier release did not give.
)

studies = Table(
    "studies",
    metadata,
    Column("id", Text, primary_key=True),
    _required("lead", Text, ForeignKey("leads.key"), index=True),
    _required("name", Text),
    _required("version", Integer),
    # The positions of the newest version, the last document, and the last that sites may share.
    _required("version_position", BigInteger),
    _required("position", BigInteger),
    _required("shared_position", BigInteger),
)

# Everyone whom any version of a study has named.
roster = Table(
    "roster",
    metadata,
    Column("study", Text, ForeignKey("studies.id"), primary_key=True),
    Column("site", Text, primary_key=True),
    _required("key", Text, index=True),
    _required("shared_kinds", Text),
    _required("widened_in", Integer),  # The version that last let it read earlier documents.
    _required("position", BigInteger),  # Of its own last release.
    Column("removed_in", Integer),
    Column("farewell", BigInteger),  # The position of the version that removed it, if shown to it.
    Column("approved", Integer),  # The version that it is at work on, or 0. None: it does not say.
    Column("objects_to", Integer),  # The version that its policy refuses.
)

documents = Table(
    "documents",
    metadata,
    Column("study", Text, ForeignKey("studies.id"), primary_key=True),
    Column("position", BigInteger, primary_key=True),
    _required("audience", Text),
    _required("digest", Text),
    _required("size", Integer),
    # A release's receipt, so that planning parses no payload.
    Column("site", Text),
    Column("kind", Text),
    Column("step", Text),
    Column("attempt", Integer),
    Column("code", Text),
    # The envelope. SQLite reads a row from its start, so the long column comes last.
    _required("type", Text),
    _required("signer", Text),
    _required("signature", Text),
    _required("payload", Text),
    Index("ix_documents_digest", "study", "digest", unique=True),
    Index("ix_documents_audience", "study", "audience", "position"),
)

nonces = Table(
    "nonces",
    metadata,
    Column("digest", Text, primary_key=True),
    _required("expires", BigInteger, index=True),
)

# One-time links, and the browser sessions that they open.
passes = Table(
    "passes",
    metadata,
    Column("token_digest", Text, primary_key=True),
    _required("purpose", Text),
    _required("lead", Text, ForeignKey("leads.key")),
    Column("study", Text),
    _required("expires", BigInteger),
)
