"""Answers a query for the files of one version."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

from sharing_server.delta.selection import Selection
from sharing_server.protocol.call import Call, Reply, require_same_table
from sharing_server.protocol.file_lines import FILES_PER_CHUNK, Stamp
from sharing_server.protocol.hints import apply_predicates, row_limit
from sharing_server.protocol.id_order import IdOrder
from sharing_server.protocol.query import SnapshotQuery
from sharing_server.protocol.refresh import Refresh
from sharing_server.protocol.table_lines import end_stream_line, metadata_line, protocol_line
from sharing_server.protocol.versions import pin, pin_version
from sharing_server.protocol.views import Candidates, PlainView, choose_view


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
    call.require_url_access()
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

    files = await pinned.confined_files()
    view = choose_view(call, pinned.head, [definition], files.has_deletion_vectors())
    format, shown, order = view.format, view.shown(definition), call.id_order(view.format)
    stamp = None if query.at is None else Stamp(version, await pinned.head.times.of(version))
    among = await view.candidates(files, definition)

    def plan() -> tuple[Selection, _Cursor | None]:
        if cursor:
            return _page(call, query, order, _resumed(call, query, among, cursor), cursor)
        start = _Cursor(definition.id, version)
        return _page(call, query, order, *_first(call, query, order, among, start, refresh))

    page, following = await call.allowance.compute(plan)
    named = page if among.are_ready else await view.ready(page, definition)
    lines = await call.file_lines(pinned.head, format, with_copies=isinstance(view, PlainView))

    def chunks() -> Iterator[bytes]:
        yield protocol_line(format, shown.needed_protocol) + metadata_line(
            format, shown, call.grant, version if stamp else None, among.files.totals()
        )
        for part in named:
            yield from lines.of_snapshot(part, shown, stamp)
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
    among: Candidates,
    cursor: _Cursor,
    refresh: Refresh | None,
) -> tuple[Selection, _Cursor]:
    """The files of all pages, and the cursor before the first."""
    hinted = apply_predicates(among.files, query.hints, among.definition, call.settings)
    limit = row_limit(query.hints)
    until = None if limit is None else order.limit_id(hinted, limit)
    if until is not None:
        hinted = order.until(hinted, until)

    # A refresh must cover every file of the first reply, but a checkpoint may since have dropped
    # statistics, so that the same hints pick other files. Unless they provably do not, send all.
    fits = len(hinted) <= (call.page_size(query.paging) or len(hinted))
    if refresh and not (fits and refresh.files == order.fingerprint(hinted)):
        return among.files, replace(cursor, hinted=False)
    return hinted, replace(cursor, until=until)


def _resumed(call: Call, query: SnapshotQuery, among: Candidates, cursor: _Cursor) -> Selection:
    if not cursor.hinted:
        return among.files
    return apply_predicates(among.files, query.hints, among.definition, call.settings)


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
