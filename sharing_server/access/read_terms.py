"""The columns and filters that a read was under, as the record of reads keeps them."""

from collections.abc import Sequence
from functools import partial

from sharing_server.access.recipient import Grant
from sharing_server.config.document import Document
from sharing_server.delta.schema.columns import Schema
from sharing_server.telemetry.readings import Reading, ReadKind

_MOST_VALUES = 1000
_LONGEST_SQL = 20_000


def reading_of(kind: ReadKind, grant: Grant, version: int | None, *shown: Schema) -> Reading:
    """Describes a read up to some version, by the schemas under which the recipient got rows."""
    last_release = grant.policy.column_changes.last_release_until(version or 0)
    key = (hash(grant.binding), last_release, hash(tuple(schema.text for schema in shown)))
    return Reading(kind, key, partial(_terms, grant, version or 0, shown))


def _terms(grant: Grant, version: int, shown: Sequence[Schema]) -> Document:
    policy = grant.policy
    redaction, window = policy.redaction.at(version), policy.window
    row_filter = redaction.row_filter
    columns = (column.name for schema in shown for column in schema.columns)
    return {
        "columns": [*dict.fromkeys(columns)] if shown else None,
        "column_list": [*redaction.listed_columns],
        "hide_columns": [*redaction.hidden_columns],
        "mask_columns": dict(redaction.masks.by_name),
        "row_filter": _cut_text(row_filter.sql) if row_filter else None,
        "properties": _cut_lists(row_filter.properties) if row_filter else {},
        "partition_filter": _cut_lists(policy.partition_filter.allowed),
        "window": f"the last {window.days} days of {window.column}" if window else None,
    }


def _cut_text(sql: str) -> str:
    more = len(sql) - _LONGEST_SQL
    return f"{sql[:_LONGEST_SQL]}… and {more:,} more characters" if more > 0 else sql


def _cut_lists(lists: Sequence[tuple[str, Sequence[str]]]) -> dict[str, list[str]]:
    def cut(values: Sequence[str]) -> list[str]:
        more = len(values) - _MOST_VALUES
        return [*values[:_MOST_VALUES], *([f"… and {more:,} more"] if more > 0 else [])]

    return {name: cut(values) for name, values in lists}
