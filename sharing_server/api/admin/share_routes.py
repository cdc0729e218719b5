"""Shares, schemas and tables."""

from typing import Annotated

from sharing_server.admin.edits import shares as edits
from sharing_server.admin.views.paging import Listing, Search
from sharing_server.admin.views.shares import SchemaView, ShareView, TableView
from sharing_server.admin.warnings import warnings_of_schemas, warnings_of_tables
from sharing_server.api.admin.calls import Call, Warn
from sharing_server.api.admin.operations import Operations
from sharing_server.config.document import Document
from sharing_server.paging import Page
from sharing_server.state import ServerState

operations = Operations()

SHARE = "/shares/{share}"
SCHEMA = SHARE + "/schemas/{schema}"
TABLE = SCHEMA + "/tables/{table}"

_KEYS_OF_POLICIES = {"tableDefaults", "exempt", "schemas", "tables", "discover", "exclude"}


class TableListing(Listing):
    """A page of tables. The search looks at full names and comments."""

    share: str = ""


@operations.add("GET", "/shares")
async def list_shares(call: Call, query: Listing) -> Page[ShareView]:
    """List the shares."""
    return call.views.shares(query)


@operations.add("GET", SHARE)
async def get_share(call: Call, share: str) -> ShareView:
    """Show a share, with its schemas and tables."""
    return call.views.share(share)


@operations.add("PUT", SHARE, creates=True, conditional=True)
async def put_share(call: Call, share: str, body: Annotated[Document, ShareView]) -> ShareView:
    """Make or replace a share. Without `schemas`, its tables stay, and the reply has none."""
    only = call.precondition
    await call.put(lambda change: edits.put_share(change, share, body, only), _warn(body, share))
    return call.views.share(share, whole="schemas" in body)


@operations.add("PATCH", SHARE, conditional=True)
async def patch_share(call: Call, share: str, body: Annotated[Document, ShareView]) -> ShareView:
    """Change some of a share's keys. Null removes one."""
    only = call.precondition
    await call.apply(
        lambda change: edits.patch_share(change, share, body, only), _warn(body, share)
    )
    return call.views.share(share, whole="schemas" in body)


@operations.add("DELETE", SHARE, conditional=True)
async def delete_share(call: Call, share: str) -> None:
    """Delete a share, its tables and the grants of it. No data is touched."""
    await call.apply(lambda change: edits.delete_share(change, share, call.precondition))


@operations.add("GET", SHARE + "/schemas")
async def list_schemas(call: Call, share: str, query: Search) -> Page[SchemaView]:
    """List a share's schemas."""
    return call.views.schemas(share, query)


@operations.add("GET", SCHEMA)
async def get_schema(call: Call, share: str, schema: str) -> SchemaView:
    """Show a schema, with its tables."""
    return call.views.schema(share, schema)


@operations.add("PUT", SCHEMA, creates=True, conditional=True)
async def put_schema(
    call: Call, share: str, schema: str, body: Annotated[Document, SchemaView]
) -> SchemaView:
    """Make or replace a schema. Without `tables`, they stay, and the reply has none."""
    only, warn = call.precondition, _warn(body, share, schema)
    await call.put(lambda change: edits.put_schema(change, share, schema, body, only), warn)
    return call.views.schema(share, schema, whole="tables" in body)


@operations.add("PATCH", SCHEMA, conditional=True)
async def patch_schema(
    call: Call, share: str, schema: str, body: Annotated[Document, SchemaView]
) -> SchemaView:
    """Change some of a schema's keys. Null removes one."""
    only, warn = call.precondition, _warn(body, share, schema)
    await call.apply(lambda change: edits.patch_schema(change, share, schema, body, only), warn)
    return call.views.schema(share, schema, whole="tables" in body)


@operations.add("DELETE", SCHEMA, conditional=True)
async def delete_schema(call: Call, share: str, schema: str) -> None:
    """Delete a schema and its tables. No data is touched."""
    await call.apply(lambda change: edits.delete_schema(change, share, schema, call.precondition))


@operations.add("GET", "/tables")
async def list_all_tables(call: Call, query: TableListing) -> Page[TableView]:
    """List the tables of all shares, or of one."""
    return await call.views.tables(query, query.share)


@operations.add("GET", SCHEMA + "/tables")
async def list_tables(call: Call, share: str, schema: str, query: Listing) -> Page[TableView]:
    """List a schema's tables."""
    return await call.views.tables(query, share, schema)


@operations.add("GET", TABLE)
async def get_table(call: Call, share: str, schema: str, table: str) -> TableView:
    """Show a table."""
    return await _view_of_table(call, share, schema, table)


@operations.add("PUT", TABLE, creates=True, conditional=True)
async def put_table(
    call: Call, share: str, schema: str, table: str, body: Annotated[Document, TableView]
) -> TableView:
    """Make or replace a table. Its schema is made as needed."""
    only, warn = call.precondition, _warn_of_table(share, schema, table)
    await call.put(lambda change: edits.put_table(change, share, schema, table, body, only), warn)
    return await _view_of_table(call, share, schema, table)


@operations.add("PATCH", TABLE, conditional=True)
async def patch_table(
    call: Call, share: str, schema: str, table: str, body: Annotated[Document, TableView]
) -> TableView:
    """Change some of a table's keys. Null removes one. A discovered table becomes a listed one."""
    found, only = await _view_of_table(call, share, schema, table), call.precondition
    warn = _warn_of_table(share, schema, table)
    await call.apply(lambda change: edits.patch_table(change, found, body, only), warn)
    return await _view_of_table(call, share, schema, table)


@operations.add("DELETE", TABLE, conditional=True)
async def delete_table(call: Call, share: str, schema: str, table: str) -> None:
    """Stop sharing a table. No data is touched."""
    only = call.precondition
    await call.apply(lambda change: edits.delete_table(change, share, schema, table, only))


async def _view_of_table(call: Call, share: str, schema: str, table: str) -> TableView:
    views = call.views
    return views.view_of(await views.table(share, schema, table))


def _warn(body: Document, share: str, schema: str = "") -> Warn | None:
    """Looks at a share's or a schema's tables, if a body can have changed their policies."""

    async def warn(state: ServerState) -> list[str]:
        found = state.shares[share.lower()]
        schemas = [found.schemas[schema.lower()]] if schema else found.schemas.values()
        return await warnings_of_schemas(state, found, *schemas)

    return warn if _KEYS_OF_POLICIES.intersection(body) else None


def _warn_of_table(share: str, schema: str, table: str) -> Warn:
    async def warn(state: ServerState) -> list[str]:
        found = state.shares[share.lower()].schemas[schema.lower()].known_table(table.lower())
        return await warnings_of_tables(state, [found] if found else [])

    return warn
