"""What each site says of itself when it polls."""

from alembic import op
from sqlalchemy import Column, Integer, Text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("sites", Column("release", Text))
    op.add_column("roster", Column("approved", Integer))
