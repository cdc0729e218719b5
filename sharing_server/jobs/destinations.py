"""The job that delivers a recipient's tables to one destination.

Its progress only spares it visits to the store. What has been delivered is in the store's journal.
"""

import asyncio
import time
from dataclasses import replace
from functools import cached_property

from sharing_server.access.recipient import Grant
from sharing_server.concurrency import in_parallel
from sharing_server.config.push import DestinationSettings
from sharing_server.database.tables import row_id
from sharing_server.errors import PushFailed
from sharing_server.jobs.pushing import PushJob
from sharing_server.push.client import GuardedClient
from sharing_server.push.delivery import DeliveryHooks, TableDelivery
from sharing_server.push.faults import PushInterrupted
from sharing_server.push.places import TablePlace, require_no_table, try_writing
from sharing_server.push.progress import PushProgress, TableProgress
from sharing_server.push.stores.opening import open_store
from sharing_server.push.stores.store import DestinationStore
from sharing_server.scan.marks import VersionMark, verdict_on
from sharing_server.scan.verdicts import Verdict
from sharing_server.shares.share import SharedTable
from sharing_server.telemetry.readings import Charge
from sharing_server.turns import recipient_at_work
from sharing_server.waits import is_too_far_off

_TRIAL_SECONDS = 30
_MOST_PLACES_IN_A_TRIAL = 50
_PLACES_AT_ONCE = 8


class DestinationJob(PushJob[DestinationSettings]):
    """Keeps the tables in a recipient's store equal to what it may see."""

    kind = "destination"
    longest_look_seconds = 2
    tables_at_once = 2
    longest_backoff_seconds = 900

    _opened: tuple[GuardedClient, DestinationStore] | None = None

    @cached_property
    def place(self) -> str:
        return row_id(self.target.settings.place, self.target.settings.format)

    def client(self) -> GuardedClient:
        allowed = self.target.state.settings.outbound.allowed_networks
        is_plain = (self.target.settings.endpoint or "").lower().startswith("http:")
        return GuardedClient(allowed, reaches_public=not is_plain)

    def next_round_at(self, progress: PushProgress) -> float:
        every = self.target.settings.every.total_seconds()
        return 0 if is_too_far_off(due := progress.round_at + every, every) else due

    async def catch_up(
        self, client: GuardedClient, progress: PushProgress, grant: Grant, mark: VersionMark
    ) -> TableProgress:
        table = self.target.state.granted_table(grant).in_the_background()
        told = progress.of(grant)
        is_sure = told.mark and mark.follows(told.mark) and not (told.needs_visit or told.error)
        if told.mark and is_sure and await verdict_on(table, told.mark, mark) is Verdict.NOTHING:
            return replace(told, mark=mark)

        async def before_commit() -> None:
            told.visit_at = 0
            stored = progress.as_stored()
            if not await self.context.records.update(self.key, self.worker, progress=stored):
                raise PushInterrupted
            await self.require_unchanged(grant)

        await self.require_unchanged(grant)
        hooks = DeliveryHooks(lambda: self.require_unchanged(grant), before_commit)
        with self.target.audited(self.context.audit, "delivery", grant.table) as event:
            place = self.place_of(client, grant.table)
            delivery = TableDelivery(table, place, self.target.state.keyring, hooks)
            try:
                reached = await delivery.run(told)
            finally:
                event.files, event.is_download = len(delivery.uploaded), True
                event.bytes = sum(file.size for file in delivery.uploaded)
                progress.sent_bytes += event.bytes
                event.first_version = event.last_version = delivery.version
                if delivery.uploaded or delivery.commit:
                    event.reading = delivery.reading
                    event.charges = [Charge(None, 0, delivery.committed_bytes)]
        if delivery.commit or told.mark is None or told.visit_at == 0:
            progress.sent, progress.sent_at = progress.sent + bool(delivery.commit), time.time()
        return reached

    async def try_out(self) -> None:
        """Tries a write, and refuses places that are somebody else's."""
        recipient_at_work.set(self.target.owner)
        tables = [*(await self.target.tables()).values()][:_MOST_PLACES_IN_A_TRIAL]
        with self.target.audited(self.context.audit, "destination_test"):
            try:
                async with self.client() as client, asyncio.timeout(_TRIAL_SECONDS):
                    await require_no_table(self._store(client))
                    places = [self.place_of(client, table) for table in tables]
                    await in_parallel(TablePlace.own_entry, places, _PLACES_AT_ONCE)
                    await try_writing(self._store(client))
            except TimeoutError:
                raise PushFailed(f"The store did not answer in {_TRIAL_SECONDS} seconds.") from None

    async def deliver_afresh(self, place: TablePlace) -> None:
        """Has the next run write a table as after a new policy, and delete all that came before."""
        if (entry := await place.journal.latest()) and entry.source:
            source = entry.source.model_copy(update={"shown_id": ""})
            marked = entry.model_copy(update={"number": entry.number + 1, "source": source})
            if not await place.journal.add(marked):
                raise PushInterrupted
            await self.context.records.start_afresh(self.key)

    def _store(self, client: GuardedClient) -> DestinationStore:
        """Opens the store once for each run, whose tables then share a sign-in."""
        if self._opened is None or self._opened[0] is not client:
            self._opened = client, open_store(self.target, client)
        return self._opened[1]

    def place_of(self, client: GuardedClient, table: SharedTable) -> TablePlace:
        target = self.target
        return TablePlace(self._store(client), table.names, target.owner_id, target.settings.format)
