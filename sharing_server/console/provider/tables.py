"""The pages that show tables."""

from aiohttp import web

from sharing_server.admin.edits.shares import delete_table, exclude_table
from sharing_server.admin.lookup import name_parts
from sharing_server.admin.views.paging import Listing, Paging
from sharing_server.admin.views.table_facts import list_commits, table_facts
from sharing_server.admin.warnings import misfits_in_tables, missing_properties_of_holders
from sharing_server.console.pages import Pages
from sharing_server.console.provider.page_request import ConsoleRequest
from sharing_server.console.rendering import link, off_the_loop
from sharing_server.errors import NotFound
from sharing_server.shares.share import SharedTable

pages = Pages(ConsoleRequest)

_CHECKED = 1000


@pages.add("/tables")
async def tables(page_request: ConsoleRequest) -> web.Response:
    return page_request.render(
        "tables", page=await page_request.views.tables(page_request.query(Listing))
    )


@pages.add("/table")
async def table(page_request: ConsoleRequest) -> web.Response:
    shared = await named_table(page_request)
    return page_request.render("table", shared=shared, table=page_request.views.view_of(shared))


@pages.add("/table-facts")
async def facts(page_request: ConsoleRequest) -> web.Response:
    state, shared = page_request.state, await named_table(page_request)
    found = await table_facts(state, shared)
    lacking = await off_the_loop(
        lambda: [*missing_properties_of_holders(state, [shared], _CHECKED)]
    )
    refused = [*lacking, *await misfits_in_tables(state, [shared])]
    return page_request.render("table_facts", facts=found, refused=refused)


@pages.add("/table-history")
async def commits(page_request: ConsoleRequest) -> web.Response:
    page = await list_commits(
        page_request.state,
        await named_table(page_request),
        page_request.query(Paging, maxResults=10),
    )
    return page_request.render("table_history", page=page)


@pages.add("/remove-table", "GET", "POST")
async def remove_table(page_request: ConsoleRequest) -> web.Response:
    page_request.require_changeable()
    try:
        shared = await named_table(page_request)
    except NotFound as error:
        if page_request.request.method == "POST":
            raise
        return page_request.nothing_to_do(error, "tables")
    end = exclude_table if page_request.views.view_of(shared).discovered else delete_table
    return await page_request.act(
        lambda change: end(change, *shared.names),
        title=f"Stop sharing {shared}?",
        verb="Stop sharing",
        back=link("table", name=shared),
        next_page=link("share", name=shared.share, done="removed"),
    )


async def named_table(page_request: ConsoleRequest) -> SharedTable:
    """Gives the table that the URL's `name` says."""
    return await page_request.views.table(*name_parts(page_request["name"]))
