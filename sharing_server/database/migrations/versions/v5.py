"""Adds the figure to bill on, what was billed lately, who read what, and the trail's words."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Text

revision = "5"
down_revision = "3"


def upgrade() -> None:
    op.add_column("trail", Column("summary", Text))
    op.add_column("usage", Column("data_bytes", BigInteger, nullable=False, server_default="0"))
    op.execute(
        "UPDATE usage SET data_bytes = "
        "CASE WHEN door = 'delta-sharing' THEN bytes ELSE downloaded_bytes END"
    )
    op.create_table(
        "billed",
        Column("id", Text, primary_key=True),
        Column("spans", Text, nullable=False),
        Column("until", Double, nullable=False, index=True),
        Column("finished_at", Double),
    )
    op.create_table(
        "reads",
        Column("id", Text, primary_key=True),
        *(
            Column(name, Text, nullable=False)
            for name in ("recipient", "share", "schema", "table", "door", "kind", "secret", "terms")
        ),
        *(
            Column(name, Text, nullable=False)
            for name in ("first_time", "last_time", "versions", "address")
        ),
        *(Column(name, BigInteger, nullable=False) for name in ("requests", "files", "data_bytes")),
    )
    op.create_index("ix_reads_time", "reads", ["first_time", "id"])
    op.create_index("ix_reads_recipient", "reads", ["recipient", "first_time"])
    op.create_table(
        "read_terms",
        Column("id", Text, primary_key=True),
        Column("document", Text, nullable=False),
        Column("day", Text, nullable=False),
    )
