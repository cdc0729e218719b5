"""The page of a recipient's webhooks and destinations."""

from aiohttp import web

from sharing_server.admin.edits.push import delete_target
from sharing_server.admin.views.push import find_target, kind_named, push_statuses, try_out
from sharing_server.api.context import SERVICE
from sharing_server.console.pages import Pages
from sharing_server.console.provider.page_request import ConsoleRequest
from sharing_server.console.provider.recipients import named_recipient
from sharing_server.console.rendering import link
from sharing_server.errors import SharingError
from sharing_server.push.targets import targets_of

pages = Pages(ConsoleRequest)


@pages.add("/recipient-push", "GET", "POST")
async def recipient_push(page_request: ConsoleRequest) -> web.Response:
    """Shows how each is doing. A POST tries one."""
    found, form, status = await named_recipient(page_request), page_request.form, 200
    context, state = page_request.request.app[SERVICE].jobs, page_request.state
    if page_request.request.method == "POST":
        target = find_target(state, found.name, kind_named(form["kind"]), form["target"])
        action, subject = f"{target.kind}.test", f"{target.owner}.{target.name}"
        await page_request.call.apply(lambda change: change.note(action, subject, None, None))
        try:
            await try_out(context, target)
            next_page = link("recipient-push", name=found.name, done="tried")
            return await page_request.done_outside_the_database(next_page)
        except SharingError as error:
            form.message, status = page_request.describe_failure(error)
    targets = [*targets_of(state, found.name)]
    statuses = await push_statuses(context, targets, for_admins=True)
    items = [*zip(targets, statuses, strict=True)]
    return page_request.render("recipient_push", status, recipient=found, items=items)


@pages.add("/remove-push", "GET", "POST")
async def remove_push(page_request: ConsoleRequest) -> web.Response:
    owner, name = page_request["name"], page_request["target"]
    kind = kind_named(page_request["kind"])
    return await page_request.act(
        lambda change: delete_target(change, owner, kind, name),
        title=f"Remove the {kind} {name} of {owner}?",
        verb=f"Remove {kind}",
        back=link("recipient-push", name=owner),
        next_page=link("recipient-push", name=owner, done="removed"),
    )
