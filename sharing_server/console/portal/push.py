"""The page on which a recipient sees and tries its webhooks and destinations."""

from aiohttp import web

from sharing_server.admin.views.push import find_target, kind_named, push_statuses, try_out
from sharing_server.api.context import SERVICE, limits_of
from sharing_server.console.pages import Pages
from sharing_server.console.portal.page_request import PORTAL_ROUTE, PortalRequest
from sharing_server.errors import SharingError
from sharing_server.push.targets import targets_of

pages = Pages(PortalRequest, PORTAL_ROUTE)


@pages.add("/deliveries", "GET", "POST", action="portal_deliveries")
async def portal_deliveries(page_request: PortalRequest) -> web.Response:
    request, form, status = page_request.request, page_request.form, 200
    context, state, name = request.app[SERVICE].jobs, page_request.state, page_request.caller.name
    if request.method == "POST":
        try:
            target = find_target(state, name, kind_named(form["kind"]), form["target"])
            async with limits_of(request).exports.place_for(target.name):
                await try_out(context, target)
            return await page_request.done_outside_the_database("deliveries?done=tried")
        except SharingError as error:
            form.message, status = page_request.describe_failure(error)
    targets = [*targets_of(state, name)]
    statuses = await push_statuses(context, targets, for_admins=False)
    return page_request.render("deliveries", status, items=[*zip(targets, statuses, strict=True)])
