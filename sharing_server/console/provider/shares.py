"""The pages of shares, and picking their tables from storage."""

import re
from collections.abc import Callable

from aiohttp import web

from sharing_server.admin.edits import shares as edits
from sharing_server.admin.edits.change import Change
from sharing_server.admin.etags import IF_NEW
from sharing_server.admin.locations import StorageQuery, allowed_roots, browse
from sharing_server.admin.views.paging import Listing, Search
from sharing_server.console.forms import lines_of, text_of, with_changes
from sharing_server.console.provider.defaults_form import defaults_fields, with_defaults
from sharing_server.console.provider.visit import ConsoleVisit
from sharing_server.console.rendering import link
from sharing_server.console.visit import Pages, or_message
from sharing_server.errors import ConfigError
from sharing_server.storage.location import Location

pages = Pages(ConsoleVisit)

_SCHEMAS_SHOWN = Search.from_values({"maxResults": 200}, None)
_Readers = dict[str, Callable[[str], object]]
_SHARE_FIELDS: _Readers = {"displayName": str, "comment": str, "exempt": lines_of}
_SCHEMA_FIELDS: _Readers = {"discover": lines_of, "exclude": lines_of}


@pages.add("/shares")
async def shares(visit: ConsoleVisit) -> web.Response:
    return visit.render("shares", page=visit.views.shares(visit.query(Listing)))


@pages.add("/share")
async def share(visit: ConsoleVisit) -> web.Response:
    views, name = visit.views, visit["name"]
    found = views.share(name, whole=False)
    return visit.render(
        "share",
        share=found,
        page=await views.tables(visit.query(Listing), name),
        others=visit.state.holders_of(name).in_the_config(),
        schemas=views.schemas(name, _SCHEMAS_SHOWN).items,
    )


@pages.add("/edit-share", "GET", "POST")
async def edit_share(visit: ConsoleVisit) -> web.Response:
    current = visit.views.share(visit["name"], whole=False) if visit["name"] else None
    visit.require_changeable(current)
    values = current.settings if current else {}
    before = {key: text_of(values.get(key)) for key in _SHARE_FIELDS} | defaults_fields(values)
    name = current.name if current else visit.form["name"].strip()

    async def show(status: int) -> web.Response:
        return visit.render("edit_share", status, share=current)

    visit.form.start_from(before)
    if visit.request.method != "POST":
        visit.form.fields["etag"] = current.etag if current else ""
        return await show(200)

    def edit(change: Change) -> None:
        changed = with_defaults(with_changes(values, before, visit.form, _SHARE_FIELDS), visit.form)
        edits.put_share(change, name, changed, visit.precondition)

    return await visit.submit(
        edit, show, lambda: visit.redirect("share", name=name, done="saved"), current=current
    )


@pages.add("/edit-schema", "GET", "POST")
async def edit_schema(visit: ConsoleVisit) -> web.Response:
    share, form = visit.views.share(visit["share"], whole=False), visit.form
    visit.require_changeable(share)
    current = visit.views.schema(share.name, visit["name"], whole=False) if visit["name"] else None
    values = current.settings if current else {}
    before = {key: text_of(values.get(key)) for key in _SCHEMA_FIELDS} | defaults_fields(values)
    name = current.name if current else form["name"].strip()

    async def show(status: int) -> web.Response:
        return visit.render("edit_schema", status, share=share, schema=current)

    def edit(change: Change) -> None:
        changed = with_defaults(with_changes(values, before, form, _SCHEMA_FIELDS), form)
        edits.put_schema(change, share.name, name, changed, visit.precondition)

    form.start_from(before)
    if visit.request.method != "POST":
        form.fields["etag"] = current.etag if current else ""
        return await show(200)
    return await visit.submit(
        edit, show, lambda: visit.redirect("share", name=share.name, done="saved"), current=current
    )


@pages.add("/delete-schema", "GET", "POST")
async def delete_schema(visit: ConsoleVisit) -> web.Response:
    share, name = visit["share"], visit["name"]
    return await visit.act(
        lambda change: edits.delete_schema(change, share, name),
        title=f"Delete the schema {share}.{name}?",
        verb="Delete schema",
        back=link("share", name=share),
        done=lambda: visit.redirect("share", name=share, done="deleted"),
    )


@pages.add("/delete-share", "GET", "POST")
async def delete_share(visit: ConsoleVisit) -> web.Response:
    return await visit.act(
        lambda change: edits.delete_share(change, visit["name"]),
        title=f"Delete the share {visit['name']}?",
        verb="Delete share",
        back=link("share", name=visit["name"]),
        done=lambda: visit.redirect("shares", done="deleted"),
    )


@pages.add("/add-tables", "GET", "POST")
async def add_tables(visit: ConsoleVisit) -> web.Response:
    share, form = visit.views.share(visit["share"], whole=False), visit.form
    visit.require_changeable(share)
    roots, schemas = (
        allowed_roots(visit.state.settings),
        visit.state.shares[share.name.lower()].schemas,
    )

    async def show(status: int) -> web.Response:
        query = visit.query(StorageQuery)
        above = [*Location.parse(query.location).ancestors()] if query.location else []
        return visit.render(
            "add_tables",
            status,
            share=share,
            schemas=[schema.name for schema in schemas.values()],
            page=await or_message(browse(visit.state, query)),
            path=[place for place in above if any(root.contains(place) for root in roots)],
            has_roots=bool(roots),
        )

    def add(change: Change) -> None:
        if not (locations := form.ticked("table-")):
            raise ConfigError("Tick at least one table.")
        schema = form["schema"].strip()
        for location in locations:
            values = {"location": location} | (
                {"historyShared": True} if form["historyShared"] else {}
            )
            edits.put_table(change, share.name, schema, table_name_for(location), values, IF_NEW)

    if visit.request.method != "POST":
        form.fields = {"schema": next((schema.name for schema in schemas.values()), "default")}
        return await show(200)
    return await visit.submit(
        add, show, lambda: visit.redirect("share", name=share.name, done="added")
    )


def table_name_for(location: str) -> str:
    return re.sub(r"[^\w-]", "_", Location.parse(location).name)[:255]
