"""Adds the receipts by which a form that is sent twice is carried out once."""

from alembic import op
from sqlalchemy import Column, Text

revision = "6"
down_revision = "5"


def upgrade() -> None:
    op.create_table(
        "form_receipts",
        Column("id", Text, primary_key=True),
        Column("form", Text, nullable=False, index=True),
        Column("next_page", Text),
        Column("time", Text, nullable=False, index=True),
    )
