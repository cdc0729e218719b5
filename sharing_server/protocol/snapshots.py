"""Answers a query for the files of one version."""

import asyncio
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

from sharing_server.delta.selection import Selection
from sharing_server.policy.confinement import require_confined
from sharing_server.protocol.call import Call, Reply, require_same_table
from sharing_server.protocol.file_lines import FILES_PER_CHUNK, Stamp
from sharing_server.protocol.hints import apply_predicates, row_limit
from sharing_server.protocol.id_order import IdOrder
from sharing_server.protocol.query import SnapshotQuery
from sharing_server.protocol.refresh import Refresh
from sharing_server.protocol.table_lines import end_stream_line, metadata_line, protocol_line
from sharing_server.protocol.versions import Pinned, pin, pin_version


@dataclass(frozen=True)
class _Cursor:
    """What a page token holds: keys and never offsets, so that any replica can go on."""

    table: str
    version: int
    after: str = ""
    until: str | None = None
    """The id at which the limit hint was met."""
    hinted: bool = True


async def snapshot_reply(call: Call, query: SnapshotQuery) -> Reply:
    asked = (query.at, query.hints)
    cursor, refresh = None, None
    if query.paging.token:
        cursor = _Cursor(**call.open_page_token(asked, query.paging.token))
    elif query.refresh_token:
        refresh = Refresh.open(call, query.refresh_token)

    if earlier := cursor or refresh:
        pinned = await pin_version(call, earlier.version)
        require_same_table(earlier.table, pinned.definition.id)
    else:
        pinned = await pin(call, query.at)
    definition, version = pinned.definition, pinned.version

    files = await pinned.files()
    format = call.client.choose_format([definition], files.has_deletion_vectors())
    order = call.id_order(format)
    lines = await call.file_lines(pinned.head, format)
    stamp = None if query.at is None else Stamp(version, await pinned.head.times.of(version))

    def plan() -> tuple[Selection, _Cursor | None]:
        require_confined(files, call.grant.policy)
        if cursor:
            return _page(call, query, order, _resumed(call, query, pinned, files, cursor), cursor)
        return _page(call, query, order, *_first(call, query, order, pinned, files, refresh))

    page, following = await asyncio.to_thread(plan)

    def chunks() -> Iterator[bytes]:
        yield protocol_line(format, definition.needed_protocol) + metadata_line(
            format, definition, call.grant, version if stamp else None, files.totals()
        )
        for part in page:
            yield from lines.of_snapshot(part, definition, stamp)
        page_token = call.seal_page_token(asked, asdict(following)) if following else None
        refresh_token = None
        if query.wants_refresh_token:
            whole = None if following or cursor else order.fingerprint(page)
            refresh_token = (refresh or Refresh(definition.id, version, whole)).seal(call)
        if query.paging.max_files or refresh_token or call.client.wants_end_stream:
            yield end_stream_line(lines.expires_ms, page_token, refresh_token)

    return Reply(format, version, version, chunks(), lines)


def _first(
    call: Call,
    query: SnapshotQuery,
    order: IdOrder,
    pinned: Pinned,
    files: Selection,
    refresh: Refresh | None,
) -> tuple[Selection, _Cursor]:
    """The files of all pages, and the cursor before the first."""
    cursor = _Cursor(pinned.definition.id, pinned.version)
    hinted = apply_predicates(files, query.hints, pinned.definition, call.settings)
    limit = row_limit(query.hints)
    until = None if limit is None else order.limit_id(hinted, limit)
    if until is not None:
        hinted = order.until(hinted, until)

    # A refresh must cover every file of the first reply, but a checkpoint may since have dropped
    # statistics, so that the same hints pick other files. Unless they provably do not, send all.
    fits = len(hinted) <= (call.page_size(query.paging) or len(hinted))
    if refresh and not (fits and refresh.files == order.fingerprint(hinted)):
        return files, replace(cursor, hinted=False)
    return hinted, replace(cursor, until=until)


def _resumed(
    call: Call, query: SnapshotQuery, pinned: Pinned, files: Selection, cursor: _Cursor
) -> Selection:
    if not cursor.hinted:
        return files
    return apply_predicates(files, query.hints, pinned.definition, call.settings)


def _page(
    call: Call, query: SnapshotQuery, order: IdOrder, files: Selection, cursor: _Cursor
) -> tuple[Selection, _Cursor | None]:
    """The files of this page, and the cursor after it if there are more."""
    if cursor.after:
        files = order.after(files, cursor.after)
        if cursor.until is not None:
            files = order.until(files, cursor.until)
    size = call.page_size(query.paging)
    if size is None and len(files) > FILES_PER_CHUNK:
        return files, None  # One long reply need not be in order, and is far cheaper if not.
    page = order.first(files, size or FILES_PER_CHUNK)
    return page, replace(cursor, after=order.last_id(page)) if len(page) < len(files) else None
