"""A program written against the first release: python released_program.py CONFIG

It prints the same under that release and under today's code.
"""

import asyncio
import dataclasses
import json
import sys
from pathlib import Path

from sharing_server.api.site import Site
from sharing_server.cli.preparing import preparations
from sharing_server.cli.trial import try_tables
from sharing_server.delta.selection import Selection
from sharing_server.policy.slices import Slice
from sharing_server.protocol.versions import pin, pin_version, table_version, wait_for_commit
from sharing_server.protocol.views import choose_view

from sharing_server.api.context import Service
from sharing_server.config.files import ConfigFiles
from sharing_server.delta import z85
from sharing_server.delta.changes import read_changes
from sharing_server.delta.log import Log
from sharing_server.delta.table import Head
from sharing_server.policy.policy import Policy
from sharing_server.protocol.client import Client, Format
from sharing_server.protocol.hints import apply_predicates
from sharing_server.protocol.query import Hints, SnapshotQuery, Wait
from sharing_server.protocol.snapshots import snapshot_reply
from sharing_server.telemetry.audit import AuditLog
from sharing_server.tokens.keyring import Keyring


async def main(config):
    files = ConfigFiles.open(config)
    site = Site.build(files.settings, files.recipients, Keyring(["k" * 32]))
    service = Service(site=site, audit=AuditLog(config.with_name("audit")))
    service.site = site.updated(files.settings, {})
    grant = await service.site.directory.named("default").grant("s", "d", "t")
    call = site.call(grant, Client(), endpoint="http://127.0.0.1")

    head = await site.tables.at(grant.table.location).head()
    yield isinstance(head, Head) and isinstance(head.log, Log) and z85.encode(b"1234")
    yield sorted((await head.log.definition(1)).configuration)
    changes = await read_changes(head=head, first=2, last=4, change_feed=True, doubt_removes=False)
    yield dataclasses.replace(changes[0], definition=head.definition).definition is head.definition
    yield Policy(slice=Slice.of({"a": ["1"]})).view

    pinned = await pin(call, None)
    originals = await pinned.confined_files()
    await wait_for_commit(call, await call.head(), Wait(4, 0.01))
    yield isinstance(originals, Selection) and await table_version(call, None)
    yield (await (await pin_version(call, 1)).totals()).files
    hints = Hints(sql=["country = 'DE'"])
    yield len(
        apply_predicates(originals, hints, definition=pinned.definition, settings=call.settings)
    )

    view = choose_view(call, head, [pinned.definition], has_vectors=True)
    candidates = await view.candidates(originals, pinned.definition)
    lines = await call.file_lines(head, view.format, with_copies=True)
    text = b"".join(
        b"".join(lines.of_snapshot(p, candidates.definition, None)) for p in candidates.files
    )
    yield (
        view.format,
        text.count(b"/copies/"),
        len(await view.of_changes(changes, change_feed=True)),
    )

    client = Client(frozenset(Format), frozenset({"deletionvectors", "columnmapping"}))
    reply = await snapshot_reply(
        call=dataclasses.replace(call, client=client), query=SnapshotQuery()
    )
    yield client.choose_format([head.definition], False), b"".join(reply.chunks).count(b"\n")

    for each in await preparations(site):
        _, orders, sources = await each.latest()
        copies = await site.rewriter.copies(orders=orders, sources=sources, seconds=None)
        yield (
            str(each),
            len(copies),
            orders[0].recipe.definition.mapped,
            len(await site.rewriter.shelf_names()),
        )
    yield [(finding.subject, finding.failed) async for finding in try_tables(site, None)]


async def show():
    async for value in main(Path(sys.argv[1])):
        print(json.dumps(value))


asyncio.run(show())
