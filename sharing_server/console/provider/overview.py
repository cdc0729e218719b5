"""The overview, and the full lists behind it."""

from aiohttp import web

from sharing_server.admin.views.contracts import ContractListing, list_ending_contracts
from sharing_server.admin.views.health import check_health, list_streams
from sharing_server.admin.views.paging import Search
from sharing_server.admin.views.recipients import ExpiryListing, list_expiring
from sharing_server.admin.views.records import UsageQuery
from sharing_server.console.charts import of_last_days, usage_charts
from sharing_server.console.page_request import or_message
from sharing_server.console.pages import Pages
from sharing_server.console.provider.page_request import ConsoleRequest

pages = Pages(ConsoleRequest)

_SHOWN = 5
_CHECKED = Search.from_values({"maxResults": 200}, None)
_FIRST_CONTRACTS = ContractListing.from_values({"maxResults": _SHOWN}, None)


@pages.add("/")
async def overview(page_request: ConsoleRequest) -> web.Response:
    administration = page_request.administration
    soon = ExpiryListing.from_values({"maxResults": _SHOWN}, None)
    return page_request.render(
        "overview",
        charts=await or_message(usage_charts(administration, of_last_days(UsageQuery()))),
        expiring=await list_expiring(administration, soon),
        contracts=await list_ending_contracts(page_request.state, _FIRST_CONTRACTS),
        shares=len(page_request.state.shares),
        recipients=len(page_request.state.recipients),
    )


@pages.add("/failing-tables")
async def failing_tables(page_request: ConsoleRequest) -> web.Response:
    page = await check_health(page_request.administration, _CHECKED, with_failed=True)
    failing = [each for each in page.items if each.needs_attention]
    return page_request.render("failing_tables", page=page, failing=failing, shown=_SHOWN)


@pages.add("/late-streams")
async def late_streams(page_request: ConsoleRequest) -> web.Response:
    page = await list_streams(page_request.administration, _CHECKED)
    streams = sorted(page.items, key=lambda each: not each.is_behind)
    return page_request.render("late_streams", page=page, streams=streams, shown=_SHOWN)


@pages.add("/health")
async def health(page_request: ConsoleRequest) -> web.Response:
    return page_request.render(
        "health", page=await check_health(page_request.administration, page_request.query(Search))
    )


@pages.add("/streams")
async def streams(page_request: ConsoleRequest) -> web.Response:
    return page_request.render(
        "streams", page=await list_streams(page_request.administration, page_request.query(Search))
    )


@pages.add("/contracts")
async def contracts(page_request: ConsoleRequest) -> web.Response:
    listing = page_request.query(ContractListing)
    return page_request.render(
        "contracts",
        page=await list_ending_contracts(page_request.state, listing),
        days=listing.within.days,
    )


@pages.add("/expiring")
async def expiring(page_request: ConsoleRequest) -> web.Response:
    return page_request.render(
        "expiring",
        page=await list_expiring(page_request.administration, page_request.query(ExpiryListing)),
    )
