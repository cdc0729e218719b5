"""Which copies can be foreseen: those of each table's latest version, for each known policy."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from sharing_server.access.recipient import Recipient
from sharing_server.api.site import Site
from sharing_server.errors import Forbidden, InvalidRequest, Unsupported
from sharing_server.protocol.call import Call
from sharing_server.protocol.client import Client, Format
from sharing_server.protocol.query import Paging, RangeQuery
from sharing_server.protocol.ranges import range_reply
from sharing_server.protocol.versions import pin
from sharing_server.protocol.views import PlainView, choose_view
from sharing_server.rewrite.making import Sources
from sharing_server.rewrite.orders import Order

_ANY_FORMAT = Client(frozenset(Format), frozenset({"timestampntz"}))


@dataclass
class Preparation:
    call: Call
    note: str = ""

    def __str__(self) -> str:
        grant = self.call.grant
        is_personal = grant.policy.view and grant.recipient.name
        return f"{grant.table} for {grant.recipient.name}" if is_personal else str(grant.table)

    @property
    def key(self) -> str:
        return f"{self.call.grant.table}{self.call.grant.policy.view}"

    async def latest(self) -> tuple[int, list[Order], Sources]:
        pinned = await pin(self.call, None)
        files, definition, orders = await pinned.confined_files(), pinned.definition, []
        try:
            view = choose_view(self.call, pinned.head, [definition], files.has_deletion_vectors())
        except Unsupported as error:
            if pinned.policy.redaction:
                raise
            view, self.note = None, f"not copied. {error.message.partition('. ')[0]}."
        if isinstance(view, PlainView):
            batches = await asyncio.to_thread(view.labelled, files, definition)
            orders = view.orders([(batch, definition) for batch in batches])
        return pinned.version, orders, self.call.folders(pinned.head)

    async def prepare_changes(self, first: int, last: int) -> None:
        """For streams and for the change feed, where the table has them."""
        for change_feed in (False, True):
            with suppress(InvalidRequest, Unsupported):
                await range_reply(
                    self.call, RangeQuery(first, last, change_feed, True, False, Paging())
                )


async def preparations(site: Site) -> list[Preparation]:
    """Federated recipients cannot be listed, so what takes their properties is left out."""
    named = filter(None, map(site.directory.named, site.directory.names))
    found: dict[str, Preparation] = {}
    for recipient in (Recipient("", site.shares), *named):
        for table in [
            table for share in recipient.shares.values() for table in await share.tables()
        ]:
            with suppress(Forbidden):  # It lacks a property.
                grant = await recipient.grant(table.share, table.schema, table.name)
                client = _ANY_FORMAT if grant.policy.redaction else Client()
                each = Preparation(site.call(grant, client, endpoint=""))
                if "url" in table.options.access_modes:
                    found.setdefault(each.key, each)
    return list(found.values())
