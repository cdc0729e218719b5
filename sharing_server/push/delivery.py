"""Brings one table at a destination up to the latest version. Read `TableDelivery.run` first.

A table has a data file for each of the scan's files, so a change writes only those that it touched.
Batches have the rows that differ between the version that was last delivered and the latest.
"""

import asyncio
import hmac
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from uuid import uuid4

import orjson
import pyarrow as pa

from sharing_server import threads
from sharing_server.access.read_terms import reading_of
from sharing_server.concurrency import all_of
from sharing_server.database.tables import row_id
from sharing_server.doors.export.row_changes import CHANGE_COLUMNS, RowChanges
from sharing_server.doors.export.scan_rows import ScanRows
from sharing_server.errors import BrokenTable, InvalidRequest, PushFailed, Unsupported
from sharing_server.push.data_files import Batches, data_files
from sharing_server.push.faults import PushInterrupted
from sharing_server.push.journal import (
    DeliveredFile,
    DeliveredVersion,
    FilesBySource,
    JournalCommit,
    JournalEntry,
)
from sharing_server.push.places import CHANGES, DATA, SNAPSHOTS, TablePlace
from sharing_server.push.progress import VISIT_SECONDS, TableProgress
from sharing_server.rewrite.shown_schema import bare
from sharing_server.scan.granted_table import GrantedTable
from sharing_server.scan.marks import VersionMark, latest_mark, plan_mark
from sharing_server.scan.results import SnapshotScan
from sharing_server.telemetry.readings import Reading
from sharing_server.tokens.keyring import Keyring
from sharing_server.writing.schema import PortableSchema

RETAINED_SECONDS = 24 * 3600
STAGING_SECONDS = 60
_MOST_FILES = 100_000
_FILES_AT_ONCE = 4


@dataclass(frozen=True)
class DeliveryHooks:
    """How a delivery keeps in touch with its job."""

    before_upload: Callable[[], Awaitable[None]]
    """A function that raises PushInterrupted if the access that it began with is gone."""
    before_commit: Callable[[], Awaitable[None]]
    """One that does so too, and sees to it that the next run looks at the store, come what may."""


