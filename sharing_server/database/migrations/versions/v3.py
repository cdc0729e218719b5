"""Adds the jobs' records, and the notes of what has been read that jobs go by."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.create_table(
        "jobs",
        Column("id", Text, primary_key=True),
        Column("progress", Text),
        Column("holder", Text),
        Column("leased_until", Double, nullable=False),
        Column("is_requested", Boolean, nullable=False),
        Column("succeeded_at", Double),
        Column("failed_at", Double),
        Column("failures", Integer, nullable=False),
        Column("error", Text),
        Column("definition", Text),
        Column("rests_until", Double, nullable=False),
    )
    op.create_table(
        "demand",
        Column("id", Text, primary_key=True),
        Column("table", Text, nullable=False),
        Column("kind", Text, nullable=False),
        Column("reader", Text, nullable=False),
        Column("time", Double, nullable=False),
    )
    op.create_table(
        "stream_positions",
        Column("id", Text, primary_key=True),
        Column("table", Text, nullable=False),
        Column("recipient", Text, nullable=False),
        Column("version", BigInteger, nullable=False),
        Column("time", Double, nullable=False),
    )
