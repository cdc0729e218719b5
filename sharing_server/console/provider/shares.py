"""The pages of shares, and picking their tables from storage."""

import asyncio
import re
from collections import Counter
from collections.abc import Callable

from aiohttp import web

from sharing_server.admin.edits import shares as edits
from sharing_server.admin.edits.change import AccessChange
from sharing_server.admin.edits.sizes import require_few
from sharing_server.admin.etags import IF_NEW
from sharing_server.admin.locations import StorageQuery, allowed_roots, browse, path_to
from sharing_server.admin.views.discovery import count_with_discovered, faults_by_schema, schemas_of
from sharing_server.admin.views.paging import Listing, Search
from sharing_server.admin.views.shares import ShareView
from sharing_server.console.forms import lines_of, text_of, with_changes
from sharing_server.console.page_request import or_message
from sharing_server.console.pages import Pages
from sharing_server.console.provider.defaults_form import defaults_fields, with_defaults
from sharing_server.console.provider.page_request import ConsoleRequest
from sharing_server.console.rendering import link, off_the_loop
from sharing_server.database.revision import StoredShare
from sharing_server.errors import ConfigError, Conflict
from sharing_server.storage.location import Location

pages = Pages(ConsoleRequest)

_SCHEMAS_SHOWN = Search.from_values({"maxResults": 200}, None)
_CLASHES_NAMED = 5
_Readers = dict[str, Callable[[str], object]]
_SHARE_FIELDS: _Readers = {"displayName": str, "comment": str, "exempt": lines_of}
_SCHEMA_FIELDS: _Readers = {"discover": lines_of, "exclude": lines_of}


@pages.add("/shares")
async def shares(page_request: ConsoleRequest) -> web.Response:
    page = await off_the_loop(page_request.views.shares, page_request.query(Listing))
    listed = (page_request.state.shares[each.name.lower()] for each in page.items)
    searching = [share for share in listed if share.discovers]
    counts = await asyncio.gather(*map(count_with_discovered, searching))
    by_name = {share.name: count for share, count in zip(searching, counts, strict=True)}
    return page_request.render("shares", page=page, counts=by_name)


@pages.add("/share")
async def share(page_request: ConsoleRequest) -> web.Response:
    state, views, name = page_request.state, page_request.views, page_request["name"]
    found = await _share_view(page_request, name)
    return page_request.render(
        "share",
        share=found,
        page=await views.tables(page_request.query(Listing), name),
        faults=await faults_by_schema(schemas_of([state.shares[name.lower()]])),
        others=page_request.state.holders_of(name).in_the_config(),
        schemas=(await off_the_loop(views.schemas, name, _SCHEMAS_SHOWN)).items,
    )


@pages.add("/edit-share", "GET", "POST")
async def edit_share(page_request: ConsoleRequest) -> web.Response:
    current = (
        await _share_view(page_request, page_request["name"]) if page_request["name"] else None
    )
    page_request.require_changeable(current)
    values = current.settings if current else {}
    before = {key: text_of(values.get(key)) for key in _SHARE_FIELDS} | defaults_fields(values)
    name = current.name if current else page_request.form["name"].strip()

    async def show(status: int) -> web.Response:
        return page_request.render("edit_share", status, share=current)

    await off_the_loop(page_request.form.start_from, before)
    if page_request.request.method != "POST":
        page_request.form.fields["etag"] = current.etag if current else ""
        return await show(200)

    def edit(change: AccessChange) -> None:
        changed = with_defaults(
            with_changes(values, before, page_request.form, _SHARE_FIELDS), page_request.form
        )
        edits.put_share(change, name, changed, page_request.precondition)

    return await page_request.submit(
        edit, show, link("share", name=name, done="saved"), current=current
    )


@pages.add("/edit-schema", "GET", "POST")
async def edit_schema(page_request: ConsoleRequest) -> web.Response:
    share, form = await _share_view(page_request, page_request["share"]), page_request.form
    page_request.require_changeable(share)
    current = (
        page_request.views.schema(share.name, page_request["name"], whole=False)
        if page_request["name"]
        else None
    )
    values = current.settings if current else {}
    before = {key: text_of(values.get(key)) for key in _SCHEMA_FIELDS} | defaults_fields(values)
    name = current.name if current else form["name"].strip()

    async def show(status: int) -> web.Response:
        return page_request.render("edit_schema", status, share=share, schema=current)

    def edit(change: AccessChange) -> None:
        changed = with_defaults(with_changes(values, before, form, _SCHEMA_FIELDS), form)
        edits.put_schema(change, share.name, name, changed, page_request.precondition)

    await off_the_loop(form.start_from, before)
    if page_request.request.method != "POST":
        form.fields["etag"] = current.etag if current else ""
        return await show(200)
    return await page_request.submit(
        edit,
        show,
        link("share", name=share.name, done="saved"),
        current=current,
    )


