"""The pages that show tables."""

from aiohttp import web

from sharing_server.admin.edits.shares import delete_table, exclude_table
from sharing_server.admin.lookup import name_parts
from sharing_server.admin.views.paging import Listing, Paging
from sharing_server.admin.views.table_facts import list_commits, table_facts
from sharing_server.console.provider.visit import ConsoleVisit
from sharing_server.console.rendering import link
from sharing_server.console.visit import Pages
from sharing_server.shares.share import SharedTable

pages = Pages(ConsoleVisit)


@pages.add("/tables")
async def tables(visit: ConsoleVisit) -> web.Response:
    return visit.render("tables", page=await visit.views.tables(visit.query(Listing)))


@pages.add("/table")
async def table(visit: ConsoleVisit) -> web.Response:
    shared = await named_table(visit)
    return visit.render("table", shared=shared, table=visit.views.view_of(shared))


@pages.add("/table-facts")
async def facts(visit: ConsoleVisit) -> web.Response:
    return visit.render(
        "table_facts", facts=await table_facts(visit.state, await named_table(visit))
    )


@pages.add("/table-history")
async def commits(visit: ConsoleVisit) -> web.Response:
    page = await list_commits(
        visit.state, await named_table(visit), visit.query(Paging, maxResults=10)
    )
    return visit.render("table_history", page=page)


@pages.add("/remove-table", "GET", "POST")
async def remove_table(visit: ConsoleVisit) -> web.Response:
    shared = await named_table(visit)
    end = exclude_table if visit.views.view_of(shared).discovered else delete_table
    return await visit.act(
        lambda change: end(change, *shared.names),
        title=f"Stop sharing {shared}?",
        verb="Stop sharing",
        back=link("table", name=shared),
        done=lambda: visit.redirect("share", name=shared.share, done="removed"),
    )


async def named_table(visit: ConsoleVisit) -> SharedTable:
    return await visit.views.table(*name_parts(visit["name"]))
