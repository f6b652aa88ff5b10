"""The version that a site's policy refuses, and the keys that a lead has confirmed."""

from alembic import op
from sqlalchemy import Boolean, Column, Integer

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.add_column("roster", Column("objects_to", Integer))
    op.add_column("sites", Column("confirmed", Boolean))
