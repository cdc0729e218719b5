"""Released functions and classes whose work `scan` has taken over, on top of that package."""

from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow as pa

from sharing_server.access.limits import RecipientLimits
from sharing_server.access.recipient import Grant, Recipient
from sharing_server.admin.prewarm import CopyTarget, copy_targets, prewarm_changes
from sharing_server.admin.table_check import Finding, check_tables
from sharing_server.api.loopback import on_loopback
from sharing_server.catalogs.registry import TableRegistry
from sharing_server.config.settings import Settings
from sharing_server.delta.actions.file_batch import FileBatch
from sharing_server.delta.actions.file_set import FileSet, MaskedBatch, Totals
from sharing_server.delta.changes import Change
from sharing_server.delta.configuration import TableConfiguration
from sharing_server.delta.index.store import Draft
from sharing_server.delta.log.checkpoint import read_entry
from sharing_server.delta.log.listing import Checkpoint
from sharing_server.delta.schema.columns import Schema
from sharing_server.delta.snapshot import LatestSnapshot, Snapshot
from sharing_server.delta.statistics.visible_stats import with_visible_stats
from sharing_server.delta.table import Table
from sharing_server.policy.confinement import require_confined
from sharing_server.policy.policy import Policy
from sharing_server.protocol.client import Client, Format
from sharing_server.protocol.file_lines import FileLines, Stamp
from sharing_server.protocol.hints import with_predicates
from sharing_server.protocol.query import Hints, Paging, Wait
from sharing_server.protocol.request import TableRequest
from sharing_server.rewrite.making import make_copies
from sharing_server.rewrite.rewriter import Rewriter
from sharing_server.rewrite.source_files import Sources
from sharing_server.rewrite.spec import CopySpec
from sharing_server.rewrite.store import CopyStore
from sharing_server.rewrite.tasks import Copy, CopyTask
from sharing_server.scan import versions
from sharing_server.scan.copy_plans import least_able_readers, plan_copies
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.id_order import IdOrder
from sharing_server.scan.reader import Requirements
from sharing_server.scan.results import Scan
from sharing_server.scan.snapshot_pages import matching
from sharing_server.scan.sources import Candidates, Copies, choose_source
from sharing_server.scan.spec import At, ScanSpec
from sharing_server.scan.table_urls import sign_urls
from sharing_server.state import ServerState
from sharing_server.storage.folder import Folder
from sharing_server.tokens.keyring import Keyring


def visible_stats(batch: FileBatch, schema: Schema) -> pa.Array:
    return with_visible_stats(batch, schema)["stats"]


async def make_copy(order: CopyTask, sources: Sources, shelf: CopyStore, scratch: Path) -> Copy:
    return (await make_copies([order], sources, shelf, scratch))[order.id]


async def read_files(folder: Folder, checkpoint: Checkpoint, schema: Schema) -> list[FileBatch]:
    return (await read_entry(folder, checkpoint, schema, Draft())).batches


class StrippingFileLines(FileLines):
    """Takes files straight from the log, and strips dropped columns' statistics as a scan does."""

    def of_snapshot(
        self, part: MaskedBatch, definition: TableConfiguration, stamp: Stamp | None
    ) -> Iterator[bytes]:
        part = MaskedBatch(with_visible_stats(part.batch, definition.schema), part.mask)
        return super().of_snapshot(part, definition, stamp)

    def of_changes(self, batch: FileBatch, definition: TableConfiguration) -> Iterator[bytes]:
        return super().of_changes(with_visible_stats(batch, definition.schema), definition)


@dataclass(frozen=True)
class Call:
    """A `TableRequest` and its `GrantedTable` in one. It can be passed for the former."""

    settings: Settings
    tables: TableRegistry
    rewriter: Rewriter | None
    keyring: Keyring
    grant: Grant
    allowance: RecipientLimits
    client: Client
    endpoint: str

    @property
    def granted(self) -> GrantedTable:
        return GrantedTable(self.grant, self.settings, self.tables, self.rewriter, self.allowance)

    @property
    def table(self) -> Table:
        return self.granted.delta_table

    @property
    def _request(self) -> TableRequest:
        return TableRequest(self.granted, self.client, self.keyring, self.endpoint)

    async def head(self, *mentioned: At | None) -> LatestSnapshot:
        return await self.granted.latest_snapshot(*mentioned)

    async def history(self, head: LatestSnapshot, first: int, last: int) -> LatestSnapshot:
        return await self.granted.history(head, first, last)

    async def whole_history(self, head: LatestSnapshot) -> LatestSnapshot:
        return await self.granted.whole_history(head)

    def id_order(self, format: Format) -> IdOrder:
        return IdOrder(self.client.id_algorithm(format))

    def folders(self, head: LatestSnapshot) -> list[Folder]:
        return self.granted.folders(head)

    def require_url_access(self) -> None:
        self.granted.require_url_access()

    async def encoder(self, scan: Scan) -> FileLines:
        return await self._request.encoder(scan)

    async def file_lines(
        self, head: LatestSnapshot, format: Format, *, with_copies: bool
    ) -> FileLines:
        folders = (
            _copies(self, head).folders if self.rewriter and with_copies else self.folders(head)
        )
        scan = Scan(head.configuration.id, Requirements([]), self.id_order(format), folders)
        urls = await sign_urls(self.granted, scan, self.keyring, self.endpoint)
        return StrippingFileLines(format, scan.ids, urls)

    def page_size(self, paging: Paging) -> int | None:
        return self._request.page_size(paging)

    def seal_page_token(self, query: object, claims: dict[str, Any]) -> str:
        return self._request.seal_page_token(query, claims)

    def open_page_token(self, query: object, token: str) -> dict[str, Any]:
        return self._request.open_page_token(query, token)


