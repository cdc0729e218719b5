"""A recipient's webhooks and destinations."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from sharing_server.admin.definitions import Definitions
from sharing_server.admin.edits import push as edits
from sharing_server.admin.edits.outcome import accept_all, refusing_to_widen
from sharing_server.admin.views.push import (
    DestinationView,
    WebhookView,
    find_target,
    push_views,
    targets_of_kind,
    try_out,
)
from sharing_server.api.admin.calls import Call, Warn
from sharing_server.api.admin.operations import Operations
from sharing_server.api.admin.recipient_routes import RECIPIENT
from sharing_server.api.context import SERVICE
from sharing_server.config.document import Document
from sharing_server.config.push import PushKind
from sharing_server.jobs.push_listing import job_of
from sharing_server.paging import Page
from sharing_server.state import ServerState

operations = Operations()

WEBHOOK = RECIPIENT + "/webhooks/{name}"
DESTINATION = RECIPIENT + "/destinations/{name}"


@operations.add("GET", RECIPIENT + "/webhooks")
async def get_webhooks(call: Call, recipient: str) -> Page[WebhookView]:
    """List a recipient's webhooks."""
    return Page(await _views(call, recipient, "webhook"), None)


@operations.add("GET", WEBHOOK)
async def get_webhook(call: Call, recipient: str, name: str) -> WebhookView:
    """Show a webhook, with its state, last success and last error."""
    view: WebhookView = await _view(call, recipient, "webhook", name)
    return view


@operations.add("PUT", WEBHOOK, creates=True, conditional=True)
async def put_webhook(
    call: Call, recipient: str, name: str, body: Annotated[Document, WebhookView]
) -> WebhookView:
    """Make or replace a webhook. The reply that makes it has the only copy of its secret."""
    edit = partial(edits.put_webhook, owner=recipient, name=name, only=call.precondition)
    secret = await call.apply(partial(edit, values=body), _warn(recipient, "webhook", name))
    call.status = 201 if secret else 200
    view: WebhookView = await _view(call, recipient, "webhook", name)
    if view.status.state == "off":
        await _run_now(call, recipient, "webhook", name)
    return replace(view, secret=secret)


@operations.add("DELETE", WEBHOOK, conditional=True)
async def delete_webhook(call: Call, recipient: str, name: str) -> None:
    """End a webhook's calls."""
    await _delete(call, recipient, "webhook", name)


@operations.add("POST", WEBHOOK + "/test")
async def try_webhook(call: Call, recipient: str, name: str) -> WebhookView:
    """Make a test call now. If it succeeds, a webhook that was switched off goes on."""
    await _try(call, recipient, "webhook", name)
    view: WebhookView = await _view(call, recipient, "webhook", name)
    return view


@operations.add("GET", RECIPIENT + "/destinations")
async def get_destinations(call: Call, recipient: str) -> Page[DestinationView]:
    """List a recipient's destinations."""
    return Page(await _views(call, recipient, "destination"), None)


@operations.add("GET", DESTINATION)
async def get_destination(call: Call, recipient: str, name: str) -> DestinationView:
    """Show a destination, with its state, last success and last error."""
    view: DestinationView = await _view(call, recipient, "destination", name)
    return view


@operations.add("PUT", DESTINATION, creates=True, conditional=True)
async def put_destination(
    call: Call, recipient: str, name: str, body: Annotated[Document, DestinationView]
) -> DestinationView:
    """Make or replace a destination. It is tried with a write first, unless this is a dry run."""
    edit = partial(edits.put_destination, owner=recipient, name=name, values=body)
    edit = partial(edit, only=call.precondition)
    if not call.how.dry_run:
        review = accept_all if call.how.widen else refusing_to_widen("Or add ?widen=true.")
        draft = await call.administration.change(call.admin.name, edit, review, is_dry=True)
        target = find_target(draft.state, recipient, "destination", name)
        await job_of(call.request.app[SERVICE].jobs, target).try_out()
    await call.put(edit, _warn(recipient, "destination", name))
    view: DestinationView = await _view(call, recipient, "destination", name)
    return view


@operations.add("DELETE", DESTINATION, conditional=True)
async def delete_destination(call: Call, recipient: str, name: str) -> None:
    """End a destination's deliveries. What has been delivered stays."""
    await _delete(call, recipient, "destination", name)


@operations.add("POST", DESTINATION + "/test")
async def try_destination(call: Call, recipient: str, name: str) -> DestinationView:
    """Try a destination with a write now. If that succeeds, a failed delivery is tried again."""
    await _try(call, recipient, "destination", name)
    view: DestinationView = await _view(call, recipient, "destination", name)
    return view


async def _views(call: Call, owner: str, kind: PushKind, name: str | None = None) -> list[Any]:
    state = call.state
    targets = (
        [find_target(state, owner, kind, name)] if name else targets_of_kind(state, owner, kind)
    )
    sources = Definitions(call.administration.files, state.revision)
    return await push_views(call.request.app[SERVICE].jobs, sources, targets)


async def _view(call: Call, owner: str, kind: PushKind, name: str) -> Any:
    return (await _views(call, owner, kind, name))[0]


async def _delete(call: Call, owner: str, kind: PushKind, name: str) -> None:
    only = call.precondition
    await call.apply(lambda change: edits.delete_target(change, owner, kind, name, only))


async def _try(call: Call, owner: str, kind: PushKind, name: str) -> None:
    target = find_target(call.state, owner, kind, name)
    await call.apply(lambda change: change.note(f"{kind}.test", f"{owner}.{name}", None, None))
    await try_out(call.request.app[SERVICE].jobs, target)


async def _run_now(call: Call, owner: str, kind: PushKind, name: str) -> None:
    context = call.request.app[SERVICE].jobs
    await context.records.request(job_of(context, find_target(call.state, owner, kind, name)).key)


def _warn(owner: str, kind: PushKind, name: str) -> Warn:
    async def warnings(state: ServerState) -> list[str]:
        return await find_target(state, owner, kind, name).warnings()

    return warnings
