"""Answers a query for a range of versions: a streaming window or a change feed."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from datetime import datetime

from sharing_server.delta.changes import Change, read_changes
from sharing_server.delta.definition import Definition, Protocol
from sharing_server.delta.files import FileBatch, Kind
from sharing_server.delta.selection import Part, Selection
from sharing_server.delta.table import Head
from sharing_server.errors import InvalidRequest, VersionGone
from sharing_server.policy.confinement import require_confined
from sharing_server.policy.slices import Slice
from sharing_server.protocol.call import Call, Reply, require_same_table
from sharing_server.protocol.client import Format
from sharing_server.protocol.query import Paging, RangeQuery
from sharing_server.protocol.range_pages import RangeCursor, RangePage
from sharing_server.protocol.table_lines import end_stream_line, metadata_line, protocol_line
from sharing_server.protocol.views import PlainView, choose_view


async def range_reply(call: Call, query: RangeQuery) -> Reply:
    policy = call.grant.policy
    policy.require_history()
    call.require_url_access()
    asked = replace(query, paging=Paging())
    if query.paging.token:
        cursor = RangeCursor(**call.open_page_token(asked, query.paging.token))
        head = await call.head(cursor.last)
        require_same_table(cursor.table, head.definition.id)
    else:
        head, first, last = await _resolve(call, query)
        cursor = RangeCursor(head.definition.id, first, last, version=first)
    first, last = cursor.first, cursor.last

    head = await call.history(head, first, last)
    # A second remove of a file that was removed before the start would expose its rows.
    doubt = policy.start_version > 0
    changes = await read_changes(
        head, first, last, change_feed=query.change_feed, doubt_removes=doubt
    )
    if query.change_feed:
        _require_change_feed(changes)
    if query.change_feed or policy.slice or policy.redaction:
        for change in changes:
            await _require_readable_removes(head, change)
    if policy.slice:
        changes = await asyncio.to_thread(lambda: [_sliced(each, policy.slice) for each in changes])
    _require_nothing_from_before_start(changes[0], policy.start_version)
    files = Selection(Part(change.files) for change in changes)
    await asyncio.to_thread(require_confined, files, policy)

    definitions = list(dict.fromkeys(change.definition for change in changes))
    view = choose_view(call, head, definitions, files.has_deletion_vectors())
    format, only_definition = view.format, _only_definition(call, query, changes)
    protocols = {change.version: view.shown(change.definition).protocol for change in changes}
    if only_definition:
        changes = [replace(change, definition=only_definition) for change in changes]
    elif query.change_feed and format is Format.DELTA and call.client.is_spark_stream:
        # Spark discards the versions that it has processed, and the metadata with them. It then
        # takes the change feed to be off, unless the version that it goes on from says otherwise.
        changes = [replace(change, changes_metadata=True) for change in changes]
    changes = await view.of_changes(changes, change_feed=query.change_feed)
    lines = await call.file_lines(head, format, with_copies=isinstance(view, PlainView))
    with_protocols = query.historical_protocol and format is Format.DELTA

    def announce(change: Change) -> bytes:
        """The lines that go before a later version's files."""
        text = b""
        if with_protocols and change.changes_protocol:
            text += protocol_line(format, protocols[change.version], change.version)
        if change.changes_metadata and not only_definition:
            text += metadata_line(format, view.shown(change.definition), call.grant, change.version)
        return text

    def chunks() -> Iterator[bytes]:
        if with_protocols:
            protocol = protocol_line(format, protocols[first], first)
        else:
            needed = (view.shown(definition).needed_protocol for definition in definitions)
            protocol = protocol_line(format, Protocol.covering(needed))
        yield protocol + metadata_line(format, view.shown(changes[0].definition), call.grant, first)

        page = RangePage(cursor, call.page_size(query.paging), call.id_order(format))
        for change, is_new, batch in page.runs(changes):
            if is_new:
                yield announce(change)
            yield from lines.of_changes(batch, view.shown(change.definition))
        if query.paging.max_files or call.client.wants_end_stream:
            token = call.seal_page_token(asked, asdict(page.following)) if page.following else None
            yield end_stream_line(lines.expires_ms, token)

    return Reply(format, first, last, chunks(), lines)


async def _resolve(call: Call, query: RangeQuery) -> tuple[Head, int, int]:
    start, end = query.start, query.end
    head = await call.head(start, end)
    if isinstance(start, datetime) or isinstance(end, datetime):
        head = await call.whole_history(head)
    if isinstance(start, datetime):
        start = await head.times.first_from(start)
    if isinstance(end, datetime):
        end = await head.times.last_until(end)
    # A stream takes its window to be complete, so there an end beyond the table stays an error.
    if end is None or (query.change_feed and end > head.version):
        end = head.version
    return head, start, end


def _sliced(change: Change, slice: Slice) -> Change:
    """By now the commit has chosen between its change files and its adds and removes. Chosen
    after slicing, a slice with no change file would get the files that were only rewritten."""
    rows = change.files.rows.filter(slice.mask(change.files, change.definition))
    return replace(change, files=FileBatch(rows))


def _require_change_feed(changes: Sequence[Change]) -> None:
    for change in changes:
        if not change.definition.change_feed_enabled:
            raise InvalidRequest(
                f"The change data feed was not enabled at version {change.version}. Ask for a "
                "range in which it was, or ask the provider to set delta.enableChangeDataFeed."
            )


async def _require_readable_removes(head: Head, change: Change) -> None:
    """A commit that replaces the schema removes files that the new one would read as nulls."""
    if not (
        change.changes_metadata and change.version and change.files.is_kind(Kind.REMOVE).true_count
    ):
        return
    try:
        before = await head.log.definition(change.version - 1)
    except VersionGone:
        raise VersionGone(
            f"The log no longer has the schema of the rows that version {change.version} removed. "
            f"The earliest usable version is {change.version + 1}."
        ) from None
    if not change.definition.reads_files_of(before, allow_drops=False):
        raise _schema_replaced(change)


def _schema_replaced(change: Change) -> InvalidRequest:
    return InvalidRequest(
        f"The table's schema was replaced at version {change.version}. Ask for the changes "
        "before it and those after it separately."
    )


def _require_nothing_from_before_start(change: Change, start_version: int) -> None:
    """The first shared commit may remove rows, and those were never shared."""
    if change.version == start_version > 0 and change.files.is_kind(Kind.ADD).false_count:
        raise InvalidRequest(
            f"Version {start_version} changed rows from before this table was shared. Read it as "
            f"a snapshot, and ask for changes from version {start_version + 1} on."
        )


def _only_definition(call: Call, query: RangeQuery, changes: Sequence[Change]) -> Definition | None:
    """The definition to read the whole range under, or None to announce each as it comes."""
    # Python asks for the history of the metadata, but then fails on any change of schema.
    if query.historical_metadata and not (query.change_feed and call.client.is_python):
        return None
    final = changes[-1].definition
    redefining = [change for change in changes[1:] if change.changes_metadata]
    # A commit that drops columns and also replaces files has replaced the schema.
    allow_drops = not any(len(change.files) for change in redefining)
    for change in reversed(redefining):
        before = changes[change.version - changes[0].version - 1].definition
        if not final.reads_files_of(before, allow_drops=allow_drops):
            raise _schema_replaced(change)
    unchanged = final.schema.text == changes[0].definition.schema.text
    return None if query.historical_metadata and unchanged else final
