"""The job that makes one webhook's calls.

A call is made before the progress is stored, so a kill repeats a call and loses none. A worker that
only seemed dead can do no worse than repeat one late, under the id that it always had.
"""

import time
from datetime import UTC, datetime
from functools import cached_property

from sharing_server.access.recipient import Grant
from sharing_server.config.push import WebhookSettings
from sharing_server.database.tables import row_id
from sharing_server.errors import PushFailed
from sharing_server.jobs.pushing import PushJob
from sharing_server.push.client import GuardedClient
from sharing_server.push.faults import ReceiverGone
from sharing_server.push.news import has_news
from sharing_server.push.progress import Failures, PushProgress, TableProgress
from sharing_server.push.webhooks import WebhookMessage, call, expiry_message, trial_message
from sharing_server.scan.marks import VersionMark, time_of

_RETRIED_FOR_SECONDS = 3 * 24 * 3600
_NAMES = ("share", "schema", "table")


class WebhookJob(PushJob[WebhookSettings]):
    """Tells a recipient of changes to its rows, and of the end of its secret."""

    kind = "webhook"
    longest_look_seconds = 1
    tables_at_once = 4
    longest_backoff_seconds = 3600

    @cached_property
    def place(self) -> str:
        return row_id(self.target.settings.url)

    def client(self) -> GuardedClient:
        return GuardedClient(self.target.state.settings.outbound.allowed_networks)

    async def catch_up(
        self, client: GuardedClient, progress: PushProgress, grant: Grant, mark: VersionMark
    ) -> TableProgress:
        table, told = self.target.state.granted_table(grant), progress.of(grant)
        if mark != told.mark and await has_news(table, told.mark, mark):
            data: dict[str, object] = dict(zip(_NAMES, grant.table.names, strict=True))
            committed = datetime.fromtimestamp(await time_of(table, mark) / 1000, UTC)
            message = WebhookMessage(
                "table.changed", committed, data | {"version": mark.version}, repr(mark)
            )
            await self.require_unchanged(grant)
            with self.target.audited(self.context.audit, "webhook_call", grant.table) as event:
                event.first_version = event.last_version = mark.version
                await self._call(client, progress, message)
        return TableProgress(mark)

    async def try_out(self) -> None:
        self.target.require_access()
        async with self.client() as client:
            with self.target.audited(self.context.audit, "webhook_test"):
                await call(client, self.target, trial_message())

    def has_other_work(self, progress: PushProgress) -> bool:
        return self._warning(progress) is not None

    async def do_other_work(self, client: GuardedClient, progress: PushProgress) -> None:
        if message := self._warning(progress):
            await self.require_unchanged()
            with self.target.audited(self.context.audit, "webhook_expiry"):
                await self._call(client, progress, message)
            progress.warned = message.distinction

    def gives_up(self, error: PushFailed, failures: Failures) -> bool:
        is_overdue = time.time() - failures.since >= _RETRIED_FOR_SECONDS
        return is_overdue or isinstance(error, ReceiverGone)

    def _warning(self, progress: PushProgress) -> WebhookMessage | None:
        message = expiry_message(self.target.owner, self.target.known)
        return message if message and message.distinction != progress.warned else None

    async def _call(
        self, client: GuardedClient, progress: PushProgress, message: WebhookMessage
    ) -> None:
        await call(client, self.target, message)
        progress.sent, progress.sent_at = progress.sent + 1, time.time()
        progress.failures.since = 0  # A receiver that takes some calls is not switched off.
