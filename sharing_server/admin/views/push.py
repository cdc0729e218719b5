"""Webhooks and destinations, each with how it is doing. No secret is shown, encrypted or not."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, cast, get_args

from sharing_server.admin.definitions import Definitions
from sharing_server.admin.etags import etag_of
from sharing_server.admin.views.view import View, source_of
from sharing_server.config.push import DestinationSettings, PushKind, PushSettings, WebhookSettings
from sharing_server.config.recipients import utc_text
from sharing_server.database.connection import DatabaseUnavailable
from sharing_server.database.job_records import JobRecord
from sharing_server.errors import InvalidRequest, NotFound
from sharing_server.jobs.job import JobContext
from sharing_server.jobs.push_listing import AnyPushJob, job_of
from sharing_server.push.progress import PushProgress
from sharing_server.push.targets import PushTarget, targets_of
from sharing_server.state import ServerState

PushState = Literal["new", "ok", "failing", "off", "paused"]


@dataclass(frozen=True)
class PushStatus:
    """How a webhook or a destination is doing."""

    state: PushState
    """`new` until its first run, `off` once it has given up, and `paused` without access."""
    job: str
    """The id of its job."""
    last_success: str | None
    """When it last made a call or a delivery."""
    last_error: str | None
    last_error_time: str | None
    next_try: str | None
    versions: dict[str, int]
    """The version that each of its tables has reached."""


@dataclass(frozen=True)
class WebhookView(View):
    """A webhook."""

    model = WebhookSettings

    id: str
    status: PushStatus
    secret: str | None = None
    """The secret that its calls are signed with. Only the reply that makes the webhook has it."""


@dataclass(frozen=True)
class DestinationView(View):
    """A destination."""

    model = DestinationSettings

    id: str
    status: PushStatus


def push_etag(settings: PushSettings) -> str:
    return etag_of(settings.id, settings.shown())


def kind_named(text: str) -> PushKind:
    if text not in get_args(PushKind):
        raise InvalidRequest("kind must be webhook or destination.")
    return cast(PushKind, text)


def targets_of_kind(
    state: ServerState, owner: str, kind: PushKind
) -> list[PushTarget[PushSettings]]:
    if owner.lower() not in state.recipients:
        raise NotFound(f'There is no recipient "{owner}".')
    return [each for each in targets_of(state, owner.lower()) if each.kind == kind]


def find_target(
    state: ServerState, owner: str, kind: PushKind, name: str
) -> PushTarget[PushSettings]:
    for target in targets_of_kind(state, owner, kind):
        if target.name == name.lower():
            return target
    raise NotFound(f'{owner} has no {kind} "{name}".')


async def push_statuses(
    context: JobContext, targets: Sequence[PushTarget[PushSettings]], *, for_admins: bool
) -> list[PushStatus]:
    """Gives the statuses of some targets. Only an admin is shown an error's detail."""
    jobs = [job_of(context, target) for target in targets]
    records = await context.records.some([job.key for job in jobs])
    return [status_of(job, records.get(job.key) or JobRecord(), for_admins) for job in jobs]


def state_of_push(job: AnyPushJob, record: JobRecord, progress: PushProgress) -> PushState:
    if job.target.obstacle:
        return "paused"
    if progress.is_off:
        return "off"
    if any(failures.count for failures in progress.all_failures()):
        return "failing"
    return "ok" if record.succeeded_at else "new"


def status_of(job: AnyPushJob, record: JobRecord, for_admins: bool = True) -> PushStatus:
    progress, obstacle = job.progress_in(record.progress), job.target.obstacle
    retries = [failures.retry_at for failures in progress.all_failures() if failures.count]
    state = state_of_push(job, record, progress)
    has_detail = for_admins and progress.error and (record.error or "").startswith(progress.error)
    return PushStatus(
        state=state,
        job=job.id,
        last_success=_text(progress.sent_at),
        last_error=obstacle or (record.error if has_detail else progress.error),
        last_error_time=None if obstacle else _text(progress.error_at),
        next_try=_text(min(retries)) if state == "failing" else None,
        versions={name: each.mark.version for name, each in progress.tables.items() if each.mark},
    )


async def push_views(
    context: JobContext, sources: Definitions, targets: Sequence[PushTarget[PushSettings]]
) -> list[WebhookView | DestinationView]:
    statuses = await push_statuses(context, targets, for_admins=True)
    return [view_of(sources, *each) for each in zip(targets, statuses, strict=True)]


def view_of(
    sources: Definitions, target: PushTarget[PushSettings], status: PushStatus
) -> WebhookView | DestinationView:
    file, settings = sources.file_of_recipient(target.owner), target.settings
    return (WebhookView if target.kind == "webhook" else DestinationView)(
        settings=settings.shown(),
        name=target.name,
        source=source_of(file),
        file=file,
        etag=push_etag(settings),
        id=settings.id,
        status=status,
    )


async def try_out(context: JobContext, target: PushTarget[PushSettings]) -> None:
    """Makes a test call or write, and raises if it fails.

    If it succeeds, one that was failing or switched off is run again at once.
    """
    job = job_of(context, target)
    await job.try_out()
    with suppress(DatabaseUnavailable):
        (status,) = await push_statuses(context, [target], for_admins=False)
        if status.state in ("failing", "off"):
            await context.records.request(job.key)


def _text(seconds: float | None) -> str | None:
    return utc_text(datetime.fromtimestamp(seconds, UTC)) if seconds else None