def call_of(self: ServerState, grant: Grant, client: Client, endpoint: str) -> Call:
    limits = self.granted_table(grant).limits
    return Call(
        self.settings, self.tables, self.rewriter, self.keyring, grant, limits, client, endpoint
    )


def choose_format(
    self: Client, definitions: Collection[TableConfiguration], has_vectors: bool
) -> Format:
    self.reader.require(needed := Requirements(definitions, has_vectors))
    return self.format_for(needed)


def apply_predicates(
    files: FileSet, hints: Hints, definition: TableConfiguration, settings: Settings
) -> FileSet:
    return matching(Candidates(files, definition), with_predicates(ScanSpec(), hints, settings))


@dataclass(frozen=True)
class Pinned:
    """A `Snapshot` under a policy."""

    head: LatestSnapshot
    version: int
    definition: TableConfiguration
    policy: Policy

    def __post_init__(self) -> None:
        self.policy.require_readable(self.version, self.definition)

    async def files(self) -> FileSet:
        files = await self.head.log.files(self.version)
        return files.where(lambda batch: self.policy.partition_filter.mask(batch, self.definition))

    async def confined_files(self) -> FileSet:
        require_confined(files := await self.files(), self.policy)
        return files

    async def totals(self) -> Totals:
        return (await self.files()).totals()


def _pinned(call: Call, snapshot: Snapshot) -> Pinned:
    return Pinned(snapshot.latest, snapshot.version, snapshot.configuration, call.grant.policy)


async def pin(call: Call, at: At | None) -> Pinned:
    return _pinned(call, await call.granted.snapshot(at))


async def pin_version(call: Call, version: int) -> Pinned:
    return _pinned(call, await call.granted.snapshot_again(version))


async def table_version(call: Call, starting: datetime | None) -> int:
    if starting is None:
        return await versions.latest_version(call.granted)
    return await versions.first_version_from(call.granted, starting)


async def wait_for_commit(call: Call, head: LatestSnapshot, wait: Wait) -> None:
    await versions.wait_past(call.granted, wait.after_version, wait.seconds)


@dataclass(frozen=True)
class View:
    """`Originals`, with a response format."""

    format: Format

    def shown(self, definition: TableConfiguration) -> TableConfiguration:
        return definition

    async def candidates(self, files: FileSet, definition: TableConfiguration) -> Candidates:
        return Candidates(files, definition)

    async def ready(self, files: FileSet, definition: TableConfiguration) -> FileSet:
        return files

    async def of_changes(self, changes: list[Change], *, change_feed: bool) -> list[Change]:
        return changes


@dataclass(frozen=True)
class PlainView(View):
    """`Copies`, with a response format."""

    call: Call
    head: LatestSnapshot

    def shown(self, definition: TableConfiguration) -> TableConfiguration:
        return self.recipe(definition).configuration

    def recipe(self, definition: TableConfiguration) -> CopySpec:
        return _copies(self.call, self.head).spec(definition)

    async def candidates(self, files: FileSet, definition: TableConfiguration) -> Candidates:
        return await _copies(self.call, self.head).candidates(files, definition)

    async def ready(self, files: FileSet, definition: TableConfiguration) -> FileSet:
        return await _copies(self.call, self.head).ready(files, definition)

    async def of_changes(self, changes: list[Change], *, change_feed: bool) -> list[Change]:
        copied = await _copies(self.call, self.head).of_changes(changes, change_feed=change_feed)
        return [replace(old, files=new.files) for old, new in zip(changes, copied, strict=True)]

    def labelled(self, files: FileSet, definition: TableConfiguration) -> list[FileBatch]:
        return _copies(self.call, self.head).with_copy_ids(files, definition)

    def orders(self, batches: Sequence[tuple[FileBatch, TableConfiguration]]) -> list[CopyTask]:
        return _copies(self.call, self.head).tasks(batches)


def _copies(call: Call, head: LatestSnapshot) -> Copies:
    return Copies(call.granted, head, Requirements([]))


def choose_view(
    call: Call, head: LatestSnapshot, definitions: Collection[TableConfiguration], has_vectors: bool
) -> View:
    needed = Requirements(definitions, has_vectors)
    source = choose_source(call.granted, head, needed, call.client.reader)
    format = call.client.format_for(source.requirements)
    return PlainView(format, call, head) if isinstance(source, Copies) else View(format)


@dataclass
class Preparation:
    """A `CopyTarget`."""

    call: Call
    note: str = ""

    def __str__(self) -> str:
        return str(CopyTarget(self.call.granted))

    @property
    def key(self) -> str:
        return CopyTarget(self.call.granted).key

    async def latest(self) -> tuple[int, list[CopyTask], Sources]:
        plan = await plan_copies(self.call.granted.without_deadline(), self.call.client.reader)
        self.note = f"not copied. {plan.obstacle}." if plan.obstacle else self.note
        return plan.version, plan.tasks(), plan.sources

    async def prepare_changes(self, first: int, last: int) -> None:
        await prewarm_changes(CopyTarget(self.call.granted.without_deadline()), first, last)


async def preparations(site: ServerState) -> list[Preparation]:
    def client_for(target: CopyTarget) -> Client:
        features = least_able_readers(target.table)[0].features
        return Client(frozenset(Format), features) if features else Client()

    targets = await copy_targets(site)
    return [Preparation(call_of(site, t.table.grant, client_for(t), "")) for t in targets]


async def try_tables(site: ServerState, recipient: Recipient | None) -> AsyncIterator[Finding]:
    async with on_loopback(site) as endpoint:
        async for finding in check_tables(site, recipient, endpoint):
            yield finding
