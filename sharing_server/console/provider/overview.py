"""The overview, and the full lists behind it."""

from aiohttp import web

from sharing_server.admin.views.health import check_health, list_streams
from sharing_server.admin.views.paging import Search
from sharing_server.admin.views.recipients import ExpiryListing, list_expiring
from sharing_server.admin.views.records import UsageQuery
from sharing_server.console.charts import usage_charts
from sharing_server.console.provider.visit import ConsoleVisit
from sharing_server.console.visit import Pages, or_message

pages = Pages(ConsoleVisit)

_SHOWN = 5
_CHECKED = Search.from_values({"maxResults": 200}, None)


@pages.add("/")
async def overview(visit: ConsoleVisit) -> web.Response:
    administration, soon = (
        visit.administration,
        ExpiryListing.from_values({"maxResults": _SHOWN}, None),
    )
    return visit.render(
        "overview",
        charts=await or_message(usage_charts(administration, UsageQuery())),
        expiring=await list_expiring(administration, soon),
        shares=len(visit.state.shares),
        recipients=len(visit.state.recipients),
    )


@pages.add("/failing-tables")
async def failing_tables(visit: ConsoleVisit) -> web.Response:
    page = await check_health(visit.administration, _CHECKED, with_failed=True)
    failing = [each for each in page.items if each.needs_attention]
    return visit.render("failing_tables", page=page, failing=failing, shown=_SHOWN)


@pages.add("/late-streams")
async def late_streams(visit: ConsoleVisit) -> web.Response:
    page = await list_streams(visit.administration, _CHECKED)
    streams = sorted(page.items, key=lambda each: not each.is_behind)
    return visit.render("late_streams", page=page, streams=streams, shown=_SHOWN)


@pages.add("/health")
async def health(visit: ConsoleVisit) -> web.Response:
    return visit.render(
        "health", page=await check_health(visit.administration, visit.query(Search))
    )


@pages.add("/streams")
async def streams(visit: ConsoleVisit) -> web.Response:
    return visit.render(
        "streams", page=await list_streams(visit.administration, visit.query(Search))
    )


@pages.add("/expiring")
async def expiring(visit: ConsoleVisit) -> web.Response:
    return visit.render(
        "expiring", page=await list_expiring(visit.administration, visit.query(ExpiryListing))
    )
