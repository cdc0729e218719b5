"""The first format: objects and their revisions, the trail, invitations and usage."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Integer, Text

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "revisions",
        Column("number", BigInteger, primary_key=True, autoincrement=False),
        *_texts("stamp"),
    )
    _create(
        "objects",
        *_texts("kind key"),
        Column("document", Text),
        Column("revision", BigInteger, nullable=False, index=True),
    )
    op.create_table(
        "trail",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        *_texts("time actor action subject"),
        *_texts("before after", nullable=True),
    )
    _create(
        "invitations",
        Column("code_hash", Text, nullable=False, index=True, unique=True),
        Column("recipient", Text, nullable=False, index=True),
        *_texts("recipient_id terms created created_by expires"),
        *_texts("redeemed withdrawn", nullable=True),
    )
    figures = ("requests", "errors", "files", "bytes", "downloads", "downloaded_bytes")
    _create(
        "usage",
        *_texts("day recipient share schema table door"),
        *(Column(name, BigInteger, nullable=False) for name in figures),
    )
    op.create_index("ix_usage_day", "usage", ["day"])
    op.create_index("ix_usage_recipient", "usage", ["recipient", "day"])
    _create(
        "last_requests",
        Column("recipient", Text, nullable=False, index=True),
        Column("time", Text, nullable=False, index=True),
        *_texts("action outcome address request_id"),
        *_texts("token table error_code", nullable=True),
        Column("is_range", Boolean, nullable=False),
        Column("status", Integer),
        Column("version", BigInteger),
    )
    _create("used_ids", Column("time", Text, nullable=False, index=True))


def _create(name: str, *columns: Column[Any]) -> None:
    op.create_table(name, Column("id", Text, primary_key=True), *columns)


def _texts(names: str, *, nullable: bool = False) -> list[Column[str]]:
    return [Column(name, Text, nullable=nullable) for name in names.split()]
