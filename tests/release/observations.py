"""What recipients learn from a server and may store: ids, and the files behind them."""

from tests.support.gateway import loaded
from tests.support.servers import DELTA, PARQUET

TABLES = ("s.d.orders", "s.d.people", "s.d.sliced", "s.d.redacted", "s.found.orders")


def listed_ids(caller):
    (shares,), (tables,) = (caller.get(path).lines for path in ("/shares", "/shares/s/all-tables"))
    return [*shares["items"], *tables["items"]]


def file_ids(caller, table):
    """Of a snapshot, a stream's window and the change feed, in each format and scheme of ids."""
    found = {}
    for format, capabilities in (("parquet", PARQUET), ("delta", DELTA)):
        for scheme in (None, "parquet", "delta"):
            caller.headers = {"fileidhash": scheme}
            for kind, answer in (
                ("snapshot", caller.query(table, capabilities, version=4)),
                ("window", caller.query(table, capabilities, startingVersion=1, endingVersion=4)),
                (
                    "changes",
                    caller.changes(table, capabilities, startingVersion=1, endingVersion=4),
                ),
            ):
                found[f"{kind}, {format} format, {scheme or 'usual'} ids"] = [
                    answer.metadata["id"],
                    *map(_line, answer.files),
                ]
    caller.headers = {}
    return found


def iceberg_ids(caller, table):
    metadata = loaded(caller, table)["metadata"]
    return [metadata["table-uuid"], *(each["snapshot-id"] for each in metadata["snapshots"])]


def _line(file):
    """A copy's name has a random part, so it is equal only if the copy was not made again."""
    parts = ("version", "kind", "id", "name", "size", "deletionVectorFileId")
    return " ".join(str(file[part]) for part in parts if part in file)