@pages.add("/delete-schema", "GET", "POST")
async def delete_schema(page_request: ConsoleRequest) -> web.Response:
    share, name = page_request["share"], page_request["name"]
    return await page_request.act(
        lambda change: edits.delete_schema(change, share, name),
        title=f"Delete the schema {share}.{name}?",
        verb="Delete schema",
        back=link("share", name=share),
        next_page=link("share", name=share, done="deleted"),
    )


@pages.add("/delete-share", "GET", "POST")
async def delete_share(page_request: ConsoleRequest) -> web.Response:
    return await page_request.act(
        lambda change: edits.delete_share(change, page_request["name"]),
        title=f"Delete the share {page_request['name']}?",
        verb="Delete share",
        back=link("share", name=page_request["name"]),
        next_page=link("shares", done="deleted"),
    )


@pages.add("/add-tables", "GET", "POST")
async def add_tables(page_request: ConsoleRequest) -> web.Response:
    """Shows storage to browse, and adds the tables that were ticked there."""
    share, form = await _share_view(page_request, page_request["share"]), page_request.form
    page_request.require_changeable(share)
    roots = allowed_roots(page_request.state.settings)
    schemas = page_request.state.shares[share.name.lower()].schemas

    clashes: dict[str, str] = {}

    async def show(status: int) -> web.Response:
        query = page_request.query(StorageQuery)
        page = await or_message(browse(page_request.state, query))
        entries = [] if isinstance(page, str) else page.items
        listed, ticked = {entry.location for entry in entries}, form.ticked("table-")
        return page_request.render(
            "add_tables",
            status,
            share=share,
            schemas=[schema.name for schema in schemas.values()],
            page=page,
            entries=entries,
            ticked={*ticked},
            elsewhere=[each for each in dict.fromkeys(ticked) if each not in listed],
            clashes=clashes,
            path=path_to(page_request.state.settings, query.location) if query.location else [],
            has_roots=bool(roots),
        )

    def add(change: AccessChange) -> None:
        if not (locations := [*dict.fromkeys(form.ticked("table-"))]):
            raise ConfigError("Tick at least one table.")
        require_few("tables", len(locations))
        schema = form["schema"].strip()
        clashes.update(_clashes(change.revision.shares.get(share.name.lower()), schema, locations))
        if clashes:
            raise Conflict(
                f"{' '.join([*dict.fromkeys(clashes.values())][:_CLASHES_NAMED])} Untick what is "
                "marked, choose another schema, or give another name with Set a policy first."
            )
        for location in locations:
            values = {"location": location} | (
                {"historyShared": True} if form["historyShared"] else {}
            )
            edits.put_table(change, share.name, schema, table_name_for(location), values, IF_NEW)

    if page_request.request.method != "POST":
        form.fields = {"schema": next((schema.name for schema in schemas.values()), "default")}
        return await show(200)
    if form.fields.pop("browse", ""):
        return await show(200)
    return await page_request.submit(add, show, link("share", name=share.name, done="added"))


def _clashes(share: StoredShare | None, schema: str, locations: list[str]) -> dict[str, str]:
    """Says for each table that cannot have its folder's name in a schema why that is."""
    stored = share.schemas.get(schema.lower()) if share else None
    names = {location: table_name_for(location) for location in locations}
    uses, clashes = Counter(map(str.lower, names.values())), {}
    for location, name in names.items():
        if stored and (name.lower() in stored.tables or name.lower() in stored.current_names):
            clashes[location] = f"There is a table {name} in {schema} already."
        elif uses[name.lower()] > 1:
            clashes[location] = f"Several of the ticked tables would be named {name}."
    return clashes


async def _share_view(page_request: ConsoleRequest, name: str) -> ShareView:
    return await off_the_loop(page_request.views.share, name, whole=False)


def table_name_for(location: str) -> str:
    """Makes a table's name from the last part of its location."""
    return re.sub(r"[^\w-]", "_", Location.parse(location).name)[:255]