class TableDelivery:
    """One try at one table."""

    def __init__(
        self, table: GrantedTable, place: TablePlace, keyring: Keyring, hooks: DeliveryHooks
    ) -> None:
        self._table, self._place, self._keyring, self._hooks = table, place, keyring, hooks
        self._scratch: Path = table.settings.state_dir
        self.uploaded: list[DeliveredFile] = []
        self.commit: JournalCommit | None = None
        """The commit that it has made, if any."""
        self.committed_bytes = 0
        """The size of the files that this commit adds, whichever try has uploaded them."""
        self.reading: Reading | None = None
        """The terms under which it has begun to upload rows, if it has."""
        self.version: int | None = None
        """The version that it has planned."""
        self._unsaved: list[str] = []
        """The uploads that no entry of the journal names."""
        self._entry: JournalEntry

    async def run(self, told: TableProgress) -> TableProgress:
        # 1. Finish what the last delivery may have left undone.
        self._entry = await self._place.claimed()
        settled_at = time.time()
        await self._place.settle(self._entry)

        # 2. Plan the latest version. Asked for only now, it is no older than the one that is there.
        mark = await latest_mark(self._table.grant, self._table.tables, staleness=0)
        scan = await plan_mark(self._table, mark)
        self.version, rows = scan.version, ScanRows(scan, self._scratch)
        draft = await threads.compute(self._draft, mark, rows)
        assert draft.source
        held = self._entry.source
        if not held or (held.shown_id, held.fingerprint) != (
            mark.shown_id,
            draft.source.fingerprint,
        ):
            # 3. Upload what differs, and commit it.
            await self._place.require_no_later_commit(self._entry)
            shown = scan.configuration.schema
            self.reading = reading_of("delivery", self._table.grant, scan.version, shown)
            try:
                files, is_afresh = await self._upload_difference(draft, mark, scan, told)
                entry = await threads.compute(self._next_entry, draft, files, is_afresh, settled_at)
                await self._hooks.before_commit()
                await self._add(entry)
            except (PushInterrupted, BrokenTable):
                with suppress(PushFailed):
                    await self._place.delete(self._unsaved)
                raise

            # 4. Show it to readers.
            self.commit = entry.commit if entry.commits > draft.commits else None
            sizes = {file.name: file.size for some in files.values() for file in some}
            self.committed_bytes = sum(
                map(sizes.__getitem__, self.commit.added if self.commit else ())
            )
            await self._place.settle(entry)
        due = [at for at in self._entry.retired.values() if at > settled_at]
        visit_at = min([time.time() + VISIT_SECONDS, *due])
        return TableProgress(mark, files=draft.source.fingerprint, visit_at=visit_at)

    def _draft(self, mark: VersionMark, rows: ScanRows) -> JournalEntry:
        """Gives the last entry with the version and the schema that the next is to have."""
        entry, schema = self._entry, PortableSchema(bare(orjson.loads(rows.shown_schema.text)))
        source = DeliveredVersion(
            shown_id=mark.shown_id,
            version=mark.version,
            today=mark.today,
            fingerprint=row_id(rows.fingerprint(), schema.text),
            proof=self._proofs(mark)[0],
        )
        values: dict[str, object] = {"source": source, "schema_text": schema.text}
        values["has_had_ntz"] = entry.has_had_ntz or "timestamp_ntz" in schema.schema.types
        if entry.commit and _shape(entry.schema_text) != _shape(schema.text):
            fields = len([*self._place.layout(entry).schema.schema.walk()])
            values["schema_id"] = entry.schema_id + 1
            values["first_field_id"] = entry.first_field_id + fields
        return entry.model_copy(update=values)

    async def _upload_difference(
        self, draft: JournalEntry, mark: VersionMark, scan: SnapshotScan, told: TableProgress
    ) -> tuple[FilesBySource, bool]:
        """Gives the next commit's files, and whether they replace all that was there."""
        held = self._entry.source
        is_afresh = not held or held.shown_id != mark.shown_id
        is_afresh = is_afresh or draft.schema_id != self._entry.schema_id
        rows = ScanRows(scan, self._scratch)
        if self._place.layout_type.keeps_a_table:
            return await self._upload_files(draft, rows, is_afresh), is_afresh
        schema = self._place.layout(draft).arrow_schema
        if not is_afresh and (old := await self._delivered_scan(mark, told)):
            with suppress(InvalidRequest, BrokenTable):  # Its files may be gone.
                changes = RowChanges(old, scan, self._scratch)
                added = [changes.schema.field(column.name) for column in CHANGE_COLUMNS]
                wide = pa.schema([*schema, *added])
                return {"": await self._upload(draft, changes.batches, wide, CHANGES)}, False
        return {"": await self._upload(draft, rows.batches, schema, SNAPSHOTS)}, True

    async def _upload_files(
        self, draft: JournalEntry, rows: ScanRows, is_afresh: bool
    ) -> FilesBySource:
        """Uploads the rows of each of the scan's files that the table does not have yet."""
        assert draft.source
        salt = row_id(draft.source.shown_id, draft.first_field_id, _shape(draft.schema_text))
        ids = await threads.compute(rows.file_ids)
        if len(ids) > _MOST_FILES:
            raise Unsupported(f"It has over {_MOST_FILES:,} files. The provider must compact it.")
        keys = await threads.compute(lambda: [row_id(salt, id) for id in ids.to_pylist()])
        known, wanted = self._entry.staged | self._entry.files, {*keys}
        files = {key: known[key] for key in keys if key in known}
        # Another tenant's update replaces a file with one that has the same rows for this one.
        leaving: dict[str, list[DeliveredFile]] = {}
        for key in () if is_afresh else self._entry.files.keys() - wanted:
            for file in self._entry.files[key]:
                leaving.setdefault(file.sha256, []).append(file)
        missing = iter([key for key in keys if key not in files])
        schema, turns = self._place.layout(draft).arrow_schema, asyncio.Lock()
        mask = pa.array([key not in files for key in keys], pa.bool_())
        staged_at = time.monotonic()

        async def upload_some() -> None:
            nonlocal staged_at
            while True:
                async with turns:
                    if time.monotonic() > staged_at + STAGING_SECONDS:
                        await self._stage(files)
                        staged_at = time.monotonic()
                    key, one = next(missing, ""), await anext(each_file, None)
                if one is None:
                    return
                files[key] = await self._upload(draft, one.batches, schema, DATA, leaving)

        async with aclosing(rows.only(mask).by_file()) as each_file:
            await all_of(upload_some() for _ in range(_FILES_AT_ONCE))
        return files

    async def _upload(
        self,
        draft: JournalEntry,
        batches: Batches,
        schema: pa.Schema,
        folder: str,
        leaving: dict[str, list[DeliveredFile]] | None = None,
    ) -> list[DeliveredFile]:
        """Uploads some rows. A file with the very bytes of one that is `leaving` keeps that."""
        files, layout = [], self._place.layout(draft)
        async with aclosing(data_files(batches, layout, schema, self._scratch)) as written:
            async for file in written:
                size, sha256 = file.upload.size, file.upload.sha256
                if leaving and leaving.get(sha256):
                    files.append(leaving[sha256].pop())
                    continue
                name = self._place.new_file_name(draft, folder)
                await self._hooks.before_upload()
                self._unsaved.append(name)
                await self._place.store.create(name, file.upload)
                files.append(
                    DeliveredFile(
                        name=name, size=size, rows=file.rows, sha256=sha256, stats=file.stats
                    )
                )
                self.uploaded.append(files[-1])
        return files

    async def _stage(self, files: FilesBySource) -> None:
        """Notes in the journal what has been uploaded so far."""
        live = {file.name for file in self._entry.live_files()}
        staged = {
            key: some
            for key, some in files.items()
            if key not in self._entry.files and live.isdisjoint(file.name for file in some)
        }
        entry = self._entry.model_copy(update={"number": self._entry.number + 1, "staged": staged})
        await self._add(entry)

    async def _add(self, entry: JournalEntry) -> None:
        """Adds an entry. Its files stay from then on, as it may be there even if this fails."""
        unsaved, self._unsaved = self._unsaved, []
        if not await self._place.journal.add(entry):
            self._unsaved += unsaved
            raise PushInterrupted
        self._entry = entry

    def _next_entry(
        self, draft: JournalEntry, files: FilesBySource, is_afresh: bool, settled_at: float
    ) -> JournalEntry:
        """Gives the entry for some files. It has a new commit only if readers would notice one."""
        last, now, is_table = self._entry, time.time(), self._place.layout_type.keeps_a_table
        assert draft.source
        had = {file.name: file for file in last.live_files()} if is_table else {}
        has = {file.name for some in files.values() for file in some}
        values: dict[str, object] = {"number": last.number + 1, "staged": {}}
        is_new_schema = draft.schema_text != last.schema_text
        if has == had.keys() and not (is_afresh or (is_new_schema and is_table)):
            return draft.model_copy(update=values | ({"files": files} if is_table else {}))
        commit = JournalCommit(
            number=last.commits + 1,
            stamp=str(uuid4()),
            time_ms=max(int(now * 1000), last.commit.time_ms + 1 if last.commit else 0),
            version=draft.source.version,
            previous_version=last.commit.version if last.commit and not is_afresh else None,
            is_new_schema=is_new_schema,
            is_rewrite=last.source is not None and last.source.shown_id != draft.source.shown_id,
            added=sorted(has - had.keys()),
            removed={name: file.size for name, file in had.items() if name not in has},
        )
        retired = {}
        if last.commit and not commit.is_rewrite:
            names = [*commit.removed, *self._place.layout(last).superseded()]
            retired = {name: at for name, at in last.retired.items() if at > settled_at}
            retired |= dict.fromkeys(names, now + RETAINED_SECONDS)
        return draft.model_copy(
            update=values | {"files": files, "commit": commit, "retired": retired}
        )

    async def _delivered_scan(self, mark: VersionMark, told: TableProgress) -> SnapshotScan | None:
        """Plans a version with just the rows that were last delivered, if there still is one."""
        held = self._entry.source
        assert held
        marks = [told.mark] if told.mark and told.files == held.fingerprint else []
        named = replace(mark, version=held.version, today=held.today)
        if any(hmac.compare_digest(held.proof.encode(), p.encode()) for p in self._proofs(named)):
            marks.append(named)
        for earlier in filter(mark.follows, marks):
            with suppress(InvalidRequest, BrokenTable):
                scan = await plan_mark(self._table, earlier)
                found = await threads.compute(ScanRows(scan, self._scratch).fingerprint)
                if row_id(found, self._entry.schema_text) == held.fingerprint:
                    return scan
        return None

    def _proofs(self, mark: VersionMark) -> list[str]:
        binding = row_id(self._entry.owner, self._table.grant.recipient.name, *vars(mark).values())
        return [key.hex() for key in self._keyring.derive("delivered version", binding)]


def _shape(schema_text: str) -> list[tuple[str, str]]:
    """Gives a schema's names and types, without its comments."""
    columns = PortableSchema(orjson.loads(schema_text)).schema.columns
    return [(column.name, column.type_text) for column in columns]
