"""The database's tables, as the migrations leave them.

Times are ISO 8601 text in UTC, which sorts alike in both databases. Names can be longer than
PostgreSQL's indexes allow, so rows that they identify are keyed by a digest.
"""

from hashlib import sha256

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, Text

metadata = MetaData()

revisions = Table(
    "revisions",
    metadata,
    Column("number", BigInteger, primary_key=True, autoincrement=False),
    # Random, so that a process can tell its revision from a namesake made after a restore.
    Column("stamp", Text, nullable=False),
)

objects = Table(
    "objects",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("key", Text, nullable=False),
    Column("document", Text),  # Null once it is deleted, which is how other processes learn so.
    Column("revision", BigInteger, nullable=False, index=True),
)

ledger = Table(
    "ledger",
    metadata,
    Column("id", Text, primary_key=True),
    Column("section", Text, nullable=False),
    Column("key", Text, nullable=False),
    Column("value", Text),  # Null once it no longer holds.
    Column("revision", BigInteger, nullable=False, index=True),
)

trail = Table(
    "trail",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("time", Text, nullable=False),
    Column("actor", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("before", Text),
    Column("after", Text),
    Column("consequences", Text),
    Column("summary", Text),  # Kept for searches. Null in entries of earlier releases.
)

invitations = Table(
    "invitations",
    metadata,
    Column("id", Text, primary_key=True),
    Column("code_hash", Text, nullable=False, index=True, unique=True),
    Column("recipient", Text, nullable=False, index=True),
    Column("recipient_id", Text, nullable=False),
    Column("terms", Text, nullable=False),
    Column("created", Text, nullable=False),
    Column("created_by", Text, nullable=False),
    Column("expires", Text, nullable=False),
    Column("redeemed", Text),
    Column("withdrawn", Text),
)

USAGE_KEYS = ("day", "recipient", "share", "schema", "table", "door")
_RELEASED_FIGURES = ("requests", "errors", "files", "bytes", "downloads", "downloaded_bytes")
USAGE_FIGURES = (*_RELEASED_FIGURES, "data_bytes")
MOST_FIGURE = 1 << 53  # A log can claim any size for its files, and a sum must fit its column.

usage = Table(
    "usage",
    metadata,
    Column("id", Text, primary_key=True),
    *(Column(name, Text, nullable=False) for name in USAGE_KEYS),
    *(Column(name, BigInteger, nullable=False) for name in _RELEASED_FIGURES),
    # With a default, a replica of the last release can go on adding rows during an upgrade.
    Column("data_bytes", BigInteger, nullable=False, server_default="0"),
    Index("ix_usage_day", "day"),
    Index("ix_usage_recipient", "recipient", "day"),
)

billed = Table(
    "billed",
    metadata,
    Column("id", Text, primary_key=True),
    Column("spans", Text, nullable=False),
    Column("until", Double, nullable=False, index=True),  # In seconds since the epoch.
    Column("finished_at", Double),
)

READ_KEYS = ("recipient", "share", "schema", "table", "door", "kind", "secret", "terms")
READ_FIGURES = ("requests", "files", "data_bytes")

reads = Table(
    "reads",
    metadata,
    Column("id", Text, primary_key=True),
    *(Column(name, Text, nullable=False) for name in READ_KEYS),
    Column("first_time", Text, nullable=False),
    Column("last_time", Text, nullable=False),
    Column("versions", Text, nullable=False),
    Column("address", Text, nullable=False),
    *(Column(name, BigInteger, nullable=False) for name in READ_FIGURES),
    Index("ix_reads_time", "first_time", "id"),
    Index("ix_reads_recipient", "recipient", "first_time"),
)

read_terms = Table(
    "read_terms",
    metadata,
    Column("id", Text, primary_key=True),
    Column("document", Text, nullable=False),
    Column("day", Text, nullable=False),  # The last on which a read was under them.
)

last_requests = Table(
    "last_requests",
    metadata,
    Column("id", Text, primary_key=True),
    Column("recipient", Text, nullable=False, index=True),
    Column("token", Text),
    Column("table", Text),
    Column("action", Text, nullable=False),
    Column("is_range", Boolean, nullable=False),
    Column("outcome", Text, nullable=False),
    Column("time", Text, nullable=False, index=True),
    Column("status", Integer),
    Column("error_code", Text),
    Column("version", BigInteger),
    Column("address", Text, nullable=False),
    Column("request_id", Text, nullable=False),
)

used_ids = Table(
    "used_ids",
    metadata,
    Column("id", Text, primary_key=True),
    Column("time", Text, nullable=False, index=True),
)

form_receipts = Table(
    "form_receipts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("form", Text, nullable=False, index=True),
    Column("next_page", Text),
    Column("time", Text, nullable=False, index=True),
)

# Times in the next three are seconds since the epoch, as they are only ever compared with a clock.
jobs = Table(
    "jobs",
    metadata,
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

demand = Table(
    "demand",
    metadata,
    Column("id", Text, primary_key=True),
    Column("table", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("reader", Text, nullable=False),
    Column("time", Double, nullable=False),
)

stream_positions = Table(
    "stream_positions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("table", Text, nullable=False),
    Column("recipient", Text, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("time", Double, nullable=False),
)

OF_JOBS = (jobs, demand, stream_positions)


def row_id(*key: object) -> str:
    """Gives the digest that is the primary key of the row with some names."""
    return sha256(ascii(key).encode()).hexdigest()[:32]
