"""Answers a request for a table's metadata."""

from sharing_server.protocol.call import Call, Reply
from sharing_server.protocol.query import At
from sharing_server.protocol.table_lines import metadata_line, protocol_line
from sharing_server.protocol.versions import pin
from sharing_server.protocol.views import PlainView, choose_view


async def metadata_reply(call: Call, at: At | None) -> Reply:
    pinned = await pin(call, at)
    definition, version = pinned.definition, pinned.version
    # The format must be the one that a query would get, but files are loaded only if they decide.
    has_vectors = (
        definition.may_have_deletion_vectors
        and not call.client.reads_deletion_vectors
        and (await pinned.files()).has_deletion_vectors()
    )
    view = choose_view(call, pinned.head, [definition], has_vectors)
    if isinstance(view, PlainView):
        totals = (await view.candidates(await pinned.confined_files(), definition)).files.totals()
    else:
        totals = await pinned.totals()
    format, shown = view.format, view.shown(definition)
    lines = protocol_line(format, shown.needed_protocol) + metadata_line(
        format, shown, call.grant, None if at is None else version, totals
    )
    return Reply(format, version, version, iter([lines]))
