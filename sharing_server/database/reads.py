"""Who read what: one row for all reads of a kind within an hour, or for a day's polls."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta

import orjson
from sqlalchemy import Connection, select, tuple_

from sharing_server.config.recipients import utc_text
from sharing_server.database.connection import upsert
from sharing_server.database.locked_rows import Record, locked_rows, replace_rows
from sharing_server.database.record_filters import RecordFilter
from sharing_server.database.spans import united
from sharing_server.database.tables import MOST_FIGURE, READ_FIGURES, read_terms, reads

_TERMS_OUTLAST_READS = timedelta(days=2)


def merged_read(earlier: Record, later: Record) -> Record:
    """Gives one record for two that have the same id."""
    return {
        **max(earlier, later, key=lambda each: each["last_time"]),
        "first_time": min(earlier["first_time"], later["first_time"]),
        "versions": united([*earlier["versions"], *later["versions"]]),
        **{name: min(earlier[name] + later[name], MOST_FIGURE) for name in READ_FIGURES},
    }


def add_reads(connection: Connection, records: Sequence[Record], terms: Mapping[str, str]) -> None:
    """Adds records of reads, and the documents of the terms that they name."""
    nothing = {"versions": "[]", **dict.fromkeys(READ_FIGURES, 0)}
    rows = locked_rows(connection, reads, [record | nothing for record in records])
    sums = [merged_read(_parsed(rows[record["id"]]), record) for record in records]
    stored = [each | {"versions": orjson.dumps(each["versions"]).decode()} for each in sums]
    replace_rows(connection, reads, stored)
    if terms:
        insert, today = upsert(connection, read_terms), datetime.now(UTC).date().isoformat()
        connection.execute(
            insert.on_conflict_do_update(
                index_elements=["id"], set_={"day": today}, where=read_terms.c.day < today
            ),
            [{"id": id, "document": terms[id], "day": today} for id in sorted(terms)],
        )


def find_reads(
    connection: Connection, *, wanted: RecordFilter, after: Sequence[str] | None, count: int
) -> list[Record]:
    """Gives the reads that match, the newest first, each with the document of its `terms`."""
    order = reads.c.first_time, reads.c.id
    query = select(reads).where(*wanted.conditions(reads, reads.c.first_time))
    if after:
        query = query.where(tuple_(*order) < tuple(after))
    query = query.order_by(*(column.desc() for column in order)).limit(count)
    rows = [_parsed(dict(row)) for row in connection.execute(query).mappings()]
    named = read_terms.c.id.in_({row["terms"] for row in rows})
    found = connection.execute(select(read_terms.c.id, read_terms.c.document).where(named))
    documents = {id: orjson.loads(document) for id, document in found}
    return [row | {"terms": documents.get(row["terms"])} for row in rows]


def prune_reads(connection: Connection, kept: timedelta) -> None:
    oldest = datetime.now(UTC) - kept
    connection.execute(reads.delete().where(reads.c.first_time < oldest.date().isoformat()))
    unused = read_terms.c.day < utc_text(oldest - _TERMS_OUTLAST_READS)
    connection.execute(read_terms.delete().where(unused))


def _parsed(row: Record) -> Record:
    return row | {"versions": orjson.loads(row["versions"])}
